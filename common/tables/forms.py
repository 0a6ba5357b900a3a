"""Counting the forms that the cells of text columns take, over every row and in bounded memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from fedglm.common.names import level_text
from fedglm.common.tables import spellings
from fedglm.common.tables.table import Frame

_BATCH_CELLS = 1_000_000
_AS_A_FLOAT = {"∞": "inf", "\u2212": "-", ",": "."}
EXAMPLES = 3
MOST_LEVELS = 12  # "10 mg" and "20 mg" are levels; many such values are measurements


@dataclass
class Survey:
    """One column. The forms are named in `_word_forms`, `_number_forms` and `_date_forms`."""

    counts: Counter[str] = field(default_factory=Counter)
    # For each form, its first different values and their rows.
    examples: dict[str, dict[str, int]] = field(default_factory=dict)
    currencies: set[str] = field(default_factory=set)

    def count(self, *forms: str) -> int:
        return sum(self.counts[form] for form in forms)


def survey(frame: Frame, columns: list[str]) -> dict[str, Survey]:
    found = {column: Survey() for column in columns}
    start = 0
    rows = max(_BATCH_CELLS // max(len(columns), 1), 100)
    for batch in frame.lazy().select(pl.col(columns)).collect_batches(chunk_size=rows):
        for tally in _tally(batch, start):
            entry, form = found[tally["column"]], tally["form"]
            entry.counts[form] += tally["len"]
            entry.currencies.update(tally["currency"])
            examples = entry.examples.setdefault(form, {})
            if len(examples) <= MOST_LEVELS:
                examples.update(zip(tally["cell"], tally["row"], strict=True))
        start += batch.height
    return found


def quoted_cells(cells: Iterable[tuple[int, str | float]], lines: pl.Series | None) -> str:
    """Each cell with its row, or its line in a file. It is only for an error's `private` note."""
    return ", ".join(
        f"{level_text(cell)[:40]!r} in "
        + (f"row {row + 1}" if lines is None else f"line {lines[row]}")
        for row, cell in cells
    )


def _tally(batch: pl.DataFrame, start: int) -> Iterator[dict[str, Any]]:
    # All columns are stacked and repeats merged, so the cost follows the different values,
    # however many columns there are.
    cells = (
        batch.with_row_index("row", start)
        .unpivot(index="row", variable_name="column")
        .lazy()
        .drop_nulls()
        .group_by("column", "value", maintain_order=True)
        .agg(pl.col("row").first(), pl.len())
        .with_columns(cell=spellings.tidy(pl.col("value")))
        .collect(engine="in-memory")
    )
    named = []
    for forms in (_word_forms, _number_forms, _date_forms):  # each slower, on what is left
        cells = cells.lazy().with_columns(form=forms(pl.col("cell"))).collect(engine="in-memory")
        named.append(cells.drop_nulls("form"))
        if (cells := cells.filter(pl.col("form").is_null())).is_empty():
            break
    tallies = pl.concat(named).group_by("column", "form")
    return tallies.agg(
        pl.col("len").sum(),
        pl.col("row", "cell").head(MOST_LEVELS + 1),
        currency=pl.col("cell").str.extract(spellings.CURRENCY, 0).drop_nulls().unique(),
    ).iter_rows(named=True)


def _first_of(**forms: pl.Expr) -> pl.Expr:
    return pl.coalesce(pl.when(test).then(pl.lit(form)) for form, test in forms.items())


def _word_forms(cell: pl.Expr) -> pl.Expr:
    lower = cell.str.to_lowercase()
    return _first_of(
        missing=cell.is_in(spellings.MISSING),
        dash=cell.is_in(spellings.DASHES),
        gap=lower.is_in(spellings.GAPS),
        boolean=lower.is_in(["true", "false"]),
        infinite=cell.str.replace_many(_AS_A_FLOAT).cast(pl.Float64, strict=False).is_infinite(),
        word=~cell.str.contains("^[^A-Za-z]*[0-9\uff10-\uff19]|^[A-Za-z]+ .*[0-9]{4}"),
    )


def _number_forms(cell: pl.Expr) -> pl.Expr:
    bare = spellings.bare_number(cell)
    point, comma = (bare.str.contains(spellings.NUMBER[mark]) for mark in ".,")
    pair = cell.str.contains(spellings.TWO_ANSWERS)
    first, second = (cell.str.extract("([0-9]+),([0-9]+)", i).str.zfill(2) for i in (1, 2))
    return _first_of(
        either_point=point & comma & bare.str.contains(".", literal=True),  # 1.234
        either_comma=point & comma & bare.str.contains(",", literal=True),  # 1,234
        code=cell.str.contains(spellings.CODE),
        padded=cell.str.contains("^0[0-9]$"),
        digit=cell.str.contains("^[0-9]$"),
        whole=point & comma,
        rising_pair=pair & (first < second),  # 1,2
        digit_pair=pair & (cell.str.len_bytes() == 3),  # 2,1
        point=point,
        comma=comma,
        amount=bare.str.contains(spellings.AMOUNT),
        bad_date=cell.str.contains(spellings.SHORT_DATE),
        word=~cell.str.contains(spellings.DATE),
    )


def _date_forms(cell: pl.Expr) -> pl.Expr:
    day, month = spellings.date(cell, True), spellings.date(cell, False)
    return _first_of(
        iso_date=(day == month) & cell.str.contains("^[0-9]{4}"),
        date=day == month,
        either_date=day != month,
        day_first=day.is_not_null(),
        month_first=month.is_not_null(),
    ).fill_null("bad_date")
