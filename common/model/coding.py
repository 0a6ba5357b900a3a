"""Which columns of the design matrix each term becomes: R's treatment coding."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_GRAM_COLUMNS
from fedglm.common.model.terms import label
from fedglm.common.model.transforms import term_of
from fedglm.protos.model_pb2 import Layout, Variable

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Coded:
    """A variable within a term: a number, or one indicator for each level from `first` on."""

    variable: Variable
    levels: tuple[str, ...] | None
    first: int = 0

    @property
    def names(self) -> list[str]:
        term = term_of(self.variable)
        if self.levels is None:
            return term.names
        contrast = "T." if self.first else ""
        return [f"{term.label}[{contrast}{level}]" for level in self.levels[self.first :]]


CodedTerm = tuple[Coded, ...]


def coded_terms(layout: Layout) -> list[CodedTerm]:
    """A factor drops its reference level when an earlier term stands for the rest of its term."""
    terms: list[CodedTerm] = []
    earlier: dict[str, set[int]] = defaultdict(set)  # the terms in which each variable stands
    # True until the first factor has done so. A baseline hazard stands for an intercept.
    absorbs_intercept = not (layout.model.intercept or layout.model.HasField("time"))
    for term in layout.model.terms:
        labels = {label(variable) for variable in term.variables}
        coded = []
        for variable in term.variables:
            if label(variable) not in layout.levels:
                coded.append(Coded(variable, None))
                continue
            rest = labels - {label(variable)}
            contrasts = not rest or bool(set.intersection(*(earlier[name] for name in rest)))
            levels = tuple(layout.levels[label(variable)].names)
            coded.append(Coded(variable, levels, int(contrasts and not absorbs_intercept)))
            absorbs_intercept = False
        for name in labels:
            earlier[name].add(len(terms))
        terms.append(tuple(coded))
    if sum(map(cells, terms)) > 2 * MOST_GRAM_COLUMNS:
        raise FedglmError(
            "too_large", "The factors make too many columns. Merge levels or drop interactions."
        )
    return terms


def merged(variable: Variable) -> dict[str, str]:
    return {value: merge.level for merge in variable.merges for value in merge.values}


def cells(term: CodedTerm) -> int:
    """How many combinations of levels the term's factors have."""
    return math.prod(len(coded.levels) for coded in term if coded.levels is not None)


def term_columns(term: CodedTerm) -> list[str]:
    """The first variable's levels change fastest."""
    combinations = itertools.product(*(coded.names for coded in reversed(term)))
    return [":".join(reversed(names)) for names in combinations]


def term_name(term: CodedTerm) -> str:
    return ":".join(label(coded.variable) for coded in term)


def column_names(layout: Layout) -> list[str]:
    intercept = [INTERCEPT] if layout.model.intercept else []
    return intercept + [name for term in coded_terms(layout) for name in term_columns(term)]
