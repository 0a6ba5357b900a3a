"""An AUC is within 0.005 of the exact one, or is left out."""

import numpy as np
import polars as pl
import pytest
from inmemory import estimates, fit
from samples import by_rows
from sklearn.metrics import roc_auc_score

SEEDS = [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 60))]


def found_and_exact(seed, rows, sites, terms, base=0.0):
    random = np.random.default_rng(seed)
    site = np.arange(rows) * sites // rows
    columns = {
        "x": random.normal(size=rows),
        "age": random.normal(55, 9, rows).round(),
        "sex": random.integers(0, 2, rows) * 1.0,
        "stage": random.integers(0, 3, rows) * 1.0,
    }
    eta = base + columns["x"] + (columns["age"] - 55) / 20 + columns["sex"] - columns["stage"] / 2
    y = random.random(rows) < 1 / (1 + np.exp(-eta - random.normal(0, 0.6, sites)[site]))
    table = pl.DataFrame({"y": y * 1, **columns})
    result = fit([table.filter(site == each) for each in range(sites)], "y ~ " + " + ".join(terms))
    design = [columns[term] for term in terms if term in columns]
    design += [site == each for each in range(1, sites) if "site()" in terms]
    scores = list(estimates(result).values())[1:] @ np.array(design)
    found = result.validation.auc if result.validation.HasField("auc") else None
    return found, roc_auc_score(y, scores.round(10))


@pytest.mark.parametrize(
    ("sites", "terms"),
    [
        (3, ["x", "age"]),
        (2, ["x", "age"]),
        (4, ["age", "site()"]),
        (3, ["sex"]),
        (2, ["sex", "stage"]),
        (3, ["sex", "site()"]),
    ],
)
def test_ordinary_fits_have_one(sites, terms):
    found, exact = found_and_exact(0, 1200, sites, terms)
    assert found == pytest.approx(exact, abs=0.005)


def test_a_few_wide_bins_give_none():
    random = np.random.default_rng(0)
    table = pl.DataFrame({"x": random.normal(size=45), "y": random.integers(0, 2, 45)})
    validation = fit(by_rows(table), "y ~ x").validation
    assert validation.bins and not validation.HasField("auc")


@pytest.mark.parametrize("seed", SEEDS)
def test_any_that_is_given_is_close(seed):
    random = np.random.default_rng(seed)
    terms = [term for term in ("x", "age", "sex", "stage", "site()") if random.random() < 0.5]
    rows, sites = int(random.integers(300, 1500)), int(random.integers(2, 5))
    found, exact = found_and_exact(seed, rows, sites, terms or ["age"], -random.random())
    assert found is None or found == pytest.approx(exact, abs=0.005)
