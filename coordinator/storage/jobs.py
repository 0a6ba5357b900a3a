"""Jobs and their outcomes. Each change is on disk before anybody is told of it."""

import asyncio
import itertools
import sqlite3
from collections.abc import Iterator

from fedglm.common.errors import FedglmError
from fedglm.coordinator.storage.sqlite_file import transaction
from fedglm.protos.analyst_pb2 import JobStatus
from fedglm.protos.job_pb2 import Signed

_PIECE_BYTES = 1 << 20


class JobStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, status: JobStatus, signed: Signed) -> None:
        job, messages = status.job, [status.SerializeToString(), signed.SerializeToString()]
        row = [job.id, job.analyst, status.state, *messages]
        with transaction(self._database):
            self._database.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", row)

    def update(self, status: JobStatus) -> None:
        with transaction(self._database):
            self._database.execute(
                "UPDATE jobs SET state = ?, status = ? WHERE id = ?",
                [status.state, status.SerializeToString(), status.job.id],
            )
            if status.state != "done":  # drop any outcome that was only partly stored
                self._database.execute("DELETE FROM outcome_pieces WHERE id = ?", [status.job.id])

    async def add_outcome(self, job_id: str, outcome: bytes) -> None:
        """A piece at a time, so others are served meanwhile. It counts once the job is done."""
        for number, piece in enumerate(_pieces(outcome)):
            with transaction(self._database):
                self._database.execute(
                    "INSERT INTO outcome_pieces VALUES (?, ?, ?)", [job_id, number, piece]
                )
            await asyncio.sleep(0)

    def find(self, job_id: str) -> JobStatus | None:
        row = self._database.execute("SELECT status FROM jobs WHERE id = ?", [job_id]).fetchone()
        return JobStatus.FromString(row[0]) if row else None

    def ids_of(self, analyst: str, start: str = "") -> list[str]:
        """Of those that begin with `start`, the newest first. Ids are hex, so '~' sorts last."""
        rows = self._database.execute(
            "SELECT id FROM jobs WHERE analyst = ? AND id BETWEEN ? AND ? ORDER BY rowid DESC",
            [analyst, start, f"{start}~"],
        )
        return [job_id for (job_id,) in rows]

    def newest(self, skip: int, most: int | None) -> list[JobStatus]:
        """The jobs of every analyst, the newest first."""
        rows = self._database.execute(
            "SELECT status FROM jobs ORDER BY rowid DESC LIMIT ? OFFSET ?",
            [-1 if most is None else most, skip],
        )
        return [JobStatus.FromString(status) for (status,) in rows]

    def unfinished(self) -> list[tuple[JobStatus, Signed]]:
        rows = self._database.execute(
            "SELECT status, signed FROM jobs WHERE state IN ('waiting', 'running', 'held') "
            "ORDER BY rowid"
        )
        return [(JobStatus.FromString(status), Signed.FromString(job)) for status, job in rows]

    def counts(self) -> dict[str, int]:
        return dict(self._database.execute("SELECT state, count(*) FROM jobs GROUP BY state"))

    def outcome_pieces(self, job_id: str) -> Iterator[bytes]:
        if (status := self.find(job_id)) is None or status.state != "done":
            raise FedglmError("not_found", f"Job {job_id} has no result.")
        # A query for each piece, since an open cursor would keep revocations from being seen.
        query = "SELECT piece FROM outcome_pieces WHERE id = ? AND number = ?"
        for number in itertools.count():
            if not (rows := self._database.execute(query, [job_id, number]).fetchall()):
                return
            yield from _pieces(rows[0][0])  # a migrated outcome is one piece, of any size


def _pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
