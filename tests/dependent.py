"""Generated people in wards at three sites, with survival times and clustered outcomes."""

import inmemory
import msgspec
import numpy as np
import polars as pl

from fedglm.common.likelihoods.likelihood import Parameters
from fedglm.common.protocol.rules import Rules
from fedglm.results.result import Result

UNROUNDED = msgspec.structs.replace(Rules(), round_results=False, hold_jobs=False)


def people(rows=450, std_dev=0.8, wards=12, seed=1):
    random = np.random.RandomState(seed)  # whose stream never changes, so R's figures stay valid
    site, ward = np.sort(random.randint(3, size=rows)), random.randint(wards, size=rows)
    x, arm = random.normal(size=rows), random.choice(list("abc"), rows)
    eta = 0.5 * x + 0.4 * (arm == "b")
    shared = eta + random.normal(0, std_dev, (3, wards))[site, ward]
    event, censored = random.exponential(np.exp(-eta - 0.3 * site)), random.exponential(2, rows)
    time = np.ceil(8 * np.minimum(event, censored))
    return pl.DataFrame(
        {
            "site": site,
            "ward": ward,
            "x": x,
            "arm": arm,
            "stage": random.randint(1, 4, rows),
            "time": time,
            "start": np.floor(time * random.rand(rows) * (random.rand(rows) < 0.6)),
            "status": 1 * (event < censored),
            "w": random.rand(rows) + 0.5,
            "o": random.normal(0, 0.3, rows),
            "y": 1 * (random.rand(rows) < 1 / (1 + np.exp(0.5 - shared))),
            "count": random.poisson(np.exp(shared)),
            "level": shared + random.normal(size=rows),
        }
    )


def by_site(table):
    return [part.drop("site") for part in table.partition_by("site")]


def fit(table, formula, method="auto", **options):
    return Result(inmemory.fit(by_site(table), formula, method, **{"rules": UNROUNDED} | options))


def fits(folder, table, *formulas, **options):
    """At the same sites, so that they can be compared."""
    sites = inmemory.contexts(folder, by_site(table), rules=UNROUNDED)
    jobs = (inmemory.fit_job(formula, **options) for formula in formulas)
    return [Result(inmemory.run_job(job, sites).fit) for job in jobs]


def check_derivatives(likelihood, chunks, point, extras=0):
    """The gradient and the Hessian against central differences."""

    def at(point):
        parameters = Parameters(*np.split(point, [len(point) - extras]))
        parts = [likelihood.derivatives(rows, parameters, True) for rows in chunks]
        return [sum(each) for each in zip(*parts, strict=True)]

    _, gradient, hessian = at(point)
    for j, step in enumerate(1e-5 * np.eye(len(point))):
        above, below = at(point + step), at(point - step)
        assert np.isclose((above[0] - below[0]) / 2e-5, gradient[j], rtol=1e-5, atol=1e-5)
        assert np.allclose((above[1] - below[1]) / 2e-5, hessian[j], rtol=1e-4, atol=1e-4)
