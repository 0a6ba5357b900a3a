"""Run with -s to see the figures of docs/data.md."""

import time

import numpy as np
import polars as pl
import pytest

from fedglm.common.tables.readers import read_table
from fedglm.common.tables.source import Source

pytestmark = pytest.mark.slow


def best_of_three(work):
    def seconds():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(seconds() for _ in range(3))


@pytest.mark.parametrize(
    ("rows", "columns", "suffix"),
    [
        (1_000, 14, "csv"),
        (200_000, 50, "csv"),
        (1_000_000, 50, "csv"),
        (200, 1_000, "csv"),
        (200, 20_000, "csv"),
        (1_000_000, 50, "parquet"),
    ],
)
def test_large_tables_are_read_exactly(tmp_path, pytestconfig, rows, columns, suffix):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(rows, columns - 2)).round(6)).with_columns(
        id=pl.int_range(rows).cast(pl.String), sex=pl.Series(rng.choice(["f", "m"], rows))
    )
    path = tmp_path / f"site.{suffix}"
    getattr(frame, f"write_{suffix}")(path)

    if pytestconfig.getoption("capture") == "no":
        ours = best_of_three(lambda: read_table(Source(str(path)), ["id"]))
        bare = best_of_three(lambda: getattr(pl, f"read_{suffix}")(path))
        print(f"\n{rows:,} x {columns:,} {suffix}: {ours:.4f} s, polars alone {bare:.4f} s")
    assert read_table(Source(str(path)), ["id"]).frame.collect().equals(frame)
    path.unlink()
