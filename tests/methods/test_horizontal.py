"""newton and admm against statsmodels and scikit-learn on the pooled rows."""

import itertools

import numpy as np
import polars as pl
import pytest
from inmemory import contexts, estimates, fit, fit_job, run_job, std_errors
from samples import assert_same_fit, by_rows, people, pooled, refusal
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from fedglm.common.protocol.rules import NO_RULES
from fedglm.common.tables import chunks, records
from fedglm.coordinator.tasks.admm import fit as admm

both_methods = pytest.mark.parametrize("method", ["newton", "admm"])
TERMS = ["age", "sex", "arm", "C(stage)", "log(dose)", "sqrt(dose)", "I(dose**2)"]


def numeric_table(seed, n, p, sparse=False):
    random = np.random.default_rng(seed)
    x = (random.normal(size=(n, p)) + random.normal(size=(n, 1))) * random.uniform(0.5, 3, p)
    beta = random.normal(0, 0.3, p) * (np.arange(p) < (3 if sparse else p)) / np.sqrt(p / 4)
    y = (random.random(n) < 1 / (1 + np.exp(-x @ beta))).astype(int)
    return x, y, pl.DataFrame(x, [f"x{j}" for j in range(p)]).with_columns(y=y)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(36))
def test_random_models_match_statsmodels(seed):
    random = np.random.default_rng(seed)
    family = ["binomial", "poisson", "gaussian"][seed % 3]
    table = people(seed, 700, family).sort(str(random.choice(["id", "age", "arm", "y"])))
    first, second, third = (TERMS[i] for i in random.choice(len(TERMS), 3, replace=False))
    formula = f"y ~ {first} {random.choice(['+', '*'])} {second} + {third}"
    weights, offset = (name if random.random() < 0.4 else None for name in ("weight", "exposure"))
    sites = np.sort(random.choice(4, len(table), p=random.dirichlet([6] * 4)))
    parts = [table.filter(sites == site) for site in range(4)]

    method = ["newton", "admm"][seed // 3 % 2]
    result = fit(parts, formula, method, family=family, weights=weights, offset=offset)

    options = {"family": family, "var_weights": weights, "offset": offset}
    written = formula.replace("log(", "np.log(").replace("sqrt(", "np.sqrt(")
    oracle = pooled(table, written, **options)
    assert_same_fit(result, oracle)
    assert result.null_deviance == pytest.approx(pooled(table, "y ~ 1", **options).deviance)
    if family == "gaussian":  # R counts the dispersion as a parameter, and statsmodels does not
        assert result.aic == pytest.approx(oracle.aic + 2)
    else:
        assert result.aic == pytest.approx(oracle.aic)


@both_methods
@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_no_intercept(method, family):
    table = people(1, family=family)
    result = fit(by_rows(table), "y ~ 0 + arm + age", method, family=family)
    assert_same_fit(result, pooled(table, "y ~ 0 + arm + age", family))


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_sandwich_errors(family):
    table = people(2, family=family)
    result = fit(by_rows(table), "y ~ age + arm", family=family, robust=True)
    assert_same_fit(result, pooled(table, "y ~ age + arm", family, cov_type="HC0"))


def test_proportions_with_trials_match_the_expanded_rows():
    table = people(3).with_columns((pl.col("age") / 10).round() * 10)
    grouped = table.group_by("age", "sex", "arm", "stage").agg(pl.col("y").mean(), trials=pl.len())
    result = fit(by_rows(grouped), "y ~ age + sex", weights="trials")
    oracle = pooled(table, "y ~ age + sex")
    assert estimates(result) == pytest.approx(dict(oracle.params))
    assert std_errors(result) == pytest.approx(dict(oracle.bse))


def test_site_effects():
    parts = by_rows(people(4))
    table = pl.concat(part.with_columns(s=pl.lit(f"site{i}")) for i, part in enumerate(parts))
    expected = pooled(table, "y ~ age + s").params
    assert estimates(fit(parts, "y ~ age + site()")) == pytest.approx(
        {name.replace("s[", "site()["): value for name, value in expected.items()}
    )


def test_bands_and_merged_levels():
    table = people(5)
    formula = "y ~ cut(age, [45, 55], ref='45 to <55') + C(arm, merge={'ab': ['a', 'b']})"
    recoded = table.with_columns(
        young=(pl.col("age") < 45) * 1, old=(pl.col("age") >= 55) * 1, c=(pl.col("arm") == "c") * 1
    )
    found = estimates(fit(by_rows(table), formula))
    assert list(found) == ["Intercept", "cut(age)[T.<45]", "cut(age)[T.>=55]", "C(arm)[T.c]"]
    assert list(found.values()) == pytest.approx(
        list(pooled(recoded, "y ~ young + old + c").params)
    )


def test_incomplete_rows_are_left_out_and_counted():
    table = people(6).with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("dose"))
    result = fit(by_rows(table), "y ~ age + dose")
    assert (result.n, result.incomplete) == (514, 86)
    assert_same_fit(result, pooled(table.drop_nulls(), "y ~ age + dose"))


def test_the_rows_digest_tells_only_whether_the_rows_are_the_same(tmp_path, monkeypatch):
    table = people(6, 6000).with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("dose"))
    sites = contexts(tmp_path, by_rows(table))

    def digest(sites, formula, **options):
        return run_job(fit_job(formula, **options), sites).fit.rows_digest

    first = digest(sites, "y ~ age + dose")
    monkeypatch.setattr(records, "_CELLS_A_CHUNK", 1)  # a wider model is read in shorter pieces
    assert digest(sites, "y ~ age", complete=["dose"]) == first != digest(sites, "y ~ age")
    with_other_keys = contexts(tmp_path, by_rows(table))
    assert digest(with_other_keys, "y ~ age + dose") != first


@both_methods
def test_the_later_of_aliased_columns_gets_no_estimate(method):
    table = people(7).with_columns(months=pl.col("age") * 12 + 6, flat=0.1, copy="arm")
    result = fit(by_rows(table), "y ~ flat + age + arm + months + copy + dose", method)
    aliased = [term for term, estimate in estimates(result).items() if estimate is None]
    assert aliased == ["flat", "months", "copy[T.b]", "copy[T.c]"]
    oracle = pooled(table, "y ~ age + arm + dose")
    assert std_errors(result) == pytest.approx(dict(oracle.bse))
    assert result.aic == pytest.approx(oracle.aic)


@both_methods
def test_units_and_origins_of_columns_do_not_matter(method):
    table = people(8)
    odd = table.with_columns(age=1.7e9 + pl.col("age") * 100, dose=pl.col("dose") * 1e-9)
    result, oracle = fit(by_rows(odd), "y ~ age + dose", method), pooled(table, "y ~ age + dose")
    assert estimates(result)["age"] * 100 == pytest.approx(oracle.params["age"], rel=1e-7)
    assert std_errors(result)["dose"] * 1e-9 == pytest.approx(oracle.bse["dose"], rel=1e-7)


@both_methods
def test_ridge(method):
    x, y, table = numeric_table(0, 500, 6)
    oracle = LogisticRegression(C=1 / 30, solver="newton-cholesky", tol=1e-13).fit(x, y)
    result = fit(by_rows(table), "y ~ .", method, l2=30)
    assert list(estimates(result).values()) == pytest.approx([*oracle.intercept_, *oracle.coef_[0]])
    assert not result.covariance


@both_methods
@pytest.mark.parametrize(("n", "p", "l2"), [(400, 12, 0), (400, 12, 5), (45, 60, 0)])
def test_lasso_meets_its_optimality_conditions_with_exact_zeros(method, n, p, l2):
    x, y, table = numeric_table(1, n, p, sparse=True)
    l1 = n / 30
    result = fit(by_rows(table), "y ~ .", method, l1=l1, l2=l2, rules=NO_RULES)
    intercept, *beta = estimates(result).values()
    beta = np.array(beta)
    residual = y - 1 / (1 + np.exp(-intercept - x @ beta))
    pull = x.T @ residual - l2 * beta
    assert 0 < np.count_nonzero(beta) < p
    assert residual.sum() == pytest.approx(0, abs=1e-8)
    assert pull[beta != 0] == pytest.approx(l1 * np.sign(beta[beta != 0]), abs=1e-7)
    assert np.all(np.abs(pull[beta == 0]) <= l1)


def test_gaussian_elastic_net_matches_scikit_learn():
    x, y, table = numeric_table(2, 300, 8, sparse=True)
    oracle = ElasticNet(alpha=30 / 300, l1_ratio=2 / 3, tol=1e-14, max_iter=10**5).fit(x, y)
    result = fit(by_rows(table), "y ~ .", family="gaussian", l1=20, l2=10)
    assert result.method == "admm"
    assert list(estimates(result).values()) == pytest.approx([oracle.intercept_, *oracle.coef_])


def test_admm_on_unequal_shifted_sites_takes_few_rounds_and_can_do_without_the_solver():
    _, _, table = numeric_table(3, 4000, 12)
    edges = [0, 15, 60, 160, 400, 800, 1500, 2500, 4000]
    parts = [table.sort("x0")[start:end] for start, end in itertools.pairwise(edges)]
    oracle = pooled(table, "y ~ " + " + ".join(table.columns[:-1]))
    usual, alone = (fit(parts, "y ~ .", "admm", tolerance=each) for each in (None, 1e-8))
    assert_same_fit(usual, oracle)
    assert_same_fit(alone, oracle)
    assert usual.rounds <= 8 and alone.rounds <= 12
    assert next(each for each in alone.history if each.HasField("loss")).residual < 1e-8


def test_admm_hands_over_when_nearly_collinear_columns_stall_it():
    noise = np.random.default_rng(1).normal(0, 1e-4, 600)
    table = people(family="gaussian").with_columns(twin=pl.col("age") + noise)
    result = fit(by_rows(table), "y ~ age + twin + dose", "admm", family="gaussian")
    assert_same_fit(result, pooled(table, "y ~ age + twin + dose", "gaussian"), rtol=1e-4)
    assert result.rounds <= 40


def test_wide_admm_sends_only_vectors(monkeypatch):
    monkeypatch.setattr(admm, "WIDEST_HESSIAN", 10)
    x, y, table = numeric_table(4, 600, 40)
    result = fit(by_rows(table), "y ~ .", "admm", l2=20)
    oracle = LogisticRegression(C=1 / 20, solver="newton-cholesky", tol=1e-13).fit(x, y)
    assert list(estimates(result).values())[1:] == pytest.approx(oracle.coef_[0], abs=1e-6)
    assert not {"cross_products", "hessian", "curvature"} & {each.kind for each in result.traffic}


@pytest.mark.parametrize("sites", [2, 4])
def test_validation_from_bins(sites):
    table = people(9, 1500)
    result = fit(by_rows(table, sites), "y ~ age + sex")
    fitted = pooled(table, "y ~ age + sex").fittedvalues
    assert result.validation.auc == pytest.approx(roc_auc_score(table["y"], fitted), abs=2e-3)
    assert result.validation.brier == pytest.approx(brier_score_loss(table["y"], fitted))
    assert min(each.total for each in result.validation.bins) >= 5
    assert sum(each.predicted for each in result.validation.bins) == pytest.approx(table["y"].sum())


def test_cross_validation_matches_refitting_each_fold():
    x, y, table = numeric_table(5, 600, 10, sparse=True)
    tuning = {"penalty": "L2", "folds": 5, "candidates": [1, 100, 10_000]}
    result = fit(by_rows(table), "y ~ .", tuning=tuning)
    fold = np.tile(np.random.PCG64(0).random_raw(200) % 5, 3)

    def held_out(l2):
        deviance = 0
        for k in range(5):
            model = LogisticRegression(C=1 / (0.8 * l2), solver="newton-cholesky", tol=1e-12)
            chances = model.fit(x[fold != k], y[fold != k]).predict_proba(x[fold == k])
            deviance -= 2 * np.log(chances[np.arange(len(chances)), y[fold == k]]).sum()
        return deviance / len(y)

    expected = {l2: held_out(l2) for l2 in tuning["candidates"]}
    assert {each.penalty: each.deviance for each in result.tuning} == pytest.approx(expected, 1e-5)
    best = min(expected, key=expected.get)
    assert result.layout.model.l2 == best
    assert estimates(result) == pytest.approx(estimates(fit(by_rows(table), "y ~ .", l2=best)))


@pytest.mark.sampled
@pytest.mark.parametrize("shape", ["plain", "sorted", "rare level", "rare event", "aliased"])
def test_large_tables_stay_exact_whether_or_not_a_subsample_can_start_them(shape):
    table = people(10, 70_000).with_columns(extra=pl.col("dose").sqrt())
    row = pl.int_range(pl.len())
    table = {
        "plain": table,
        "sorted": table.sort("y", "arm", "age"),
        "rare level": table.with_columns(
            arm=pl.when(row % 5000 == 0).then(pl.lit("z")).otherwise("arm")
        ),
        "rare event": table.with_columns(y=pl.col("y") * (row % 500 == 0)),
        "aliased": table.with_columns(extra=pl.col("age") * 2),
    }[shape]
    if shape == "rare level":
        table = table.sort("arm")
    result = fit(by_rows(table.drop("id")), "y ~ age + arm + extra")
    oracle = pooled(table, "y ~ age + arm" + ("" if shape == "aliased" else " + extra"))
    assert std_errors(result) == pytest.approx(dict(oracle.bse), rel=1e-6)
    assert estimates(result)["age"] == pytest.approx(oracle.params["age"], rel=1e-9)
    started_from_sample = not result.history[0].HasField("loss")
    assert started_from_sample == (shape in ("plain", "sorted"))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_code_for_missing_outside_the_subsample_does_not_derail_a_large_fit(family):
    table = people(11, 70_000, family).drop("id")
    stray = pl.int_range(pl.len()).is_in([11, 30_011, 60_011])
    table = table.with_columns(exposure=pl.when(stray).then(999_999).otherwise("exposure"))
    result = fit(by_rows(table), "y ~ age + exposure", family=family)
    scaled = pooled(table, "y ~ age + I(exposure / 1e6)", family)
    assert estimates(result)["exposure"] * 1e6 == pytest.approx(scaled.params.iloc[2], rel=1e-6)
    assert std_errors(result)["exposure"] * 1e6 == pytest.approx(scaled.bse.iloc[2], rel=1e-5)
    assert result.rounds < 30


@pytest.mark.slow
@both_methods
def test_a_table_larger_than_memory_is_streamed_to_the_same_answer(method, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_MOST_ROWS_A_CHUNK", 300)
    table = people(11, 3000).sort("arm")
    sites = contexts(tmp_path, by_rows(table), memory_limit=30_000)
    result = run_job(fit_job("y ~ age + arm * sex", method), sites).fit
    assert_same_fit(result, pooled(table, "y ~ age + arm * sex"))


def test_a_site_hands_its_partitions_to_a_dask_cluster(tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(records, "_MOST_ROWS_A_CHUNK", 400)
    table = people(12, 2400)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        sites = contexts(tmp_path, by_rows(table, 2), dask_scheduler=cluster.scheduler_address)
        result = run_job(fit_job("y ~ age + arm"), sites).fit
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert_same_fit(result, pooled(table, "y ~ age + arm"))
    assert len(tasks) == 2 and min(tasks.values()) > 0


def test_dask_workers_that_vanish_are_named(monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr(chunks, "_SECONDS_FOR_A_WORKER", 0.2)
    with (
        LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        pieces = chunks.Chunks([1, 2], (str,), client).held()
        assert list(pieces) == ["1", "2"]
        cluster.sync(cluster.workers[0].close)
        assert "lost its workers" in refusal(list, pieces).message


def test_a_dask_cluster_with_no_workers_is_named(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("fedglm.site_agent.tasks.horizontal.steps._SECONDS_FOR_A_WORKER", 0.1)
    with LocalCluster(n_workers=0, dashboard_address=None) as cluster:
        sites = contexts(tmp_path, by_rows(people(), 2), dask_scheduler=cluster.scheduler_address)
        error = refusal(run_job, fit_job("y ~ age"), sites)
    assert error.reason == "bad_settings" and "no workers" in error.message


@both_methods
def test_running_out_of_rounds_gives_no_number(method):
    error = refusal(fit, by_rows(people()), "y ~ age + arm", method, max_rounds=2)
    assert error.reason == "not_converged"
    assert "2 rounds" in error.message
