"""A stretch of a table's rows, on which the vectors of many jobs are worked out as needed."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers
from fedglm.common.tables.records import NO_RECORDS, Records
from fedglm.site_agent.disclosure.vectors import Use, UsedRows, Values, Vector

_LONG_BLOCK = 1 << 15  # rows

# A use, its rows, and the vectors that it supplies by their places among all vectors.
Supplier = tuple[Use, UsedRows, Mapping[int, Vector]]


class Piece:
    def __init__(self, suppliers: Sequence[Supplier], found: Mapping[int, Records]) -> None:
        """`found` has the rows that lie within the stretch, by the id of each supplier's."""
        self._suppliers, self._found = suppliers, found
        first, *others = (records.positions for records in found.values())
        self.positions: Integers = np.unique(np.concatenate([first, *others])) if others else first

    def rows(self, places: Integers) -> Floats:
        """One row for each of these vectors, and one column for each of the piece's rows."""
        rows = np.zeros((len(places), len(self.positions)))

        @functools.cache
        def at(source: int) -> slice | Integers:
            own = self._found[source].positions
            return slice(None) if len(own) == rows.shape[1] else self.positions.searchsorted(own)

        for index, source, values in self._values(places):
            rows[index, at(source)] = values
        return rows

    def farthest(self, places: Integers, centres: Floats) -> Floats:
        """How far each of these vectors gets from its centre, within its own job's rows."""
        far = np.zeros(len(places))
        for index, _, values in self._values(places):
            far[index] = max(values.max() - centres[index], centres[index] - values.min())
        return far

    def split(self, size: int) -> Iterator["Piece"]:
        return (self.cut(start, start + size) for start in range(0, len(self.positions), size))

    def cut(self, start: int, end: int | None) -> "Piece":
        kept = self.positions[start:end]
        span = [kept[0], kept[-1] + 1] if kept.size else [0, 0]
        found = {k: r.slice(*r.positions.searchsorted(span)) for k, r in self._found.items()}
        return Piece(self._suppliers, found)

    def where(self, keep: Flags) -> "Piece":
        found = {
            source: records.take(np.flatnonzero(np.isin(records.positions, self.positions[keep])))
            for source, records in self._found.items()
        }
        return Piece(self._suppliers, found)

    def _values(self, places: Integers) -> Iterator[tuple[int, int, Floats | Flags]]:
        index_of = {place: index for index, place in enumerate(places.tolist())}
        for use, source, vectors in self._suppliers:
            if len((records := self._found[id(source)]).positions):
                values = Values(use, records)
                for place in vectors.keys() & index_of.keys():
                    yield index_of[place], id(source), values.of(vectors[place])


def pieces_of(suppliers: Sequence[Supplier]) -> Iterator[Piece]:
    """In the table's order, and each as long as the chunks in which the rows are read allow."""
    streams = {id(rows): (r for r in rows if len(r.positions)) for _, rows, _ in suppliers}
    heads = {source: next(stream, NO_RECORDS) for source, stream in streams.items()}
    while ends := [_last_in_one_block(head) for head in heads.values() if len(head.positions)]:
        end = min(ends) + 1
        cuts = {source: int(head.positions.searchsorted(end)) for source, head in heads.items()}
        yield Piece(suppliers, {source: heads[source].slice(0, cuts[source]) for source in heads})
        heads = {
            source: head.slice(cuts[source], None)
            if cuts[source] < len(head.positions)
            else next(streams[source], NO_RECORDS)
            for source, head in heads.items()
        }


def _last_in_one_block(records: Records) -> int:
    """Columns are read without a copy as long as they lie within one block of memory."""
    first = records.frame.to_series().chunk_lengths()[0] if records.frame.width else 0
    return int(records.positions[first - 1 if first >= _LONG_BLOCK else -1])
