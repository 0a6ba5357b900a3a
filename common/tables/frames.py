"""Turning a caller's path or data frame into a source that the table readers take."""

from __future__ import annotations

import datetime
import os
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from fedglm.common.errors import bad_data, bad_settings
from fedglm.common.names import level_text

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from fedglm.common.tables.source import Source

TableLike: TypeAlias = (
    "os.PathLike[str] | str | Source | pd.DataFrame | pl.DataFrame | pl.LazyFrame"
)


def as_source(table: TableLike, spare: Path) -> dict[str, Any]:
    """The fields of a `Source`. A frame is written to `spare` as Parquet."""
    if isinstance(table, msgspec.Struct):
        fields: dict[str, Any] = msgspec.to_builtins(table)
        return fields | as_source(fields["location"], spare)
    if isinstance(table, str | os.PathLike):
        location = os.fspath(table)
        if location.encode(errors="replace").decode() != location:
            raise bad_settings(f"Rename {location!a}: its name is not UTF-8.")
        is_url = "://" in location
        return {"location": location if is_url else str(Path(location).expanduser().absolute())}
    _as_polars(table).write_parquet(spare, compression="uncompressed", statistics=False)
    return {"location": str(spare)}


def _as_polars(table: Any) -> pl.DataFrame:
    import polars as pl

    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if not hasattr(table, "reset_index") or not hasattr(table, "columns"):
        raise bad_settings(f"A table is a path or a data frame, not a {type(table).__name__}.")
    # A named index, such as an id, is a column like any other.
    if levels := [name for name in table.index.names if name is not None and name not in table]:
        table = table.reset_index(levels)
    names = [str(name) for name in table.columns]
    if len(set(names)) < len(names):
        raise bad_data("Two columns of a data frame have the same name. Rename one.")
    return pl.DataFrame([_series(str(name), column) for name, column in table.items()])


def _series(name: str, column: pd.Series[Any]) -> pl.Series:
    """`pl.from_pandas` would need pyarrow."""
    import numpy as np
    import polars as pl

    if column.dtype.name == "category":  # a factor, even if its levels are numbers
        names = [level_text(c) if isinstance(c, float) else str(c) for c in column.cat.categories]
        levels = pl.Series(names, dtype=pl.String)
        codes = pl.Series(column.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None)
        return levels.gather(codes).cast(pl.Enum(levels.unique(maintain_order=True))).alias(name)
    if column.dtype.name == "Float32":  # as Python's floats, these would gain digits
        return pl.Series(name, column.to_numpy(np.float32, na_value=np.nan), nan_to_null=True)
    if column.dtype.kind == "M":
        moments = column if column.dt.tz is None else column.dt.tz_convert(None)
        return pl.Series(name, moments.to_numpy("datetime64[us]"))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    cells = [
        None if missing else cell.item() if isinstance(cell, np.generic) else cell
        for cell, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    kinds = {type(cell) for cell in cells} - {type(None)}
    fit_64_bits = kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)
    if fit_64_bits or kinds in ({bool}, {datetime.date}, {datetime.datetime}):
        return pl.Series(name, cells)
    if kinds == {Decimal} and all(cell is None or cell.is_finite() for cell in cells):
        return pl.Series(name, cells)
    if float in kinds and kinds <= {int, float}:
        return pl.Series(name, cells, pl.Float64, strict=False)
    if not kinds:
        return pl.Series(name, cells, pl.Null)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)
