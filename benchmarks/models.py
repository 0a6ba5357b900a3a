"""CPU time of each kind of model, with the coordinator and three sites in this process."""

import importlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

COLUMNS, SITES = 20, 3
MODELS: dict[str, tuple[str, dict[str, object]]] = {
    "Logit": ("event ~", {}),
    "Probit": ("event ~", {"link": "probit"}),
    "Cloglog": ("event ~", {"link": "cloglog"}),
    "Log binomial": ("event ~", {"link": "log"}),
    "Firth": ("event ~", {"firth": True}),
    "Clusters of 4 rows": ("event ~", {"cluster": "patient"}),
    "Negative binomial": ("count ~", {"family": "negative_binomial"}),
    "Gamma, log": ("cost ~", {"family": "gamma", "link": "log"}),
    "Gamma, inverse": ("cost ~", {"family": "gamma"}),
    "Cox": ("Surv(time, status) ~ strata(site()) +", {}),
    "Cox, late entry": ("Surv(start, time, status) ~ strata(site()) +", {}),
    "Logit, random site": ("shared ~ (1 | site()) +", {}),
    "Logit, random clusters of 4": ("shared ~ (1 | patient) +", {}),
    "Gaussian, random clusters of 4": ("level ~ (1 | patient) +", {"family": "gaussian"}),
}


def site_table(seed: int, rows: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, COLUMNS))
    mean = np.exp(x @ np.linspace(-0.06, 0.06, COLUMNS))
    table = pl.DataFrame(x).with_columns(
        event=1 * (random.random(rows) < 0.15 * mean),
        count=random.poisson(random.gamma(2, 2 * mean)),
        cost=random.gamma(2, mean),
        patient=random.permutation(rows) // 4,
    )
    stop = 0.01 + random.exponential(1 / mean)
    level = np.log(mean) + random.normal(0.3 * seed, 0.7, rows)[table["patient"]]
    return table.with_columns(
        time=stop,
        start=0.9 * stop * random.random(rows),
        status=1 * (random.random(rows) < 0.6),
        shared=1 * (random.logistic(level) > 1),
        level=random.normal(level),
    )


def measure(rows: int) -> list[str]:
    """The quickest of three runs of each model."""
    inmemory = importlib.import_module("inmemory")
    terms = " + ".join(f"column_{index}" for index in range(COLUMNS))
    cells = []
    with tempfile.TemporaryDirectory() as folder:
        sites = inmemory.contexts(folder, [site_table(s, rows // SITES) for s in range(SITES)])
        for opening, options in MODELS.values():
            seconds = []
            for _ in range(3):
                began = time.process_time()
                job = inmemory.fit_job(f"{opening} {terms}", **options)
                rounds = inmemory.run_job(job, sites).fit.rounds
                seconds.append(time.process_time() - began)
            cells.append(f"{min(seconds):.2f} ({rounds})")
    return cells


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    print("| Model | 10,000 rows | 1,000,000 rows |\n|---|---|---|")
    for row in zip(MODELS, measure(10_000), measure(1_000_000), strict=True):
        print(f"| {' | '.join(row)} |")
