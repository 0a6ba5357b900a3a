"""Stata, SPSS and SAS files."""

from pathlib import Path

import polars as pl

from fedglm.common.tables.table import Raw, check_size, damaged, name_key, optional_library

FORMATS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}


def read(path: Path, encoding: str | None, exact: set[str]) -> Raw:
    pyreadstat = optional_library("pyreadstat", "stats")
    product, function = FORMATS[path.suffix.lower()]
    load = getattr(pyreadstat, function)
    options = {"encoding": encoding} if encoding and function != "read_por" else {}
    check_size(size=path.stat().st_size)
    try:
        _, about = load(path, metadataonly=True, output_format="dict", **options)
        check_size(rows=about.number_rows or 0, columns=about.number_columns)
        # Values that the file declares missing (SPSS's 99, Stata's .a) arrive as null.
        frame, about = load(path, output_format="polars", **options)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        raise damaged(f"a {product} file", error) from None
    labels = about.variable_value_labels
    columns = [
        column if name_key(column.name) in exact else _labelled(column, labels.get(column.name, {}))
        for column in frame
    ]
    return Raw(pl.DataFrame(columns), frame.columns)


def _labelled(column: pl.Series, labels: dict[float | str, str]) -> pl.Series:
    """The labels, where every value has one: such codes are categories, not quantities.

    0 and 1 stay. The fit is the same, and sorting labels could turn an outcome upside down.
    """
    if not labels:
        return column
    codes = column.drop_nulls().unique().to_list()
    present = [code for code in codes if code != ""]
    indicator = {0, 1} >= set(present) and {0, 1} <= set(labels) and 2 not in labels
    if indicator or not present or not all(code in labels for code in present):
        return column
    return column.replace_strict(
        codes, [labels.get(code) for code in codes], return_dtype=pl.Categorical
    )
