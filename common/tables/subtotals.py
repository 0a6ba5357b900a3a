"""Rows of totals and averages. A label proves nothing, since "total" is also a knee replacement."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import polars as pl

from fedglm.common.tables import spellings

_OF_A_GROUP = (
    r"(?i)\b(?:(?:sub|zwischen|gesamt)?(?:total[se]?|totaal|sum|summe|somme|gesamt|ergebnis)"
    r"|mean|average|avg|overall|mittelwert|moyenne|gemiddelde)\b"
)
_SUMMARY = re.compile(
    rf"{_OF_A_GROUP}|^(?:count|n|number|anzahl|nombre|aantal|median?|sd|std|min|max)"
    r"(?:$|\s*[:.(=]| of )"
)
_DIGITS = re.compile(r"\W*[0-9][0-9.,' ]*\W*")
_JUDGED = 8  # rows at either end, and columns of numbers
Test = Callable[[float, pl.Series], bool]  # of a number, against those above it


def find(frame: pl.DataFrame) -> tuple[list[int], list[int]]:
    """The labelled rows that add up others, and the rows that may be a summary or a person."""
    texts = frame[:, :200].select(pl.selectors.string())
    last = range(frame.height)[1:][-_JUDGED:]
    figures = (c for c in frame if any(_DIGITS.fullmatch(str(c[row])) for row in last))
    numbers = [_numbers(column) for column in islice(figures, _JUDGED)]
    groups: dict[int, int] = {}  # for each row that summarises a group, where the group starts

    def share(test: Test, row: int, start: int = 0, summaries: Iterable[int] = groups) -> float:
        """Of the row's numbers, those that pass against its group, or against all above it."""
        cells = [(c[row], c.clone().scatter(sorted(summaries), None)) for c in numbers if c[row]]
        spans = slice(start, row or None), slice(row or None)
        return max(sum(test(x, rest[s]) for x, rest in cells) for s in spans) / (len(cells) or 1)

    for column in texts:
        rows = column.str.contains(_OF_A_GROUP).arg_true().to_list()
        starts = list(zip(rows, [0, *rows], strict=False))
        odd = [share(_is_no_person, *each, rows) >= 1 / 3 for each in starts[:_JUDGED]]
        if 2 * sum(odd) > len(odd):  # or else the label is one of the column's categories
            groups.update(starts)
    doubts = [row for row, start in groups.items() if share(_is_sum, row, start) < 0.5]
    for row in (row for row in last if row not in groups and (row > 4 or row == last[-1])):
        # A label that no other row has may still be a rare category, such as average health.
        labels = [c for c in texts if _SUMMARY.search((c[row] or "").strip())]
        for label in (c.drop_nulls() for c in labels if (c == c[row]).sum() == 1):
            among_ids = 2 * label.n_unique() > len(label) + 4 or _DIGITS.fullmatch(label[0])
            doubts += [row] * bool(among_ids or share(_is_summary, row) == 1)
        if row > 4 and (share(_is_sum, row) > 0.5 or share(_is_mean, row)):
            doubts.append(row)
        first, *rest = frame.row(row)
        is_prose = row == last[-1] and " " in str(first).strip() and {*rest} <= {None, ""}
        if (is_prose or (row > 4 and row - 1 in groups)) and (frame[:, 0] == first).sum() == 1:
            doubts.append(row)  # a remark, or such as "Missing" below "Total"
    return sorted(groups), doubts


def _numbers(column: pl.Series) -> pl.Series:
    """Near enough to check a sum, before the column's decimal mark is settled."""
    if column.dtype != pl.String:
        return column.fill_nan(None)
    mark = "," if column.str.contains(r",[0-9]{1,2}\b").any() else "."
    return pl.select(spellings.number(pl.lit(column), mark)).to_series()


def _is_summary(figure: float, values: pl.Series) -> bool:
    usual = (values.mean(), values.median(), values.count()) if values.count() > 2 else ()
    return _is_no_person(figure, values) or any(_rounds_to(each, figure) for each in usual)


def _is_no_person(figure: float, values: pl.Series) -> bool:
    return _is_sum(figure, values) or _exceeds(figure / 2, values) or _is_mean(figure, values)


def _is_mean(figure: float, values: pl.Series) -> bool:
    """Whether the figure is a fraction that equals the mean of values which are all whole."""
    near = figure % 1 != 0 and values.count() > 2 and _rounds_to(values.mean(), figure)
    return near and (values == values.floor()).all()


def _is_sum(figure: float, values: pl.Series) -> bool:
    return _rounds_to(values.sum(), figure) and _exceeds(figure, values)


def _exceeds(figure: float, values: pl.Series) -> bool:
    """Whether it is larger than each of three or more values. Fewer often add up by chance."""
    return (values != 0).sum() > 2 and bool((values.abs() < abs(figure)).all())


def _rounds_to(value: Any, figure: float) -> bool:
    places = len(f"{figure:.6f}".rstrip("0").partition(".")[2])
    return bool(abs(value - figure) <= 0.5001 * 10.0**-places)
