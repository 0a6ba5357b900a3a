"""Rows of totals, counts and averages, which would otherwise be fitted as people.

A label proves nothing: "total" is also a knee replacement, and "average" a state of health. A row
is left out only if its numbers are shown to come from other rows. In doubt the table is refused.
"""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any, Literal

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.tables import spellings

_TOTAL = "(?:sub|zwischen|gesamt)?(?:total[se]?|totaal|sum|summe|somme|gesamt|ergebnis)"
_STATISTICS: dict[str, Callable[[pl.Series], Any]] = {
    _TOTAL: pl.Series.sum,
    "count|n|number|anzahl|nombre|aantal": pl.Series.count,
    "mean|average|avg|overall|mittelwert|moyenne|media|gemiddelde": pl.Series.mean,
    "median": pl.Series.median,
    "sd|std|st[.]?d?[. ]*dev|standard deviation": pl.Series.std,
    "min|minimum": pl.Series.min,
    "max|maximum": pl.Series.max,
}
_LABEL = r"(?i)(?:^|\s)(?:{})(?:$|[\s:.(=])"  # alone or with other words, as in "North Total"
_JUDGED_ROWS, _JUDGED_COLUMNS, _JUDGED_FIGURES, _LAST_ROWS = 8, 200, 10, 8

# A row that "agrees" with its statistic may do so by chance, and one that is "proven" cannot. One
# that is "doubtful" is too large for a person. A "person" has other words besides the label.
Verdict = Literal["proven", "agrees", "doubtful", "differs", "person"]


def find(frame: pl.DataFrame, lines: pl.Series) -> list[int]:
    """The rows that summarise others."""
    frame = frame[:, :_JUDGED_COLUMNS]
    first = frame.to_series(0)
    proven: dict[int, bool] = {}  # by suspect row
    for position, column in enumerate(frame.select(pl.selectors.string())):
        # A subtotal's label may stand in any column. The others begin their row.
        words = _TOTAL if position and first.last() is not None else "|".join(_STATISTICS)
        labelled = column.str.contains(_LABEL.format(words)).fill_null(False)
        if labelled.any():
            proven |= _judge_labelled(frame, column, labelled)
    proven = proven or _judge_last_rows(frame)

    # Among the last totals, an unknown label such as "Missing" or "25%" is suspect too.
    footer = min(
        (row for row in proven if row >= max(len(first) - _LAST_ROWS, 1)), default=len(first)
    )
    for row in range(footer, len(first)):
        if first.eq_missing(first[row]).sum() == 1 and not re.fullmatch(r"[\d.]+", str(first[row])):
            proven.setdefault(row, False)
    for row in sorted(proven):
        if not proven[row]:
            raise FedglmError(
                "bad_data",
                f"Line {lines[row]} may be a total, a count or an average of other rows. Delete "
                "it, or if it is a person, move it to another place in the table.",
            )
    return sorted(proven)


def _judge_labelled(frame: pl.DataFrame, labels: pl.Series, labelled: pl.Series) -> dict[int, bool]:
    rows = labelled.arg_true()
    ending = [row for row in rows.tail(_LAST_ROWS) if labelled[row:].all()]

    def judge(row: int, *spans: slice, leaving: pl.Series | None = None) -> Verdict:
        def values(name: str, span: slice) -> pl.Series:
            column = frame[name][span]
            return _numbers(column if leaving is None else column.filter(~leaving[span]))

        return _verdict(frame.row(row, named=True), labels.name, spans, values)

    def judge_with_its_group(index: int) -> Verdict:
        row = rows[index]
        while index and rows[index - 1] == rows[index] - 1 and row - rows[index] < _LAST_ROWS:
            index -= 1  # Total, Count and Mean in a run are all of the group above the first
        spans = slice(rows[index - 1] + 1 if index else 0, row), slice(0, row or None)
        return judge(row, *spans, leaving=labelled)

    verdicts = [judge_with_its_group(index) for index in range(min(len(rows), _JUDGED_ROWS))]
    suspects = verdicts.count("proven") + verdicts.count("doubtful")
    others = labels.filter(~labelled).head(1000).replace(spellings.MISSING, None).drop_nulls()
    # Among ids or numbers, a label cannot be one of the column's categories.
    foreign = 5 <= len(others) == others.n_unique() or 0 < len(others) == _numbers(others).count()
    if not foreign and 2 * suspects <= len(verdicts) and {"differs", "person"} & {*verdicts}:
        # The label is a category, but a grand total may follow the people who have it.
        return {
            row: False
            for row in ending
            if (verdict := judge(row, slice(0, row))) in ("proven", "doubtful")
            or (verdict == "agrees" and (labels == labels[row]).sum() == 1)
        }

    if suspects or len(ending) or "agrees" in verdicts:
        verdicts += [judge_with_its_group(index) for index in range(len(verdicts), len(rows))]
    mostly_proven = 2 * verdicts.count("proven") >= len(verdicts)
    found = {}
    for row, verdict in zip(rows, verdicts, strict=False):
        expected = mostly_proven or (foreign and row in ending)
        if verdict in ("proven", "agrees", "doubtful") or (expected and verdict != "person"):
            found[row] = verdict == "proven" or (expected and verdict == "agrees")
    return found


def _verdict(
    row: dict[str, Any],
    label_column: str,
    spans: tuple[slice, ...],
    values: Callable[[str, slice], pl.Series],
) -> Verdict:
    """`spans` are the rows that this one may summarise, and `values` gives their numbers."""
    label = row.pop(label_column).strip()
    named = [words for words in _STATISTICS if re.search(_LABEL.format(words), label)]
    figures = {name: value for name, cell in row.items() if (value := _number(cell)) is not None}
    figures = dict(islice(figures.items(), _JUDGED_FIGURES))
    agrees = outsized = False
    for span in spans if figures else ():
        columns = [(figure, values(name, span)) for name, figure in figures.items()]
        if columns[0][1].is_empty():
            continue
        if _TOTAL in named:
            # A row of totals often holds means too, where a sum would make no sense.
            sums = sum(_is_sum(*column) for column in columns)
            means = sum(_rounds_to(v.mean(), figure) for figure, v in columns)
            if sums and 2 * (sums + means) >= len(columns):
                return "proven"
            outsized = 2 * sum(_dwarfs(*column) for column in columns) >= len(columns)
        if all(any(_rounds_to(_STATISTICS[w](v), figure) for w in named) for figure, v in columns):
            if any(figure % 1 and len(v) > 5 and (v % 1 == 0).all() for figure, v in columns):
                return "proven"  # a fraction, where each person has a whole number
            agrees |= not {0, 1}.issuperset(figures.values())
    texts = {cell.strip() for cell in row.values() if isinstance(cell, str)}
    if any(re.search(r"[^\W\d]", cell) for cell in texts - {*spellings.MISSING, *spellings.GAPS}):
        return "person"
    return "agrees" if agrees else "doubtful" if outsized else "differs"


def _judge_last_rows(frame: pl.DataFrame) -> dict[int, bool]:
    """Finds a total that has no label, or one in another language."""
    start = max(frame.height - 3 * _LAST_ROWS, 0)
    tail = [[_number(cell) for cell in row] for row in frame[start:].iter_rows()]
    for index in range(max(len(tail) - _LAST_ROWS, 5), len(tail)):
        figures = {i: figure for i, figure in enumerate(tail[index]) if figure is not None}
        large = [i for i in figures if all(abs(r[i] or 0) < abs(figures[i]) for r in tail[:index])]
        if 2 * len(large) > len(figures):
            row = start + index
            sums = sum(_is_sum(figures[i], _numbers(frame.to_series(i)[:row])) for i in large)
            if 2 * sums > len(figures):
                return {row: sums > 1 and row == frame.height - 1}
    return {}


def _is_sum(figure: float, values: pl.Series) -> bool:
    """Of at least three values and larger than each, since fewer often add up by chance."""
    return (
        _rounds_to(values.sum(), figure)
        and (values != 0).sum() > 2
        and bool((values.abs() < abs(figure)).all())
    )


def _dwarfs(figure: float, values: pl.Series) -> bool:
    return (values != 0).sum() > 2 and bool((2 * values.abs() < abs(figure)).all())


def _rounds_to(value: Any, figure: float) -> bool:
    places = len(f"{figure:.6f}".rstrip("0").partition(".")[2])
    return value is not None and abs(value - figure) <= 0.5001 * 10.0**-places


def _numbers(column: pl.Series) -> pl.Series:
    numbers = column.cast(pl.Float64, strict=False)
    if column.dtype != pl.String:
        return numbers.fill_nan(None)
    rest = (numbers.is_null() & column.is_not_null()).arg_true()
    return numbers.scatter(rest, [_number(cell) for cell in column.gather(rest)]).fill_nan(None)


def _number(cell: str | float | None) -> float | None:
    """Near enough to check a sum, before the column's decimal mark is known."""
    if not isinstance(cell, str):
        return cell
    cell = re.sub(rf"[\s'%]|{spellings.CURRENCY}", "", cell)
    if re.fullmatch(spellings.NUMBER["."], cell):
        return float(cell.replace(",", ""))
    if re.fullmatch(spellings.NUMBER[","], cell):
        return float(cell.replace(".", "").replace(",", "."))
    return None
