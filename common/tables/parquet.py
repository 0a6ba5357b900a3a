"""Parquet, as a scan: a site's table may be larger than its memory."""

from pathlib import Path

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.tables.table import Raw, damaged

SUFFIXES = (".parquet", ".parq", ".pq")


def files(path: Path) -> list[Path]:
    """The file itself, or a folder's Parquet files without the bookkeeping that Spark leaves."""
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part[0] in "._" and "=" not in part for part in file.relative_to(path).parts)
    )


def read(path: Path) -> Raw:
    parts = files(path)
    if not parts:
        raise FedglmError("bad_data", "The folder holds no .parquet files.", private=str(path))
    try:
        schemas = [_scan([part]).collect_schema() for part in parts]
    except (pl.exceptions.PolarsError, OSError) as error:
        raise damaged("Parquet", error) from None
    for part, schema in zip(parts, schemas, strict=True):
        if dict(schema) != dict(schemas[0]):
            raise FedglmError(
                "bad_data",
                "The folder's Parquet files differ in their columns or types. Write them alike.",
                private=f"{part} differs from {parts[0]}.",
            )
    # Folders named year=2024 are columns, but only those inside the table's own folder.
    keys = [name.split("=")[0] for name in parts[0].relative_to(path).parts[:-1] if "=" in name]
    frame = _scan(parts, hive=bool(keys))
    if keys:
        outside = set(frame.collect_schema()) - {*schemas[0], *keys}
        frame = frame.drop(outside)
    return Raw(frame, frame.collect_schema().names())


def _scan(parts: list[Path], hive: bool = False) -> pl.LazyFrame:
    return pl.scan_parquet(parts, glob=False, hive_partitioning=hive)
