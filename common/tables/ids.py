"""Ids as exact text. One that has lost digits would link the wrong people, or silently too few."""

import polars as pl

from fedglm.common.tables import spellings
from fedglm.common.tables.forms import EXAMPLES
from fedglm.common.tables.table import Frame

_REMEDY = "Export the ids again from their source, as text."
_ORDINARY = "^[0-9A-Za-z_/-]+$"
_EXPONENT = r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+$"
_ROUND_IN_R = r"^[0-9](?:\.[0-9])?e\+0[5-9]$"  # R writes exactly 100000 as 1e+05
_GROUPED = "^[0-9]{1,3}(?:[,\u00a0\u202f][0-9]{3})+$"
_DOTTED = r"^[0-9]{1,3}(?:\.[0-9]{3})+$"


def as_text(frame: Frame, key: str) -> tuple[pl.Expr, str | None, list[tuple[int, str]]]:
    """The expression that reads the column, any fault, and the first rows at fault."""
    column, dtype = pl.col(key), frame.collect_schema()[key]
    if dtype.is_integer():
        return column.cast(pl.String), None, []
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration):
        return pl.lit(None, pl.String).alias(key), f"holds neither text nor digits. {_REMEDY}", []

    if dtype.is_numeric():
        value = column.fill_nan(None) if dtype.is_float() else column
        text = value.cast(pl.Int128, strict=False).cast(pl.String)
        faults = {"holds fractions, which cannot be ids.": value != value.floor()}
        if dtype.is_float():
            exact_below = 2.0 ** (53 if dtype == pl.Float64 else 24)
            cause = "holds ids stored as floating-point numbers too large to keep every digit."
            faults[cause] = value.abs() >= exact_below
        found = _any(frame, list(faults.values()))
    elif dtype == pl.String and not _any(frame, [~column.str.contains(_ORDINARY)])[0]:
        return column, None, []
    else:
        text = spellings.tidy(column.cast(pl.String)).replace("", None)
        faults = {
            "holds ids that a spreadsheet rounded to scientific notation.": (
                text.str.contains(_EXPONENT) & ~text.str.contains(_ROUND_IN_R)
            ),
            "holds ids written with thousands separators.": text.str.contains(_GROUPED),
        }
        dotted = text.str.contains(_DOTTED)
        *found, from_r, not_floats, any_dotted, any_short = _any(
            frame,
            [
                *faults.values(),
                text.str.contains(_ROUND_IN_R),
                ~text.str.contains(r"^[0-9]+\.0$"),
                dotted,
                text.str.contains("^[0-9]{1,3}$"),
            ],
        )
        if any_dotted and any_short:  # alone, 12.345.678 is how some countries write ids
            faults["holds ids written with thousands points."] = dotted
            found.append(True)
        if not not_floats:  # pandas writes 123.0 once any id is missing
            text = text.str.strip_suffix(".0")
        elif from_r:
            digits = text.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
            text = (
                pl.when(text.str.contains(_ROUND_IN_R)).then(digits.cast(pl.String)).otherwise(text)
            )

    for (cause, test), present in zip(faults.items(), found, strict=True):
        if present:
            rows = frame.lazy().select(key).with_row_index().filter(test).head(EXAMPLES)
            return text, f"{cause} {_REMEDY}", [(i, str(cell)) for i, cell in rows.collect().rows()]
    return text, None, []


def _any(frame: Frame, tests: list[pl.Expr]) -> list[bool]:
    flags = frame.lazy().select(test.any().alias(f"test {i}") for i, test in enumerate(tests))
    return list(flags.collect(engine="streaming").row(0))
