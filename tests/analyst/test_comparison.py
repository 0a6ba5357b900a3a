"""Robust fits are compared by a Wald test, here against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from inmemory import contexts, fit_job, run_job

from fedglm import FedglmError, Result

FAMILIES = {"binomial": sm.families.Binomial(), "gaussian": sm.families.Gaussian()}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(5)
    n = 800
    frame = pd.DataFrame(
        {
            "age": rng.uniform(30, 80, n),
            "dose": rng.lognormal(16, 0.5, n),
            "stage": rng.integers(1, 5, n),
            "arm": rng.choice(["a", "b", "c"], n),
            "w": rng.uniform(1, 9, n),
            "place": np.repeat(["site0", "site1"], n // 2),
        }
    )
    frame["y"] = rng.binomial(1, 1 / (1 + np.exp(2 - 0.03 * frame.age - 0.1 * frame.stage**2)))
    frame["months"] = 12 * frame.age
    return frame


@pytest.fixture(scope="module")
def fit(people, tmp_path_factory):
    tables = [rows.to_dict("list") for _, rows in people.groupby("place")]
    sites = contexts(tmp_path_factory.mktemp("sites"), tables)

    def fit(right, robust=True, **options):
        job = fit_job(f"y ~ {right}", weights="w", robust=robust, **options)
        return Result(run_job(job, sites).fit)

    return fit


# `added` completes `kept` to the larger model, so that statsmodels has only zeros to test.
@pytest.mark.sampled
@pytest.mark.parametrize(
    ("smaller", "larger", "kept", "added", "family"),
    [
        ("age", "age + arm", "age", "arm", "binomial"),
        ("age", "age + arm", "age", "arm", "gaussian"),
        ("Age", "age + months + dose", "age", "dose", "binomial"),
        (
            "dose + stage",
            "dose + C(stage, ref=3)",
            "dose + stage",
            "I(stage == 2) + I(stage == 3)",
            "binomial",
        ),
        (
            "site() + C(arm, merge={'a': ['b']})",
            "arm + site()",
            "place + I(arm == 'c')",
            "I(arm == 'b')",
            "binomial",
        ),
        (
            "C(stage, merge={'late': [2, 3, 4]})",
            "C(stage, merge={'late': [3, 4]})",
            "I(stage > 1)",
            "I(stage > 2)",
            "gaussian",
        ),
        (
            "cut(age, [60])",
            "cut(age, [45, 60, 70])",
            "I(age >= 60)",
            "I(age >= 45) + I(age >= 70)",
            "binomial",
        ),
        (
            "log(age)",
            "0 + arm + arm:log(age)",
            "np.log(age)",
            "arm + arm:np.log(age)",
            "binomial",
        ),
    ],
)
def test_robust_fits_get_the_wald_test(fit, people, smaller, larger, kept, added, family):
    ours = fit(larger, family=family).compare(fit(smaller, family=family))
    theirs = smf.glm(
        f"y ~ {kept} + {added}", people, family=FAMILIES[family], var_weights=people.w
    ).fit(cov_type="HC0", tol=1e-12)
    zeros = ~theirs.params.index.isin(smf.glm(f"y ~ {kept}", people).exog_names)
    use_f = family == "gaussian"
    expected = theirs.wald_test(np.eye(len(zeros))[zeros], use_f=use_f, scalar=True)
    assert (ours.test, ours.df) == ("wald_F" if use_f else "wald", zeros.sum())
    assert ours.statistic == pytest.approx(expected.statistic, rel=1e-5)
    assert ours.p_value == pytest.approx(expected.pvalue, rel=1e-4)


def test_the_command_names_the_test(fit, run):
    for name, right in ("small", "age"), ("large", "age + arm"):
        fit(right).save(f"{name}.json")
        fit(right, robust=False).save(f"plain-{name}.json")
    assert "Wald test: chi-squared" in run("compare", "large.json", "small.json").out
    assert run("compare", "plain-small.json", "large.json", "--json").json["test"] == "wald"
    plain = run("compare", "plain-small.json", "plain-large.json").out
    assert "Likelihood-ratio test" in plain and "Sampling weights need --robust" in plain
    assert "with --robust too" in run("compare", "small.json", "plain-large.json").err


def test_nesting_through_an_aliased_term_is_refused(fit):
    with pytest.raises(FedglmError, match="Drop aliased terms"):
        fit("age + months + arm").compare(fit("months"))
