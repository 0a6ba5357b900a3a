"""Separation is named, with its terms, and is never confused with large linear predictors."""

import numpy as np
import polars as pl
import pytest
from inmemory import estimates, fit
from samples import by_rows, people, refusal

both_methods = pytest.mark.parametrize("method", ["newton", "admm"])
ROW = pl.int_range(pl.len())


@both_methods
def test_complete_separation(method):
    table = people().with_columns(y=(pl.col("age") + 10 * pl.col("dose") > 60) * 1)
    error = refusal(fit, by_rows(table), "y ~ age + dose", method)
    assert error.reason == "separation"
    assert all(word in error.message for word in ("'age'", "'dose'", "--l2"))
    assert fit(by_rows(table), "y ~ age + dose", method, l2=1).converged


@pytest.mark.sampled
@both_methods
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("group", "n"), [(5, 300), (5, 20_000), (7, 1000), (80, 1000)])
def test_a_level_with_no_events(method, family, group, n):
    """A group of five allows two Hessians, so the search has only gradients to go on."""
    table = people(group, n, family).with_columns(
        arm=pl.when(group > ROW).then(pl.lit("rare")).otherwise("arm"),
        y=pl.col("y") * (group <= ROW),
    )
    error = refusal(fit, by_rows(table), "y ~ age + sex + arm + dose", method, family=family)
    assert error.reason == "separation"
    assert "by 'arm[T.rare]', so" in error.message


@both_methods
def test_ties_on_the_boundary_with_weights_and_an_offset(method):
    table = people(1).with_columns(
        y=pl.when(pl.col("stage") == 2).then("y").otherwise((pl.col("stage") == 3) * 1)
    )
    formula = "y ~ age + stage"
    error = refusal(fit, by_rows(table), formula, method, weights="weight", offset="exposure")
    assert error.reason == "separation"
    assert "by 'stage', so" in error.message


@pytest.mark.sampled
@both_methods
@pytest.mark.parametrize("kind", ["heavy tail", "sentinel", "one overlap", "small group"])
def test_finite_fits_near_separation(method, kind):
    random = np.random.default_rng(3)
    x, z = random.normal(size=(2, 900))
    if kind == "heavy tail":
        x = random.lognormal(0, 2.2, 900) - 1
    if kind == "sentinel":
        x[0] = 999_999
    y = (random.random(900) < (1 + np.tanh(x / 2)) / 2).astype(int)
    if kind == "one overlap":
        y = (x > 0).astype(int)
        y[np.argsort(np.abs(x - 0.3))[0]] = 0
    if kind == "small group":
        z, y[:5] = (np.arange(900) < 5) * 1.0, [1, 0, 0, 0, 0]
    result = fit(by_rows(pl.DataFrame({"x": x, "z": z, "y": y})), "y ~ x + z", method)

    design = np.column_stack([np.ones(900), x, z])
    eta = design @ list(estimates(result).values())
    chance = (1 + np.tanh(eta / 2)) / 2
    hessian = (design.T * chance * (1 - chance)) @ design
    assert kind == "small group" or np.abs(eta).max() > 100
    assert np.linalg.solve(hessian, design.T @ (y - chance)) == pytest.approx(0, abs=1e-7)
    assert np.reshape(result.covariance, (3, 3)) == pytest.approx(np.linalg.inv(hessian), rel=1e-5)
