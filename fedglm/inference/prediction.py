"""A fitted model applied to a table on this machine."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fedglm.common.errors import bad_data
from fedglm.common.model.families import family_of
from fedglm.common.model.scoring import linear_predictor
from fedglm.common.model.terms import used_columns
from fedglm.common.names import Names, fold
from fedglm.common.study.conforming import checked_table, exact_columns
from fedglm.common.study.definition_file import MappingLike, load_mapping
from fedglm.common.study.pinned import definition_in
from fedglm.common.tables.frames import TableLike, as_source
from fedglm.common.tables.readers import read_table
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Table
from fedglm.display.notes import showing_private
from fedglm.protos.result_pb2 import FitResult


def predictions(
    fit: FitResult,
    data: TableLike,
    id_column: str | None = None,
    site: str | None = None,
    mapping: MappingLike | None = None,
) -> pl.DataFrame:
    """Each row's id or number, `linear_predictor` and `prediction`, in the table's order."""
    # A frame takes a file's way in, so that it is typed exactly as the sites' tables were.
    with showing_private(), tempfile.TemporaryDirectory(prefix="fedglm-") as folder:
        source = Source(**as_source(data, Path(folder) / "table.parquet"))
        read = partial(read_table, allow_empty=True, declared_types=fit.layout.declared_types)
        table = read(source, [id_column] if id_column else [])
        keys = _ids(table, id_column) if id_column else pl.Series("row", np.arange(table.rows) + 1)
        if id_column and fold(id_column) in map(fold, used_columns(fit.layout.model)):
            # The model needs that column typed, not as exact text.
            table = read(source)
        definition = definition_in(fit.terms)
        own = None if mapping is None else load_mapping(mapping, definition)
        if definition is not None:
            if exact := exact_columns(definition, own, None):
                table = read(source, exact)
            table = checked_table(table, definition, own, source.decimal)
        # An aliased term reads as 0, as in R.
        estimates = {coefficient.term: coefficient.estimate for coefficient in fit.coefficients}
        linear = linear_predictor(table, fit.layout, estimates, site)
    with np.errstate(all="ignore"):
        mean = family_of(fit.layout.model).link.mean(linear)
    figures = {"linear_predictor": linear, "prediction": mean}
    if keys.name in figures:
        keys = keys.rename("id")
    return pl.DataFrame([keys, *(pl.Series(k, v, nan_to_null=True) for k, v in figures.items())])


def like(data: TableLike, values: pl.Series) -> Any:
    """As a Series of the library that `data` came from, with a pandas frame's own index."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return values
    import pandas as pd

    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.Series(values.to_numpy(writable=True), index, name=values.name)


def _ids(table: Table, id_column: str) -> pl.Series:
    names = Names(table.kinds)
    name = names.find(id_column)
    if name is None:
        raise bad_data(f"The table has no column {id_column!r}.{names.hint(id_column)}")
    if name in table.faults:
        raise table.faults[name]
    return table.frame.select(pl.nth(list(table.kinds).index(name))).collect().to_series()
