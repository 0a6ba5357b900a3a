"""The vectors that a job sums over: its columns and its outcome, and zero outside its rows."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags, Floats
from fedglm.common.crypto.signing import sha256
from fedglm.common.expressions.tree import E, columns_of
from fedglm.common.model.coding import coded_terms
from fedglm.common.model.design import Design
from fedglm.common.model.families import family_of
from fedglm.common.model.scoring import log_odds
from fedglm.common.model.selection import own_bits, select
from fedglm.common.model.terms import (
    label,
    needed_variables,
    predictors,
    side_variables,
    used_columns,
)
from fedglm.common.model.transforms import LARGEST_VALUE, is_defined, term_of
from fedglm.common.names import fold
from fedglm.common.tables.records import Records
from fedglm.common.tabulation.row_models import group_names, subjects
from fedglm.protos.model_pb2 import Block, Layout, Variable
from fedglm.site_agent.disclosure.aiming import Columns, aim_of, columns_in, divides, is_composed
from fedglm.site_agent.disclosure.placement import Placed


class VectorPart(NamedTuple):
    """A level of a factor, one side of a flag, or a column of numbers."""

    label: str
    place: int
    yes_no: bool


Vector = tuple[VectorPart, ...]  # their product
ROWS: Vector = ()  # 1 in each of the job's rows
# No variable's label starts with a space.
_AT = " at "  # and then a site's name: 1 in that site's rows
# A steep model's risks are nearly yes or no, so they must not select a small group either.
_SCORE = VectorPart(" score", 0, False)
_RISK = VectorPart(" risk", 0, True)
_ERROR = VectorPart(" error", 0, True)
_BLOCK = " block"  # the label of a part that is one of the layout's blocks
_MOST_CROSSED = 6  # conditions, each of which doubles the number of groups
_YES_NO = {E.AND, E.OR, E.NOT, E.AMONG, *range(E.EQUAL, E.IS_FALSE + 1)}


@dataclass(frozen=True, eq=False)
class Use:
    """One model's sums, as far as this site holds their columns."""

    layout: Layout
    site: str
    # Numbers that amount to a yes or no: is it this value?
    flags: Mapping[str, float] = field(default_factory=dict)
    marginal: bool = False  # figures of the outcome alone, as `describe` gives them
    held: Sequence[str] | None = None  # a linked site's own columns
    by_site: Sequence[str] = ()  # every site, if each one's own sums show
    supplied: Sequence[float] = ()  # coefficients that the analyst chose, in the design's order
    item: str = ""  # of a plan. The ledger does not keep it
    rows_only: bool = False  # its levels could not be agreed, so only its rows are judged
    aims: frozenset[Columns] = frozenset()  # of any job, as far as they are among its own columns

    def with_flags(self, flags: Mapping[str, float]) -> "Use":
        return replace(self, flags={**self.flags, **flags})

    def beside(self, aims: Iterable[Columns]) -> "Use":
        """With the products of its terms that conditions on these columns could be aimed at."""
        return self if self.marginal else _beside(self, frozenset(aims))

    @cached_property
    def aim(self) -> Columns:
        return aim_of(self.layout.model)

    def select(self, records: Records) -> Records:
        """Its rows, as far as this site's columns decide."""
        model = self.layout.model
        if self.layout.only_at not in ("", self.site):
            return records.slice(0, 0)
        if self.held is None:
            return select(records, model)
        return records.where(pl.Series(own_bits(records, model)))

    @property
    def selection(self) -> list[object]:
        """All that decides its rows in a given table."""
        model = self.layout.model
        needed = (term_of(each) for each in needed_variables(model) if not each.missing_level)
        subjects = {term.subject if term.is_computed else fold(term.subject) for term in needed}
        site = [self.layout.only_at] if self.layout.only_at else []
        return [sorted(subjects), str(model.where), model.weights, *site]

    @cached_property
    def columns(self) -> list[str]:
        return [c for c in used_columns(self.layout.model) if self.held is None or c in self.held]

    @cached_property
    def about(self) -> set[str]:
        """The columns whose values its sums tell of, folded."""
        outcome = term_of(self.layout.model.outcome).sources
        if self.marginal and self.layout.blocks:
            return subjects(self.layout.model, *outcome)
        return set(map(fold, outcome if self.marginal else self.columns))

    @cached_property
    def variables(self) -> dict[str, Variable]:
        model, own = self.layout.model, set(self.columns)
        if self.rows_only:
            return {}
        every = [*side_variables(model), *predictors(model).values()]
        every = [each for each in every if each.transform != Variable.EVERY_COLUMN]  # no outcome
        held = {label(each): each for each in every if own.issuperset(term_of(each).sources)}
        return held | {label(c): c for each in held.values() for c in _conditions(each)}

    @cached_property
    def terms(self) -> list[tuple[str, ...]]:
        """The labels in each term. The outcome and the like count as terms too."""
        model = self.layout.model
        every = [*([each] for each in side_variables(model)), *(t.variables for t in model.terms)]
        own = (tuple(n for n in map(label, term) if n in self.variables) for term in every)
        return list(dict.fromkeys(filter(None, own)))

    @cached_property
    def conditions(self) -> list[tuple[str, ...]]:
        """Those inside each expression. `x + (x > 120)` less `x` would select a group too."""
        inside = ([*dict.fromkeys(map(label, _conditions(v)))] for v in self.variables.values())
        return [
            tuple(each[start : start + _MOST_CROSSED])
            for each in inside
            for start in range(0, len(each), _MOST_CROSSED)
        ]

    @cached_property
    def groups(self) -> dict[tuple[str, ...], list[Vector]]:
        """The yes/no vectors into which each factor, flag and interaction divides the rows."""
        crossed = [tuple(name for name in term if self._sides(name)) for term in self.terms]
        crossed += self.conditions
        units = [*((name,) for term in crossed for name in term), *filter(None, crossed)]
        return {unit: list(itertools.product(*map(self._sides, unit))) for unit in units}

    @cached_property
    def flagged(self) -> dict[str, float]:
        return {**self.flags, **dict.fromkeys(itertools.chain(*self.conditions), 1.0)}

    def vectors_of(self, term: tuple[str, ...]) -> list[Vector]:
        return list(itertools.product(*map(self._columns, term)))

    @cached_property
    def vectors(self) -> dict[str, Vector]:
        """By a name that is the same in every job that has the vector."""
        if self.layout.blocks:
            blocks = [ROWS] * (not self.marginal) + list(self._blocks())
            return {":".join(map(self._name, each)): each for each in blocks}
        # `describe` hides the size of a category's unnamed rest, but shows whether there is one.
        hidden = self.marginal and len(self.layout.levels) == len(self.variables)
        rows = [] if hidden and not self.layout.model.HasField("where") else [ROWS]
        plain = [*rows, *itertools.chain(*self.groups.values(), *map(self.vectors_of, self.terms))]
        weights = VectorPart(self.layout.model.weights, 0, False)
        weighted = [(*each, weights) for each in plain] if weights.label in self.variables else []
        every = [
            *plain,
            *weighted,
            *self._events_in_bands(),
            *self._products(),
            *([(_SCORE,), (_RISK,), (_ERROR,)] if self.supplied and self.variables else []),
        ]
        every += [
            (*each, VectorPart(_AT + site, 0, True)) for site in self.by_site for each in every
        ]
        return {":".join(sorted(map(self._name, each))): each for each in every}

    @cached_property
    def design(self) -> list[Vector]:
        """The columns that a model's coefficients multiply, in their order."""
        columns = [ROWS] * self.layout.model.intercept
        for term in coded_terms(self.layout):
            parts = [self._columns(label(coded.variable))[coded.first :] for coded in term]
            columns += itertools.product(*reversed(parts))
        return columns

    def indicator(self, vector: Vector) -> str:
        """The name of the vector that is 1 in all the rows that this one sums over."""
        return self._name(vector[0]) if vector and vector[0].label == _BLOCK else ""

    def _events_in_bands(self) -> Iterator[Vector]:
        """Or two jobs with one cut point each would give a cell that one job with both may not."""
        outcome, groups = (label(self.layout.model.outcome),), self.groups
        for term in self.terms if outcome in groups else ():
            chosen = any(divides(self.variables[name]) for name in (*term, *outcome))
            if chosen and term != outcome and term in groups:
                yield from (a + b for a, b in itertools.product(groups[term], groups[outcome]))

    def _products(self) -> Iterator[Vector]:
        """See aiming.py. A product of two plain numbers selects nobody."""
        if not self.aims:
            return
        reads = {t: columns_in(self.variables[name] for name in t) for t in self.terms}
        composed = {t for t in self.terms if any(is_composed(self.variables[n]) for n in t)}
        aimed = {t for t in self.terms if any(reads[t] <= aim for aim in self.aims)}
        groups = self.groups
        others = [t for t in self.terms if t in aimed or t in groups]
        for one in (t for t in self.terms if t in composed or t in aimed):
            for other in others:
                within = other in groups and any(reads[one] | reads[other] <= a for a in self.aims)
                if one != other and (one in composed or within):
                    sides = (groups.get(t) or self.vectors_of(t) for t in (one, other))
                    yield from (first + second for first, second in itertools.product(*sides))

    def _blocks(self) -> Iterator[Vector]:
        outcome = VectorPart(label(self.layout.model.outcome), 0, False)
        for place, block in enumerate(self.layout.blocks):
            yield (VectorPart(_BLOCK, place, True), *[outcome] * block.values)

    def _block_name(self, block: Block) -> str:
        named = self.layout.levels.get(label(self.layout.model.outcome))
        levels = list(named.names) if named else []
        group = group_names(self.layout)[block.group] if block.HasField("group") else None
        level = (levels, block.level) if block.HasField("level") else None
        span = [getattr(block, end) if block.HasField(end) else None for end in ("after", "until")]
        return repr([sorted(self.definitions.values()), group, level, span])

    def _sides(self, name: str) -> list[VectorPart]:
        is_factor = name in self.layout.levels
        count = len(self.layout.levels[name].names) if is_factor else 2 * (name in self.flagged)
        return [VectorPart(name, place, True) for place in range(count)]

    def _columns(self, name: str) -> list[VectorPart]:
        if name in self.layout.levels:
            return self._sides(name)
        return [VectorPart(name, i, False) for i in range(len(term_of(self.variables[name]).names))]

    def _name(self, part: VectorPart) -> str:
        if part.label == _BLOCK:
            return self._block_name(self.layout.blocks[part.place])
        if part.label.startswith(_AT):
            return part.label
        if part in (_SCORE, _RISK, _ERROR):
            whole = self.layout.SerializeToString(deterministic=True)
            return f"{part.label} {sha256(whole + repr([*self.supplied]).encode()).hex()}"
        if part.label in self.layout.levels:
            side = repr(self.layout.levels[part.label].names[part.place])
        elif part.yes_no:
            side = f"{part.place} is {self.flagged[part.label]!r}"
        else:
            side = str(part.place)
        return f"{self.definitions[part.label]} {side}"

    @cached_property
    def definitions(self) -> dict[str, str]:
        """Labels leave out cut points and merges, so they would not tell variables apart."""
        definitions = {}
        for name, variable in self.variables.items():
            bare = Variable.FromString(variable.SerializeToString())
            bare.position = 0
            definitions[name] = bare.SerializeToString(deterministic=True).hex()
        return definitions


UsedRows = Iterable[Records]  # a use's rows, in the table's order. They can be gone through again
Uses = Sequence[tuple[Use, UsedRows]]


@functools.lru_cache(maxsize=1 << 12)
def _beside(use: Use, aims: frozenset[Columns]) -> Use:
    own = frozenset(filter(None, (aim & use.about for aim in aims)))
    return _with_aims(use, own) if own else use


@functools.lru_cache(maxsize=1 << 14)
def _with_aims(use: Use, aims: frozenset[Columns]) -> Use:
    return replace(use, aims=aims)


def _conditions(variable: Variable) -> Iterator[Variable]:
    """The largest yes/no parts of its expression, other than the whole."""
    pending = [] if variable.expression.operator in _YES_NO else [*variable.expression.operands]
    while pending:
        node = pending.pop()
        if node.operator not in _YES_NO:
            pending.extend(node.operands)
        elif columns_of(node):
            yield Variable(expression=node)


def is_yes_no(vector: Vector) -> bool:
    return all(part.yes_no for part in vector)


class Values:
    """A use's vectors on some of its rows. An undefined value reads as 0, and is no error yet."""

    def __init__(self, use: Use, records: Records) -> None:
        self._use, self._records = use, records
        self._known: dict[str, list[Floats]] = {}

    def of(self, vector: Vector) -> Floats | Flags:
        if not vector:
            return np.ones(len(self._records.positions), bool)
        return functools.reduce(np.multiply, map(self._part, vector))

    def unnamed(self, factor: str) -> Flags:
        """The rows that have none of its levels."""
        return self._variable(factor)[0] < 0

    @cached_property
    def log_odds(self) -> Floats:
        """Under the supplied coefficients."""
        use, model = self._use, self._use.layout.model
        eta = np.zeros(len(self._records.positions))
        for coefficient, vector in zip(use.supplied, use.design, strict=True):
            eta += coefficient * self.of(vector)
        if model.HasField("offset"):
            eta += self._variable(label(model.offset))[0]
        return log_odds(family_of(model), np.clip(eta, -LARGEST_VALUE, LARGEST_VALUE))

    def _predicted(self, part: VectorPart) -> Floats:
        if part == _SCORE:
            return self.log_odds
        risk: Floats = (1 + np.tanh(self.log_odds / 2)) / 2
        outcome = self._variable(label(self._use.layout.model.outcome))[0]
        return risk if part == _RISK else (risk - outcome) ** 2

    @cached_property
    def _placed(self) -> Placed:
        return Placed(self._use.layout, self._use.site, self._records)

    def _part(self, part: VectorPart) -> Floats | Flags:
        if part.label.startswith(_AT):
            return np.full(len(self._records.positions), part.label == _AT + self._use.site)
        if part in (_SCORE, _RISK, _ERROR):
            return self._predicted(part)
        if part.label == _BLOCK:
            return self._placed.members(self._use.layout.blocks[part.place])
        columns, use = self._variable(part.label), self._use
        if part.label in use.layout.levels:
            return np.equal(columns[0], part.place)
        if part.yes_no:
            return np.asarray((columns[0] == use.flagged[part.label]) == bool(part.place))
        return columns[part.place]

    def _variable(self, name: str) -> list[Floats]:
        if name not in self._known:
            use, variable = self._use, self._use.variables[name]
            if name in use.layout.levels:
                codes = Design(use.layout, (), (), use.site).codes(variable, self._records, False)
                self._known[name] = [codes.astype(np.float64)]
            else:
                self._known[name] = [
                    each if is_defined(each) else np.where(np.abs(each) < LARGEST_VALUE, each, 0.0)
                    for each in term_of(variable).values(self._records)
                ]
        return self._known[name]
