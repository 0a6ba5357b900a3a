"""What kind of thing a column is. It is judged whole, so no job's choice of rows can probe it."""

import functools
import math

import polars as pl

from fedglm.common.study.definition import Column
from fedglm.site_agent.rows.reading import StudyTable

_MOST_CATEGORIES = 25  # distinct numbers or dates
_WIDEST_SCORE = 50  # from the least to the largest of a column of whole numbers
_FIRST_ROWS = 10_000  # which settle most questions without a pass over the table


class ColumnFacts:
    def __init__(self, table: StudyTable) -> None:
        self._table = table
        self.is_continuous = functools.cache(self._is_continuous)
        self.whole_span = functools.cache(self._whole_span)

    def is_date(self, column: str) -> bool:
        return self._table.kind(column) == "date"

    def step(self, column: str) -> float | None:
        declared = self._table.declared(column)
        return declared.step if declared else None

    def _is_continuous(self, column: str) -> bool:
        if declared := self._table.declared(column):
            return declared.type != "category" and not _has_few_steps(declared)
        if not self._is_measured(column) or self.whole_span(column) <= _WIDEST_SCORE:
            return False
        values = self._values(column)
        return any(
            part.unique().select(pl.len()).collect().item() > _MOST_CATEGORIES
            for part in (values.head(_FIRST_ROWS), values)
        )

    def _whole_span(self, column: str) -> float:
        """How far apart its extremes lie. Infinite unless it has only whole numbers."""
        if self._table.declared(column) or self.is_date(column) or not self._is_measured(column):
            return math.inf
        value, values = pl.first().cast(pl.Float64), self._values(column)
        facts = {"whole": (value == value.floor()).all(), "span": value.max() - value.min()}
        for part in values.head(_FIRST_ROWS), values:
            whole, span = part.select(**facts).collect().row(0)
            if not whole:
                return math.inf
        return float(span or 0)

    def _is_measured(self, column: str) -> bool:
        table, name = self._table.table, self._table.own_name(column)
        coding = table.codings.get(name)
        labelled = coding is not None and coding.labels and not coding.partial
        return table.kinds[name] in ("number", "date") and not labelled and name not in table.faults

    def _values(self, column: str) -> pl.LazyFrame:
        own = pl.selectors.by_name(self._table.own_name(column))
        return self._table.table.frame.select(own).drop_nulls()


def _has_few_steps(column: Column) -> bool:
    """As a score from 0 to 10 has."""
    if column.type != "number" or not column.step or not column.range:
        return False
    low, high = map(float, column.range)
    return (high - low) / column.step < _MOST_CATEGORIES
