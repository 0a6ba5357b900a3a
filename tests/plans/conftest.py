import numpy as np
import pandas as pd
import pytest
from inmemory import DEFAULT_RULES, contexts, run_job

from fedglm.analyst.plan_file import build_plan
from fedglm.results.plan import PlanResult


@pytest.fixture(scope="session")
def people():
    rng, size = np.random.default_rng(7), 1500
    table = pd.DataFrame(
        {
            "age": rng.normal(62, 11, size).round(1),
            "sex": rng.choice(["female", "male"], size),
            "stage": rng.choice(["I", "II", "III"], size),
            "treated": rng.integers(0, 2, size),
            "marker": rng.normal(size=size),
            "place": np.repeat(["site0", "site1", "site2"], [400, 500, 600]),
        }
    )
    eta = 0.04 * (table.age - 62) + 0.5 * (table.stage == "III") + 0.4 * table.marker - 0.4
    eta -= table.treated * np.where(table.sex == "male", 0.9, 0.3)
    table["death"] = (rng.random(size) < 1 / (1 + np.exp(-eta))).astype(int)
    table["certain"] = table.death * 4 + rng.random(size)
    table["gappy"] = rng.normal(size=size)
    table.loc[[3], "gappy"] = np.nan
    table.loc[rng.choice(size, 150, replace=False), "marker"] = np.nan
    return table


@pytest.fixture
def study(people, tmp_path):
    """Gives a function that runs plans, all on the same sites."""

    def open_study(rules=DEFAULT_RULES, table=people, **changes):
        tables = {name: tmp_path / f"{name}.csv" for name in table.place.unique()}
        for name, own in table.groupby("place"):
            own.drop(columns="place").to_csv(tables[name], index=False)
        sites = contexts(tmp_path, tables, rules=rules, **changes)

        def run(**plan):
            return PlanResult(run_job(build_plan(plan), sites).plan)

        run.sites = sites
        return run

    return open_study
