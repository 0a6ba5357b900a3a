import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from service.support import COUNT, consortium, eventually, refused, run, table

from fedglm.common.tables.frames import as_source
from fedglm.common.tables.source import Source
from fedglm.local.site_names import by_site

# With no __main__ guard.
CALLER = """
import sys
from fedglm.testing import Consortium
with Consortium(["north.csv", "south.csv"]) as running:
    print(running.analyst_dir.parent, flush=True)
    sys.stdin.read()
"""


def gone(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(has_ended, processes)))


@pytest.mark.sampled
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_however_the_caller_ends_nothing_is_left(tmp_path, ending):
    (tmp_path / "caller.py").write_text(CALLER)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "caller.py"], cwd=tmp_path, text=True, **pipes
    ) as caller:
        root = Path(caller.stdout.readline().strip())
        family = psutil.Process(caller.pid).children(recursive=True)
        assert len(family) == 4 and (root / "party0").exists()
        if ending:
            caller.send_signal(ending)
        _, noise = caller.communicate()
    assert gone(family)
    assert not root.exists()
    assert ending == signal.SIGINT or noise == ""


def test_the_parties_end_with_a_killed_launcher():
    with consortium() as running:
        parties = [psutil.Process(running.pid(name)) for name in ["coordinator", *running.sites]]
        parties[0].parent().kill()
        assert gone(parties)
    assert not running.analyst_dir.exists()


def test_a_site_listens_on_no_port(running):
    sockets = psutil.Process(running.pid("north")).net_connections()
    assert [each.status for each in sockets] == [psutil.CONN_ESTABLISHED]


def test_a_slow_network_gives_the_same_answer():
    with consortium(latency=0.02, bandwidth=1e8) as running, running.client() as client:
        assert run(client, "flood", max_bytes=1_000_000).n == COUNT


def test_any_file_names_a_site():
    files = ["a/St. Mary's.v2.csv", "b/St. Mary's.v2.csv", "coordinator.csv", ".tab\t .csv"]
    tables = [*files, Path("病院" * 40 + ".csv"), Source("x/Süd.xlsx"), pl.DataFrame()]
    assert list(by_site(tables)) == [
        "St. Mary's.v2",
        "St. Mary's.v2-2",
        "coordinator-2",
        "tab_",
        "病院" * 32 + "病",
        "Süd",
        "site7",
    ]
    with refused("bad_settings", "list of tables"):
        by_site("one.csv")


def test_a_pandas_frame_keeps_its_values(tmp_path):
    frame = pd.DataFrame(
        {
            "float": [1.5, np.nan],
            "nullable": pd.array([2**60 + 1, None], "Int64"),
            "text": ["a", None],
            "category": pd.Categorical(["b", None]),
            "flag": pd.array([True, None], "boolean"),
            "mixed": [1, "unknown"],
            7: pd.Series([np.int64(1), 2.5], dtype=object).to_numpy(),
        },
        index=pd.Index(["007", "008"], name="id"),
    )
    stored = pl.read_parquet(as_source(frame, tmp_path / "t.parquet")["location"])
    assert stored.columns == ["id", *map(str, frame.columns)]
    assert stored.rows() == [
        ("007", 1.5, 2**60 + 1, "a", "b", True, "1", 1.0),
        ("008", None, None, None, None, None, "unknown", 2.5),
    ]


WITHOUT_POSIX = """
import asyncio, os, sys
del os.fork, os.getuid
sys.modules["fcntl"] = None
os.environ["USERNAME"] = "operator"  # as Windows names its user
asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
"""
FIT_AND_STOP = """
import os, fedglm
from fedglm.cli import main
from fedglm.testing import Consortium
assert not hasattr(os, "fork")
with Consortium(["north.csv", "south.csv"]) as running:
    with fedglm.connect(running.analyst_dir) as connection:
        assert connection.fit("study", "y ~ x").to_dict()["n"] == 400
    for command in ["health"], ["audit"], ["withdraw", "study"]:
        assert main([*command, "--dir", str(running.directory("north"))]) == 0
    assert running.stop("north") == 0
"""


@pytest.mark.slow
def test_a_fit_needs_nothing_that_only_posix_has(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_POSIX)
    for seed, site in enumerate(["north", "south"]):
        table(seed).write_csv(tmp_path / f"{site}.csv")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    arguments = [sys.executable, "-c", FIT_AND_STOP]
    ended = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
