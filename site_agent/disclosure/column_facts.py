"""What kind of thing a column is. It is judged whole, so no job's choice of rows can probe it."""

import functools

import polars as pl

from fedglm.common.study.definition import Column
from fedglm.site_agent.rows.reading import StudyTable

_MOST_CATEGORIES = 25  # distinct numbers or dates
_FIRST_ROWS = 10_000  # which settle most questions without a pass over the table


class ColumnFacts:
    def __init__(self, table: StudyTable) -> None:
        self._table = table
        self.is_continuous = functools.cache(self._is_continuous)

    def is_date(self, column: str) -> bool:
        return self._table.kind(column) == "date"

    def step(self, column: str) -> float | None:
        declared = self._table.declared(column)
        return declared.step if declared else None

    def _is_continuous(self, column: str) -> bool:
        if declared := self._table.declared(column):
            return declared.type != "category" and not _has_few_steps(declared)
        if not self._is_measured(column):
            return False
        values = self._values(column)
        return any(
            part.unique().select(pl.len()).collect().item() > _MOST_CATEGORIES
            for part in (values.head(_FIRST_ROWS), values)
        )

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
