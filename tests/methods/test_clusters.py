"""Cluster-robust errors, against statsmodels, and the rules that count clusters as people."""

import numpy as np
import polars as pl
import pytest
from inmemory import contexts, fit, fit_job, run_job, std_errors
from samples import by_rows, people, pooled, refusal
from statsmodels.stats.sandwich_covariance import cov_cluster

from fedglm.common.protocol.rules import Rules
from fedglm.common.tables import records
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.results.result import Result

FORMULA = "y ~ age + sex"


def visits(family="binomial", n=600, patients=50):
    """Each of three sites uses the same ids, for people of its own."""
    number = np.random.default_rng(1).integers(patients, size=n)
    table = people(0, n, family).with_columns(patient=pl.Series([f"p{each}" for each in number]))
    site = np.arange(n) // (n // 3)
    return table, site, site * patients + number


def assert_clustered(result, oracle, groups):
    clusters = len(set(groups))
    covariance = cov_cluster(oracle, groups, use_correction=False) * clusters / (clusters - 1)
    expected = dict(zip(oracle.params.index, np.sqrt(np.diag(covariance)), strict=True))
    assert std_errors(result) == pytest.approx(expected, rel=1e-6)
    assert result.clusters == clusters


@pytest.mark.parametrize(
    ("family", "method"), [("binomial", "newton"), ("poisson", "admm"), ("gaussian", "newton")]
)
def test_by_a_column_of_ids(family, method):
    table, _, groups = visits(family)
    result = fit(by_rows(table), FORMULA, method, family=family, cluster="patient")
    assert_clustered(result, pooled(table, FORMULA, family), groups)
    assert Result(result).to_dict()["cluster"] == "patient"
    assert f"{result.clusters} clusters by patient" in str(Result(result))


def test_by_site():
    table, site, _ = visits()
    assert_clustered(fit(by_rows(table), FORMULA, cluster="site()"), pooled(table, FORMULA), site)
    tiny = [table[:3], table[3:300], table[300:]]
    assert refusal(fit, tiny, FORMULA, cluster="site()").reason == "policy"


def test_clusters_that_span_chunks_and_outgrow_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_MOST_ROWS_A_CHUNK", 64)
    table, _, groups = visits(patients=150)
    sites = contexts(tmp_path, by_rows(table), memory_limit=4000)
    result = run_job(fit_job(FORMULA, cluster="patient"), sites).fit
    assert_clustered(result, pooled(table, FORMULA), groups)


def test_the_dot_and_predictions_do_without_the_cluster_and_a_row_needs_one():
    table = visits()[0].select("y", "age", "patient")
    table[0, "patient"] = None
    result = Result(fit(by_rows(table), "y ~ .", cluster="patient"))
    assert (result.formula, result.nobs) == ("y ~ age", 599)
    assert result.predict(table.select("age")).null_count() == 0


@pytest.mark.parametrize("term", ["flag", "C(flag)", "I(flag**2)", "age:flag"])
@pytest.mark.parametrize("people_flagged", [1, 4, 6])
def test_a_few_people_with_many_rows_are_a_small_group(term, people_flagged):
    table = people().with_columns(patient=np.arange(600) // 10)
    table = table.with_columns(flag=1 * (pl.col("patient") < people_flagged))
    arguments = by_rows(table), f"y ~ {term}"
    held = [each.kind for each in fit(*arguments, cluster="patient").held]
    assert (Concern.SMALL_GROUP in held) == (people_flagged < 5)


def test_too_few_clusters():
    error = refusal(fit, by_rows(people()), FORMULA, cluster="sex", rules=Rules())
    assert error.reason == "held" and "too few" in error.message


def test_two_sites_with_a_few_large_clusters():
    """More of their rows are in the subsample than they have clusters."""
    table = people(0, 2000).with_columns(ward=np.arange(2000) // 2 % 10)
    two = fit([table[::2], table[1::2]], "y ~ age + sex", cluster="ward")
    whole = table.with_columns(ward=np.arange(2000) % 20)
    one = fit([whole], "y ~ age + sex", cluster="ward")
    assert two.clusters == 20
    assert list(two.covariance) == pytest.approx(list(one.covariance), rel=1e-5)
