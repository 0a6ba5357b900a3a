"""Rows inside a table that add up the rows above them, and would otherwise count as people."""

import itertools
import math

import polars as pl

from fedglm.common.errors import FedglmError

TOTAL = "total[se]?|totaal|sum|summe|somme|gesamt"
# Also as part of a cell: spreadsheets label a subtotal with its group, as in "North Total".
_LABEL = rf"(?i)\b(?:sub|zwischen)?(?:{TOTAL}|ergebnis)\b"
_JUDGED_ROWS, _JUDGED_COLUMNS = 20, 200


def without_subtotals(frame: pl.DataFrame, lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """A label alone proves nothing, since "total" is also a kind of knee replacement."""
    judged = frame[:, :_JUDGED_COLUMNS]
    texts = [column for column in judged if column.dtype == pl.String]
    if not texts:
        return frame, lines
    has_label = pl.any_horizontal(pl.all().str.contains(_LABEL)).fill_null(False)
    labelled = pl.DataFrame(texts).select(has_label).to_series()
    rows = labelled.arg_true().to_list()
    sums = (
        _adds_up(judged[row], judged[before + 1 : row])
        or _adds_up(judged[row], judged[:row].filter(~labelled[:row]))
        for before, row in zip([-1, *rows], rows, strict=False)
    )
    first = list(itertools.islice(sums, _JUDGED_ROWS))
    if 2 * sum(first) <= len(first):
        return frame, lines
    if not all(itertools.chain(first, sums)):
        raise FedglmError(
            "bad_data",
            f"The table has subtotals, from line {lines[rows[first.index(True)]]} on, that cannot "
            "all be told from its records. Delete them.",
        )
    return frame.filter(~labelled), lines.filter(~labelled)


def is_sum(cell: object, column: pl.Series) -> bool:
    """Of at least three smaller values, since fewer often add up by chance."""
    total = pl.Series([str(cell)]).cast(pl.Float64, strict=False).item()
    if total is None:
        return False
    values = column.cast(pl.Float64, strict=False)
    return (
        math.isclose(total, values.sum(), rel_tol=1e-6)
        and (values != 0).sum() > 2
        and bool((values.abs() < abs(total)).all())
    )


def _adds_up(row: pl.DataFrame, above: pl.DataFrame) -> bool:
    return any(map(is_sum, row.row(0), above))
