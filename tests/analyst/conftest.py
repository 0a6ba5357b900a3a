import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fedglm
from fedglm.cli import main
from fedglm.local import example
from fedglm.testing import Consortium


@pytest.fixture(scope="session")
def pooled():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(example.patients(900).to_dict(as_series=False))
    frame["stage"] = rng.integers(1, 5, len(frame))
    frame["years"] = rng.uniform(0.5, 3, len(frame))
    frame["visits"] = rng.poisson(frame.years * np.exp(0.02 * frame.age - 1))
    frame["months"] = 12 * frame.age
    frame.loc[rng.choice(len(frame), 60, replace=False), "cholesterol"] = np.nan
    return frame


@pytest.fixture(scope="session")
def hospitals(pooled):
    rows = pooled.drop(columns="id")
    return {"north": rows[:200], "east": rows[200:500], "south": rows[500:]}


@pytest.fixture(scope="session")
def consortium(pooled, hospitals):
    """The study "study" is horizontal, and "linked" is vertical."""
    with Consortium(hospitals, approve=True) as running:
        columns = {
            "north": pooled[["id", "readmitted", "age"]],
            "east": pooled[["id", "sex", "bmi"]][:-20],
            "south": pooled[["id", "hba1c", "smoker"]][::-1],
        }
        running.share("linked", columns, id_column="id")
        yield running


@pytest.fixture(scope="session")
def analyst(consortium):
    with fedglm.connect(consortium.analyst_dir) as connection:
        yield connection


@pytest.fixture(scope="session")
def fitted(analyst):
    return analyst.fit("study", "readmitted ~ age + sex + hba1c + cholesterol")


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.delenv("FEDGLM_DIR", raising=False)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as usage:
            status = usage.code
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=parsed)

    return run
