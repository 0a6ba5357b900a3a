"""What a report calls a model's variables and levels, in place of the formula's names."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fedglm.common.model.coding import Coded, CodedTerm, coded_terms
from fedglm.common.model.terms import label
from fedglm.common.model.transforms import term_of
from fedglm.common.study.pinned import definition_in
from fedglm.inference.made_up import SITE, inputs
from fedglm.protos.result_pb2 import FitResult


class Label(NamedTuple):
    name: str
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


def column_label(fit: FitResult, column: str) -> Label:
    """Every name and unit of a column in a report comes from here."""
    if column == SITE:
        return Label("site")
    plain, definition = column.replace("_", " ").strip() or column, definition_in(fit.terms)
    declared = definition.column(column) if definition else None
    return Label(declared.label or plain, declared.unit or "") if declared else Label(plain)


def term_label(fit: FitResult, term: CodedTerm) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(_variable_label(fit, coded) for coded in term)


def variable_label(fit: FitResult, name: str) -> str:
    """What a report calls the predictor that the formula calls `name`."""
    every = (coded for term in coded_terms(fit.layout) for coded in term)
    return next((_variable_label(fit, c) for c in every if label(c.variable) == name), name)


def level_labels(term: CodedTerm) -> list[str]:
    """One for each of the term's columns, in their order."""
    parts = [parts for parts in map(_parts, term) if parts]
    slope = ["per unit"] if len(parts) < len(term) else []
    return [", ".join([*reversed(each), *slope]) for each in itertools.product(*reversed(parts))]


def _parts(coded: Coded) -> Sequence[str]:
    """A factor's levels, or the columns of a spline."""
    if coded.levels is not None:
        return coded.levels[coded.first :]
    return [f"spline {n + 1}" for n in range(len(coded.names))] if coded.variable.boundary else []


def _variable_label(fit: FitResult, coded: Coded) -> str:
    written, column = label(coded.variable), inputs(coded.variable)[0]
    if coded.variable.HasField("expression"):
        return term_of(coded.variable).subject
    if _parts(coded) or written == column:
        return str(column_label(fit, column))
    if written.startswith("I("):
        written = "^".join(written[2:-1].rsplit("**", 1))
    return column_label(fit, column).name.join(written.rsplit(column, 1))
