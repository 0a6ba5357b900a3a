"""Whole sealed jobs through both sides' real code, against fits to the pooled rows."""

from dataclasses import replace

import inmemory
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import NO_RULES, Rules
from fedglm.coordinator.tasks.sealed import fit as sealed
from fedglm.coordinator.tasks.sealed.losses import LogisticLoss
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.job_pb2 import Tuning


def people(rows=400, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    table = pd.DataFrame(x * rng.uniform(0.1, 50, columns) + rng.uniform(-1, 1, columns))
    table.columns = [f"x{j}" for j in range(columns)]
    table["y"] = rng.binomial(1, expit(x @ rng.normal(size=columns) / 2 - 0.4))
    return table, rng


def split(table, *held):
    """A table for each string of column names. All but the first list people in another order."""
    tables = [table[names.split()].assign(id=table.index) for names in held]
    tables[1:] = [each.sample(frac=1, random_state=0) for each in tables[1:]]
    return [{name: each[name].to_numpy() for name in each} for each in tables]


def fit(table, held, formula="y ~ .", **options):
    return inmemory.fit(split(table, *held), formula, "sealed", id="id", **options)


def refusal(reason, *arguments, **options):
    with pytest.raises(FedglmError) as caught:
        fit(*arguments, **options)
    assert caught.value.reason == reason, caught.value.message
    return caught.value


def assert_agrees(result, table, offset=None, within=1e-5):
    estimates, errors = inmemory.estimates(result), inmemory.std_errors(result)
    design = table.assign(Intercept=1.0)[list(errors)]
    scale = np.sqrt((design**2).mean())
    model = sm.GLM(table.y, design / scale, sm.families.Binomial(), offset=offset)
    with np.errstate(over="ignore"):
        pooled = model.fit(tol=1e-13)
    for term, error in (pooled.bse / scale).items():
        expected = pooled.params[term] / scale[term]
        assert estimates[term] == pytest.approx(expected, rel=within, abs=within * error)
        assert errors[term] == pytest.approx(error, rel=10 * within)
    assert (result.deviance, result.aic) == pytest.approx((pooled.deviance, pooled.aic), rel=within)
    if "Intercept" in errors:
        assert result.null_deviance == pytest.approx(pooled.null_deviance, rel=within)
    assert result.validation.brier == pytest.approx(np.mean(pooled.resid_response**2), rel=within)
    assert not result.validation.HasField("auc")


def ridge(x, y, l2):
    centre = x.mean(axis=0)
    model = LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-12).fit(x - centre, y)
    return np.r_[model.intercept_ - model.coef_[0] @ centre, model.coef_[0]]


HALVES = ["x0 x1 y", "x2 x3"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    "held",
    [
        HALVES,
        ["x0 x2", "x1 x3 y"],
        ["x0 x1 x2 x3", "y"],
        ["x3 y", "spare", "x0 x1 x2 y"],
        ["x0", "x1", "x2", "x3", "y", "spare"],
    ],
    ids="|".join,
)
def test_any_split_gives_the_pooled_fit(held):
    table, rng = people()
    result = fit(table.assign(spare=rng.random(400)), held, "y ~ x0 + x1 + x2 + x3")
    assert_agrees(result, table)
    for each in result.coefficients[1:]:
        assert each.term in held[int(each.site[-1])].split()


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(8))
def test_random_models_with_and_without_intercept_and_offset(seed):
    table, rng = people(80 + 100 * seed, 1 + seed, seed)
    terms = list(table.columns[:-1])
    table["o"] = rng.normal(1, 0.7, len(table))
    site_of = rng.integers(0, 3, table.shape[1])
    held = [" ".join([f"spare{k}", *table.columns[site_of == k]]) for k in range(3)]
    formula, options = f"y ~ {seed % 2} + {' + '.join(terms)}", {"offset": "o"} if seed & 2 else {}
    result = fit(table.assign(spare0=0, spare1=0, spare2=0), held, formula, **options)
    offset = table.o if options else None
    assert_agrees(result, table, offset)
    if not seed % 2:
        eta = table.o * bool(options)
        expected = 2 * (np.logaddexp(0, eta) - table.y * eta).sum()
        assert result.null_deviance == pytest.approx(expected)


def test_the_intercept_alone():
    table, _ = people()
    assert_agrees(fit(table, HALVES, "y ~ 1"), table)


def test_sealed_is_the_default_without_a_grant_even_under_a_penalty(tmp_path):
    sites = inmemory.contexts(tmp_path, split(people()[0], *HALVES), "id", release=())
    assert inmemory.run_job(inmemory.fit_job("y ~ .", l2=1.0), sites).fit.method == "sealed"


def test_collinear_raw_columns_within_a_site_and_across_sites():
    table, rng = people(1500)
    table["x0"] = rng.integers(1990, 2020, 1500).astype(float)
    table["x1"] = table.x0**2
    table["x4"] = 1e3 * (table.x2 + 1e-3 * table.x2.std() * rng.normal(size=1500))
    assert_agrees(fit(table, ["x0 x1 x4 y", "x2 x3"]), table, within=5e-5)


def test_the_later_of_aliased_columns_has_no_estimate():
    table, _ = people(2000)
    table = table.assign(across=table.x0 - 3 * table.x2, within=table.x2 + table.x3, same=0.1)
    formula = "y ~ x0 + x2 + across + x3 + within + same + x1"
    result = fit(table, ["x0 x1 across y", "x2 x3 within same"], formula)
    aliased = [term for term, estimate in inmemory.estimates(result).items() if estimate is None]
    assert aliased == ["across", "within", "same"]
    assert_agrees(result, table)


def test_linear_predictors_in_the_hundreds_are_not_separation():
    table, rng = people(500)
    table["x3"] = np.r_[400, 250, rng.lognormal(0, 1.5, 498)]
    table["y"] = rng.binomial(1, expit(table.x3 - 2))
    result = fit(table, HALVES)
    assert inmemory.estimates(result)["x3"] * 400 > 250
    assert_agrees(result, table)


def with_group_of_five(rows, seed, events):
    table, _ = people(rows, seed=seed)
    table["rare"] = (table.index < 5).astype(float)
    table.loc[:4, "y"] = [1] * events + [0] * (5 - events)
    return table


def hessians_opened(monkeypatch):
    opened, evaluate = [], LogisticLoss._from_rows

    def counted(rows, beta, hessian):
        opened.extend([rows.moments.rows] * hessian)
        return evaluate(rows, beta, hessian)

    monkeypatch.setattr(LogisticLoss, "_from_rows", counted)
    return opened


@pytest.mark.sampled
@pytest.mark.parametrize(("rows", "seed"), [(60, 0), (600, 1), (3000, 0), (3000, 2), (3000, 4)])
def test_a_group_of_five_is_fitted_or_found_separated_with_two_hessians(monkeypatch, rows, seed):
    held, opened = ["x0 x1 y", "x2 rare x3"], hessians_opened(monkeypatch)
    table = with_group_of_five(rows, seed, events=1)
    assert_agrees(fit(table, held), table)
    assert len(opened) <= 2
    error = refusal("separation", with_group_of_five(rows, seed, events=5 * (seed % 2)), held)
    assert "by 'rare'," in error.message


def test_complete_separation_across_sites():
    table, _ = people(150)
    table["y"] = (table.x0 / table.x0.std() > table.x2 / table.x2.std()).astype(int)
    message = refusal("separation", table, HALVES).message
    assert "'x0'" in message and "'x2'" in message


def test_separation_by_a_gap_too_narrow_to_prove(monkeypatch):
    monkeypatch.setattr("fedglm.coordinator.tasks.sealed.rows.LARGEST_BOUND", 256)
    table, _ = people(600)
    table["y"] = (table.x2 > 0).astype(int)
    table.loc[:5, ["x2", "y"]] = [[1e-6, 1], [-1e-6, 0]] * 3
    assert "'x2'" in refusal("separation", table, HALVES).message


def test_a_predictor_past_the_range_is_a_named_error(monkeypatch):
    monkeypatch.setattr("fedglm.coordinator.tasks.sealed.rows.LARGEST_BOUND", 256)
    table, rng = people(300)
    table["x3"] = np.r_[1e5, rng.normal(size=299)]
    table["x0"] = np.r_[0, 1e5, rng.normal(size=298)]  # one site's part alone would be cut off
    table["y"] = rng.binomial(1, expit(table.x3 + table.x0))
    assert "extreme value" in refusal("too_large", table, HALVES).message


@pytest.mark.parametrize("l2", [0.1, 1e4])
def test_ridge_on_collinear_raw_columns(l2):
    table = load_breast_cancer(as_frame=True).frame
    table.columns = [*(f"x{j}" for j in range(30)), "y"]
    held = [" ".join(names) for names in np.split(table.columns.to_numpy(), [10, 20])]
    result = fit(table, held, l2=l2)
    expected = ridge(table.to_numpy()[:, :-1], table.y, l2)
    assert list(inmemory.estimates(result).values()) == pytest.approx(expected, rel=2e-5, abs=1e-7)
    assert not result.covariance and not result.HasField("aic")


def test_a_weak_ridge_shares_an_effect_between_aliases_at_two_sites():
    table, _ = people(1000)
    table["x0"] = table["x2"] = 1e4 * table.x0
    got = inmemory.estimates(fit(table, HALVES, l2=0.01))
    merged = table[["x0", "x1", "x3"]].to_numpy() * [2**0.5, 1, 1]
    expected = ridge(merged, table.y, 0.01)[1] / 2**0.5
    assert (got["x0"], got["x2"]) == pytest.approx((expected, expected), rel=1e-5)


# Under the weak penalty, probabilities are near 1e-4, of which the sigmoid's 1e-8 is a larger part.
@pytest.mark.parametrize(("l2", "within"), [(200.0, 1e-7), (2.0, 1e-6)])
def test_ridge_with_more_columns_than_people(l2, within):
    table, _ = people(12, 20)
    held = [" ".join(table.columns[:9]), " ".join(table.columns[9:])]
    result = fit(table, held, l2=l2, rules=NO_RULES)
    expected = ridge(table.to_numpy()[:, :-1], table.y, l2)
    assert list(inmemory.estimates(result).values()) == pytest.approx(expected, 1e-5, within)


def test_cross_validation_chooses_as_gram_does_and_opens_no_hessian_of_a_fold(monkeypatch):
    table, rng = people(300)
    tables = split(table.assign(o=rng.normal(size=300) / 4), "x0 x1 o", "x2 x3 y")
    options = {"id": "id", "offset": "o", "tuning": Tuning(folds=5, candidates=[1, 300, 1e6])}
    opened = hessians_opened(monkeypatch)
    ours, theirs = (inmemory.fit(tables, "y ~ . - o", how, **options) for how in ("sealed", "gram"))
    assert ours.layout.model.l2 == theirs.layout.model.l2
    for got, expected in zip(ours.tuning, theirs.tuning, strict=True):
        assert got.deviance == pytest.approx(expected.deviance, rel=1e-5)
        assert got.std_error == pytest.approx(expected.std_error, rel=1e-3)
    assert inmemory.estimates(ours) == pytest.approx(inmemory.estimates(theirs), rel=1e-5)
    assert set(opened) <= {300}


def test_the_rules_apply_to_each_fold():
    table = with_group_of_five(400, 0, events=5)
    error = refusal("held", table, ["x0 y", "rare"], tuning=Tuning(folds=2), rules=Rules())
    assert "A fold" in error.message and "rare" in error.message


def test_a_site_keeps_the_hessian_budget_itself(monkeypatch):
    async def greedy(session, estimation, loss, columns, hessians):
        for _ in range(3):
            await loss.evaluate(np.full(3, 0.1), hessian=True)

    monkeypatch.setattr(sealed, "solve_checked", greedy)
    error = refusal("policy", with_group_of_five(100, 0, events=5), ["x0 y", "rare"])
    assert "Hessians" in error.message and error.site == "site1"


@pytest.mark.parametrize("subset", [Subset(kind=Subset.FOLD, folds=10), Subset(kind=Subset.SAMPLE)])
def test_a_site_refuses_rows_that_the_rules_did_not_clear(monkeypatch, subset):
    async def asking(session, estimation, loss, columns, hessians):
        loss._subset = subset
        await loss.loss(np.full(5, 0.1))

    monkeypatch.setattr(sealed, "solve_checked", asking)
    assert "does not allow" in refusal("protocol", people()[0], HALVES).message


@pytest.mark.parametrize(
    ("formula", "options", "remedy"),
    [
        ("y ~ x0", {"family": "poisson"}, "binomial"),
        ("y ~ x0", {"link": "probit"}, "logit"),
        ("y ~ x0", {"where": "x0 > x2"}, "AND"),
        ("y ~ x0", {"where": "x0 > 0 OR x2 > 0"}, "AND"),
    ],
)
def test_what_sealed_cannot_do_is_refused_with_what_would_work(formula, options, remedy):
    assert remedy in refusal("unsupported", people()[0], HALVES, formula, **options).message


def test_a_site_counts_its_partners_columns_against_its_memory_limit(tmp_path):
    table, _ = people(400, 40)
    tables = split(table, "y", " ".join(table.columns[:-1]))
    sites = inmemory.contexts(tmp_path, tables, "id")
    sites["site0"] = replace(sites["site0"], memory_limit=8 * 400 * 30)
    with pytest.raises(FedglmError, match="masked copy") as caught:
        inmemory.run_job(inmemory.fit_job("y ~ .", "sealed"), sites)
    assert (caught.value.reason, caught.value.site) == ("too_large", "site0")
