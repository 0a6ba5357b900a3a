"""Every family with every link, against statsmodels on the pooled rows."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from inmemory import contexts, estimates, fit, fit_job, run_job
from samples import assert_same_fit, by_columns, by_rows, people, refusal
from scipy import optimize, stats

from fedglm.common.likelihoods.likelihood import Parameters
from fedglm.common.likelihoods.negative_binomial import NegativeBinomialGlm
from fedglm.common.model.design import Rows
from fedglm.common.model.families import FAMILIES, NegativeBinomial, family_named
from fedglm.results.result import Result

GLMS = [name for name in FAMILIES if name != "cox"]
PAIRS = [(name, link) for name in GLMS for link in FAMILIES[name].links]
FORMULA = "y ~ age + sex"
THEIRS = sm.families.links
LINKS = {
    "logit": THEIRS.Logit,
    "probit": THEIRS.Probit,
    "cloglog": THEIRS.CLogLog,
    "log": THEIRS.Log,
    "identity": THEIRS.Identity,
    "inverse": THEIRS.InversePower,
}


def outcomes(family, seed=0, n=600, scale=1000):
    table, random = people(seed, n), np.random.default_rng(seed + 1)
    mean = np.exp(0.01 * (table["age"].to_numpy() - 50) + 0.3 * (table["sex"] == "male").to_numpy())
    y = {
        "binomial": 1 * (random.random(n) < 0.3 * mean),
        "poisson": random.poisson(4 * mean),
        "negative_binomial": random.poisson(random.gamma(2, 2 * mean)),
        "gaussian": random.normal(scale * mean, scale / 3),
        "gamma": random.gamma(2, scale * mean),
    }
    return table.with_columns(y=y[family])


def oracle(table, family, link, theta=None, **columns):
    frame = pd.DataFrame(table.to_dict(as_series=False))
    options = {key: frame[column] for key, column in columns.items()}
    kind = getattr(sm.families, family.title().replace("_", ""))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = kind(LINKS[link](), **({"alpha": 1 / theta} if theta else {}))
        model = sm.GLM.from_formula(FORMULA, frame, family=theirs, **options)
        return model.fit(tol=1e-300, tol_criterion="params", maxiter=25)


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_derivatives_numerically(name, link):
    family = (
        NegativeBinomial(link, 1.5) if name == "negative_binomial" else family_named(name, link)
    )
    means = np.array([0.02, 0.3, 0.5, 0.7, 0.97])
    y = np.array([0.1, 1, 0.25, 1, 0.5] if name == "gamma" else [0, 1, 0.25, 1, 0])
    eta = np.array([family.link(mean) for mean in means])

    def change(y, part):
        below, above = (family.derivatives(y, eta + step)[part] for step in (-1e-6, 1e-6))
        return (above - below) / 2e-6

    _, slope, information = family.derivatives(y, eta)
    assert change(y, 0) == pytest.approx(slope, rel=1e-6, abs=1e-7)
    # The slope is linear in the outcome, so its expected change is its change at the mean.
    assert change(means, 1) == pytest.approx(information, rel=1e-6)
    assert family.derivatives(means, eta)[0] == pytest.approx(0, abs=1e-12)
    assert np.isfinite(family.derivatives(y, np.array([-1e6, -50, 0, 50, 1e6]))).all()


@pytest.mark.parametrize("link", NegativeBinomial.links)
def test_derivatives_in_theta_numerically(link):
    random = np.random.default_rng(0)
    x, y = np.array([np.ones(50), random.random(50)]), 1.0 * random.negative_binomial(2, 0.4, 50)
    rows = Rows(x, y, None, random.random(50), np.zeros(50, np.uint16), {})
    likelihood, point = NegativeBinomialGlm(NegativeBinomial(link)), np.array([1.2, 0.3, 0.1])

    def at(point):
        return likelihood.derivatives(rows, Parameters(point[:2], point[2:]), True)

    pairs = [(at(point + step), at(point - step)) for step in 1e-5 * np.eye(3)]
    assert [(a.loss - b.loss) / 2e-5 for a, b in pairs] == pytest.approx(at(point).gradient)
    curvature = (pairs[2][0].gradient[2] - pairs[2][1].gradient[2]) / 2e-5
    assert curvature == pytest.approx(at(point).hessian[2, 2])


@pytest.mark.sampled
@pytest.mark.parametrize("method", ["newton", "admm"])
@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_the_pooled_fit(family, link, method):
    table = outcomes(family)
    result = fit(by_rows(table), FORMULA, method, family=family, link=link, weights="weight")
    theirs = oracle(table, family, link, result.theta, var_weights="weight")
    assert_same_fit(result, theirs, rtol=1e-5)
    assert result.null_deviance == pytest.approx(theirs.null_deviance)
    assert result.rounds <= 30
    if family == "binomial":
        errors = (theirs.fittedvalues.to_numpy() - table["y"].to_numpy()) ** 2
        assert result.validation.brier == pytest.approx(np.average(errors, weights=table["weight"]))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("link", FAMILIES["gamma"].links)
def test_gamma_in_any_unit(link, scale):
    table = outcomes("gamma", scale=scale)
    result = fit(by_rows(table), FORMULA, family="gamma", link=link)
    theirs = oracle(outcomes("gamma", scale=1), "gamma", link)
    assert result.dispersion == pytest.approx(theirs.scale)
    assert Result(result).tvalues["age"] == pytest.approx(theirs.tvalues["age"], rel=1e-5)
    shape = len(table) / theirs.deviance  # as R's Gamma()$aic has it
    densities = stats.gamma.logpdf(table["y"], shape, scale=scale * theirs.fittedvalues / shape)
    assert result.aic == pytest.approx(8 - 2 * densities.sum())


def test_theta_maximises_the_likelihood(tmp_path):
    table = outcomes("negative_binomial")
    sites, options = (
        contexts(tmp_path, by_rows(table)),
        {"family": "negative_binomial", "offset": "exposure"},
    )
    result, smaller = (run_job(fit_job(f, **options), sites).fit for f in (FORMULA, "y ~ age"))
    theirs = oracle(table, "negative_binomial", "log", result.theta, offset="exposure")
    assert_same_fit(result, theirs, rtol=1e-5)

    def loss(theta):
        return -stats.nbinom.logpmf(table["y"], theta, theta / (theta + theirs.fittedvalues)).sum()

    best = optimize.minimize_scalar(loss, (1, 3), tol=1e-12)
    curvature = (loss(best.x + 1e-3) - 2 * best.fun + loss(best.x - 1e-3)) / 1e-6
    assert result.theta == pytest.approx(best.x, rel=1e-6)
    assert result.theta_std_error == pytest.approx(curvature**-0.5, rel=1e-4)
    assert (result.aic, Result(result).llf) == pytest.approx((2 * best.fun + 8, -best.fun))
    assert result.null_deviance == pytest.approx(theirs.null_deviance)

    test = Result(result).compare(Result(smaller))
    assert test.statistic == pytest.approx(2 * (-best.fun - Result(smaller).llf))


def test_counts_that_vary_too_little_give_the_poisson_fit_and_say_so():
    table = people().with_columns(y=np.random.default_rng(1).binomial(6, 0.5, 600))
    result = fit(by_rows(table), FORMULA, family="negative_binomial")
    assert_same_fit(result, oracle(table, "poisson", "log"))
    assert "Theta is infinite" in str(Result(result))
    assert Result(result).to_dict()["theta"] is None


@pytest.mark.parametrize("method", ["newton", pytest.param("admm", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "log"), ("binomial", "identity"), ("poisson", "identity")]
)
def test_a_fit_at_the_edge_says_so(family, link, method):
    table, random = people(), np.random.default_rng(1)
    risk = 1 / (1 + np.exp((45 - table["age"].to_numpy()) / 3))
    y = 1 * (random.random(600) < risk) if family == "binomial" else random.poisson(5 * risk**4)
    tables = by_rows(table.with_columns(y=y))
    result = Result(fit(tables, "y ~ age + dose", method, family=family, link=link))
    assert "at the edge" in str(result) and [each["kind"] for each in result.held] == ["edge"]

    # At a constrained minimum, the gradient is a positive mixture of the rows at the edge.
    x = np.column_stack([np.ones(600), table["age", "dose"].to_numpy()])
    eta = x @ result.params.to_numpy()
    mean, top = np.exp(eta) if link == "log" else eta, 1 if family == "binomial" else np.inf
    assert mean.min() > 0 and mean.max() < top
    slope = (mean - y) / (mean * (1 - mean / top)) * (mean if link == "log" else 1)
    inwards = np.vstack([x[(mean < 1e-6) & (link != "log")], -x[mean > top - 1e-6]])
    assert optimize.nnls(inwards.T, slope @ x)[1] < 1e-5 * np.linalg.norm(slope @ x)

    observed = (1 - y) * mean / (1 - mean) ** 2 if link == "log" else y / mean**2
    observed += (1 - y) / (1 - mean) ** 2 * ((family, link) == ("binomial", "identity"))
    errors = np.diag(np.linalg.inv(x.T * observed @ x)) ** 0.5
    assert result.bse.to_numpy() == pytest.approx(errors, rel=0.1)


@pytest.mark.parametrize("link", ["probit", "cloglog", "log"])
def test_separation_under_other_links(link):
    table = outcomes("binomial").with_columns(y=pl.col("y") * (pl.col("arm") != "c"))
    error = refusal(fit, by_rows(table), "y ~ age + arm", link=link)
    assert (error.reason, "arm[T.c]" in error.message) == ("separation", True)
    assert ("--firth" in error.message) == (link != "log")


@pytest.mark.parametrize(("link", "name"), [("probit", None), ("log", "risk ratio")])
def test_a_saved_model_keeps_its_link(tmp_path, link, name):
    from fedglm import load

    table = outcomes("binomial")
    Result(fit(by_rows(table), FORMULA, link=link)).save(tmp_path / "model.json")
    model, theirs = load(tmp_path / "model.json"), oracle(table, "binomial", link)
    assert model.predict(table).to_numpy() == pytest.approx(theirs.fittedvalues, rel=1e-6)
    assert model.aic == pytest.approx(theirs.aic)
    assert (model.to_dict()["link"], model.to_dict()["ratio_name"]) == (link, name)
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"{link} link" in page
    assert "odds" not in page.lower()
    logistic = Result(fit(by_rows(table), "y ~ age"))
    assert "link" in refusal(model.compare, logistic).message


def test_the_default_link_may_be_named():
    tables = by_rows(people())
    assert estimates(fit(tables, FORMULA, link="logit")) == estimates(fit(tables, FORMULA))


@pytest.mark.parametrize("option", [{"link": "probit"}, {"firth": True}, {"cluster": "stage"}])
def test_linked_columns_name_a_method_that_can(option):
    tables = by_columns(people(), ["y", "age"], ["sex", "stage"])
    error = refusal(fit, tables, FORMULA, id="id", **option)
    assert (error.reason, "newton" in error.message) == ("unsupported", True)


def test_what_does_not_suit_the_family():
    tables = by_rows(people())
    assert "log, identity" in refusal(fit, tables, FORMULA, family="poisson", link="probit").message
    assert "positive" in refusal(fit, tables, FORMULA, family="gamma").message
    negative = by_rows(outcomes("gaussian").with_columns(-pl.col("y")))
    assert "positive" in refusal(fit, negative, FORMULA, family="gaussian", link="log").message


def test_a_skewed_gamma_outcome_under_the_identity_link():
    table = people().with_columns(y=np.random.default_rng(1).gamma(0.2, 5000, 600))
    result = fit(by_rows(table), FORMULA, family="gamma", link="identity")
    assert_same_fit(result, oracle(table, "gamma", "identity"), rtol=1e-5)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_theta_is_estimated_under_a_penalty_however_wide_the_model(penalty, monkeypatch):
    monkeypatch.setattr("fedglm.coordinator.tasks.admm.fit.WIDEST_HESSIAN", 1)
    tables, options = by_rows(outcomes("negative_binomial")), {"family": "negative_binomial"}
    result = fit(tables, FORMULA, "admm", **options, **{penalty: 1e9})
    assert result.theta == pytest.approx(fit(tables, "y ~ 1", **options).theta, rel=1e-5)


@pytest.mark.parametrize("method", ["newton", pytest.param("admm", marks=pytest.mark.slow)])
def test_a_very_skewed_gamma_outcome_under_the_identity_link(method):
    random = np.random.default_rng(13)
    x = random.exponential(size=(100, 4))
    y = random.gamma(0.3, (0.2 + x.sum(axis=1) ** 2) / 0.3)
    table = pl.DataFrame({"y": y} | {f"x{j}": x[:, j] for j in range(4)})
    result = Result(fit(by_rows(table), "y ~ .", method, family="gamma", link="identity"))
    x = np.column_stack([np.ones(100), x])
    mean = x @ result.params.to_numpy()
    score, information = (y - mean) / mean**2 @ x, x.T / mean**2 @ x
    assert mean.min() > 0 and score @ np.linalg.solve(information, score) < 1e-6
    variances = np.diag(np.linalg.inv(information)) * np.sum((y / mean - 1) ** 2) / 95
    assert result.bse.to_numpy() == pytest.approx(variances**0.5, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_fisher_scoring_goes_on_until_the_estimates_have_their_digits(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(3, 1, 240)
    y = random.poisson(random.gamma(2, (1 + x / 4) / 2))
    table = pl.DataFrame({"x": x, "y": y})
    result = Result(fit(by_rows(table), "y ~ x", family="poisson", link="identity"))
    design = np.column_stack([np.ones(240), x])
    mean = design @ result.params.to_numpy()
    left = np.linalg.solve(design.T * (y / mean**2) @ design, (y / mean - 1) @ design)
    assert left / result.bse.to_numpy() == pytest.approx(0, abs=3e-7)
