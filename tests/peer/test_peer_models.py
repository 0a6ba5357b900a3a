"""Every link, family and kind of standard error among peers, beside a coordinator's fit."""

import inmemory
import numpy as np
import polars as pl
import pytest
from inmemory import estimates, std_errors
from peer.neighbours import Neighbours, results
from samples import by_rows, people

from fedglm.common.model.families import FAMILIES

FORMULA = "y ~ age + sex"
GLMS = [name for name in FAMILIES if name != "cox"]
MODELS = [
    *({"family": name, "link": link} for name in GLMS for link in FAMILIES[name].links),
    {"firth": True},
    {"cluster": "patient"},
    {"cluster": "site()"},
]


@pytest.mark.sampled
@pytest.mark.parametrize("options", MODELS, ids=str)
def test_peers_end_at_the_coordinators_fit(tmp_path, options):
    random = np.random.default_rng(1)
    counts = random.poisson(random.gamma(2, 2, 600))
    y = {"binomial": 1 * (counts > 4), "gamma": 1000 * counts + 1}
    table = people().with_columns(
        y=y.get(options.get("family", "binomial"), counts), patient=random.integers(60, size=600)
    )
    expected = inmemory.fit(by_rows(table), FORMULA, **options)
    for fit in results(Neighbours(tmp_path, by_rows(table)).fit(FORMULA, **options)):
        assert estimates(fit) == pytest.approx(estimates(expected), rel=1e-5)
        assert std_errors(fit) == pytest.approx(std_errors(expected), rel=1e-5)
        assert (fit.aic, fit.theta) == pytest.approx((expected.aic, expected.theta))


def test_peers_say_that_a_fit_is_at_the_edge(tmp_path):
    table = people().with_columns(y=pl.col("y") | (pl.col("age") > 52).cast(int))
    for fit in results(Neighbours(tmp_path, by_rows(table)).fit(FORMULA, link="log")):
        assert fit.at_edge


@pytest.mark.sampled
@pytest.mark.parametrize(
    "formula",
    [
        "I(dose > 1) ~ I(age / 10) + log(weight + 1) + offset(exposure / 2)",
        "y ~ arm * ns(age, knots=[50], boundary=[30, 70])",
        "Surv(weight * 7, y == 1) ~ arm + ns(age, 3) + I(dose > 1) + strata(site())",
    ],
)
def test_peers_take_expressions_and_a_cohort(tmp_path, formula):
    expected = inmemory.fit(by_rows(people()), formula, where="age >= 35")
    for fit in results(Neighbours(tmp_path, by_rows(people())).fit(formula, where="age >= 35")):
        assert fit.n == expected.n < 600
        assert estimates(fit) == pytest.approx(estimates(expected), rel=1e-5)
        assert std_errors(fit) == pytest.approx(std_errors(expected), rel=1e-5)
