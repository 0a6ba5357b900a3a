"""What one job reads from the ledger, and what it enters there."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from google.protobuf import json_format

from fedglm.common.arrays import Integers, Words
from fedglm.common.tables.records import positions_hash
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.control.ledger import Entry, Ledger, StoredUse
from fedglm.site_agent.disclosure.earlier import Earlier, reading_of
from fedglm.site_agent.disclosure.summed import Summed
from fedglm.site_agent.disclosure.table_versions import Version, digest, version_of
from fedglm.site_agent.disclosure.vectors import UsedRows
from fedglm.site_agent.rows.reading import StudyTable

_kept = WeakKeyDictionary[Version, dict[tuple[Path, str], Earlier]]()  # by site and study


class History:
    """One job's view of the ledger. `refresh` and `record` are called under its lock."""

    def __init__(self, context: Context, table: StudyTable) -> None:
        self._context, self._table = context, table
        self.ledger = Ledger(context.directory)
        entries, self.lost = self.ledger.read()
        self.version = version_of(table, entries[0].seed if entries else context.rows_digest(-1))
        last = [each for each in entries if each.job == entries[-1].job]
        # By a name that the job has at every site, with its smallest group.
        self.latest = {_job_name(last): min(e.smallest_group for e in last)} if last else {}
        self._linked: Words | None = None
        self.earlier = Earlier(context.name, table)  # empty until `refresh`

    def restrict_to(self, linked: Integers | None) -> str:
        """Takes the rows that other sites hold too, and names the version of the job's rows."""
        self._linked = None if linked is None else np.sort(self.version.hashes()[linked])
        return digest(f"{self._snapshot_name} {reading_of(self._table.study)}".encode())

    def catch_up(self, latest: Mapping[str, int]) -> None:
        """Enters a job that another site entered, but that was cut off before this one did.

        Sites give each other cover only while their ledgers are alike.
        """
        draft = self.ledger.draft()
        if draft and (group := latest.get(_job_name([draft]))) is not None:
            self.ledger.current()
            entry = msgspec.structs.replace(draft, smallest_group=group)
            self.ledger.add(entry, self.ledger.snapshot(draft.snapshot))

    def refresh(self) -> None:
        context, entries = self._context, self.ledger.current()
        kept, key = _kept.setdefault(self.version, {}), (context.directory, context.study.name)
        # It is taken out meanwhile, since the thread of a cancelled job may still be at work.
        earlier = kept.pop(key, None)
        if earlier is None or not earlier.leads_to(self._table, entries):
            earlier = Earlier(context.name, self._table)
        earlier.take_in(entries, lambda e: self.version.overlap(e, self.ledger, context.study))
        self.earlier = kept[key] = earlier

    def changes(self, columns: set[str]) -> Iterator[Finding]:
        """What a removed row held is not kept, so nothing can tell whom a difference exposes."""
        for overlap, used in self.earlier.changed.values():
            gone, concern = overlap.gone, Concern(kind=Concern.TABLE_CHANGED)
            shared = ["", *sorted(used & columns)]
            yield Finding(concern, [f"gone {digest(gone)}"], shared, len(gone))
        for reading in self.earlier.unreadable:
            subject = f"unreadable {reading}"
            yield Finding(Concern(kind=Concern.TABLE_CHANGED), [subject], ["", *sorted(columns)])

    def rows_name(self, rows: UsedRows) -> str:
        """Equal for two uses if they have the same rows, read in the same way."""
        hashes = self.version.hashes()
        total = sum(positions_hash(hashes[r.positions].view(np.int64)) for r in rows) % 2**64
        return f"{total:x} {reading_of(self._table.study)}"

    def record(self, job: str, new: Sequence[Summed], smallest_group: int) -> None:
        self.ledger.add(self._entry(job, new, smallest_group), self._snapshot)

    def keep_draft(self, job: str, new: Sequence[Summed]) -> None:
        self.ledger.keep_draft(self._entry(job, new, 1), self._snapshot)

    def _entry(self, job: str, new: Sequence[Summed], smallest_group: int) -> Entry:
        return Entry(
            job=job,
            study=msgspec.structs.replace(self._table.study, sites={}, analysts={}),
            uses=[_stored(each) for each in new],
            smallest_group=smallest_group,
            seed=self.version.seed,
            hashed=self.version.columns,
            snapshot=self._snapshot_name,
            linked=self._linked is not None,
            file=self.version.file,
        )

    @property
    def _snapshot(self) -> Words:
        return self.version.snapshot if self._linked is None else self._linked

    @property
    def _snapshot_name(self) -> str:
        return self.version.name if self._linked is None else digest(self._linked)


def _job_name(entries: Sequence[Entry]) -> str:
    rules = [use.rule for entry in entries for use in entry.uses]
    return digest(msgspec.json.encode([entries[0].job, rules]))


def _stored(summed: Summed) -> StoredUse:
    use = summed.use
    layout = json_format.MessageToDict(use.layout, preserving_proto_field_name=True)
    held = None if use.held is None else list(use.held)
    more = list(use.by_site), list(use.supplied)
    return StoredUse(layout, dict(use.flags), use.marginal, held, summed.rule, summed.rows, *more)
