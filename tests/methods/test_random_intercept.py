"""A random intercept, against brute-force integrals, statsmodels and figures from R's lme4."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from dependent import check_derivatives, fit, fits, people
from pytest import approx
from scipy import special, stats

from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.likelihood import Parameters
from fedglm.common.likelihoods.random_intercept import RandomIntercept
from fedglm.common.model.design import Rows
from fedglm.common.model.families import family_named
from fedglm.common.tables.chunks import Chunks

PEOPLE = people()
FORMULA = "y ~ x + (1 | ward)"
# The intercept and the slope, their standard errors and the SD. glmer had nAGQ = 25.
LME4 = [
    (FORMULA, {}, [-0.584220, 0.614437, 0.202375, 0.119424, 0.982593]),
    (FORMULA, {"link": "probit"}, [-0.348326, 0.367954, 0.120036, 0.0699655, 0.587391]),
    (FORMULA, {"link": "cloglog"}, [-0.860559, 0.461914, 0.154704, 0.0848602, 0.723649]),
    (
        "count ~ x + offset(o) + (1 | ward)",
        {"family": "poisson"},
        [0.0949272, 0.431009, 0.176411, 0.0310792, 1.005237],
    ),
    (
        "level ~ x + offset(o) + (1 | ward)",
        {"family": "gaussian", "weights": "w"},
        [0.0727348, 0.434618, 0.160481, 0.0512064, 0.912911],
    ),
]


def clusters(table):
    return (100 * table["site"] + table["ward"]).to_numpy()


def arranged(table, family, link, outcome):
    likelihood = RandomIntercept(family_named(family, link))
    x, y = np.vstack([np.ones(len(table)), table["x"]]), table[outcome].cast(float).to_numpy()
    rows = Rows(x, y, table["o"].to_numpy(), None, np.zeros(len(y)), {}, clusters(table))
    return likelihood, list(likelihood.arranged(Chunks([rows])))


@pytest.mark.parametrize(("formula", "options", "expected"), LME4)
def test_equals_lme4(formula, options, expected):
    ours = fit(PEOPLE, formula, **options)
    assert [*ours.params, *ours.bse, ours.random_std_dev] == approx(expected, rel=2e-5, abs=2e-6)
    assert (ours.clusters, ours.formula) == (36, formula) and ours.rounds <= 15


@pytest.mark.parametrize(("rows", "wards"), [(200, 30), (600, 2), (3000, 1)])
@pytest.mark.parametrize("std_dev", [0.4, 1.9, 4.0])
@pytest.mark.parametrize(("family", "outcome"), [("binomial", "y"), ("poisson", "count")])
def test_the_quadrature_equals_a_fine_grid(rows, wards, std_dev, family, outcome):
    table = people(rows, wards=wards)
    likelihood, chunks = arranged(table, family, "", outcome)
    at = Parameters(np.array([-0.3, 0.5]), np.array([std_dev]))
    ours = sum(likelihood.statistics(chunk, at, 0.0).aic_sum for chunk in chunks) / -2
    # Small clusters have wide posteriors, and large ones narrow.
    expected, grid = 0.0, np.linspace(-1, 1, 1000) * {30: 7 * std_dev, 2: 8, 1: 3}[wards]
    for cluster in table.partition_by("site", "ward"):
        y, eta = cluster[outcome].to_numpy(), (0.5 * cluster["x"] + cluster["o"] - 0.3).to_numpy()
        eta = eta + grid[:, None]
        logs = y * eta - (np.logaddexp(0, eta) if family == "binomial" else np.exp(eta))
        logs = logs.sum(axis=1) - special.gammaln(y + 1).sum() + stats.norm.logpdf(grid, 0, std_dev)
        expected += special.logsumexp(logs) + np.log(grid[1] - grid[0])
    assert ours == approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "link", "outcome"),
    [
        *(("binomial", link, "y") for link in ("logit", "probit", "cloglog")),
        ("poisson", "", "count"),
    ],
)
@pytest.mark.parametrize("std_dev", [0.0, 0.8])
def test_derivatives(family, link, outcome, std_dev):
    likelihood, chunks = arranged(PEOPLE, family, link, outcome)
    check_derivatives(likelihood, chunks, np.array([-0.2, 0.4, std_dev]), extras=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_gaussian_fit_is_by_reml(seed):
    table = people(seed=seed)
    ours = fit(table, "level ~ x + stage + (1 | ward)", family="gaussian")
    x = sm.add_constant(table["x", "stage"].to_numpy())
    theirs = sm.MixedLM(table["level"].to_numpy(), x, clusters(table)).fit(gtol=1e-7)
    between = theirs.cov_re[0, 0]
    assert list(ours.params) == approx(theirs.fe_params, abs=1e-5)
    assert (ours.llf, ours.scale) == approx((theirs.llf, theirs.scale), rel=1e-5)
    assert ours.intraclass_correlation == approx(between / (between + theirs.scale), rel=1e-4)


def test_what_the_standard_deviation_means():
    ours = fit(PEOPLE, FORMULA)
    assert ours.llf == approx(-274.921319)
    assert ours.intraclass_correlation == approx(0.96549 / (0.96549 + 3.28987), rel=1e-4)
    pairs = np.random.default_rng(0).normal(0, ours.random_std_dev, (2, 400_000))
    assert ours.median_ratio == approx(np.exp(np.median(abs(pairs[0] - pairs[1]))), rel=0.01)


@pytest.mark.parametrize(
    ("outcome", "family"), [("y", "binomial"), ("count", "poisson"), ("level", "gaussian")]
)
def test_sites_that_are_alike_have_a_standard_deviation_of_zero(outcome, family):
    table = pl.concat([PEOPLE.with_columns(site=site) for site in range(3)])
    ours = fit(table, f"{outcome} ~ x + (1 | site())", family=family)
    plain = fit(table, f"{outcome} ~ x", family=family)
    assert ours.random_std_dev == 0 and "singular" in ours.summary()
    assert [*ours.params, *ours.bse] == approx([*plain.params, *plain.bse], rel=1e-6)


@pytest.mark.parametrize(("outcome", "family"), [("count", "poisson"), ("level", "gaussian")])
def test_a_small_group_has_enough_hessians(outcome, family):
    table = PEOPLE.with_columns(rare=(pl.int_range(pl.len()) % 75 == 0).cast(int))
    assert fit(table, f"{outcome} ~ x + rare + (1 | ward)", family=family).rounds <= 30


def test_a_site_without_rows_is_no_cluster():
    table = PEOPLE.with_columns(x=pl.when(pl.col("site") > 0).then("x"))
    for formula, family in (FORMULA, "binomial"), ("level ~ x + (1 | ward)", "gaussian"):
        assert fit(table, formula, family=family).clusters == 24


def test_compare(tmp_path):
    mixed, plain, larger = fits(tmp_path, PEOPLE, FORMULA, "y ~ x", FORMULA + " + arm")
    drop = 2 * (mixed.llf - plain.llf)
    assert mixed.compare(plain)[:3] == (
        "boundary",
        approx(drop),
        approx(stats.chi2.sf(drop, 1) / 2),
    )
    assert larger.compare(mixed).statistic == approx(2 * (larger.llf - mixed.llf))
    with pytest.raises(FedglmError, match="not both"):
        larger.compare(plain)
    formulas = "level ~ (1 | ward)", "level ~ x + (1 | ward)"
    one, two = fits(tmp_path, PEOPLE, *formulas, family="gaussian")
    assert two.compare(one)[:2] == ("wald_F", approx(two.tvalues["x"] ** 2))


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x + (x | ward)", {}, "only random effect"),
        ("y ~ x + (1 | ward) + (1 | site())", {}, "only random effect"),
        ("y ~ site() + (1 | site())", {}, "not both"),
        (FORMULA, {"robust": True}, "--robust"),
        (FORMULA, {"l2": 1}, "no penalty"),
        (FORMULA, {"link": "log"}, "--cluster"),
        (FORMULA, {"method": "admm"}, "newton or peer"),
        ("level ~ x + (1 | o)", {"family": "gaussian"}, "one row"),
        ("odd ~ x + (1 | ward)", {}, "hardly varies"),
        ("odd ~ x + (1 | ward)", {"family": "gaussian"}, "no variation within"),
        ("y ~ x + spared + (1 | ward)", {}, "perfectly, in some rows or all, by 'spared'"),
    ],
)
def test_refusals(formula, options, words):
    spared = (pl.col("y") == 0) & (pl.col("o") > 0.2)
    table = PEOPLE.with_columns(odd=pl.col("ward") % 2, spared=spared.cast(int))
    with pytest.raises(FedglmError) as caught:
        fit(table, formula, **options)
    assert words in caught.value.message
