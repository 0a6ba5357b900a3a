"""The ledger's earlier jobs, rebuilt on the rows of today's table that they had.

They are kept for as long as the table stays the same, so each entry is worked through once.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import numpy as np
from google.protobuf import json_format

from fedglm.common.arrays import Flags
from fedglm.common.crypto.signing import sha256
from fedglm.common.disclosure.hidden import LARGEST_GROUP
from fedglm.common.errors import FedglmError
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Layout
from fedglm.site_agent.control.ledger import Entry, StoredUse
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.disclosure.aiming import Columns
from fedglm.site_agent.disclosure.summed import Key, Summed
from fedglm.site_agent.disclosure.table_versions import Overlap, digest
from fedglm.site_agent.disclosure.vectors import Use, UsedRows
from fedglm.site_agent.rows.reading import StudyTable


class Listing(NamedTuple):
    """Some uses, with a digest of their vectors that is the same at every site and in any order."""

    uses: tuple[Summed, ...] = ()
    keys: frozenset[Key] = frozenset()
    digest: int = 0

    def plus(self, uses: Sequence[Summed]) -> "Listing":
        fresh = {key for each in uses for key in each.keys} - self.keys
        total = sum(int.from_bytes(sha256(msgspec.json.encode(key))) for key in fresh)
        return Listing((*self.uses, *uses), self.keys | fresh, (self.digest + total) % 2**256)


class Earlier:
    """The uses of one table, under any study or name."""

    def __init__(self, site: str, table: StudyTable) -> None:
        self._site, self._study, self._raw, self._room = site, table.study, table.raw, table.room
        self.aims: set[Columns] = set()
        # By the name of each earlier version that has lost rows, with the columns used on it.
        self.changed: dict[str, tuple[Overlap, set[str]]] = {}
        self.unreadable: list[str] = []  # ways of reading the table that no longer work
        self._entries: list[Entry] = []
        self._uses: list[Summed] = []
        self._by_rule: dict[str, list[tuple[Use, int]]] = {}  # with their smallest groups
        self._tables: dict[str, StudyTable | None] = {}
        self._rebuilt: dict[str, _Rebuilt] = {}
        self._listed = frozenset[Columns](), Listing()

    def leads_to(self, table: StudyTable, entries: list[Entry]) -> bool:
        """Whether nothing has happened since but further entries."""
        is_same = table.raw is self._raw and table.study == self._study
        return is_same and entries[: len(self._entries)] == self._entries

    def take_in(self, entries: list[Entry], overlap_of: Callable[[Entry], Overlap | None]) -> None:
        for entry in entries[len(self._entries) :]:
            if overlap := overlap_of(entry):
                table = self._table_under(entry.study)
                for stored, use in zip(entry.uses, _uses(entry, self._site), strict=True):
                    self._add(entry, stored, _Rebuilt(table, use, overlap.present))
                    if overlap.gone.size:
                        changed = self.changed.setdefault(entry.snapshot, (overlap, set()))
                        changed[1].update(use.about)
        self._entries = entries

    def beside(self, aims: frozenset[Columns]) -> Listing:
        """Each use with the products that these aims add to it."""
        before, listing = self._listed
        listing = listing if before == aims else Listing()
        fresh = self._uses[len(listing.uses) :]
        listing = listing.plus([replace(each, use=each.use.beside(aims)) for each in fresh])
        self._listed = aims, listing
        return listing

    def smallest_group(self, new: Sequence[Summed]) -> int | None:
        """As it was found before, if each new use lies within a single earlier one.

        Terms that were never in one model have products that the ledger lacks.
        """
        smallest = LARGEST_GROUP
        for each in new:
            wanted = replace(each.use, aims=frozenset()).vectors.keys()
            alike = self._by_rule.get(each.rule, ())
            group = next((group for use, group in alike if wanted <= use.vectors.keys()), None)
            if group is None:
                return None
            smallest = min(smallest, group)
        return smallest

    def _add(self, entry: Entry, stored: StoredUse, rows: "_Rebuilt") -> None:
        if (use := rows.use).held is None:
            rows = self._rebuilt.setdefault(stored.rows, rows)
        self._uses.append(Summed(use, stored.rule, stored.rows, rows.for_also(use)))
        self._by_rule.setdefault(stored.rule, []).append((use, entry.smallest_group))
        self.aims.add(use.aim)

    def _table_under(self, then: Study) -> StudyTable | None:
        """Today's table, under the row filter and the mapping that an earlier job had."""
        if (reading := reading_of(then)) not in self._tables:
            data = self._study.data
            study = msgspec.structs.replace(then, data=data, columns=None, identifiers=())
            try:
                self._tables[reading] = StudyTable(study, self._raw, self._room)
            except FedglmError:
                self._tables[reading] = None
                self.unreadable.append(reading)
        return self._tables[reading]


@dataclass(eq=False)
class _Rebuilt:
    """The rows that some earlier uses share, with the columns of all. They are read on demand."""

    table: StudyTable | None
    use: Use
    present: Flags | None
    columns: dict[str, None] = field(default_factory=dict)

    def for_also(self, use: Use) -> UsedRows:
        if self.table is None:
            return ()
        if self.columns and self.columns.keys() >= {*use.columns}:
            return self
        self.table.admit_ids(use.layout.model)
        # A table that has lost a column has changed, which holds the job in any case.
        if not all(map(self.table.holds, use.columns)):
            return ()
        if not self.columns:
            self.use = use
        self.columns |= dict.fromkeys(use.columns)
        return self

    def __iter__(self) -> Iterator[Records]:
        assert self.table is not None
        for records in self.table.records([*self.columns]).map(self.use.select):
            known = None if self.present is None else self.present[records.positions]
            yield records if known is None else records.take(np.flatnonzero(known))


def reading_of(study: Study) -> str:
    return digest(study.reading)


@functools.lru_cache(maxsize=1 << 16)
def _uses(entry: Entry, site: str) -> list[Use]:
    """Cached apart from the table, since a database is read afresh for every job."""
    layouts = (json_format.ParseDict(each.layout, Layout()) for each in entry.uses)
    return [
        Use(layout, site, each.flags, each.marginal, each.held, each.by_site, each.supplied)
        for layout, each in zip(layouts, entry.uses, strict=True)
    ]
