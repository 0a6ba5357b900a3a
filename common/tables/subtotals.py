"""Rows of totals and averages. A label proves nothing, since "total" is also a knee replacement."""

import re
from collections.abc import Callable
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
_DIGITS = r"^\W*[0-9][0-9.,' ]*\W*$"
_JUDGED = 8  # rows at either end, and columns of numbers
Test = Callable[[float, pl.Series], bool]  # of a number, against the people's in its column


def find(frame: pl.DataFrame) -> tuple[list[int], list[int]]:
    """The labelled rows that add up others, and the rows that may be a summary or a person."""
    texts = frame[:, :200].select(pl.selectors.string())
    last = range(frame.height)[1:][-_JUDGED:]
    figures = (c for c in frame if any(re.match(_DIGITS, str(c[row])) for row in last))
    numbers = [_numbers(column) for column in islice(figures, _JUDGED)]

    def share(test: Test, row: int, start: int = 0) -> float:
        """Of the row's numbers, those that pass against its group, or against all above it."""
        cells = [(c[row], rest) for c, rest in zip(numbers, people, strict=True) if c[row]]
        spans = slice(start, row or None), slice(row or None)
        return max(sum(test(x, rest[s]) for x, rest in cells) for s in spans) / (len(cells) or 1)

    groups: dict[int, int] = {}  # for each row that summarises a group, where the group starts
    for column in texts:
        if rows := column.str.contains(_OF_A_GROUP).arg_true().to_list():
            people = [each.clone().scatter(rows, None) for each in numbers]
            starts = list(zip(rows, [0, *rows], strict=False))
            odd = [share(_is_no_person, *each) >= 1 / 3 for each in starts[:_JUDGED]]
            if 2 * sum(odd) > len(odd):  # or else the label is one of the column's categories
                groups.update(starts)
    people = [each.clone().scatter(sorted(groups), None) for each in numbers] if groups else numbers
    doubts = [row for row, start in groups.items() if share(_is_sum, row, start) < 0.5]
    for row in (row for row in last if row not in groups and (row > 4 or row == last[-1])):
        if row > 4 and (share(_is_sum, row) > 0.5 or share(_is_mean_of_whole_numbers, row)):
            doubts.append(row)
        if row - 1 == max(groups, default=None) and not re.match(_DIGITS, str(frame[row, 0])):
            doubts += [row] * frame[:, 0].is_unique()[row]  # such as "Missing" below "Total"
        labels = next((c for c in texts if _SUMMARY.search((c[row] or "").strip())), None)
        if labels is not None and (row == last[-1] or (labels == labels[row]).sum() == 1):
            above = labels[:row].head(1000).drop_nulls()
            among_ids = 5 <= len(above) == above.n_unique() or above.str.contains(_DIGITS).all()
            telling = any(c[row] not in (0, 1, None) for c in numbers)
            # One of the column's categories, such as N for no, can be typical by chance.
            test = _is_no_person if (above == labels[row]).sum() > 1 else _is_summary
            doubts += [row] * (among_ids or (telling and share(test, row) == 1))
    return sorted(groups), doubts


def _numbers(column: pl.Series) -> pl.Series:
    """Near enough to check a sum, before the column's decimal mark is settled."""
    if column.dtype == pl.String:
        mark = "," if column.str.contains(r",[0-9]{1,2}\b").any() else "."
        column = pl.select(spellings.number(pl.lit(column), mark)).to_series()
    return column.cast(pl.Float64).fill_nan(None)


def _is_no_person(figure: float, values: pl.Series) -> bool:
    too_large = _is_sum(figure, values) or _exceeds(figure / 2, values)
    return too_large or _is_mean_of_whole_numbers(figure, values)


def _is_mean_of_whole_numbers(figure: float, values: pl.Series) -> bool:
    whole = figure % 1 != 0 and values.count() > 2 and (values % 1 == 0).all()
    return whole and _rounds_to(values.mean(), figure)


def _is_sum(figure: float, values: pl.Series) -> bool:
    return _rounds_to(values.sum(), figure) and _exceeds(figure, values)


def _is_summary(figure: float, values: pl.Series) -> bool:
    usual = (values.mean(), values.median(), values.count()) if values.count() > 2 else ()
    return _is_no_person(figure, values) or any(_rounds_to(each, figure) for each in usual)


def _exceeds(figure: float, values: pl.Series) -> bool:
    """Each of at least three values, since fewer often add up by chance."""
    return (values != 0).sum() > 2 and bool((values.abs() < abs(figure)).all())


def _rounds_to(value: Any, figure: float) -> bool:
    places = len(f"{figure:.6f}".rstrip("0").partition(".")[2])
    return value is not None and abs(value - figure) <= 0.5001 * 10.0**-places
