"""Cox regression beside lifelines on the pooled table."""

import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import product
from benchmarks.accuracy import checked
from benchmarks.data import Population, Reference
from benchmarks.environments import LIFELINES
from benchmarks.errors import Unmeasured
from benchmarks.headline import Contest
from benchmarks.measure import Plan, Trial, alternately, run
from benchmarks.tables import Row

COLUMNS, SITES = 20, 4
FORMULA = "Surv(time, status) ~ . + strata(site())"
LONGEST_FOLLOW_UP = 3650  # whole days. Ties suit lifelines, which loops over the distinct times


def cox(plan: Plan) -> Iterator[Row]:
    """There is no third fit to check against, so each side is checked against lifelines' first."""
    rows, references = plan.rows(1_000_000), []
    with tempfile.TemporaryDirectory() as name:
        *files, pooled = _write(Path(name), rows)

        def peer() -> Trial:
            trial = run(LIFELINES.command("lifelines_pooled.py", pooled))
            figures = (trial.result[key] for key in ("estimates", "std_errors", "deviance"))
            references.append(Reference([f"x{j + 1}" for j in range(COLUMNS)], *figures, 0.0))
            return checked(trial, references[0], "cox")

        def ours() -> Trial:
            before = _children_cpu()
            trial = product.command("simulate", *files, "--formula", FORMULA, "--json")
            trial.result["cpu"] = _children_cpu() - before
            if not references:
                raise Unmeasured("not checked, since lifelines gave no answer")
            return checked(trial, references[0], "cox")

        sides = alternately(plan.repeats(3), peer, ours)
    contest = Contest(plan, "lifelines on the pooled table", *sides)
    work = f"Cox, {rows:,} x {COLUMNS}, {SITES} sites, `seconds.fit`"
    yield contest.row(work, "fit", "2x faster", 2)
    yield contest.row("The same, whole process", "process", "2x faster", 2)
    yield contest.row("The same, CPU time: its fit, and all our processes", "cpu", "2x less", 2)


def _write(folder: Path, rows: int) -> list[Path]:
    """A file for each site, and last the pooled table."""
    rng = np.random.default_rng(rows)
    population, tables = Population(rng, COLUMNS), []
    for site in range(SITES):
        table = population.draw(rows // SITES).drop("y")
        eta = (table.to_numpy() - population.centres) / population.scales @ population.slopes / 2
        event = rng.exponential(1500 * np.exp(-eta - 0.2 * site))
        censored = rng.uniform(0, LONGEST_FOLLOW_UP, len(table))
        time = np.ceil(np.minimum(event, censored))
        table = table.with_columns(time=time, status=1 * (event < censored))
        table.write_parquet(folder / f"site{site + 1}.parquet")
        tables.append(table.with_columns(site=site))
    np.savez(folder / "pooled.npz", **{c.name: c.to_numpy() for c in pl.concat(tables)})
    return [*sorted(folder.glob("*.parquet")), folder / "pooled.npz"]


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
