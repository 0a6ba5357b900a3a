"""Finding the table in a text file or a sheet: its header, and which rows are records."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from fedglm.common.errors import bad_data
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
_QUALTRICS = re.compile(r'{"ImportId":|Response ID$')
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
        raise bad_data("The table is empty. Export it again.")
    counts = sorted(count for count in filled if count)
    usual = counts[len(counts) * 3 // 4]
    # R and pandas write no name over their row names, which may be one of only two columns.
    wide = [i for i, n in enumerate(filled) if 2 * n > usual or (n and top[i][:-1] == [""])]
    # A title, a comment or group names can be wide too. The names are full, and touch the records.
    full = (i for i in wide[:20] if filled[i] == max(filled[i:]) and any(filled[i + 1 : i + 2]))
    first = next((i for i in full if not re.match("#|.*:$", top[i][0])), wide[0])
    header = first if _are_names(top[first], top[first + 1 :], proven=True) else wide[0]

    names, below = top[header], top[header + 1 :]
    if not exact.intersection(map(name_key, names)) and not _are_names(names, below):
        raise bad_data(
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
    for count in (2, 1):  # Qualtrics writes the questions, and in text files its ids for them
        if any(_QUALTRICS.match(cell) for row in rows[count - 1 : count] for cell in row):
            return count
    if not rows or any(_FIGURE.fullmatch(cell) for cell in rows[0]):
        return 0
    pairs = list(zip(names, rows[0], strict=False))
    words = {i: c for i, (name, c) in enumerate(pairs) if c != name and c.lower() not in _ABSENT}
    columns = enumerate(_columns(rows[1:], len(pairs)))
    headings = any(i in words and _are_figures(cells) for i, cells in columns)
    are_units = headings and all(names[i] and _UNIT.fullmatch(words[i]) for i in words)
    if are_units or ("-" in rows[0] and not words):
        return 1
    if headings:
        raise bad_data(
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
            raise bad_data(
                f"Line {lines[min(doubts)]} may be a total, a count, an average or a remark. "
                "Delete it and any like it, or if it is a person, move it up in the table."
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
    end = frame.height
    for row in range(frame.height - 1, max(0, frame.height - _SAMPLE_ROWS), -1):
        first, *rest = ("" if cell is None else str(cell).strip() for cell in frame.row(row))
        after_gap = lines[row] > lines[row - 1] + 1
        if _FIGURE.fullmatch(first) or sum(map(bool, rest)) > (after_gap or first.endswith(":")):
            break
        if _REMARK.match(first) or (after_gap and " " in first and not any(rest)):
            end = row
        elif " " not in first or any(rest):
            break
    return end
