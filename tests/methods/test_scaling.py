"""Rescaled, shifted and contaminated columns give the right fit, or fail by a true name."""

import numpy as np
import pytest
from inmemory import estimates, fit, std_errors
from methods.awkward import KINDS, awkward, precise_fit
from peer.neighbours import Neighbours, results
from samples import by_columns, by_rows

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import NO_RULES
from fedglm.protos.disclosure_pb2 import Concern

# A method, a family and a ridge penalty.
SETTINGS = [
    ("newton", "binomial", 0),
    ("newton", "binomial", 2),
    ("newton", "poisson", 0),
    ("newton", "gaussian", 0),
    ("admm", "binomial", 0),
    ("peer", "binomial", 0),
    ("gram", "binomial", 2),
    ("sealed", "binomial", 0),
]
MORE_SETTINGS = [
    *((method, family, 0) for method in ("admm", "peer") for family in ("poisson", "gaussian")),
    *((method, "binomial", 2) for method in ("admm", "peer", "sealed")),
]


def run(case, method, l2, folder):
    options = {"family": case.family, "l2": l2}
    if method == "peer":
        tables = dict(zip("abc", by_rows(case.table), strict=True))
        # Among peers the rules apply to each site, and these would be allowed few Hessians.
        return results(Neighbours(folder, tables, rules=NO_RULES).fit(case.formula, **options))[0]
    if method in ("gram", "sealed"):
        first = [name for name in case.columns if name.startswith("a")]
        rest = [name for name in case.columns if name not in first]
        tables = by_columns(case.table, first, ["y", *rest])
        return fit(tables, case.formula, method, id="id", **options)
    return fit(by_rows(case.table), case.formula, method, **options)


def is_past_a_limit(case, method):
    """Those that docs/limits.md states."""
    return case.extreme > {"sealed": 1e2, "gram": 1e10}.get(method, np.inf)


def check(kind, seed, method, family, l2, folder):
    case = awkward(kind, seed, family)
    separated = case.separated_by
    if l2:  # a penalty keeps every column, and every estimate finite
        case.aliased, case.separated_by = [], ""
    try:
        result = run(case, method, l2, folder)
    except FedglmError as error:
        if error.reason == "too_large" and is_past_a_limit(case, method):
            return
        if method == "sealed" and l2 and separated and "too weak" in error.message:
            return
        assert (error.reason, bool(case.separated_by)) == ("separation", True), error.message
        assert f"by '{case.separated_by}', so" in error.message
        return
    assert_right(result, case, l2, tolerance=1e-4 if method == "sealed" else 1e-5)


def assert_right(result, case, l2=0, tolerance=1e-5):
    """`tolerance` is in standard errors."""
    assert result.converged and not case.separated_by
    assert [term for term, value in estimates(result).items() if value is None] == case.aliased
    found = np.array([value for value in estimates(result).values() if value is not None])
    beta, errors, deviance = precise_fit(case, found, l2)
    assert np.all(np.abs(found - beta) <= tolerance * np.maximum(errors, 1e-9 * np.abs(beta)))
    assert result.deviance == pytest.approx(deviance, rel=tolerance / 10, abs=0)
    if not l2:
        assert list(std_errors(result).values()) == pytest.approx(errors, rel=10 * tolerance, abs=0)


@pytest.mark.sampled
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "family", "l2"), SETTINGS)
def test_awkward_columns(kind, method, family, l2, tmp_path):
    check(kind, SETTINGS.index((method, family, l2)), method, family, l2, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [202])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "family", "l2"), SETTINGS + MORE_SETTINGS)
def test_more_awkward_columns(kind, seed, method, family, l2, tmp_path):
    check(kind, seed, method, family, l2, tmp_path)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("kind", "seed", "method", "family", "l2"),
    [
        ("separated", 13, "newton", "binomial", 0),  # the huge value is in a separated row
        ("separated", 39, "newton", "poisson", 0),
        ("separated", 17, "newton", "binomial", 0),  # rounding balances the separated rows' pull
        ("separated", 200, "peer", "poisson", 0),  # no mask rounds a vanished weight to zero
        ("huge", 37, "newton", "binomial", 0),  # the solver gives up, far from the minimum
        ("code", 21, "newton", "binomial", 2),
        ("code", 18, "gram", "binomial", 2),  # the dual's system is singular
    ],
)
def test_the_hardest_seeds(kind, seed, method, family, l2, tmp_path):
    check(kind, seed, method, family, l2, tmp_path)


def labels_sent(result):
    return {sent.kind for sent in result.traffic}


def test_only_columns_in_doubt_cost_a_second_pass():
    case = awkward("cubic", 0)
    assert "refined_products" in labels_sent(fit(by_rows(case.table), case.formula))
    assert "refined_products" not in labels_sent(fit(by_rows(case.table), "y ~ a + a2 + b"))


def test_an_alias_among_nearly_aliased_columns_is_the_later_one():
    case = awkward("cubic", 1)
    case.columns["centred"], case.aliased = (case.columns["a"] - 2000) ** 2, ["centred"]
    assert_right(fit(by_rows(case.table), case.formula), case)


@pytest.mark.parametrize("method", ["newton", "admm"])
@pytest.mark.parametrize(
    ("shift", "scale"), [(1e12, 1e10), (1e12, 1e3), (0, 1e-16), (1e-16, 1e-18)]
)
def test_a_gaussian_outcome_of_any_size(method, shift, scale):
    case = awkward("units", 0, "gaussian")
    case.y = shift + scale * (case.y - case.y.mean()) / case.y.std()
    assert_right(fit(by_rows(case.table), case.formula, method, family="gaussian"), case)


@pytest.mark.parametrize("kind", ["cubic", "huge"])
def test_robust_errors_and_validation_follow_a_change_of_columns(kind):
    case = awkward(kind, 2)
    result = fit(by_rows(case.table), case.formula, robust=True)
    x = case.design
    chance = (1 + np.tanh(x @ list(estimates(result).values()) / 2)) / 2
    weights = np.sqrt(chance * (1 - chance))
    lengths = np.linalg.norm(x.T * weights, axis=1)
    factor = np.linalg.qr(x / lengths * weights[:, None], mode="r")
    influence = np.linalg.solve(
        factor, np.linalg.solve(factor.T, (x / lengths).T * (case.y - chance))
    )
    errors = np.linalg.norm(influence, axis=1) / lengths
    assert list(std_errors(result).values()) == pytest.approx(errors, rel=1e-4, abs=0)
    assert result.validation.brier == pytest.approx(np.mean((case.y - chance) ** 2), rel=1e-6)


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_lasso_with_one_huge_value(sign):
    case = awkward("units", 0)
    case.columns = {name: values / values.std() for name, values in case.columns.items()}
    case.columns["a"][0] = sign * 1e12
    beta = np.array(list(estimates(fit(by_rows(case.table), case.formula, l1=3)).values()))
    x = case.design
    pull = x.T @ (case.y - np.exp(-np.logaddexp(0, -x @ beta)))
    assert beta[1:3].all()
    assert pull[1:3] == pytest.approx(3 * np.sign(beta[1:3]), abs=0.02)


def test_an_extreme_value_is_told_from_separation_beyond_the_allowance():
    case = awkward("units", 0)
    case.columns["a"][0] *= 1e15
    case.columns["rare"] = np.isin(np.arange(len(case.y)), range(10, 15)) * 1.0
    case.y[10:15] = 0, 1, 0, 1, 0
    result = fit(by_rows(case.table), case.formula)
    assert Concern(kind=Concern.MATRICES) in result.held
    unlimited = fit(by_rows(case.table), case.formula, rules=NO_RULES)
    assert estimates(result) == pytest.approx(estimates(unlimited), rel=1e-5)
