"""Spreadsheets: xlsx, xlsb, xls and ods."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.tables import layout, spellings
from fedglm.common.tables.source import Mark, Source
from fedglm.common.tables.table import Raw, check_size, damaged, name_key, optional_library

MOST_SHEET_CELLS = 50_000_000  # from A1 to the last row and column with a value
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits
_FEWEST_ROWS = 10  # of a sheet that may be the data, when there are several
_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+[0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_ODS_MERGED_ROWS = re.compile(rb'table:number-rows-spanned="(?!1")')

Cell = str | float | datetime.date | datetime.time | datetime.timedelta  # "" if empty
Grid = list[list[Cell]]
Merge = tuple[tuple[int, int], tuple[int, int]]  # the first and last cell, as row and column


def read(path: Path, source: Source, exact: set[str]) -> Raw:
    grid, merges, notes = _open(path, source.sheet)
    for (top, left), (bottom, _) in merges:
        _fill(grid, ((top, left), (bottom, left)))
    first_rows = layout.sample([_text(cell) for cell in row] for row in grid)
    header, start = layout.find_header(first_rows, exact)
    names = first_rows[header]
    for merge in merges:
        # Across a record, a value holds for each column. Across a title or a remark, it is one.
        top = merge[0][0]
        if start <= top < len(grid) and len(grid[top]) - grid[top].count("") > 1:
            _fill(grid, merge)

    body = grid[start:]
    columns = {
        str(i): _column([row[i] for row in body], name_key(name) in exact, source.decimal)
        for i, name in enumerate(names)
    }
    raw = layout.trim(pl.DataFrame(columns), names, header, start)
    records = [] if raw.lines is None else [grid[line - 1] for line in raw.lines]
    text_cells = {n for i, n in enumerate(names) if all(type(row[i]) is str for row in records)}
    return replace(raw, assume_point=False, text_cells=text_cells, notes=notes + raw.notes)


def _open(path: Path, wanted: str | None) -> tuple[Grid, list[Merge], list[str]]:
    """A sheet's cells from A1 on, those that are merged, and a note if the sheet was chosen."""
    calamine = optional_library("python_calamine", "excel")
    check_size(size=path.stat().st_size)
    data = path.read_bytes()
    try:
        is_ods = data.startswith(b"PK") and "content.xml" in _check_archive(data)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = {
            sheet.name: sheet.visible == calamine.SheetVisibleEnum.Visible
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        }
        has_merges = not is_ods  # the library reads none in ods

        def load(name: str) -> Any:
            return book.get_sheet_by_name(name, load_merged_cells=has_merges)

        sheet = _choose_sheet(load, visible, wanted)
        chosen = len(visible) > 1 and wanted is None
        return (
            sheet.to_python(skip_empty_area=False),
            sheet.merged_cell_ranges if has_merges else [],
            [f"Left out every sheet but {sheet.name!r}."] if chosen else [],
        )
    except (
        calamine.CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise damaged("a workbook", error) from None


def _fill(grid: Grid, merge: Merge) -> None:
    """A merged cell keeps its value in its first corner alone."""
    (top, left), (bottom, right) = merge
    for row in grid[top : bottom + 1]:
        for column in range(left, min(right + 1, len(row))):
            row[column] = grid[top][left]


def _check_archive(data: bytes) -> list[str]:
    """Gives its members. A sheet is held as a full grid, so a small file can ask for all memory."""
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
                    if member.filename == "content.xml" and _ODS_MERGED_ROWS.search(chunk):
                        raise bad_data(
                            "The workbook has cells merged over rows. Save it as xlsx, in which "
                            "they can be read."
                        )
                    chunk = file.read(1 << 20)
            if corners and _area(corners) > MOST_SHEET_CELLS:
                raise FedglmError(
                    "too_large",
                    f"A sheet spans over {MOST_SHEET_CELLS:,} cells. Delete any stray cell far "
                    "from the table, or save the sheet as CSV.",
                )
        return archive.namelist()


def _area(cells: list[tuple[bytes, ...]]) -> int:
    def column(letters: bytes) -> int:
        return sum((letter - 64) * int(26**place) for place, letter in enumerate(letters[::-1]))

    return max(column(cell[0]) for cell in cells) * max(int(cell[1]) for cell in cells)


def _choose_sheet(load: Callable[[str], Any], visible: dict[str, bool], wanted: str | None) -> Any:
    """The named sheet, or the only visible one that can be the data."""
    listing = f"Its sheets are {list(visible)}."
    if wanted is not None:
        for name in visible:
            if name_key(name) == name_key(wanted):
                return load(name)
        raise FedglmError("bad_settings", "The workbook lacks the --sheet given.", private=listing)

    sheets = [load(name) for name in visible if visible[name]]
    tests: list[Callable[[Any], bool]] = [
        lambda sheet: sheet.width > 0,
        lambda sheet: sheet.width > 1 and sheet.height > 1,
        lambda sheet: sheet.width > 1 and sheet.height >= _FEWEST_ROWS and _has_numbers(sheet),
    ]
    for test in tests:
        if len(passed := list(filter(test, sheets))) == 1:
            return passed[0]
    if not any(sheet.width for sheet in sheets):
        raise bad_data("The workbook is empty. Export it again.")
    raise bad_data("The workbook has several tables. Name one with --sheet.", private=listing)


def _has_numbers(sheet: Any) -> bool:
    columns = zip(*sheet.to_python(nrows=1000), strict=True)
    texts = (pl.Series([_text(cell) for cell in cells if cell != ""]) for cells in columns)
    return any(2 * text.cast(pl.Float64, strict=False).count() > len(text) for text in texts)


def _text(cell: Cell) -> str:
    """Dates in ISO form, booleans as True and False, and numbers with every digit."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _column(cells: Sequence[Cell], is_id: bool, decimal: Mark | None) -> pl.Series:
    """Numbers if that is all it holds, or else text that can be read in only one way."""
    numbers = pl.Series([c if type(c) in (int, float) else None for c in cells], dtype=pl.Float64)
    others = [None if type(c) in (int, float) else str(c) or None for c in cells]
    text = pl.Series(others, dtype=pl.String)
    if not numbers.count():
        return text
    words = text.drop_nulls().str.strip_chars(spellings.PADDING)
    if not is_id and words.is_in(spellings.MISSING).all():
        return numbers

    written = numbers.cast(pl.String).str.strip_suffix(".0")
    if is_id:
        # Written the way the spreadsheet shows them, so that they are refused for that cause.
        rounded = (numbers.abs() >= _EXACT_BELOW).fill_null(False)
        written = written.scatter(rounded.arg_true(), [f"{n:E}" for n in numbers.filter(rounded)])
    else:
        # A true number is never in doubt, so 1.234 gains a zero, and takes the mark of the text.
        written = written.str.replace(spellings.EITHER_MARK, "${0}0")
        point, comma = (words.str.contains(spellings.NUMBER[mark]) for mark in ".,")
        if decimal == "," or (decimal is None and (comma & ~point).any()):
            written = written.str.replace(".", ",", literal=True)
    return written.zip_with(numbers.is_not_null(), text)
