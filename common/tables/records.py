"""Rows of a table, in chunks, under the names that a job gives the columns."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedglm.common.arrays import Integers
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.lots import LOTS
from fedglm.common.tables.table import Coding, Kind, Table

_CELLS_A_CHUNK = 1 << 23
_MOST_ROWS_A_CHUNK = 1 << 17


@dataclass(frozen=True)
class Records:
    """Some rows, with columns named as the job names them."""

    frame: pl.DataFrame
    positions: Integers  # in the whole table
    lots: NDArray[np.uint16]
    left_out: int = 0  # for missing values
    codings: Mapping[str, Coding] = field(default_factory=dict)
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # where a column's type does not say
    outside: int = 0  # left out by a job's cohort

    def cells(self, name: str) -> pl.Series:
        """Without its name, since polars reads one such as ^b$ as a pattern."""
        return self.frame[name].alias("")

    def where(self, keep: pl.Series) -> "Records":
        flags = keep.to_numpy()
        if flags.all():
            return self
        frame = self.frame.filter(keep) if self.frame.width else self.frame
        return replace(self, frame=frame, positions=self.positions[flags], lots=self.lots[flags])

    def take(self, index: Integers) -> "Records":
        frame = self.frame[index] if self.frame.width else self.frame
        return Records(frame, self.positions[index], self.lots[index], 0, self.codings, self.kinds)

    def slice(self, start: int, end: int | None) -> "Records":
        frame = self.frame[start:end] if self.frame.width else self.frame
        positions, lots = self.positions[start:end], self.lots[start:end]
        return replace(self, frame=frame, positions=positions, lots=lots)

    def as_table(self) -> Table:
        """For checking an expression's types."""
        kinds = {name: _kind(dtype) for name, dtype in self.frame.schema.items()}
        kinds |= self.kinds
        return Table(self.frame.lazy(), kinds, len(self.positions), codings=dict(self.codings))


NO_RECORDS = Records(pl.DataFrame(), np.zeros(0, np.int64), np.zeros(0, np.uint16))


def _kind(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric() or dtype.is_temporal():
        return "number" if dtype.is_numeric() else "date"
    return "boolean" if dtype == pl.Boolean else "empty" if dtype == pl.Null else "text"


def read_records(
    table: Table, sources: Mapping[str, str], condition: pl.Expr | None = None, cluster: Any = None
) -> Chunks[Records]:
    """`sources` gives the table's own name for each column of the records."""
    for column in sources.values():
        if fault := table.faults.get(column):
            raise FedglmError(fault.reason, fault.message, private=fault.private).leaving_as(
                Cause.UNUSABLE, column
            )
    size = min(max(_CELLS_A_CHUNK // max(len(sources), 1), 1024), _MOST_ROWS_A_CHUNK)
    starts = range(0, max(table.rows, 1), size)
    spans = [range(start, min(start + size, table.rows)) for start in starts]
    codings = {name: table.codings[own] for name, own in sources.items() if own in table.codings}
    kinds = {name: table.kinds[own] for name, own in sources.items()}
    read = functools.partial(_records, table.frame, sources, codings, kinds, condition)
    return Chunks(spans, (read,), cluster)


def positions_hash(positions: Integers) -> int:
    """Those of a table's pieces add up to the same number however the table is cut."""
    mixed = (positions.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, odd in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        mixed = (mixed ^ mixed >> shift) * np.uint64(odd)
    return int((mixed ^ mixed >> 31).sum())


def _records(
    frame: pl.LazyFrame,
    sources: Mapping[str, str],
    codings: Mapping[str, Coding],
    kinds: Mapping[str, Kind],
    condition: pl.Expr | None,
    span: range,
) -> Records:
    piece = frame.slice(span.start, len(span))
    chosen = [pl.selectors.by_name(column).alias(name) for name, column in sources.items()]
    # A row's lot depends on its place alone, so folds are the same in every job.
    lots = np.random.PCG64(0).advance(span.start).random_raw(len(span)) % LOTS
    positions = np.arange(span.start, span.stop)
    cells = piece.select(chosen).collect()
    records = Records(cells, positions, lots.astype(np.uint16), codings=codings, kinds=kinds)
    if condition is None:
        return records
    return records.where(piece.select(condition).collect().to_series())
