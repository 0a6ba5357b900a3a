"""Rescaled, shifted and contaminated columns give the right fit, or fail by a true name."""

import numpy as np
import pytest
from inmemory import estimates, fit, std_errors
from methods.awkward import KINDS, awkward, precise_fit
from peer.neighbours import Neighbours, results
from samples import by_columns, by_rows

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import NO_RULES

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
    if l2:  # a penalty keeps every column, and every estimate finite
        case.aliased, case.separated_by = [], ""
    try:
        result = run(case, method, l2, folder)
    except FedglmError as error:
        if error.reason == "too_large" and is_past_a_limit(case, method):
            return
        assert (error.reason, bool(case.separated_by)) == ("separation", True), error.message
        assert f"by '{case.separated_by}', so" in error.message
        return
    assert result.converged and not case.separated_by
    assert [term for term, value in estimates(result).items() if value is None] == case.aliased
    found = np.array([value for value in estimates(result).values() if value is not None])
    beta, errors, deviance = precise_fit(case, found, l2)
    tolerance = 1e-4 if method == "sealed" else 1e-5
    assert np.all(np.abs(found - beta) <= tolerance * np.maximum(errors, 1e-9 * np.abs(beta)))
    assert result.deviance == pytest.approx(deviance, rel=tolerance / 10, abs=0)
    if not l2:
        assert list(std_errors(result).values()) == pytest.approx(errors, rel=10 * tolerance, abs=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "family", "l2"), SETTINGS)
def test_awkward_columns(kind, method, family, l2, tmp_path):
    check(kind, SETTINGS.index((method, family, l2)), method, family, l2, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [8, 9])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "family", "l2"), SETTINGS + MORE_SETTINGS)
def test_more_awkward_columns(kind, seed, method, family, l2, tmp_path):
    check(kind, seed, method, family, l2, tmp_path)
