"""Rows of totals and averages. A label proves nothing, since "total" is also a knee replacement."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

import polars as pl

from fedglm.common.tables import spellings

_TOTAL = r"(?i)\b(?:sub|zwischen|gesamt)?(?:total[se]?|totaal|sum|summe|somme|gesamt|ergebnis)\b"
_SUMMARY = re.compile(
    rf"{_TOTAL}|^(?:count|n|number|anzahl|nombre|aantal|mean|average|avg|overall|mittelwert"
    r"|moyenne|median?|gemiddelde|sd|std|min|max|minimum|maximum)(?:$|\s*[:.(=]| of )"
)
_DIGITS = r"^\W*[0-9][0-9.,' ]*\W*$"
_JUDGED = 8  # rows at either end, and columns of numbers


def find(frame: pl.DataFrame) -> tuple[list[int], list[int]]:
    """The labelled rows that add up others, and the rows that may be a summary or a person."""
    texts = frame[:, :200].select(pl.selectors.string())
    totals = sorted({row for column in texts for row in column.str.contains(_TOTAL).arg_true()})
    last = range(frame.height)[1:][-_JUDGED:]
    figures = (c for c in frame if any(re.match(_DIGITS, str(c[row])) for row in last))
    numbers = [_numbers(column) for column in islice(figures, _JUDGED)]
    people = [column.clone().scatter(totals, None) for column in numbers]

    def share(test: Callable[[float, pl.Series], bool], row: int, start: int = 0) -> float:
        """Of the row's numbers, those that pass against its group, or against all above it."""
        cells = [(c[row], rest) for c, rest in zip(numbers, people, strict=True) if c[row]]
        spans = slice(start, row or None), slice(row or None)
        return max(sum(test(x, rest[s]) for x, rest in cells) for s in spans) / (len(cells) or 1)

    groups = dict(zip(totals, [0, *totals], strict=False))
    large = [share(_is_large, row, groups[row]) >= 0.5 for row in totals[:_JUDGED]]
    if 2 * sum(large) <= len(large):  # the label is one of its column's categories
        groups, people = {}, numbers
    doubts = [row for row, start in groups.items() if share(_is_sum, row, start) < 0.5]
    doubts += [row for row in last if row > 4 and row not in groups and share(_is_sum, row) > 0.5]
    if (
        groups
        and (below := totals[-1] + 1) in last[1:]
        and not re.match(_DIGITS, str(frame[below, 0]))
    ):
        doubts += [below] * frame[:, 0].is_unique()[below]  # such as "Missing" below "Total"
    for row in reversed(last):
        labels = next((c for c in texts if _SUMMARY.search((c[row] or "").strip())), None)
        if labels is None:
            break
        others = labels[:row].head(1000).drop_nulls()
        among_ids = 5 <= len(others) == others.n_unique() or others.str.contains(_DIGITS).all()
        agrees = share(_is_summary, row) == 1 and any(c[row] not in (0, 1, None) for c in numbers)
        if row not in groups and (among_ids or agrees):
            doubts.append(row)
    return list(groups), doubts


def _numbers(column: pl.Series) -> pl.Series:
    """Near enough to check a sum, before the column's decimal mark is settled."""
    if column.dtype == pl.String:
        mark = "," if column.str.contains(r",[0-9]{1,2}\b").any() else "."
        column = pl.select(spellings.number(pl.lit(column), mark)).to_series()
    return column.cast(pl.Float64).fill_nan(None)


def _is_large(figure: float, values: pl.Series) -> bool:
    return _is_sum(figure, values) or _exceeds(figure / 2, values)


def _is_sum(figure: float, values: pl.Series) -> bool:
    return _rounds_to(values.sum(), figure) and _exceeds(figure, values)


def _is_summary(figure: float, values: pl.Series) -> bool:
    usual = (values.mean(), values.median(), values.count()) if values.count() > 2 else ()
    return _is_large(figure, values) or any(_rounds_to(each, figure) for each in usual)


def _exceeds(figure: float, values: pl.Series) -> bool:
    """Each of at least three values, since fewer often add up by chance."""
    return (values != 0).sum() > 2 and bool((values.abs() < abs(figure)).all())


def _rounds_to(value: Any, figure: float) -> bool:
    places = len(f"{figure:.6f}".rstrip("0").partition(".")[2])
    return value is not None and abs(value - figure) <= 0.5001 * 10.0**-places
