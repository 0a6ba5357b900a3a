"""gram against the published example, cvxpy and scikit-learn."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from inmemory import contexts, estimates, fit, fit_job, run_job
from samples import by_columns, people, refusal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedglm.coordinator.tasks.gram.dual import Dual
from fedglm.coordinator.tasks.gram.kernel import DenseKernel, FactoredKernel
from fedglm.site_agent.control.models import list_models
from fedglm.site_agent.tasks.gram.fit import principal_axes

VERTIGO = {name: Path(__file__).parent / "seed_vertigo" / f"{name}.csv" for name in "abc"}
PUBLISHED = [0.4405501, 0.4567835, -0.1042528, -0.1972774, -0.5927040]
PUBLISHED += [-0.4398515, -0.3880561, -0.4661118, -0.7004535, -0.1017521]
both_forms = pytest.mark.parametrize("form", [DenseKernel, FactoredKernel])


def vertigo_contributions():
    tables = [pl.read_csv(path).sort("id") for path in VERTIGO.values()]
    blocks = [table.drop("id", "y").to_numpy() for table in tables]
    factors = [principal_axes(block.T.copy()).T @ block.T for block in blocks]
    return np.hstack(blocks), tables[0]["y"].to_numpy(), factors


def ridge(x, y, l2, intercept=True):
    model = LogisticRegression(
        C=1 / l2, solver="newton-cholesky", tol=1e-13, fit_intercept=intercept
    )
    return model.fit(x, y)


def test_the_published_vertigo_example(tmp_path):
    sites = contexts(tmp_path, VERTIGO, id="id")
    result = run_job(fit_job("y ~ 0 + .", l2=5), sites).fit
    assert (result.method, result.layout.event) == ("gram", "1")
    assert list(estimates(result).values()) == pytest.approx(PUBLISHED, abs=1e-7)
    assert result.duality_gap < 1e-9
    [share] = list_models(sites["b"].directory)
    assert estimates(share) == pytest.approx({"x4": -0.1972774, "x5": -0.592704, "x6": -0.4398515})


@both_forms
def test_the_aggregate_is_the_pooled_gram_matrix(form):
    x, _, factors = vertigo_contributions()
    kernel = form(factors, len(x))
    assert np.array([kernel.times(unit) for unit in np.eye(len(x))]) == pytest.approx(x @ x.T)


@both_forms
@pytest.mark.parametrize("intercept", [False, True])
def test_dual_variables_match_cvxpy(form, intercept):
    import cvxpy

    x, y, factors = vertigo_contributions()
    a = cvxpy.Variable(len(y))
    value = cvxpy.sum_squares(x.T @ cvxpy.multiply(a, y)) / 10
    value -= cvxpy.sum(cvxpy.entr(a) + cvxpy.entr(1 - a))
    problem = cvxpy.Problem(cvxpy.Minimize(value), [a @ y == 0] if intercept else [])
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)

    dual = Dual(form(factors, len(y)), (y > 0) * 1.0, np.zeros(len(y)), 5, intercept)
    point = dual.solve()
    assert point.signed_dual * y == pytest.approx(a.value, abs=1e-6)
    assert point.primal == pytest.approx(-problem.value)
    assert dual.gap(dual.at(point.state * 0.9)) > 0.01 > 1e-9 > dual.gap(point)


@pytest.mark.sampled
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "p"), [(300, 7), (40, 150), (70_000, 4)])
def test_tall_and_wide_tables(n, p, intercept):
    random = np.random.default_rng(n)
    x = random.normal(1, 1, (n, p)) * np.geomspace(0.1, 30, p)
    y = (random.random(n) < 1 / (1 + np.exp(1 - x[:, p // 2]))).astype(int)
    names = [f"x{j}" for j in range(p)]
    table = pl.DataFrame(x, names).with_columns(y=y, id=np.arange(n))
    tables = by_columns(table, names[:2], names[2:3], [*names[3:], "y"])
    result = fit(tables, f"y ~ {int(intercept)} + .", "gram", id="id", l2=2)
    oracle = ridge(x, y, 2, intercept)
    expected = [*(oracle.intercept_ if intercept else []), *oracle.coef_[0]]
    assert list(estimates(result).values()) == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert result.duality_gap < 1e-6
    assert result.validation.auc == pytest.approx(roc_auc_score(y, oracle.decision_function(x)))


def test_each_sites_rows_are_accounted_for():
    table = people(1, 300)
    first = table[:280].select("id", "age", "sex", "y")
    second = table[10:].select("id", pl.when(pl.int_range(pl.len()) >= 7).then("dose"), "y")
    result = fit([first, second], "y ~ age + dose", id="id", l2=1)
    counts = [(each.matched, each.unmatched, each.incomplete) for each in result.sites]
    assert counts == [(263, 17, 0), (263, 20, 7)]
    assert [each.site for each in result.coefficients] == ["site0", "site0", "site1"]
    oracle = ridge(table[17:280].select("age", "dose").to_numpy(), table[17:280]["y"], 1)
    assert list(estimates(result).values())[1:] == pytest.approx(oracle.coef_[0])


def test_offset_factors_and_a_site_with_only_the_outcome_match_the_horizontal_fit():
    table, formula = people(2), "y ~ age * sex + C(stage) + log(dose)"
    tables = by_columns(table, ["age", "sex"], ["y"], ["stage", "dose", "exposure"], ["arm"])
    result = fit(tables, formula, "gram", id="id", l2=3, offset="exposure")
    expected = fit([table], formula, "newton", l2=3, offset="exposure")
    assert estimates(result) == pytest.approx(estimates(expected))
    assert result.null_deviance == pytest.approx(expected.null_deviance)


def test_cross_validation_matches_the_horizontal_one_on_the_same_folds():
    table, tuning = people(3), {"penalty": "L2", "folds": 5, "candidates": [0.1, 10, 1000]}
    tables = [table.select("id", "y", "age"), *by_columns(table, ["sex", "dose"])]
    result = fit(tables, "y ~ age + sex + dose", id="id", tuning=tuning)
    expected = fit([table], "y ~ age + sex + dose", tuning=tuning)
    assert result.method == "gram"
    assert [each.deviance for each in result.tuning] == pytest.approx(
        [each.deviance for each in expected.tuning], rel=1e-5
    )
    assert estimates(result) == pytest.approx(estimates(expected))


def test_a_factor_tells_no_more_than_its_gram_matrix():
    """Two equally frequent indicators have equal eigenvalues, and eigh would keep them apart."""
    columns = np.array([[1.0, 1, 0, 0, 0], [0, 0, 1, 1, 0]])
    factor = principal_axes(columns).T @ columns
    assert factor.T @ factor == pytest.approx(columns.T @ columns)
    assert np.count_nonzero(factor.round(9)) == 8


@pytest.mark.parametrize(
    ("formula", "options", "advice"),
    [
        ("y ~ age", {"l1": 1, "l2": 1, "method": "gram"}, "sealed"),
        ("y ~ age", {"l2": 1, "family": "poisson"}, "binomial"),
        ("y ~ age", {"l2": 1, "weights": "weight", "method": "gram"}, "sealed"),
        ("y ~ age:dose", {"l2": 1, "method": "gram"}, "sealed"),
        ("y ~ age", {"method": "gram"}, "sealed"),
        ("y ~ age", {"method": "newton"}, "auto"),
    ],
)
def test_what_is_unsupported_says_what_would_work(formula, options, advice):
    tables = by_columns(people(), ["y", "age", "weight"], ["dose"])
    error = refusal(fit, tables, formula, id="id", **options)
    assert error.reason == "unsupported"
    assert advice in error.message


def test_it_counts_the_events():
    table = people()
    tables = [table.select("id", "y", "age"), table.select("id", "dose")]
    assert fit(tables, "y ~ age + dose", "gram", id="id", l2=1).events == table["y"].sum()
