"""A query's answer from SQLite or PostgreSQL. Neither connection can write."""

import datetime
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data, bad_settings, unsupported
from fedglm.common.tables import spellings
from fedglm.common.tables.table import (
    Coding,
    Raw,
    check_size,
    name_key,
    optional_library,
    tidy_level,
)

SQLITE_URL = "sqlite:///"
LONGEST_QUERY_SECONDS = 600
_CONNECT_SECONDS = 10
_BATCH_CELLS = 200_000
_PASSWORD = re.compile(r"://[^@]*:.*@|(?:^|[\s?&;])(?:ssl)?(?:password|pwd)\s*=", re.I | re.S)
# Comments and everything in quotes, with a name in double quotes as the one group.
_SQL_QUOTED = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|`[^`]*`|\[.*?]|"((?:[^"]|"")*)\"""", re.S)
_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}(?::[0-9.]+)?)?$"
_ENUM_LEVELS = (
    "SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = %s ORDER BY enumsortorder"
)
_FIRST_USER_TYPE, _MONEY_TYPE = 16384, 790  # PostgreSQL's numbers for types
_NO_DATE = object()
_NO_DATE_FAULT = (
    "holds a date that is infinite, or outside the years 1 to 9999. Leave it empty in the query, "
    "as with NULLIF(column, 'infinity')."
)


def is_postgres(location: str) -> bool:
    """Refuses any location with a password in it, without repeating it."""
    if _PASSWORD.search(location) or _PASSWORD.search(unquote(location.partition("?")[2])):
        raise bad_settings(
            "The database address holds a password, which would be saved with the study. Leave "
            "it out, and put it in ~/.pgpass or the PGPASSWORD variable of the site's agent."
        )
    if location.startswith(("postgresql://", "postgres://")):
        return True
    if re.match(r"[\w+.-]{2,}://", location) and not location.startswith(SQLITE_URL):
        raise unsupported("A table must be a local file or folder, or a postgresql:// address.")
    return False


def read_sqlite(path: Path, query: str, exact: set[str]) -> Raw:
    import sqlite3

    # Opening read-only would still allow ATTACH and VACUUM INTO, which make other files.
    reading = (
        sqlite3.SQLITE_SELECT,
        sqlite3.SQLITE_READ,
        sqlite3.SQLITE_FUNCTION,
        sqlite3.SQLITE_RECURSIVE,
    )
    deadline = time.monotonic() + LONGEST_QUERY_SECONDS

    def ask(options: str = "") -> Raw:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro{options}", uri=True)) as connection:
            if options:  # the log's index is then kept in memory, and not in a file
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY
            )
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            return _fetch(connection.execute(_SQL_QUOTED.sub(_as_strict_name, query)), exact)

    try:
        raw = _without_locks(path, ask) if _cannot_be_locked(path) else ask()
    except sqlite3.Error as error:
        raise _query_failed(error) from None
    # SQLite has no type for dates, and keeps them as text.
    columns = zip(raw.names, raw.frame.lazy().collect(), strict=True)
    strings = {
        name
        for name, column in columns
        if name in raw.strings and not column.replace("", None).str.contains(_ISO_DATE).all()
    }
    return replace(raw, strings=strings)


def _cannot_be_locked(path: Path) -> bool:
    """In WAL mode, readers share a -shm file, which a read-only folder does not let them make."""
    path = path.resolve()
    with path.open("rb") as file:
        in_wal_mode = file.read(19)[18:] == b"\2"
    writable = os.access(path.parent, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
    return in_wal_mode and not writable and not Path(f"{path}-shm").exists()


def _without_locks(path: Path, ask: Callable[[str], Raw]) -> Raw:
    """With no -shm file, no writer has it open. The answer is good unless one comes meanwhile."""
    files = [Path(f"{path.resolve()}{ending}") for ending in ("", "-wal", "-shm")]

    def state() -> list[tuple[int, int]]:
        return [(each.stat().st_size, each.stat().st_mtime_ns) for each in files if each.exists()]

    before = state()
    # `immutable` would pass over the rows that are still in a -wal file.
    raw = ask("&vfs=unix-none" if files[1].exists() else "&immutable=1")
    if state() != before:
        raise FedglmError.of(Cause.TABLE_CHANGED)
    return raw


def _as_strict_name(quoted: re.Match[str]) -> str:
    """SQLite takes an unknown "name" for text, so a misspelt condition could select every row."""
    if quoted[1] is None:
        return quoted[0]
    return "`" + quoted[1].replace('""', '"').replace("`", "``") + "`"


def read_postgres(url: str, query: str, exact: set[str]) -> Raw:
    psycopg = optional_library("psycopg", "postgres")
    try:
        connection = psycopg.connect(url, connect_timeout=_CONNECT_SECONDS, client_encoding="utf8")
    except psycopg.Error as error:
        raise bad_data(
            "The site cannot connect to its database. Check the address, and the password in "
            "~/.pgpass or PGPASSWORD.",
            private=str(error),
        ).leaving_as(Cause.DATABASE) from None
    try:
        with closing(connection):  # never committed
            connection.read_only = True
            connection.execute(f"SET LOCAL statement_timeout = {LONGEST_QUERY_SECONDS * 1000}")
            # The server's own settings may write dates in another style, or round numbers.
            connection.execute("SET LOCAL DateStyle = ISO")
            connection.execute("SET LOCAL IntervalStyle = postgres")
            connection.execute("SET LOCAL extra_float_digits = 3")
            _allow_any_date(psycopg, connection)
            # A named cursor takes one SELECT and nothing else, and hands its rows over in parts.
            with connection.cursor("fedglm") as cursor:
                raw = _fetch(cursor.execute(query), exact)
                types = {column.name: column.type_code for column in cursor.description or ()}
            codings = {
                name: Coding(tuple(tidy_level(level) for (level,) in levels))
                for name, number in types.items()
                if number >= _FIRST_USER_TYPE
                and (levels := connection.execute(_ENUM_LEVELS, [number]).fetchall())
            }
    except psycopg.Error as error:
        raise _query_failed(error) from None
    strings = {name for name in raw.strings if types[name] != _MONEY_TYPE}
    return replace(raw, strings=strings, codings=codings)


def _allow_any_date(psycopg: Any, connection: Any) -> None:
    """A date that Python cannot hold then spoils its own column, and not the whole table."""
    for name in ("date", "timestamp", "timestamptz"):
        strict = connection.adapters.get_loader(psycopg.postgres.types[name].oid, 0)

        class Lenient(psycopg.adapt.Loader):  # type: ignore[misc]
            inner = strict(psycopg.postgres.types[name].oid, connection)

            def load(self, data: bytes) -> object:
                try:
                    return self.inner.load(data)
                except psycopg.DataError:
                    return _NO_DATE

        connection.adapters.register_loader(name, Lenient)


def _query_failed(error: Exception) -> FedglmError:
    return bad_data(
        "The database refused the query. It must be one valid SELECT, which changes nothing and "
        f"ends within {LONGEST_QUERY_SECONDS} seconds.",
        private=str(error),
    ).leaving_as(Cause.DATABASE)


def _fetch(cursor: Any, exact: set[str]) -> Raw:
    names = [column[0] for column in cursor.description or ()]
    parts: list[list[pl.Series]] = [[] for _ in names]
    seen: list[set[type]] = [set() for _ in names]
    count = size = 0
    while names and (rows := cursor.fetchmany(max(_BATCH_CELLS // len(names), 1))):
        columns = zip(names, parts, seen, zip(*rows, strict=True), strict=True)
        for name, part, all_types, values in columns:
            types = set(map(type, values)) - {type(None)}
            all_types |= types
            part.append(_series(values, types, name_key(name) in exact))
            size += int(part[-1].estimated_size())
        count += len(rows)
        check_size(size=size, rows=count, columns=len(names))
    held = list(zip(names, seen, strict=True))
    return Raw(
        pl.DataFrame({str(i): _join(part) for i, part in enumerate(parts)}),
        names,
        strings={name for name, types in held if types == {str}},
        faults={name: _NO_DATE_FAULT for name, types in held if type(_NO_DATE) in types},
    )


def _series(values: Sequence[Any], types: set[type], is_id: bool) -> pl.Series:
    """SQLite lets one column hold values of several types."""
    if not types or type(_NO_DATE) in types:
        return pl.Series([None] * len(values), dtype=pl.Null)
    if types in ({bool}, {datetime.date}, {str}):
        return pl.Series(values)
    if types <= {int}:
        return pl.Series(values, dtype=pl.Int64)
    if types <= {float} or (types <= {int, float, Decimal} and not is_id):
        return pl.Series([v if v is None else float(v) for v in values], dtype=pl.Float64)
    if types & {bytes, list, dict, datetime.timedelta}:
        return pl.Series([None] * len(values), dtype=pl.Binary)  # refused if it is used
    return pl.Series([None if value is None else _text(value) for value in values], dtype=pl.String)


def _text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return str(value.astimezone(datetime.UTC).replace(tzinfo=None))
    if isinstance(value, float | Decimal):
        written = f"{value:f}" if isinstance(value, Decimal) else repr(value).removesuffix(".0")
        return re.sub(spellings.EITHER_MARK, r"\g<0>0", written)  # never taken for thousands
    return str(value)


def _join(parts: list[pl.Series]) -> pl.Series:
    types = {part.dtype for part in parts} - {pl.Null()}
    if pl.Binary() in types:
        return pl.Series([None] * sum(map(len, parts)), dtype=pl.Binary)
    if len(types) > 1:
        parts = [pl.Series([None if v is None else _text(v) for v in part]) for part in parts]
        types = {pl.String()}
    dtype = types.pop() if types else pl.Null()
    return pl.concat([part.cast(dtype) for part in parts]) if parts else pl.Series()
