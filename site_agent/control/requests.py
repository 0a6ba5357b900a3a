"""The jobs that a site holds for its steward, and what the steward's approvals have waived."""

import json
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from google.protobuf.message import Message

from fedglm.common.crypto.signing import sha256
from fedglm.common.disclosure.concerns import kind_name
from fedglm.common.errors import FedglmError
from fedglm.common.files import check_version, syncing
from fedglm.common.limits import LONGEST_JOB
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.job_pb2 import Job
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.finding import Finding, people_in

State = Literal["held", "approved", "denied"]
REQUESTS_FILE = "requests.db"
_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS requests (
    key TEXT PRIMARY KEY, analyst TEXT, state TEXT, counted INTEGER, since REAL,
    job BLOB, findings TEXT);
CREATE INDEX IF NOT EXISTS by_analyst ON requests (analyst, counted);
CREATE TABLE IF NOT EXISTS held_jobs (id TEXT PRIMARY KEY, key TEXT, study TEXT, analyst TEXT);
CREATE TABLE IF NOT EXISTS waivers (name TEXT, subject TEXT, PRIMARY KEY (name, subject))
    WITHOUT ROWID;
PRAGMA user_version = {_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Request:
    key: str
    state: State
    since: float  # when it was held, in Unix seconds
    job: Job
    findings: list[Finding]


def request_key(job: Job) -> str:
    """The same for every submission of one task by one analyst, however it is spaced."""
    task = Job.FromString(job.SerializeToString())
    task.ClearField("id")
    task.ClearField("deadline")
    _clear_positions(task)
    return sha256(task.SerializeToString(deterministic=True)).hex()[:32]


class Requests:
    """Each call is one transaction, so the agent and the commands may use it at the same time."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / REQUESTS_FILE
        self._audit = Audit(directory)

    def unapproved(self, findings: Iterable[Finding]) -> list[Finding]:
        """Each finding, narrowed to the subjects that no approval covers in all its columns."""
        return [left for finding in findings if (left := self._narrowed(finding))]

    def hold(self, job: Job, findings: Sequence[Finding], verdicts: int = 1) -> None:
        """With no findings, it only notes that the job waits for another site's steward.

        It counts so many times towards the analyst's pause.
        """
        key = request_key(job)
        with self._transaction() as database:
            row = [job.id, key, job.study, job.analyst]
            database.execute("INSERT OR IGNORE INTO held_jobs VALUES (?, ?, ?, ?)", row)
            state = self.state(key)
            if not findings or state == "denied":
                return
            if state == "held":
                update = "UPDATE requests SET findings = ? WHERE key = ?"
                database.execute(update, [_encoded(findings), key])
                update = "UPDATE requests SET counted = max(counted, ?) WHERE key = ? AND counted"
                database.execute(update, [verdicts, key])
                return
            self._record("held", key, job, findings)
            insert = "INSERT OR REPLACE INTO requests VALUES (?, ?, 'held', ?, ?, ?, ?)"
            stored = job.SerializeToString(), _encoded(findings)
            database.execute(insert, [key, job.analyst, verdicts, time.time(), *stored])

    def count_failure(self, job: Job) -> None:
        """Towards the analyst's pause. There is nothing for the steward to decide."""
        with self._transaction() as database:
            database.execute(
                "INSERT OR REPLACE INTO requests VALUES (?, ?, 'failed', 1, ?, '', '[]')",
                [f"failed {request_key(job)}", job.analyst, time.time()],
            )

    def state(self, key: str) -> State | None:
        rows = self._select("SELECT state FROM requests WHERE key = ?", key)
        return rows[0][0] if rows else None

    def standing(self, job_ids: Iterable[str]) -> list[tuple[str, str, str, State | None]]:
        """The id, study and analyst of each job that was held, and the state of any request."""
        return self._select(
            "SELECT held_jobs.id, study, held_jobs.analyst, state FROM held_jobs "
            "LEFT JOIN requests USING (key) WHERE id IN (SELECT value FROM json_each(?))",
            json.dumps(list(job_ids)),
        )

    def deadline(self, job: Job) -> float:
        """A held job may wait for its stewards past the deadline that its analyst signed."""
        query = "SELECT 1 FROM held_jobs WHERE id = ? AND key = ?"
        return job.deadline + (LONGEST_JOB if self._select(query, job.id, request_key(job)) else 0)

    def listed(self, *states: State) -> list[Request]:
        """The oldest first."""
        rows = self._select(
            "SELECT key, state, since, job, findings FROM requests "
            "WHERE state IN (SELECT value FROM json_each(?)) ORDER BY since",
            json.dumps(states),
        )
        return [
            Request(key, state, since, Job.FromString(job), _decoded(findings))
            for key, state, since, job, findings in rows
        ]

    def approve(self, request: Request, by: str = "") -> None:
        """Waives what the steward was shown. If more was found since, the request stays held."""
        with self._transaction() as database:
            self._record("request_approved", request.key, request.job, request.findings, by)
            for each in request.findings:
                pairs = ((name, subject) for name in _columns(each) for subject in each.subjects)
                database.executemany("INSERT OR IGNORE INTO waivers VALUES (?, ?)", pairs)
            database.execute(
                "UPDATE requests SET state = 'approved', counted = 0 "
                "WHERE key = ? AND findings = ?",
                [request.key, _encoded(request.findings)],
            )

    def deny(self, request: Request, by: str = "") -> None:
        with self._transaction() as database:
            if self.state(request.key) == "approved":
                raise FedglmError("policy", "The request is approved already, and that lasts.")
            self._record("request_denied", request.key, request.job, request.findings, by)
            database.execute("UPDATE requests SET state = 'denied' WHERE key = ?", [request.key])

    def counted(self, analyst: str, but_for: str = "") -> int:
        """The analyst's held, denied and failed requests since the steward last let them resume."""
        query = "SELECT counted FROM requests WHERE analyst = ? AND counted > 0 AND key != ?"
        return sum(count for (count,) in self._select(query, analyst, but_for))

    def resume(self, analyst: str, by: str = "") -> None:
        with self._transaction() as database:
            self._audit.record("resumed", analyst=analyst, by=by)
            database.execute("UPDATE requests SET counted = 0 WHERE analyst = ?", [analyst])

    def _narrowed(self, finding: Finding) -> Finding | None:
        query = (
            "SELECT subject FROM waivers "
            "WHERE name = ? AND subject IN (SELECT value FROM json_each(?))"
        )
        waived = list(finding.subjects)
        for name in _columns(finding):
            if waived:
                waived = [subject for (subject,) in self._select(query, name, json.dumps(waived))]
        if not (covered := set(waived)):
            return finding
        left = [subject for subject in finding.subjects if subject not in covered]
        people = math.ceil(finding.people * len(left) / len(finding.subjects))
        return replace(finding, subjects=left, people=people) if left else None

    def _record(
        self, event: str, key: str, job: Job, findings: Sequence[Finding], by: str = ""
    ) -> None:
        """Before the change is committed, so that the log is never behind it."""
        found = [
            {
                "kind": kind_name(each.concern),
                "terms": list(each.concern.terms),
                "columns": list(each.columns),
                "people": each.people,
            }
            for each in findings
        ]
        who = {"job": job.id, "study": job.study, "analyst": job.analyst}
        people = people_in(findings)
        self._audit.record(event, True, request=key, **who, findings=found, people=people, by=by)

    def _select(self, query: str, *values: object) -> list[Any]:
        if not self._path.exists():
            return []
        with self._connection() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():  # closing the file would drop another thread's locks
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path, 30, isolation_level=None)) as database:
                database.execute(f"PRAGMA synchronous = {'EXTRA' if syncing.get() else 'OFF'}")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                check_version(version, _VERSION, Path(REQUESTS_FILE))
                if not version:
                    database.executescript(_SCHEMA)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise FedglmError(
                "bad_settings",
                f"The site's {REQUESTS_FILE} cannot be used. Its operator should check the disk, "
                "and restore the file, or remove it to forget all requests and approvals.",
                private=str(error),
            ) from None


def _columns(finding: Finding) -> Sequence[str]:
    return finding.columns or [""]


def _encoded(findings: Sequence[Finding]) -> str:
    return json.dumps(
        [
            [each.concern.SerializeToString().hex(), [*each.subjects], [*each.columns], each.people]
            for each in findings
        ],
        default=int,  # numpy's counts
    )


def _decoded(text: str) -> list[Finding]:
    return [
        Finding(Concern.FromString(bytes.fromhex(concern)), *rest)
        for concern, *rest in json.loads(text)
    ]


def _clear_positions(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name == "position":
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                if isinstance(part, Message):
                    _clear_positions(part)
