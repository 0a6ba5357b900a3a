"""How many of a site's people are in each group of a job, and in each pair of groups.

A covariance gives such counts away, and a robust one the residual of a person alone in a cell.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from fedglm.common.arrays import Flags, Integers
from fedglm.common.tables.lots import SAMPLE_LOTS
from fedglm.common.tables.records import Records
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.site_agent.disclosure.vectors import ROWS, Use, UsedRows, Values

_CELLS_A_PIECE = 1 << 22


class Cells:
    """A cell is a pair of groups. Group 0 is all the rows, so its pairs are the groups' sizes."""

    def __init__(self, use: Use, folds: int) -> None:
        self._use, self._folds = use, folds
        self._units = [(), *(unit for unit, groups in use.groups.items() for _ in groups)]
        self._vectors = [ROWS, *(group for groups in use.groups.values() for group in groups)]
        self.groups = size = len(self._vectors)
        # After the job's own groups come each fold and the rest of it, then the subsample.
        unit = np.unique([":".join(each) for each in self._units], return_inverse=True)[1]
        paired = np.hstack([np.triu(unit[:, None] != unit), np.ones((size, 2 * folds), bool)])
        self.first, self.second = np.nonzero(paired)
        self._counts = np.zeros((size, size + 2 * folds + 1), np.int64)
        self.unnamed: dict[str, Integers] = {}  # by factor, the rows that have none of its levels

    @property
    def rows(self) -> int:
        return int(self._counts[0, 0])

    @property
    def counts(self) -> Integers:
        return self._counts[self.first, self.second]

    @property
    def sizes(self) -> Integers:
        """The size of each group: in all, in the subsample, and outside it."""
        whole, sample = self._counts[0, : self.groups], self._counts[:, -1]
        return np.array([whole, sample, whole - sample])

    @property
    def may_be_empty(self) -> Flags:
        """An analyst must not tell a band that nobody is in from one that a few are in."""
        named = {(name,) for name, each in self._use.variables.items() if each.levels or each.cuts}
        listed = [unit in named for unit in self._units]
        return np.asarray((self.first > 0) | ~np.pad(listed, (0, 2 * self._folds))[self.second])

    def count(self, chunks: UsedRows) -> None:
        for records, values, members in self._pieces(chunks):
            as_numbers = members.astype(np.float32)  # exact, for counts as low as a piece's
            self._counts += (as_numbers[: self.groups] @ as_numbers.T).astype(np.int64)
            for name in self._use.layout.levels.keys() & self._use.variables.keys():
                if (rows := records.positions[values.unnamed(name)]).size:
                    self.unnamed[name] = np.append(self.unnamed.get(name, rows[:0]), rows)

    def count_clusters(self, chunks: UsedRows, column: str) -> None:
        """Where a cluster is one person, a cell of many rows may still be of a few people."""
        pieces = [(r.cells(column).hash().to_numpy(), m) for r, _, m in self._pieces(chunks)]
        if not pieces:
            return
        clusters = np.concatenate([each for each, _ in pieces])
        order = np.argsort(clusters)
        clusters, members = clusters[order], np.hstack([each for _, each in pieces])[:, order]
        pairs = [(0, 0), *zip(self.first.tolist(), self.second.tolist(), strict=True)]
        in_sample = [(group, -1) for group in range(self.groups)]
        for first, second in pairs + in_sample:
            inside = clusters[members[first] & members[second]]
            self._counts[first, second] = np.count_nonzero(np.diff(inside)) + bool(inside.size)

    def concern(self, cell: int) -> Concern:
        first, second = self.first[cell], self.second[cell]
        if second >= self.groups:
            return Concern(kind=Concern.SMALL_FOLD, terms=self._units[first])
        terms = dict.fromkeys([*self._units[first], *self._units[second]])
        return Concern(kind=Concern.SMALL_GROUP, terms=terms)

    def people_in(self, cells: Iterable[int], chunks: UsedRows) -> dict[int, list[int]]:
        """Their positions in the table, for each cell."""
        people: dict[int, list[int]] = {cell: [] for cell in cells}
        for records, _, members in self._pieces(chunks if people else ()):
            for cell, positions in people.items():
                inside = members[self.first[cell]] & members[self.second[cell]]
                positions.extend(records.positions[inside].tolist())
        return people

    def _pieces(self, chunks: UsedRows) -> Iterator[tuple[Records, Values, Flags]]:
        size = max(_CELLS_A_PIECE // self._counts.shape[1], 256)
        for chunk in chunks:
            for start in range(0, len(chunk.positions), size):
                records = chunk.slice(start, start + size)
                values, lots = Values(self._use, records), records.lots
                folds = [lots % self._folds == fold for fold in range(self._folds)]
                parts = [*folds, *np.logical_not(folds), lots < SAMPLE_LOTS]
                yield records, values, np.array([*map(values.of, self._vectors), *parts])
