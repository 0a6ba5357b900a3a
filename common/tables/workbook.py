"""Spreadsheets: xlsx, xlsb, xls and ods."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.tables import layout, spellings
from fedglm.common.tables.source import Mark, Source
from fedglm.common.tables.table import Raw, check_size, damaged, name_key, optional_library

MOST_SHEET_CELLS = 50_000_000  # from A1 to the last row and column with a value
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits
_FEWEST_ROWS = 10  # of a sheet that may be the data, when there are several
_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+[0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')


def read(path: Path, source: Source, exact: set[str]) -> Raw:
    fastexcel = optional_library("fastexcel", "excel")
    check_size(size=path.stat().st_size)
    data = path.read_bytes()
    try:
        if data.startswith(b"PK"):
            _check_archive(data)
        book = fastexcel.read_excel(data)
        sheet, shown = _choose_sheet(book, source.sheet)
        # As text, a number is rounded to nine places. As a float, the text 007 is 7. Only a
        # true number converts to a boolean, which tells the two apart.
        numbers = _load(book, sheet, "float").to_polars()
        typed = _load(book, sheet, "boolean").to_polars()
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise damaged("a workbook", error) from None

    top = layout.sample([cell or "" for cell in row] for row in shown.iter_rows(buffer_size=20))
    header, start = layout.find_header(top, exact)
    columns = [
        _merge(text[start:], number[start:], flag[start:], name_key(name) in exact, source.decimal)
        for name, text, number, flag in zip(top[header], shown, numbers, typed, strict=True)
    ]
    frame, names, lines = layout.trim(pl.DataFrame(columns), top[header], start + 1)
    return Raw(frame, names, lines, assume_point=False)


def _check_archive(data: bytes) -> None:
    """The reader holds each sheet as a full grid, so a small file can ask for all of memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(size=sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            with archive.open(member) as file:  # read to its end, which proves the stated size
                chunk = file.read(1 << 20)
                stated = _DIMENSION.search(chunk)
                # The stated range also counts cells that are merely formatted.
                doubtful = not stated or _area([stated.groups()]) > MOST_SHEET_CELLS
                corners: list[tuple[bytes, ...]] = []
                while chunk:
                    if doubtful and (cells := _FILLED_CELL.findall(chunk)):
                        corners += [cells[-1], max(cells, key=lambda cell: (len(cell[0]), cell[0]))]
                    chunk = file.read(1 << 20)
            if corners and _area(corners) > MOST_SHEET_CELLS:
                raise FedglmError(
                    "too_large",
                    f"A sheet spans over {MOST_SHEET_CELLS:,} cells. Delete any stray cell far "
                    "from the table, or save the sheet as CSV.",
                )


def _area(cells: list[tuple[bytes, ...]]) -> int:
    def column(letters: bytes) -> int:
        return sum((letter - 64) * int(26**place) for place, letter in enumerate(letters[::-1]))

    return max(column(cell[0]) for cell in cells) * max(int(cell[1]) for cell in cells)


def _load(book: Any, sheet: str, dtype: str) -> Any:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)


def _choose_sheet(book: Any, wanted: str | None) -> tuple[str, pl.DataFrame]:
    """The named sheet, or the only visible one that can be the data. Also gives its text."""
    listing = f"Its sheets are {book.sheet_names}."
    if wanted is not None:
        for name in book.sheet_names:
            if name_key(name) == name_key(wanted):
                return name, _load(book, name, "string").to_polars()
        raise FedglmError("bad_settings", "The workbook lacks the --sheet given.", private=listing)

    loaded = ((name, _load(book, name, "string")) for name in book.sheet_names)
    sheets = [(name, sheet.to_polars()) for name, sheet in loaded if sheet.visible == "visible"]
    tests: list[Callable[[pl.DataFrame], bool]] = [
        lambda cells: cells.width > 0,
        lambda cells: cells.width > 1 and cells.height > 1,
        lambda cells: cells.width > 1 and cells.height >= _FEWEST_ROWS and _has_numbers(cells),
    ]
    for test in tests:
        passed = [(name, cells) for name, cells in sheets if test(cells)]
        if len(passed) == 1:
            return passed[0]
    if not any(cells.width for _, cells in sheets):
        raise FedglmError("bad_data", "The workbook is empty. Export it again.")
    raise FedglmError(
        "bad_data", "The workbook has several tables. Name one with --sheet.", private=listing
    )


def _has_numbers(cells: pl.DataFrame) -> bool:
    return any(2 * c.cast(pl.Float64, strict=False).count() > c.count() for c in cells)


def _merge(
    text: pl.Series, number: pl.Series, flag: pl.Series, is_id: bool, decimal: Mark | None
) -> pl.Series:
    """A column of numbers if that is all it holds, or else text with its numbers in full."""
    typed = flag.is_not_null() & ~text.is_in(["true", "false"])
    if not typed.any():
        return text
    words = text.filter(~typed).drop_nulls().str.strip_chars(spellings.PADDING)
    if not is_id and words.is_in(spellings.MISSING).all():
        return number.set(~typed.fill_null(False), None)

    written = number.cast(pl.String).str.strip_suffix(".0")
    if is_id:
        # Written the way the spreadsheet shows them, so that they are refused for that cause.
        rounded = (number.abs() >= _EXACT_BELOW).fill_null(False)
        written = written.scatter(rounded.arg_true(), [f"{n:E}" for n in number.filter(rounded)])
    else:
        # A true number is never in doubt, so 1.234 gains a zero, and takes the mark of the text.
        written = written.str.replace(spellings.EITHER_MARK, "${0}0")
        commas = words.str.contains(spellings.NUMBER[","]) & ~words.str.contains(
            spellings.NUMBER["."]
        )
        if decimal == "," or (decimal is None and commas.any()):
            written = written.str.replace(".", ",", literal=True)
    return written.zip_with(typed.fill_null(False), text).alias(text.name)
