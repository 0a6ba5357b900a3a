import asyncio
import subprocess
import sys

import polars as pl
import pytest

import fedglm
from fedglm import FedglmError


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_paths_pandas_and_polars_inside_a_running_loop(hospitals, fitted, tmp_path):
    hospitals["north"].to_csv(tmp_path / "north.csv", index=False)
    south = pl.DataFrame(hospitals["south"].to_dict("list"))
    tables = [tmp_path / "north.csv", hospitals["east"], south]

    async def cell():
        return fedglm.simulate(tables, fitted.formula)

    assert list(asyncio.run(cell()).params) == pytest.approx(list(fitted.params))


def test_a_script_needs_no_guard_and_json_needs_no_heavy_library(hospitals, tmp_path):
    files = [str(tmp_path / f"{site}.csv") for site in hospitals]
    for file, table in zip(files, hospitals.values(), strict=True):
        table.to_csv(file, index=False)
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, fedglm\n"
        "print([name for name in ('numpy', 'google.protobuf', 'grpc') if name in sys.modules])\n"
        f"print(fedglm.simulate({files!r}, 'readmitted ~ age').to_dict()['n'])\n"
        "print([name for name in ('scipy', 'pandas', 'polars') if name in sys.modules])\n"
    )
    assert python(script).stdout == "[]\n900\n[]\n"


def test_help_imports_nothing_heavy():
    imported = python("-X", "importtime", "-m", "fedglm", "--help").stderr
    assert "argparse" in imported
    heavy = ("numpy", "grpc", "polars", "cryptography", "protobuf")
    assert not [name for name in heavy if name in imported]


def test_an_unknown_column_is_pointed_at(analyst):
    with pytest.raises(FedglmError, match="Did you mean 'age'") as caught:
        analyst.fit("study", "readmitted ~ sex + agee")
    assert caught.value.__notes__ == ["  readmitted ~ sex + agee\n" + " " * 21 + "^"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"topology": "ring"}, "peer"),
        ({"l2": float("nan")}, "0 or more"),
        ({"folds": 5}, "cross-validation"),
        ({"cv": "l2", "l2": 1}, "not both"),
        ({"cv": "l2", "folds": 3}, "2, 5 or 10"),
        ({"cv": "l1", "penalties": [-1]}, "positive"),
        ({"max_rounds": -1}, "between"),
    ],
)
def test_bad_options_are_refused_before_any_table_is_needed(options, words):
    with pytest.raises(FedglmError, match=words):
        fedglm.simulate([], "y ~ x", **options)


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="'wieghts' is not an option"):
        fedglm.simulate([], "y ~ x", wieghts="w")
