"""From complete records to the numbers that a fit works on."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedglm.common.arrays import Flags, Floats, Integers, Words
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.expressions.inputs import read_as_codes
from fedglm.common.model.clashes import labels_differ, shown_labels
from fedglm.common.model.coding import Coded, CodedTerm, merged, term_columns
from fedglm.common.model.families import family_named
from fedglm.common.model.terms import grouping, label
from fedglm.common.model.transforms import MISSING_LEVEL, term_of
from fedglm.common.names import level_text, listed
from fedglm.common.tables.lots import SAMPLE_LOTS
from fedglm.common.tables.records import Records
from fedglm.common.tables.table import Coding
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.model_pb2 import Labels, Layout, Variable

Codes = NDArray[np.int32]
_FEW_VALUES = 8  # up to which comparing with each in turn is quicker than a look-up


@dataclass(frozen=True)
class Rows:
    x: Floats  # a row of ones, then one row for each design column, less its shift
    y: Floats | None  # a vertical site may hold neither the outcome nor the offset
    offset: Floats | None
    weights: Floats | None
    lots: NDArray[np.uint16]
    codes: dict[str, Codes]  # each factor's level numbers, by label
    clusters: Words | None = None  # a hash of each row's cluster, which never leaves the site
    time: Floats | None = None  # of a Cox model, whose `y` says if that time ends in the event
    start: Floats | None = None

    def within(self, subset: Subset) -> Flags | None:
        """None stands for every row."""
        if subset.kind == Subset.ALL:
            return None
        if subset.kind == Subset.SAMPLE:
            return np.asarray((self.lots < SAMPLE_LOTS) != subset.complement)
        return np.asarray((self.lots % subset.folds == subset.fold) != subset.complement)

    def predictor(self, coefficients: Floats) -> Floats:
        eta: Floats = coefficients @ self.x
        return eta if self.offset is None else eta + self.offset

    def only(self, subset: Subset) -> "Rows":
        flags = self.within(subset)
        return self if flags is None else self.take(np.flatnonzero(flags))

    def take(self, index: Integers) -> "Rows":
        return _combined([self], lambda arrays: arrays[0].take(index, axis=-1))


def joined(pieces: Iterable[Rows]) -> Rows:
    return _combined(list(pieces), lambda arrays: np.concatenate(arrays, axis=-1))


def _combined(pieces: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> Rows:
    """Each of its arrays is made from the same array of every piece."""

    def field(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {name: combine([each[name] for each in values]) for name in values[0]}
        return None if values[0] is None else combine(values)

    return Rows(*(field([getattr(piece, f.name) for piece in pieces]) for f in fields(Rows)))


@dataclass(frozen=True)
class Design:
    """Builds the given terms and side variables of a layout, at one site."""

    layout: Layout
    terms: Sequence[CodedTerm]
    sides: Sequence[Variable]
    site: str

    @functools.cached_property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term_columns(term)]

    def rows(self, records: Records, shift: Floats | None = None) -> Rows:
        model, size = self.layout.model, len(records.positions)
        variables = [*self.sides, *(coded.variable for term in self.terms for coded in term)]
        for each in variables:
            for name in read_as_codes(each.expression):
                self._check_labels(Variable(column=name, position=each.position), records)
            if label(each) not in self.layout.levels or term_of(each).reads == "numbers":
                self._check_labels(each, records)
        codes = {
            label(each): self.codes(each, records)
            for each in variables
            if label(each) in self.layout.levels
        }

        def side(variable: Variable) -> Floats | None:
            if variable not in self.sides:
                return None
            if variable == model.outcome and label(variable) in codes:
                return codes[label(variable)].astype(np.float64)
            return np.array(term_of(variable).columns(records)[0])  # a copy lets the frame go

        def columns(coded: Coded) -> Sequence[Floats | Flags]:
            if coded.levels is None:
                return term_of(coded.variable).columns(records)
            own = codes[label(coded.variable)]
            return [own == level for level in range(coded.first, len(coded.levels))]

        x = np.empty((1 + len(self.names), size))
        x[0] = 1.0
        products = (
            functools.reduce(np.multiply, factors)
            for term in self.terms
            for factors in itertools.product(*map(columns, reversed(term)))
        )
        for index, column in enumerate(products):
            np.subtract(column, 0.0 if shift is None else shift[index], out=x[1 + index])

        y, weights = side(model.outcome), side(Variable(column=model.weights))
        family = family_named(model.family)
        if y is not None and not family.accepts(y):
            raise term_of(model.outcome).bad_data(
                f"A {family.name} outcome must hold {family.outcomes}"
            )
        if weights is not None and np.any(weights < 0):
            raise term_of(Variable(column=model.weights)).bad_data("Weights cannot be negative")
        groups = grouping(model) if y is not None else None
        clusters = None if groups is None else self._clusters(groups, records)
        offset, time, start = map(side, (model.offset, model.time, model.start))
        return Rows(x, y, offset, weights, records.lots, codes, clusters, time, start)

    def _clusters(self, cluster: Variable, records: Records) -> Words:
        if cluster.transform == Variable.SITE:
            return np.zeros(len(records.positions), np.uint64)
        ids = records.cells(cluster.column)
        # A category's own hash is that of its number, which may differ from chunk to chunk.
        return (ids if ids.dtype.is_numeric() else ids.cast(pl.String)).hash().to_numpy()

    def codes(self, variable: Variable, records: Records, strict: bool = True) -> Codes:
        """Each row's level. Unless `strict`, no value is an error, and an unknown level is -1."""
        names = self.layout.levels[label(variable)].names
        number = {level: index for index, level in enumerate(names)}
        if not len(records.positions):
            return np.empty(0, np.int32)
        if (term := term_of(variable)).reads in ("numbers", None):
            if strict and term.reads:
                term.columns(records)
            return term.places(records, self.site, number).astype(np.int32)
        column = term.cells(records)
        distinct = column.drop_nulls().unique()
        levels = self._levels(variable, list(map(level_text, distinct)), records)
        if strict and (unknown := sorted(set(levels) - number.keys())):
            own, agreed = self._labels(variable, records)
            if agreed and not own and column.dtype.is_numeric():
                raise bad_data(
                    f"{variable.column!r} has bare codes here, and some are not among those that "
                    f"are labelled elsewhere ({shown_labels(agreed)}). Have the site's operator "
                    f"label or recode them, or for further levels write C({variable.column}).",
                    private=f"The values are {listed(unknown, 20)}.",
                    position=variable.position,
                ).leaving_as(Cause.OTHER_CODES, variable.column)
            raise FedglmError.of(
                Cause.UNLISTED_LEVEL if variable.levels else Cause.RARE_LEVEL,
                variable.column or term.label,
                private=f"The values are {listed(unknown, 20)}.",
                position=variable.position,
            )
        codes = _recoded(column, distinct, [number.get(level, -1) for level in levels])
        if variable.missing_level:
            codes[term.missing(records)] = number[MISSING_LEVEL]
        if strict and codes.min() < 0:
            raise term.undefined()
        return codes

    def _levels(self, variable: Variable, values: list[str], records: Records) -> list[str]:
        """A value goes by its label, or by its code where the model has only that."""
        known, merges = set(self.layout.levels[label(variable)].names), merged(variable)
        own, agreed = self._labels(variable, records)
        labels = agreed | own
        words = set(labels.values())
        levels = []
        for value in values:
            name = labels.get(value, value)
            level, by_code = merges.get(name, name), merges.get(value, value)
            uses_code = name not in merges and (value in merges or level not in known)
            if uses_code and by_code in known and value not in words:
                self._check_labels(variable, records)
                level = by_code
            levels.append(level)
        return levels

    def _labels(
        self, variable: Variable, records: Records
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The column's value labels in this table, and those that the model was fitted with."""
        own = records.codings.get(variable.column, Coding()).labels
        agreed = self.layout.labels.get(variable.column, Labels()).by_code
        return dict(own), dict(agreed)

    def _check_labels(self, variable: Variable, records: Records) -> None:
        """Codes can stand for themselves only if they mean here what they mean in the model."""
        own, agreed = self._labels(variable, records)
        if labels_differ(own, agreed):
            raise bad_data(
                f"The codes of {variable.column!r} have other labels here than in the model "
                f"({shown_labels(agreed)}). Recode the column.",
                private=f"Here they are {shown_labels(own)}.",
                position=variable.position,
            ).leaving_as(Cause.OTHER_CODES, variable.column)


def _recoded(column: pl.Series, values: pl.Series, numbers: list[int]) -> Codes:
    """The number that goes with each cell's value, and -1 for a missing one."""
    codes = np.full(len(column), -1, np.int32)
    if len(values) <= _FEW_VALUES:
        for index, number in enumerate(numbers):
            codes += column.eq_missing(values[index : index + 1]).to_numpy() * np.int32(number + 1)
    else:
        numbered = pl.Series(numbers, dtype=pl.Int32)
        known = column.drop_nulls().replace_strict(values, numbered, return_dtype=pl.Int32)
        codes[column.is_not_null().to_numpy()] = known.to_numpy()
    return codes
