"""Parquet, as a scan: a site's table may be larger than its memory."""

import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl

from fedglm.common.errors import bad_data
from fedglm.common.names import merged_order
from fedglm.common.tables import folders
from fedglm.common.tables.table import Coding, Raw, damaged, tidy_level

_PATH = "\0path"  # a column that says which file each row is from


def read(path: Path) -> Raw:
    parts, notes = folders.contents(path)
    if not parts:
        raise bad_data("The folder holds no Parquet files.", private=str(path))
    try:
        schemas = [_scan([part]).collect_schema() for part in parts]
    except (pl.exceptions.PolarsError, OSError) as error:
        raise damaged("Parquet", error) from None
    schema = dict(schemas[0])
    for part, other in zip(parts, schemas, strict=True):
        if dict(other) != schema:
            raise bad_data(
                "The folder's Parquet files differ in their columns or types. Write them alike.",
                private=f"{part} differs from {parts[0]}.",
            )
    keys = {k: values for k, values in folders.partitions(path, parts).items() if k not in schema}
    frame = _scan(parts, _PATH if keys else None)
    strings = {name for name, dtype in schema.items() if dtype == pl.String}
    if keys:
        paths = list(map(str, parts))
        frame = frame.with_columns(
            pl.col(_PATH).replace_strict(paths, values, return_dtype=pl.String).alias(key)
            for key, values in keys.items()
        ).drop(_PATH)
        # A folder's name has no type, but 00123 is not how a number is written.
        strings |= {k for k in keys if any(re.match("0[0-9]", value or "") for value in keys[k])}
    codings = _orders(parts, schema, notes) | _numbered_categories(frame, parts[0], schema)
    names = frame.collect_schema().names()
    return Raw(frame, names, strings=strings, codings=codings, notes=notes)


def _scan(parts: list[Path], path_column: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(
        parts, glob=False, hive_partitioning=False, include_file_paths=path_column
    )


def _orders(
    parts: list[Path], schema: dict[str, pl.DataType], notes: list[str]
) -> dict[str, Coding]:
    orders = {
        name: [dtype.categories.to_list()]
        for name, dtype in schema.items()
        if isinstance(dtype, pl.Enum)
    }
    if names := [name for name, dtype in schema.items() if dtype == pl.Categorical]:
        for found in _dictionaries(parts, names):
            for name, order in found.items():
                orders.setdefault(name, []).append(order)
    codings = {}
    for name, each in orders.items():
        if (whole := merged_order(each)) is None:
            notes.append(f"The files order the categories of {name!r} differently: none is used.")
        else:
            codings[name] = Coding(order=tuple(map(tidy_level, whole)))
    return codings


def _dictionaries(parts: list[Path], names: list[str]) -> list[dict[str, list[str]]]:
    program = [sys.executable, "-P", str(Path(__file__).with_name("dictionaries.py"))]
    question = json.dumps([list(map(str, parts)), names]).encode()
    done = subprocess.run(program, input=question, capture_output=True, check=False)
    if done.returncode:
        raise damaged("Parquet", done.stderr.decode(errors="replace")[:2000])
    answer: list[dict[str, list[str]]] = json.loads(done.stdout)
    return answer


def _numbered_categories(
    frame: pl.LazyFrame, part: Path, schema: dict[str, pl.DataType]
) -> dict[str, Coding]:
    """pandas stores categories that are numbers as plain numbers, and says so in a note."""
    with part.open("rb") as file:  # a path would be taken for a pattern
        note = pl.read_parquet_metadata(file).get("pandas", "{}")
    try:
        described = json.loads(note)
        names = [c["name"] for c in described["columns"] if c["pandas_type"] == "categorical"]
    except (ValueError, KeyError, TypeError):
        return {}
    codings = {}
    for name in names:
        if name in schema and schema[name].is_integer():
            codes = frame.select(pl.selectors.by_name(name).drop_nulls().unique().sort()).collect()
            codings[name] = Coding(labels={str(code): str(code) for code in codes.to_series()})
    return codings
