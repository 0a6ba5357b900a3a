"""Typed columns as JSON, in which the R package hands over a data frame. See docs/r.md."""

from pathlib import Path
from typing import Literal

import msgspec
import polars as pl

from fedglm.common.files import check_version
from fedglm.common.tables.table import Coding, Raw, check_size, damaged, tidy_level

MAGIC = b'{"fedglm_table":'
_VERSION = 1
_INFINITE = ["Inf", "-Inf"]


class _Column(msgspec.Struct):
    name: str
    type: Literal["number", "integer", "boolean", "date", "time", "text", "other"]
    values: list[str | None]  # text, since JSON has no infinity
    levels: list[str] = []


class _File(msgspec.Struct):
    fedglm_table: int
    columns: msgspec.Raw  # read once the version is known


def read(path: Path) -> Raw:
    check_size(size=path.stat().st_size)
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_File)
        check_version(file.fedglm_table, _VERSION, Path("The table"))
        columns = msgspec.json.decode(file.columns, type=list[_Column])
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise damaged("a data frame from R", error) from None
    frame = pl.DataFrame({str(place): _series(column) for place, column in enumerate(columns)})
    texts = [column for column in columns if column.type == "text"]
    return Raw(
        frame,
        [column.name for column in columns],
        strings={column.name for column in texts},
        codings={each.name: Coding(order=_order(each)) for each in texts if each.levels},
        faults={column.name: fault for column in columns if (fault := _fault(column))},
    )


def _series(column: _Column) -> pl.Series:
    values = pl.Series(column.values, dtype=pl.String)
    match column.type:
        case "number":
            return values.cast(pl.Float64)
        case "integer":
            return values.cast(pl.Int64)
        case "boolean":
            return values.replace_strict({"TRUE": True, "FALSE": False}, return_dtype=pl.Boolean)
        case "date":  # days since 1970
            return _finite(values).floor().cast(pl.Int32).cast(pl.Date)
        case "time":  # seconds since 1970
            return (_finite(values) * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        case _:
            return values


def _finite(values: pl.Series) -> pl.Series:
    return values.replace(_INFINITE, None).cast(pl.Float64)


def _order(column: _Column) -> tuple[str, ...]:
    return tuple(filter(None, dict.fromkeys(map(tidy_level, column.levels))))


def _fault(column: _Column) -> str | None:
    """Why the column cannot mean here what it means in R."""
    if column.type == "other":
        return "is a list, a matrix or of another type that no model takes. Make it a plain column."
    if column.type in ("date", "time") and any(value in column.values for value in _INFINITE):
        return "has an infinite date. Make it NA."
    if column.type != "text":
        return None
    held = {value for value in column.values if value is not None}
    tidied = set(map(tidy_level, held))
    if "" in tidied:
        return "has blank text, which R counts as a level. Make it NA, or give it a name."
    if len(tidied) < len(held):
        return "has levels that differ only in outer spaces or Unicode form. Merge or rename them."
    return None
