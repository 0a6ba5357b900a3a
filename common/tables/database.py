"""A query's answer from SQLite or PostgreSQL. Neither connection can write."""

import datetime
import re
import time
from collections.abc import Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.tables import spellings
from fedglm.common.tables.table import Raw, check_size, name_key, optional_library

SQLITE_URL = "sqlite:///"
LONGEST_QUERY_SECONDS = 600
_CONNECT_SECONDS = 10
_BATCH_CELLS = 200_000
_PASSWORD = re.compile(r"://[^@]*:.*@|(?:^|[\s?&;])(?:ssl)?(?:password|pwd)\s*=", re.I | re.S)
# Comments and everything in quotes, with a name in double quotes as the one group.
_SQL_QUOTED = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|`[^`]*`|\[.*?]|"((?:[^"]|"")*)\"""", re.S)


def is_postgres(location: str) -> bool:
    """Refuses any location with a password in it, without repeating it."""
    if _PASSWORD.search(location) or _PASSWORD.search(unquote(location.partition("?")[2])):
        raise FedglmError(
            "bad_settings",
            "The database address holds a password, which would be saved with the study. Leave "
            "it out, and put it in ~/.pgpass or the PGPASSWORD variable of the site's agent.",
        )
    if location.startswith(("postgresql://", "postgres://")):
        return True
    if re.match(r"[\w+.-]{2,}://", location) and not location.startswith(SQLITE_URL):
        raise FedglmError(
            "unsupported", "A table must be a local file or folder, or a postgresql:// address."
        )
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
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY
            )
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            return _fetch(connection.execute(_SQL_QUOTED.sub(_as_strict_name, query)), exact)
    except sqlite3.Error as error:
        raise _query_failed(error) from None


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
        raise FedglmError(
            "bad_data",
            "The site cannot connect to its database. Check the address, and the password in "
            "~/.pgpass or PGPASSWORD.",
            private=str(error),
        ) from None
    try:
        with closing(connection):  # never committed
            connection.read_only = True
            connection.execute(f"SET LOCAL statement_timeout = {LONGEST_QUERY_SECONDS * 1000}")
            # A named cursor takes one SELECT and nothing else, and hands its rows over in parts.
            with connection.cursor("fedglm") as cursor:
                return _fetch(cursor.execute(query), exact)
    except psycopg.Error as error:
        raise _query_failed(error) from None


def _query_failed(error: Exception) -> FedglmError:
    return FedglmError(
        "bad_data",
        "The database refused the query. It must be one valid SELECT, which changes nothing and "
        f"ends within {LONGEST_QUERY_SECONDS} seconds.",
        private=str(error),
    )


def _fetch(cursor: Any, exact: set[str]) -> Raw:
    names = [column[0] for column in cursor.description or ()]
    parts: list[list[pl.Series]] = [[] for _ in names]
    count = size = 0
    while names and (rows := cursor.fetchmany(max(_BATCH_CELLS // len(names), 1))):
        for name, part, values in zip(names, parts, zip(*rows, strict=True), strict=True):
            part.append(_series(values, name_key(name) in exact))
            size += int(part[-1].estimated_size())
        count += len(rows)
        check_size(size=size, rows=count, columns=len(names))
    return Raw(pl.DataFrame({str(i): _join(part) for i, part in enumerate(parts)}), names)


def _series(values: Sequence[Any], is_id: bool) -> pl.Series:
    """SQLite lets one column hold values of several types."""
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pl.Series(values, dtype=pl.Null)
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
