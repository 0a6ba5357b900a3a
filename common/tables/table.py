"""The form in which every reader hands a table over, and the limits on its size."""

import importlib
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from fedglm.common.errors import FedglmError, bad_data, unsupported
from fedglm.common.limits import MOST_GRAM_COLUMNS
from fedglm.common.tables.spellings import PADDING

# Limits on the formats that are held in memory. Parquet is scanned, and has neither.
MOST_BYTES = 4 << 30  # of a file, once unpacked
MOST_CELLS = 250_000_000

# "mixed" is mostly numbers with some words. "empty" has no values at all.
Kind = Literal["number", "text", "boolean", "date", "mixed", "empty"]
Frame = pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True)
class Coding:
    """What a file declares about a column's categories. Values are spelt by `level_text`."""

    order: tuple[str, ...] = ()  # of a text column's levels
    labels: Mapping[str, str] = field(default_factory=dict)  # by code; the column holds the codes
    partial: bool = False  # some values have no label, so the column is not a set of categories


@dataclass(frozen=True)
class Table:
    """A missing cell is null, never NaN.

    Numbers have a numeric type and booleans are Boolean. Dates are Date, or Datetime without a
    zone if they may have a time of day. All else is String.
    """

    frame: pl.LazyFrame  # a scan for Parquet, so that a large table need not be held
    kinds: dict[str, Kind]  # by column, in the table's order, names trimmed
    rows: int
    # Columns that cannot be read safely. The error is raised only if a job uses the column.
    faults: dict[str, FedglmError] = field(default_factory=dict)
    # For each mixed column, its first words and where they stand. For the site's own log only.
    words: dict[str, str] = field(default_factory=dict)
    codings: dict[str, Coding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what the reader left out, for the operator
    lines: pl.Series | None = None  # where each row stands in a text file or sheet
    # The decimal mark of any numbers among a column's words, or None if the file leaves it open.
    marks: dict[str, str | None] = field(default_factory=dict)
    # The file's value labels, for each column whose bare codes a definition takes as its values.
    meanings: Mapping[str, Coding] = field(default_factory=dict)
    titles: Mapping[str, str] = field(default_factory=dict)  # the file's labels for its columns


@dataclass(frozen=True)
class Raw:
    """What a reader found, before the meaning of its text is settled."""

    frame: Frame
    names: Sequence[str]  # of the frame's columns, in order; empty for one that has no name
    lines: pl.Series | None = None  # where each row stands in a text file or sheet
    assume_point: bool = True  # whether 1.234 is a fraction when no other value says
    marks: Sequence[str] = ()  # the decimal marks shown by columns that are already numbers
    text_cells: Collection[str] = ()  # the columns of a sheet in which every cell is stored as text
    # Columns go by `names`. Declared strings are never read as numbers, dates or missing.
    strings: Collection[str] = ()
    codings: Mapping[str, Coding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    faults: Mapping[str, str] = field(default_factory=dict)  # each continues "Column 'x' "
    titles: Mapping[str, str] = field(default_factory=dict)


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).strip(PADDING).splitlines())


def tidy_level(level: str) -> str:
    """As the cells of a text column are tidied."""
    return unicodedata.normalize("NFC", level.strip(PADDING))


def name_key(name: str) -> str:
    return tidy_name(name).casefold()


def check_size(*, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    if columns > MOST_GRAM_COLUMNS:
        raise FedglmError(
            "too_large", f"The table has over {MOST_GRAM_COLUMNS:,} columns. Share fewer."
        )
    if size > MOST_BYTES or rows * columns > MOST_CELLS:
        raise FedglmError(
            "too_large",
            f"The table is over {MOST_BYTES >> 30} GiB unpacked, or {MOST_CELLS:,} cells. "
            "Save it as Parquet, which is read in parts.",
        )


def damaged(expected: str, error: object) -> FedglmError:
    """A library's own words may quote a cell or a path, so they stay private."""
    return bad_data(
        f"The file cannot be read as {expected}: it is cut short, damaged, encrypted or of "
        "another format. Export it again.",
        private=str(error),
    )


def optional_library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise unsupported(
            f"Reading this table needs {module}: pip install 'fedglm[{extra}]'."
        ) from None
