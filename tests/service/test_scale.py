import numpy as np
import polars as pl
import psutil
import pytest
from service.support import table

from fedglm.analyst.request import build_fit
from fedglm.protos.job_pb2 import Job
from fedglm.testing import Consortium

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def fit(**options):
    return Job(study="study", fit=build_fit("y ~ x + z", **options))


def assert_pooled_answer(outcome, tables):
    import statsmodels.api as sm

    pooled = pl.concat(tables)
    design = sm.add_constant(pooled.select("x", "z").to_numpy())
    expected = sm.Logit(pooled["y"].to_numpy(), design).fit(disp=0).params
    estimates = [each.estimate for each in outcome.fit.coefficients]
    np.testing.assert_allclose(estimates, expected, atol=1e-5)


def test_fifty_sites_in_one_fit():
    tables = [table(seed) for seed in range(50)]
    with Consortium(tables) as running, running.client() as client:
        for method in ("newton", "admm"):
            assert_pooled_answer(client.wait(client.submit(fit(method=method))), tables)


def test_twenty_jobs_at_once():
    tables = [table(seed) for seed in range(3)]
    with Consortium(tables) as running, running.client() as client:
        jobs = [client.submit(fit(method=method)) for method in ["newton", "admm"] * 10]
        for job_id in jobs:
            assert_pooled_answer(client.wait(job_id), tables)


def test_memory_is_flat_over_five_hundred_jobs():
    tables = [table(seed, rows=2000) for seed in range(3)]
    with Consortium(tables) as running, running.client() as client:
        parties = [psutil.Process(running.pid(name)) for name in ("coordinator", "site1")]

        def after(jobs):
            for _ in range(jobs):
                assert client.wait(client.submit(fit())).fit.n == 6000
            return np.array([[each.memory_info().rss / 1e6, each.num_fds()] for each in parties])

        warm = after(100)
        megabytes, descriptors = (after(500) - warm).T
    print(f"From {warm[:, 0]} MB, the coordinator and a site grew by {megabytes} MB")
    assert max(megabytes) < 8
    assert max(descriptors) <= 2
