"""Finding the table in a text file or a sheet: its header, and where its rows begin and end."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.tables import spellings
from fedglm.common.tables.subtotals import TOTAL, is_sum, without_subtotals
from fedglm.common.tables.table import name_key

Row = Sequence[str]

_SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS = 100, 12, 50_000
_JUDGED_COLUMNS = 200
_ABSENT = {spelling.lower() for spelling in spellings.MISSING + spellings.GAPS}
_FIGURE = re.compile(
    rf"[-+\u2212(<>]?{spellings.CURRENCY}?[.,]?\d[\d\s.,'/:-]*(?:[eE][-+]?\d+)?\s?[)%€]?"
    rf"|{spellings.DATE}"
)
_PROSE = re.compile(r"[#*`(]|.*[^\W\d].*[ :]")
_TOTAL = re.compile(rf"(grand |sub)?({TOTAL}|mean|average)( ?\(.*\))?:?", re.I)


def sample(rows: Iterable[Row]) -> list[list[str]]:
    """The first rows, trimmed: enough to find the header."""
    top: list[list[str]] = []
    cells = filled = 0
    for row in rows:
        top.append([cell.strip(spellings.PADDING) for cell in row])
        cells, filled = cells + len(row), filled + any(top[-1])
        if filled >= (_FEWEST_SAMPLE_ROWS if cells > _SAMPLE_CELLS else _SAMPLE_ROWS):
            break
    return top


def find_header(top: Sequence[Row], exact: set[str]) -> tuple[int, int]:
    """The index of the row of names, and of the row at which the data begin."""
    filled = [len(row) - row.count("") for row in top]
    if not any(filled):
        raise FedglmError("bad_data", "The table is empty. Export it again.")
    counts = sorted(count for count in filled if count)
    usual = counts[len(counts) * 3 // 4]
    header = next(i for i, count in enumerate(filled) if 2 * count > usual)

    # A title, export details or group names can be wide too. The names then follow them.
    for index in range(header + 1, min(header + 20, len(top))):
        if filled[index] < filled[header]:
            continue
        above = top[header]
        aside = above[0].startswith("#") or above[0].endswith(":") or not filled[index - 1]
        fuller = filled[index] > filled[header] + (not above[0])
        if (aside or fuller) and _are_names(top[index], top[index + 1 :], proven=True):
            header = index
        elif not aside and not fuller:
            break

    names, below = top[header], top[header + 1 :]
    if not exact.intersection(map(name_key, names)) and not _are_names(names, below):
        raise FedglmError(
            "bad_data",
            "The table has no header: its first row looks like data. Add a row of column names, "
            "each with a letter in it.",
            private=f"Line {header + 1} begins {list(names[:5])}.",
        )
    return header, header + 1 + _is_units_row(below)


def _columns(rows: Sequence[Row], width: int) -> list[list[str]]:
    """The values under each of the first columns."""
    return [
        [row[i] for row in rows if i < len(row) and row[i].lower() not in _ABSENT]
        for i in range(min(width, _JUDGED_COLUMNS))
    ]


def _are_figures(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells[:20]) > len(cells[:20])


def _are_names(row: Row, below: Sequence[Row], proven: bool = False) -> bool:
    """Names leave the site, so a row that may be somebody's record must not pass for them.

    `proven` asks for a word that stands over numbers, which a table of text alone cannot show.
    """
    figures = [cell for cell in row if _FIGURE.fullmatch(cell)]
    if figures and not _are_series(figures):
        return False
    over_figures = like_data = 0
    for name, cells in zip(row, _columns(below, len(row)), strict=False):
        if not name or name in figures:
            continue
        if not _are_figures(cells):
            like_data += name in cells or any(_same_pattern(name, cell) for cell in cells[:1])
        elif name in spellings.MISSING or name in spellings.DASHES:
            like_data += 1
        else:
            over_figures += 1
    if proven or figures:
        return over_figures > 0 and not like_data
    return like_data <= over_figures


def _same_pattern(name: str, cell: str) -> bool:
    """P001 over P002, or two whole records that an unknown separator left in one piece."""
    (shape, runs), (other_shape, other_runs) = (re.subn(r"\d+", "0", s) for s in (name, cell))
    return (runs > 0 and shape == other_shape) or min(runs, other_runs) > 2


def _are_series(figures: Sequence[str]) -> bool:
    """Whether numbers can be names: years, or steps such as 0, 1, 2."""
    if not all(figure.isascii() and figure.isdigit() and len(figure) < 10 for figure in figures):
        return False
    numbers = [int(figure) for figure in figures]
    steps = {after - before for before, after in pairwise(numbers)}
    years = all(1900 <= number <= 2100 for number in numbers)
    return years or (len(numbers) > 2 and len(steps) == 1 and 0 not in steps)


def _is_units_row(rows: Sequence[Row]) -> bool:
    """Whether the first row has words or dashes over the numbers, and nothing over the text."""
    if not rows or any(_FIGURE.fullmatch(cell) for cell in rows[0]):
        return False
    over_figures: list[str] = []
    over_text: list[str] = []
    for cell, cells in zip(rows[0], _columns(rows[1:], len(rows[0])), strict=False):
        (over_figures if _are_figures(cells) else over_text).append(cell)
    words = [cell for cell in over_figures if cell.lower() not in _ABSENT]
    if all(cell in ("", *spellings.DASHES) for cell in over_text):
        return bool(words) or any(cell in spellings.DASHES for cell in over_figures)
    if len(set(words)) > 1 and len(words) == len(over_figures):
        raise FedglmError(
            "bad_data",
            "The table has two rows of headings. Keep only the row of column names.",
            private=f"The second begins {list(rows[0][:5])}.",
        )
    return False


def trim(
    frame: pl.DataFrame, names: Sequence[str], first_line: int
) -> tuple[pl.DataFrame, list[str], pl.Series]:
    """The rows below the header without empty rows, empty unnamed columns, notes and totals.

    Also gives the remaining names, and the line of each remaining row.
    """
    kept = [i for i, name in enumerate(names) if name or not _blank(frame.to_series(i)).all()]
    if len(kept) < len(names):
        frame = frame[:, kept]
    lines = pl.int_range(first_line, first_line + frame.height, eager=True)
    empty = pl.repeat(True, frame.height, eager=True)
    for column in frame:
        empty &= _blank(column)
        if not empty.any():
            break
    else:
        frame, lines = frame.filter(~empty), lines.filter(~empty)

    end = frame.height
    while end > max(1, frame.height - _SAMPLE_ROWS) and _is_footer(frame[:end], lines[:end]):
        end -= 1
    frame, lines = without_subtotals(frame[:end], lines[:end])
    return frame, [names[i] for i in kept], lines


def _blank(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null()
    return column.str.strip_chars(spellings.PADDING).fill_null("") == ""


def _is_footer(frame: pl.DataFrame, lines: pl.Series) -> bool:
    """Whether the last row is a note or a total. In doubt it stays."""
    last = ("" if cell is None else str(cell).strip(spellings.PADDING) for cell in frame.row(-1))
    cells = {i: cell for i, cell in enumerate(last) if cell}
    if frame.width < 2 or not cells:
        return False

    def above(i: int) -> pl.Series:
        return frame.to_series(i)[:-1]

    first, label = next(iter(cells.items()))
    if _FIGURE.fullmatch(label):
        return frame.height > 5 and all(is_sum(cell, above(i)) for i, cell in cells.items())
    total, prose = _TOTAL.fullmatch(label), _PROSE.match(label)
    if not (total or prose) or (above(first).cast(pl.String) == label).any():
        return False
    if total:
        return all(_FIGURE.fullmatch(c) or c.lower() in _ABSENT for c in list(cells.values())[1:])
    if len(cells) == 1:
        return True
    under_figures = _are_figures(above(first).drop_nulls().head(20).cast(pl.String).to_list())
    recent = lines.tail(5)
    after_gap = recent[-1] - recent[0] >= len(recent)
    words_only = not any(_FIGURE.fullmatch(cell) for cell in cells.values())
    return after_gap and under_figures and (words_only or label.endswith(":") or ": " in label)
