"""Stata, SPSS and SAS files."""

from pathlib import Path

import polars as pl

from fedglm.common.names import as_number, level_text
from fedglm.common.tables.table import (
    Coding,
    Raw,
    check_size,
    damaged,
    optional_library,
    tidy_level,
)

FORMATS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}


def read(path: Path, encoding: str | None) -> Raw:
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
    # The library hands single precision over as double.
    single = [name for name, stored in about.readstat_variable_types.items() if stored == "float"]
    frame = frame.with_columns(frame[name].cast(pl.Float32) for name in single)
    codings = {
        name: coding
        for name, labels in about.variable_value_labels.items()
        if name in frame and (coding := _coding(frame[name], labels))
    }
    titles = {name: title for name, title in about.column_names_to_labels.items() if title}
    return Raw(frame, frame.columns, strings=set(frame.columns), codings=codings, titles=titles)


def _coding(column: pl.Series, declared: dict[float | str, str]) -> Coding | None:
    is_text = column.dtype == pl.String
    # Among numbers, a code that is a letter is one of Stata's missing values.
    codes = sorted(code for code in declared if isinstance(code, str) == is_text)
    labels = {
        tidy_level(level_text(code)): label
        for code in codes
        if (label := tidy_level(declared[code]))
    }
    # One value more than there are labels is enough to show that some value has none.
    values = column.drop_nulls().unique().head(len(labels) + 2)
    held = {tidy_level(level_text(value)) for value in values} - {""}
    partial = not held <= labels.keys()
    if partial:  # its numbers stand for themselves, so no label may look like one
        labels = {code: label for code, label in labels.items() if as_number(label) is None}
    if not labels or not (column.dtype.is_numeric() or (is_text and not partial)):
        return None
    return Coding(labels=labels, partial=partial)
