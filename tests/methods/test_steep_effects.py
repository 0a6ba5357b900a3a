"""Steep effects can throw the rounds of ADMM far out. Each method must still find the minimum."""

import numpy as np
import pytest
from inmemory import fit
from peer.neighbours import Neighbours, results
from samples import by_rows, people
from scipy.special import expit

from fedglm.common.model.families import FAMILIES
from fedglm.common.protocol.rules import NO_RULES

FORMULA = "y ~ age + dose"
PAIRS = [(name, link) for name in FAMILIES if name != "cox" for link in FAMILIES[name].links]
PAIRS.remove(("negative_binomial", "identity"))  # whose fits at the edge are refused
SLOW = [pytest.param(*pair, 3, marks=pytest.mark.slow) for pair in PAIRS]


def steep(family, seed):
    table, random = people(), np.random.default_rng(seed)
    risk = expit((table["age"].to_numpy() - 45) / 3)
    y = {
        "binomial": 1 * (random.random(600) < risk),
        "poisson": random.poisson(5 * risk**4),
        "negative_binomial": random.poisson(random.gamma(2, 3 * risk**4)),
        "gaussian": random.normal(1 + 10 * risk, 0.3),
        "gamma": random.gamma(2, 0.1 + 10 * risk),
    }
    return by_rows(table.with_columns(y=y[family]))


@pytest.mark.sampled
@pytest.mark.parametrize("method", ["admm", "peer"])
@pytest.mark.parametrize(("family", "link", "seed"), [("binomial", "log", 2), *SLOW])
def test_rounds_that_stall_do_not_change_the_fit(family, link, seed, method, tmp_path):
    tables, options = steep(family, seed), {"family": family, "link": link}
    if method == "peer":
        peers = Neighbours(tmp_path, dict(zip("abc", tables, strict=True)), rules=NO_RULES)
        result = results(peers.fit(FORMULA, **options))[0]
    else:
        result = fit(tables, FORMULA, method, **options)
    assert result.deviance == pytest.approx(fit(tables, FORMULA, "newton", **options).deviance)
