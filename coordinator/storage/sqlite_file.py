"""The coordinator's SQLite file, shared by the server and the operator's commands."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedglm.common.errors import bad_settings
from fedglm.common.files import check_version, syncing
from fedglm.common.service.disk import check_room

DATABASE_FILE = "coordinator.db"
# Version 1. A new database goes through the same migrations as an old one.
_SCHEMA = """
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE invitations (
    fingerprint TEXT PRIMARY KEY,  -- of the one-time key
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    expires REAL NOT NULL,
    used_by TEXT                   -- the fingerprint of the key that enrolled
);
CREATE TABLE members (
    fingerprint TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    expires REAL NOT NULL,         -- of the latest certificate
    revoked INTEGER NOT NULL DEFAULT 0,
    connected INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX one_key_a_name ON members (name) WHERE NOT revoked;
CREATE TABLE offers (
    study TEXT NOT NULL,
    site TEXT NOT NULL,
    offer BLOB NOT NULL,           -- a StudyOffer
    PRIMARY KEY (study, site)
);
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    analyst TEXT NOT NULL,
    state TEXT NOT NULL,
    status BLOB NOT NULL,          -- a JobStatus
    signed BLOB NOT NULL           -- a Signed Job
);
CREATE INDEX jobs_by_analyst ON jobs (analyst);
CREATE TABLE outcomes (
    id TEXT PRIMARY KEY REFERENCES jobs,
    outcome BLOB NOT NULL          -- an Outcome
);
PRAGMA user_version = 1;
COMMIT;
"""
# The statements that lead to version 2, then those that lead to version 3, and so on.
_MIGRATIONS = [
    [
        """CREATE TABLE outcome_pieces (
            id TEXT NOT NULL REFERENCES jobs,
            number INTEGER NOT NULL,
            piece BLOB NOT NULL,   -- joined in order, an Outcome
            PRIMARY KEY (id, number)
        )""",
        "INSERT INTO outcome_pieces SELECT id, 0, outcome FROM outcomes",
        "DROP TABLE outcomes",
        "DROP INDEX jobs_by_analyst",
        "CREATE INDEX jobs_by_analyst ON jobs (analyst, id)",
    ],
]
_VERSION = 1 + len(_MIGRATIONS)


def create_database(directory: Path) -> None:
    path = directory / DATABASE_FILE
    path.touch(0o600)  # SQLite gives its journal the same mode
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        _set_durability(database)
        database.executescript(_SCHEMA)


def open_database(directory: Path) -> sqlite3.Connection:
    path = directory / DATABASE_FILE
    try:
        database = sqlite3.connect(
            f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None
        )
        _set_durability(database)
        version = _version_of(database)
    except sqlite3.Error as error:
        if path.exists():
            check_room(directory)  # even reading needs a journal, and SQLite says only "I/O error"
        raise bad_settings(
            f"Cannot open {path}: {error}. Check its owner, or restore a backup."
        ) from None
    check_version(version, _VERSION, path)
    if version < 1:
        raise bad_settings(f"{path} is empty, or is not fedglm's. Restore a backup.")
    if version < _VERSION:
        _migrate(database)
    return database


def check_database(directory: Path) -> str:
    with closing(open_database(directory)) as database:
        try:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            verdict = str(error)
    if verdict != "ok":
        raise bad_settings(f"It is damaged ({verdict}). Restore a backup.")
    return "It is sound."


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    try:
        database.execute("BEGIN IMMEDIATE")
        with database:
            yield
    except sqlite3.OperationalError as error:
        raise bad_settings(
            f"The coordinator cannot write to its database ({error}). "
            "Its operator should check that the disk has room."
        ) from None


def _version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _migrate(database: sqlite3.Connection) -> None:
    with transaction(database):
        # Read again under the lock: another process may have come first.
        for statements in _MIGRATIONS[_version_of(database) - 1 :]:
            for statement in statements:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {_VERSION}")


def _set_durability(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA synchronous = {'FULL' if syncing.get() else 'OFF'}")
