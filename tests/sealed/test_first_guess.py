"""The start that is worked out from the moments: it saves passes, and never moves the answer."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sealed.test_fits import assert_agrees, fit, ridge

from fedglm.common.protocol.rules import NO_RULES
from fedglm.coordinator.tasks.first_guess import NormalLoss
from fedglm.coordinator.tasks.sealed import search as sealed

HELD = ["x0 x1 y", "x2 x3"]
COLUMNS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, shape),
    "rare levels": lambda rng, shape: rng.binomial(1, 0.04, shape) * 1.0,
}


def table_of(kind, rows, strength, intercept):
    rng = np.random.default_rng(rows)
    x = COLUMNS[kind](rng, (rows, 4))
    table = pd.DataFrame(x, columns=[f"x{j}" for j in range(4)])
    return table.assign(y=rng.binomial(1, expit(intercept + strength * x @ [1, -0.4, 0.6, 0.2])))


def test_the_derivatives_are_those_of_the_loss():
    gram = 100 * np.array([[1, 0, 0], [0, 1, 0.5], [0, 0.5, 1]])
    loss, beta = NormalLoss(100, gram, np.array([20.0, -10, 5])), np.array([-1, 2, 0.5])

    def at(point):
        return asyncio.run(loss.evaluate(point, hessian=True))

    for axis, step in enumerate(1e-5 * np.eye(3)):
        above, below = at(beta + step), at(beta - step)
        assert (above.loss - below.loss) / 2e-5 == pytest.approx(at(beta).gradient[axis], abs=1e-6)
        bend = (above.gradient - below.gradient) / 2e-5
        assert bend == pytest.approx(at(beta).hessian[axis], abs=1e-6)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize(("strength", "intercept"), [(0.5, 0), (3, -3)])
def test_columns_far_from_normal_get_the_pooled_answer(kind, strength, intercept):
    table = table_of(kind, 1500, strength, intercept)
    assert_agrees(fit(table, HELD, rules=NO_RULES), table)
    estimates = [each.estimate for each in fit(table, HELD, l2=1.0, rules=NO_RULES).coefficients]
    assert estimates == pytest.approx(ridge(table.to_numpy()[:, :-1], table.y, 1.0), abs=1e-5)


def test_it_saves_rounds_on_normal_columns(monkeypatch):
    async def no_guess(*_):
        return None

    table = table_of("normal", 5000, 1.5, -1)
    rounds = fit(table, HELD).rounds
    monkeypatch.setattr(sealed, "first_guess", no_guess)
    assert rounds <= fit(table, HELD).rounds - 2
