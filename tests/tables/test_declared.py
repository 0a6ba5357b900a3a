"""What a typed file declares, and folders of Parquet files."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from fedglm.common.errors import FedglmError
from fedglm.common.tables.frames import as_source
from fedglm.common.tables.readers import read_table
from fedglm.common.tables.source import Source


def table_at(path):
    return read_table(Source(str(path)))


def part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns or {"x": [1]}).write_parquet(path)


def test_categories_as_pandas_writes_them():
    """The file is from `DataFrame.to_parquet` with pyarrow, in row groups of two rows."""
    codings = table_at(Path(__file__).with_name("pandas_categories.parquet")).codings
    assert codings["ordered"].order == ("z", "c", "b", "a")
    assert codings["unordered"].order == ("c", "b", "a")
    assert list(codings["numbered"].labels) == ["4", "20", "30"]


def test_a_damaged_dictionary_is_an_error(tmp_path):
    whole = Path(__file__).with_name("pandas_categories.parquet").read_bytes()
    (tmp_path / "t.parquet").write_bytes(whole[:4] + bytes(30) + whole[34:])
    with pytest.raises(FedglmError, match="damaged"):
        table_at(tmp_path / "t.parquet")


def test_an_enum_has_an_order_and_a_polars_categorical_has_none(tmp_path):
    cells = ["b", "a"]
    enum, plain = pl.Series(cells, dtype=pl.Enum(cells)), pl.Series(cells, dtype=pl.Categorical)
    part(tmp_path / "t.parquet", enum=enum, plain=plain)
    codings = table_at(tmp_path / "t.parquet").codings
    assert {name: coding.order for name, coding in codings.items()} == {"enum": ("b", "a")}


def test_a_pandas_frame_declares_its_types(tmp_path):
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(["high"], ["low", "high"]),
            "code": ["042"],
            "lab": pd.array([5.7], "Float32"),
            "seen": pd.to_datetime(["2024-01-31 10:00+01:00"]),
            "day": [datetime.date(2024, 1, 31)],
        }
    )
    table = read_table(Source(**as_source(frame, tmp_path / "t.parquet")))
    moment = datetime.datetime(2024, 1, 31, 9)
    assert table.frame.collect().row(0) == ("high", "042", 5.7, moment, moment.date())
    assert table.codings["grade"].order == ("low", "high")


def test_single_precision_means_the_decimal_that_it_shows(tmp_path):
    rng = np.random.default_rng(0)
    digits, powers = rng.integers(-999_999, 999_999, 5000), rng.integers(-20, 20, 5000)
    decimals = [float(f"{each}e{power}") for each, power in zip(digits, powers, strict=True)]
    part(tmp_path / "t.parquet", x=np.array(decimals, np.float32))
    assert table_at(tmp_path / "t.parquet").frame.collect()["x"].to_list() == decimals


def test_a_folder_is_read_whole(tmp_path):
    folder = tmp_path / "x=9" / "table"
    part(folder / "clinic=00123" / "000000_0", x=[1])
    part(folder / "clinic=__HIVE_DEFAULT_PARTITION__" / "[a].parquet", x=[3])
    part(tmp_path / "elsewhere" / "a.parquet", x=[2])
    (folder / "clinic=123").symlink_to(tmp_path / "elsewhere")
    part(folder / "_old" / "a.parquet")
    (folder / "README.md").write_text("About this export")
    table = table_at(folder)
    assert table.frame.collect().rows() == [(1, "00123"), (2, "123"), (3, None)]
    assert "_old" in table.notes[0]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_temporary/0/part", "being written"),
        ("data/more.csv", "not Parquet"),
    ],
)
def test_folders_that_cannot_be_read_whole(tmp_path, extra, cause):
    part(tmp_path / "data" / "a.parquet")
    (tmp_path / extra).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / extra).write_text("x")
    for path in [tmp_path] if "_temporary" in extra else [tmp_path, tmp_path / "data"]:
        with pytest.raises(FedglmError, match=cause):
            table_at(path)


@pytest.mark.parametrize(("target", "cause"), [("a", "repeat"), (".", "repeat"), ("b", "no file")])
def test_links_that_repeat_or_lose_rows(tmp_path, target, cause):
    part(tmp_path / "a" / "a.parquet")
    (tmp_path / "latest").symlink_to(tmp_path / target)
    with pytest.raises(FedglmError, match=cause):
        table_at(tmp_path)


def test_parts_under_different_keys(tmp_path):
    part(tmp_path / "year=2024" / "a.parquet")
    part(tmp_path / "b.parquet")
    with pytest.raises(FedglmError, match="key=value"):
        table_at(tmp_path)


def test_value_labels_and_declared_missing_values(tmp_path):
    path = tmp_path / "site.sav"
    pyreadstat.write_sav(
        pl.DataFrame({"race": [1.0, 2.0, 9.0], "died": [0.0, 1.0, 1.0], "pain": [1.0, 3.0, 5.0]}),
        path,
        variable_value_labels={
            "race": {1: "white", 2: "black", 9: "refused"},
            "died": {0: "survived", 1: "died"},
            "pain": {1: "none", 5: "worst"},
        },
        missing_ranges={"race": [9]},
    )
    table = read_table(Source(str(path)))
    assert table.frame.collect().to_dict(as_series=False) == {
        "race": [1, 2, None],
        "died": [0, 1, 1],
        "pain": [1, 3, 5],
    }
    assert table.codings["race"].labels == {"1": "white", "2": "black", "9": "refused"}
    assert [coding.partial for coding in table.codings.values()] == [False, False, True]
