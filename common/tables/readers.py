"""Reading a site's table, whatever it was saved as. docs/data.md gives the rules.

Each reader turns a source into `Raw` columns, and `settling.settle` turns those into a `Table`.
"""

from collections.abc import Collection, Hashable
from dataclasses import replace
from pathlib import Path

import polars as pl

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data, bad_settings
from fedglm.common.tables import (
    database,
    delimited,
    folders,
    parquet,
    settling,
    statistical,
    typed_json,
    workbook,
)
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Raw, Table, damaged, name_key, tidy_name

NO_ROWS = "The table has no rows of data. Export it again."
_SIGNATURES = {
    folders.MAGIC: "parquet",
    typed_json.MAGIC: "typed_json",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"SQLite format 3\0": "sqlite",
}


def read_table(
    source: Source,
    text_columns: Collection[str] = (),
    allow_empty: bool = False,
    declared_types: bool = True,
) -> Table:
    """`text_columns` stay exact text, as ids must. For `declared_types`, see `Layout`."""
    exact = {name_key(name) for name in text_columns}
    try:
        raw = _read(source, exact)
        raw = _widened(raw, exact) if declared_types else replace(raw, strings=())
        table = settling.settle(raw, exact, source.decimal)
    except OSError as error:
        raise _unreachable(error) from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise damaged("a table", error) from None
    if not table.kinds or not (table.rows or allow_empty):
        raise bad_data(NO_ROWS)
    for name, fault in raw.faults.items():
        table.faults[tidy_name(name)] = bad_data(f"Column '{name}' {fault}")
    return table


def check_source(source: Source) -> None:
    """Refuses a source that must not be saved, or cannot work. Connects to nothing."""
    _format(source)


def fingerprint(source: Source) -> Hashable | None:
    """Changes when the table may have. None for a query, whose answer can change at any time."""
    if _format(source) in ("postgres", "sqlite"):
        return None
    path = _path(source)
    try:
        files, _ = folders.contents(path)
        return source, *(
            (str(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            for file, status in zip(files, map(Path.stat, files), strict=True)
        )
    except OSError as error:
        raise _unreachable(error) from None


def is_scanned(source: Source) -> bool:
    """Whether its pieces are read from storage when they are needed, and not held."""
    return _format(source) == "parquet"


def _read(source: Source, exact: set[str]) -> Raw:
    match _format(source):
        case "postgres":
            return database.read_postgres(source.location, source.query or "", exact)
        case "sqlite":
            return database.read_sqlite(_path(source), source.query or "", exact)
        case "parquet":
            return parquet.read(_path(source))
        case "typed_json":
            return typed_json.read(_path(source))
        case "workbook":
            return workbook.read(_path(source), source, exact)
        case "statistical":
            return statistical.read(_path(source), source.encoding)
        case _:
            return delimited.read(_path(source), source, exact)


def _widened(raw: Raw, exact: set[str]) -> Raw:
    """Single precision means the decimal that it shows: 5.7, and not 5.699999809."""
    types = raw.frame.collect_schema().dtypes()
    narrow = [
        index
        for index, (name, dtype) in enumerate(zip(raw.names, types, strict=True))
        if dtype.is_float() and dtype != pl.Float64 and name_key(name) not in exact
    ]
    if not narrow:
        return raw
    decimals = pl.nth(narrow).cast(pl.String).cast(pl.Float64)
    return replace(raw, frame=raw.frame.with_columns(decimals))


def _format(source: Source) -> str:
    found = "postgres" if database.is_postgres(source.location) else _file_format(_path(source))
    if found in ("postgres", "sqlite"):
        if not (source.query or "").strip():
            raise bad_settings("A database needs a SELECT statement: give --query.")
    elif source.query is not None:
        raise bad_settings("--query is only for SQLite and PostgreSQL databases.")
    if source.sheet is not None and found != "workbook":
        raise bad_settings("--sheet is only for workbooks (xlsx, xls, ods).")
    if source.encoding is not None:
        try:
            "a".encode(source.encoding)
        except (LookupError, ValueError):
            raise bad_settings(
                "--encoding is not a known encoding. Use a name such as cp1250."
            ) from None
    return found


def _file_format(path: Path) -> str:
    """By content where possible, since exports named .xls are often text."""
    try:
        if path.is_dir():
            return "parquet"
        if path.exists() and not path.is_file():
            raise bad_data("The table must be an ordinary file.", private=str(path))
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise _unreachable(error) from None
    if not start:
        raise bad_data("The table's file is empty. Export it again.")
    if path.suffix.lower() in statistical.FORMATS:
        return "statistical"
    by_name = "parquet" if path.suffix.lower() in folders.SUFFIXES else "text"
    return next((name for magic, name in _SIGNATURES.items() if start.startswith(magic)), by_name)


def _path(source: Source) -> Path:
    # Absolute, because a scan may be handed to a worker that runs in another folder.
    return Path(source.location.removeprefix(database.SQLITE_URL)).expanduser().absolute()


def _unreachable(error: OSError) -> FedglmError:
    if isinstance(error, FileNotFoundError):
        message = "The table's file does not exist. Check its path."
    else:
        message = "The table's file cannot be opened. Check its path and permissions."
    return bad_data(message, private=str(error)).leaving_as(Cause.NO_FILE)
