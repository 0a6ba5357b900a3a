"""A linked job and the ledger's earlier ones, on the rows that are linked today."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fedglm.common.arrays import Floats, Integers
from fedglm.common.model.selection import own_bits
from fedglm.common.tables.records import Records
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.disclosure.summed import Summed
from fedglm.site_agent.disclosure.table_versions import digest
from fedglm.site_agent.disclosure.together import name_of, whole_of
from fedglm.site_agent.disclosure.vectors import Use, Values, Vector
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.tasks.vertical.absent import absent_row


class LinkedJob:
    """`positions` are those of the linked rows in this site's table, or -1."""

    def __init__(self, summed: Summed, table: StudyTable, positions: Integers) -> None:
        self.rule, self.name = summed.rule, name_of(summed)
        self.whole = whole_of(summed.use)
        self._summed, self._table, self._positions = summed, table, positions

    @property
    def rows_name(self) -> str:
        """Equal for two jobs if this site kept the same rows."""
        return digest(f"{self._summed.rows} {self._unlisted is not None}".encode())

    def values(self, use: Use, vectors: Sequence[Vector]) -> Floats:
        """Over the linked rows, and 0 in those that this site did not keep."""
        found = np.zeros((len(vectors), len(self._positions) + 1))  # the last takes the unlinked
        for records, places in self._placed:
            values = Values(use, records)
            for row, vector in zip(found, vectors, strict=True):
                row[places] = values.of(vector)
        return found[:, :-1]

    def unlinked(self, columns: set[str]) -> Iterator[Finding]:
        """Its rows that are no longer linked, of which nothing can tell which had counted."""
        if count := sum(np.count_nonzero(places < 0) for _, places in self._placed):
            subject, shared = f"unlinked {self._summed.rows} {count}", self.whole.about & columns
            concern = Concern(kind=Concern.TABLE_CHANGED)
            yield Finding(concern, [subject], ["", *sorted(shared)], int(count))

    @cached_property
    def _placed(self) -> list[tuple[Records, Integers]]:
        """Its records, each with its place among the linked rows, or -1."""
        place_of = np.full(self._table.table.rows + 1, -1)
        place_of[self._positions] = np.arange(len(self._positions))
        placed = [(each, place_of[each.positions]) for each in self._summed.records]
        if self._unlisted is not None:
            placed.append((self._unlisted, np.flatnonzero(self._positions < 0)))
        return [each for each in placed if len(each[1])]

    @cached_property
    def _unlisted(self) -> Records | None:
        """The row of all whom this site does not list, if the job kept them."""
        table, use = self._table, self._summed.use
        if np.all(self._positions >= 0) or not all(map(table.holds, use.columns)):
            return None
        row = absent_row(table, next(iter(table.records(use.columns))))
        return row if own_bits(row, use.layout.model)[0] else None
