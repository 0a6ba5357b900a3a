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
