"""Writing a table that is safe to open in a spreadsheet."""

from pathlib import Path
from typing import IO

import polars as pl


def write_csv(frame: pl.DataFrame, target: Path | str | IO[bytes] | IO[str]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    formula = r"^([=+\-@\t\r])"
    text = pl.col(pl.String)
    is_number = text.cast(pl.Float64, strict=False).is_not_null()
    guarded = pl.when(is_number).then(text).otherwise(text.str.replace(formula, "'$1"))
    names = pl.Series(frame.columns, dtype=pl.String).str.replace(formula, "'$1")
    renamed = dict(zip(frame.columns, names, strict=True))
    frame.with_columns(guarded).rename(renamed).write_csv(target)
