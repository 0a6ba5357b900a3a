"""Counting the forms that the cells of text columns take, over every row and in bounded memory."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from fedglm.common.tables import spellings
from fedglm.common.tables.table import Frame

_BATCH_CELLS = 1_000_000
EXAMPLES = 3


@dataclass
class Survey:
    """One column. The forms are named in `_word_forms` and `_digit_forms`."""

    counts: Counter[str] = field(default_factory=Counter)
    # For each form, its first different values and their rows.
    examples: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    currencies: set[str] = field(default_factory=set)
    different: Counter[str] = field(default_factory=Counter)  # by form, the most in any batch
    untidy: bool = False  # some cell needs trimming, composing or making null
    # Digits before the decimal mark: the fewest of any number, and the most of one like 0042.
    narrowest: float = math.inf
    widest_padded: int = 0

    def count(self, *forms: str) -> int:
        return sum(self.counts[form] for form in forms)


def _batches(frame: Frame, columns: list[str]) -> Iterator[pl.DataFrame]:
    rows = max(_BATCH_CELLS // len(columns), 100)
    if isinstance(frame, pl.DataFrame):
        return frame[columns].iter_slices(rows)
    return frame.select(pl.col(columns)).collect_batches(chunk_size=rows)


def survey(frame: Frame, columns: list[str]) -> dict[str, Survey]:
    found = {column: Survey() for column in columns}
    start = 0
    for batch in _batches(frame, columns) if columns else ():
        for tally in _tally(batch, start):
            entry, form = found[tally["column"]], tally["form"]
            entry.counts[form] += tally["len"]
            entry.different[form] = max(entry.different[form], tally["different"])
            entry.untidy |= tally["untidy"]
            entry.currencies.update(tally["currency"])
            entry.narrowest = min(entry.narrowest, tally["narrowest"] or math.inf)
            entry.widest_padded = max(entry.widest_padded, tally["widest_padded"] or 0)
            examples = entry.examples.setdefault(form, [])
            if len(examples) < EXAMPLES:
                examples.extend(zip(tally["row"], tally["cell"], strict=True))
        start += batch.height
    return found


def _tally(batch: pl.DataFrame, start: int) -> Iterator[dict[str, Any]]:
    # All columns are stacked and repeats merged, so the cost follows the different values,
    # however many columns there are.
    raw, cell = pl.col("value"), pl.col("cell")
    cells = (
        batch.with_row_index("row", start)
        .unpivot(index="row", variable_name="column")
        .lazy()
        .drop_nulls()
        .group_by("column", "value", maintain_order=True)
        .agg(pl.col("row").first(), pl.len())
        .with_columns(cell=spellings.tidy(raw))
        .with_columns(form=_word_forms(cell), currency=pl.lit(None, pl.String))
        .collect(engine="in-memory")
    )
    digits = cells["form"].is_null()
    if digits.any():
        cells = pl.concat([cells.filter(~digits), _digit_forms(cells.filter(digits))])
    return (
        cells.lazy()
        .with_columns(width=cell.str.find("[^0-9]|$").replace(0, None))
        .with_columns(padded=pl.when(cell.str.contains("^0[0-9]")).then("width"))
        .group_by("column", "form")
        .agg(
            pl.col("len").sum(),
            pl.len().alias("different"),
            ((raw != cell) | (pl.col("form") == "missing")).any().alias("untidy"),
            pl.col("currency").drop_nulls().unique(),
            pl.col("row").head(EXAMPLES),
            cell.head(EXAMPLES),
            narrowest=pl.col("width").min(),
            widest_padded=pl.col("padded").max(),
        )
        .collect(engine="in-memory")
        .iter_rows(named=True)
    )


def _first_of(**forms: pl.Expr) -> pl.Expr:
    return pl.coalesce(pl.when(test).then(pl.lit(form)) for form, test in forms.items())


def _word_forms(cell: pl.Expr) -> pl.Expr:
    """Null for cells that may be numbers or dates, which take longer to tell apart."""
    lower = cell.str.to_lowercase()
    return _first_of(
        missing=cell.is_in(spellings.MISSING),
        dash=cell.is_in(spellings.DASHES),
        gap=lower.is_in(spellings.GAPS),
        boolean=lower.is_in(["true", "false"]),
        infinite=lower.str.strip_chars_start("+-\u2212").is_in(["inf", "infinity", "∞"]),
        word=~cell.str.contains("^[^A-Za-z]*[0-9\uff10-\uff19]|^[A-Za-z]+ .*[0-9]{4}"),
    )


def _digit_forms(cells: pl.DataFrame) -> pl.DataFrame:
    cell, bare, point, comma = pl.col("cell"), pl.col("bare"), pl.col("point"), pl.col("comma")
    marked = (
        cells.lazy()
        .with_columns(bare=spellings.bare_number(cell))
        .with_columns(
            point=bare.str.contains(spellings.NUMBER["."]),
            comma=bare.str.contains(spellings.NUMBER[","]),
        )
    )
    either = point & comma
    pair = cell.str.contains(spellings.TWO_ANSWERS)
    halves = cell.str.split_exact(",", 1)
    first, second = (halves.struct[i].cast(pl.Int64, strict=False) for i in (0, 1))
    forms = _first_of(
        either_point=either & bare.str.contains(".", literal=True),  # 1.234
        either_comma=either & bare.str.contains(",", literal=True),  # 1,234
        infinite=bare.str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
        .is_infinite(),
        long=cell.str.contains("^[0-9]{16,}$"),  # more digits than a number keeps
        padded=cell.str.contains("^0[0-9]+$"),
        whole=either,
        rising_pair=pair & (first < second),  # 1,2
        digit_pair=pair & (cell.str.len_bytes() == 3),  # 2,1
        point=point,
        comma=comma,
        dated=cell.str.contains(spellings.DATE),
        short_date=cell.str.contains(spellings.SHORT_DATE),
        amount=bare.str.contains(spellings.AMOUNT),
    )
    cells = (
        marked.with_columns(
            form=forms.fill_null("word"), currency=cell.str.extract(spellings.CURRENCY, 0)
        )
        .select(cells.columns)
        .collect(engine="in-memory")
    )
    dated = cells["form"] == "dated"
    if not dated.any():
        return cells
    day, month = pl.col("day"), pl.col("month")
    forms = _first_of(
        iso_date=(day == month) & cell.str.contains("^[0-9]{4}"),
        date=day == month,
        either_date=day != month,
        day_first=day.is_not_null(),
        month_first=month.is_not_null(),
    )
    dates = (
        cells.filter(dated)
        .with_columns(day=spellings.date(cell, True), month=spellings.date(cell, False))
        .with_columns(form=forms.fill_null("impossible_date"))
    )
    return pl.concat([cells.filter(~dated), dates.select(cells.columns)])
