"""Finding the table in a text file or a sheet: its header, and which rows are records."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.names import joined
from fedglm.common.tables import spellings, subtotals
from fedglm.common.tables.table import Raw, name_key

Row = Sequence[str]

_SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS = 100, 12, 50_000
_JUDGED_COLUMNS = 200
_ABSENT = {spelling.lower() for spelling in spellings.MISSING + spellings.GAPS}
_FIGURE = re.compile(
    rf"[-+\u2212(<>]?{spellings.CURRENCY}?[.,]?\d[\d\s.,'/:-]*(?:[eE][-+]?\d+)?\s?[)%€]?"
    rf"|{spellings.DATE}"
)
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|[^\s/]+(?:/[^\s/]+)+|[-=]{3,}|%|°[cf]?"
    r"|[kmcdµμnp]?(?:g|m|l|mol|s|pa)[23²³]?|mm ?hg"
    r"|(?:year|yr|month|week|day|hour|min|minute|second|lb|unit|point)s?|jahre|tage|h|bpm|i?u|kcal"
    rf"|usd|eur|gbp|chf|{spellings.CURRENCY}"
)
_REMARK = re.compile(r"[#*`(©†]|[^\W\d].*:(?: |$)")  # "* provisional", "(3 rows)", "Source: ..."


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
    # R and pandas write no name over their row names, which may be one of only two columns.
    header = next(i for i, n in enumerate(filled) if 2 * n > usual or (n and top[i][:-1] == [""]))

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
    return header, header + 1 + _further_headings(names, below, header + 2)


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
    years = all(re.fullmatch("(19|20)[0-9]{2}", figure) for figure in figures)
    counted = any(figures == [str(i + n) for i in range(max(len(figures), 3))] for n in (0, 1))
    if not (years or counted):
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


def _further_headings(names: Row, rows: Sequence[Row], line: int) -> int:
    """How many rows below the names are surely not records. `line` is that of the first."""
    if len(rows) > 1 and any(cell.startswith('{"ImportId":') for cell in rows[1]):
        return 2  # Qualtrics writes the questions, and then its own ids for them
    if not rows or any(_FIGURE.fullmatch(cell) for cell in rows[0]):
        return 0
    pairs = list(zip(names, rows[0], strict=False))
    if ("ResponseId", "Response ID") in pairs:
        return 1  # in a workbook, it writes only the questions
    words = {i: c for i, (name, c) in enumerate(pairs) if c != name and c.lower() not in _ABSENT}
    columns = enumerate(_columns(rows[1:], len(pairs)))
    headings = {i: words[i] for i, cells in columns if i in words and _are_figures(cells)}
    named = all(names[i] for i in headings)
    only_dashes = "-" in rows[0] and not words
    if only_dashes or (headings and named and all(map(_UNIT.fullmatch, words.values()))):
        return 1
    if not named or len(set(headings.values())) > 1 or (headings and headings == words):
        raise FedglmError(
            "bad_data",
            f"Line {line} has words where the rows below have numbers, so the table may have two "
            "rows of headings. Keep one row of column names, or if that line is a person, empty "
            "those cells.",
            private=f"It begins {list(rows[0][:5])}.",
        )
    return 0


def trim(frame: pl.DataFrame, names: Row, header: int, start: int) -> Raw:
    """The records among the rows from `start` on, with a note of each line that is left out."""
    kept = [i for i, name in enumerate(names) if name or not _equals(frame[:, i], "").all()]
    if len(kept) < len(names):
        frame, names = frame[:, kept], [names[i] for i in kept]
    lines = pl.int_range(start + 1, start + 1 + frame.height, eager=True)
    left_out: dict[str, Sequence[int]] = {
        "what stands above the column names": range(1, header + 1),
        "units or questions below the column names": range(header + 2, start + 1),
    }

    def leave_out(what: str, rows: Sequence[int]) -> None:
        nonlocal frame, lines
        if rows:
            left_out[what] = lines.gather(list(rows)).to_list()
            keep = ~lines.is_in(left_out[what])
            frame, lines = frame.filter(keep), lines.filter(keep)

    leave_out("empty rows", _rows_of(frame, [""] * frame.width))
    if frame.width > 1:
        leave_out("repeats of the column names", _rows_of(frame, names))
        leave_out("remarks below the table", range(_end_of_records(frame, lines), frame.height))
        totals, doubts = subtotals.find(frame)
        if doubts:
            raise FedglmError(
                "bad_data",
                f"Line {lines[min(doubts)]} may be a total, a count or an average of other rows. "
                "Delete it and any like it, or if it is a person, move it up in the table.",
            )
        leave_out("totals of other rows", totals)
    notes = [
        f"Left out {what}: line{'s' * (len(found) > 1)} {joined(list(map(str, found)))}."
        for what, found in left_out.items()
        if found
    ]
    return Raw(frame, names, lines, notes=notes)


def _equals(column: pl.Series, text: str) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null() & (not text)
    return column.str.strip_chars(spellings.PADDING).fill_null("") == text


def _rows_of(frame: pl.DataFrame, cells: Row) -> list[int]:
    """The rows that hold just these cells. The first column nearly always rules out all."""
    same = pl.repeat(True, frame.height, eager=True)
    for column, cell in zip(frame, cells, strict=True):
        if not (same := same & _equals(column, cell)).any():
            break
    return same.arg_true().to_list()


def _end_of_records(frame: pl.DataFrame, lines: pl.Series) -> int:
    """Remarks may follow. They show by how they begin, or by an empty row above them."""
    end, unmarked = frame.height, None
    for row in range(frame.height - 1, max(0, frame.height - _SAMPLE_ROWS), -1):
        first, *rest = ("" if cell is None else str(cell).strip() for cell in frame.row(row))
        others, after_gap = len(rest) - rest.count(""), lines[row] > lines[row - 1] + 1
        is_prose = " " in first and not others
        if _FIGURE.fullmatch(first) or others > (after_gap or first.endswith(":")):
            break
        if _REMARK.match(first) or (is_prose and after_gap):
            end, unmarked = row, None
        elif not is_prose:
            break
        elif (frame.to_series(0) == frame[row, 0]).sum() == 1:
            unmarked = lines[row]
    if unmarked:
        raise FedglmError(
            "bad_data",
            f"Line {unmarked} has only words in its first cell, and may be a remark or a person. "
            "Delete it, or put an empty row above it to mark it as a remark.",
        )
    return end
