import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import fedglm
from fedglm import FedglmError, Result
from fedglm.protos.result_pb2 import FitResult


def logistic(right, frame):
    coded = frame.assign(y=(frame.readmitted == "yes").astype(int))
    return smf.glm(f"y ~ {right}", coded, family=sm.families.Binomial()).fit(tol=1e-12)


def altered(result, **fields):
    fit = FitResult()
    fit.CopyFrom(result.fit)
    for name, value in fields.items():
        setattr(fit, name, value)
    return fit


def assert_same_inference(ours, theirs):
    names = ours.params.index
    assert sorted(names) == sorted(theirs.params.index)
    for name in ("params", "bse", "tvalues", "pvalues"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name)[names], rtol=1e-5)
    np.testing.assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1).loc[names], rtol=1e-5)
    np.testing.assert_allclose(ours.cov_params(), theirs.cov_params().loc[names, names], rtol=1e-5)
    assert (ours.nobs, ours.df_resid) == (theirs.nobs, theirs.df_resid)
    assert ours.llf == pytest.approx(theirs.llf)


def test_logistic_result_reads_like_statsmodels(fitted, pooled):
    theirs = logistic("age + sex + hba1c + cholesterol", pooled)
    assert_same_inference(fitted, theirs)
    for name in ("deviance", "null_deviance", "aic"):
        assert getattr(fitted, name) == pytest.approx(getattr(theirs, name))
    expected = np.exp([theirs.params["age"], *theirs.conf_int().loc["age"]])
    np.testing.assert_allclose(fitted.ratios().loc["age"], expected, rtol=1e-6)
    assert "the event is 'yes'" in fitted.summary()
    assert "60 rows with a missing value" in fitted.summary()


def test_gaussian_tests_use_students_t(analyst, pooled):
    smaller = analyst.fit("study", "log(hba1c) ~ bmi", family="gaussian")
    larger = analyst.fit("study", "log(hba1c) ~ bmi + sex + age", family="gaussian")
    theirs = smf.ols("np.log(hba1c) ~ bmi + sex + age", pooled).fit()
    assert_same_inference(larger, theirs)
    expected = theirs.compare_f_test(smf.ols("np.log(hba1c) ~ bmi", pooled).fit())
    test = larger.lr_test(smaller)
    assert test.test == "F"
    assert (test.statistic, test.p_value, test.df) == pytest.approx(expected)
    with pytest.raises(FedglmError, match="no ratios"):
        larger.ratios()


def test_poisson_predictions_include_the_offset(analyst, pooled):
    ours = analyst.fit("study", "visits ~ age + C(stage)", family="poisson", offset="log(years)")
    family, offset = sm.families.Poisson(), np.log(pooled.years)
    theirs = smf.glm("visits ~ age + C(stage)", pooled, family=family, offset=offset).fit(tol=1e-12)
    assert_same_inference(ours, theirs)
    np.testing.assert_allclose(ours.predict(pooled), theirs.fittedvalues, rtol=1e-6)


def test_an_aliased_term_does_not_shift_the_others(analyst, pooled):
    ours = analyst.fit("study", "readmitted ~ age + months + bmi")
    theirs = logistic("age + bmi", pooled)
    assert ours.aliased == ["months"]
    assert ours.cov_params()["months"].isna().all()
    np.testing.assert_allclose(ours.bse.dropna(), theirs.bse, rtol=1e-5)
    np.testing.assert_allclose(ours.predict(pooled), theirs.fittedvalues, rtol=1e-6)
    assert "aliased" in ours.summary()


def test_predictions_keep_the_rows_and_the_index(fitted, pooled):
    new = pooled.drop(columns="readmitted").sample(frac=1, random_state=0)
    new.loc[5] = np.nan
    expected = logistic("age + sex + hba1c + cholesterol", pooled).predict(new)
    pd.testing.assert_series_equal(fitted.predict(new), expected, check_names=False)
    one = pl.DataFrame({"age": [70], "sex": ["male"], "hba1c": [6.0], "cholesterol": [5.0]})
    linear = fitted.predict(one, which="linear")
    assert isinstance(linear, pl.Series)
    assert linear[0] == pytest.approx(fitted.params @ [1, 70, 1, 6, 5])


def test_a_site_effect_needs_a_site_to_predict(analyst, pooled):
    result = analyst.fit("study", "readmitted ~ age + site()")
    shift = result.predict(pooled, "linear", "north") - result.predict(pooled, "linear", "east")
    np.testing.assert_allclose(shift, result.params["site()[T.north]"])
    for site in None, "west":
        with pytest.raises(FedglmError, match="site"):
            result.predict(pooled, site=site)


def test_a_ratio_near_one_keeps_its_digits(fitted):
    fit = altered(fitted)
    fit.coefficients[1].estimate = -7e-5
    fit.ClearField("covariance")
    assert "0.9999300" in Result(fit).summary()


def test_likelihood_ratio_test(analyst, fitted, pooled):
    with pytest.raises(FedglmError, match="--complete cholesterol"):
        fitted.lr_test(analyst.fit("study", "readmitted ~ age + sex + hba1c"))
    smaller = analyst.fit("study", "readmitted ~ age + hba1c", complete=["cholesterol"])
    drop = logistic("age + hba1c", pooled.dropna()).deviance - fitted.deviance
    test = fitted.lr_test(smaller)
    assert (test.statistic, test.df) == (pytest.approx(drop), 2)
    assert test.p_value == pytest.approx(stats.chi2.sf(drop, 2))


@pytest.mark.parametrize(
    ("smaller", "larger", "nested"),
    [
        ("stage", "C(stage)", True),
        ("C(stage, merge={'late': [3, 4]})", "C(stage, ref=2)", True),
        ("cut(age, [60])", "cut(age, [50, 60])", True),
        ("age", "0 + sex + sex:age", True),
        ("Age", "age + bmi", True),
        ("cut(stage, [3]) + log(stage)", "C(stage)", True),
        ("age + I(age**2)", "cut(age, [60]) * AGE + I(age**2)", True),
        ("sex", "0 + cut(age, [60]):sex", True),
        ("sqrt(age)", "age + I(age**2) + I(age**3)", False),
        ("C(stage, merge={'x': [1, 2, 3]})", "C(stage, merge={'x': [3, 4]})", False),
        ("cut(age, [55])", "cut(age, [50, 60])", False),
        ("stage", "C(stage, merge={'late': [3, 4]})", False),
        ("age", "age:bmi + sex", False),
        ("age", "0 + age + bmi + hba1c", False),
        ("log(age)", "age + bmi", False),
    ],
)
def test_only_nested_models_are_compared(analyst, smaller, larger, nested):
    fits = [analyst.fit("study", f"readmitted ~ {right}") for right in (smaller, larger)]
    if nested:
        assert fits[1].lr_test(fits[0]).statistic == fits[0].deviance - fits[1].deviance
    else:
        with pytest.raises(FedglmError, match="not nested"):
            fits[1].lr_test(fits[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [({"l2": 1}, "penalty"), ({"event": "no"}, "event"), ({"weights": "stage"}, "weights")],
)
def test_other_likelihoods_are_not_compared(analyst, fitted, options, words):
    with pytest.raises(FedglmError, match=words):
        fitted.lr_test(analyst.fit("study", "readmitted ~ cholesterol", **options))


def test_a_saved_model_comes_back_whole(fitted, tmp_path):
    fitted.save(tmp_path / "model.json")
    assert fedglm.load(tmp_path / "model.json").fit == fitted.fit
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 3, "fit": 0}, "Upgrade"),
        ({"format": "other"}, "damaged"),
        ({"covariance": [1.0]}, "damaged"),
        ({"fit": {"n": "many"}}, "damaged"),
        ({"fit": {}}, "damaged"),
    ],
)
def test_a_newer_or_damaged_model_file_is_refused(fitted, tmp_path, change, words):
    path = tmp_path / "model.json"
    fitted.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(FedglmError, match=words):
        fedglm.load(path)


def test_json_has_null_where_a_number_is_not_finite(fitted):
    fit = altered(fitted, aic=-math.inf)
    fit.covariance[0] = math.nan
    fit.coefficients[1].estimate = 1e4
    fields = json.loads(Result(fit).to_json())
    assert fields["aic"] is fields["terms"][0]["std_error"] is fields["terms"][1]["ratio"] is None
    assert fields["bytes"] == sum(row["bytes"] for row in fields["traffic"]) > 0


def test_a_fit_cut_short_says_so_everywhere(fitted):
    result = Result(altered(fitted, converged=False))
    assert result.to_dict()["error"]["reason"] == "not_converged"
    assert result.summary().startswith("NOT CONVERGED")
    assert "Not converged" in result._repr_html_()
    with pytest.raises(FedglmError, match="converged"):
        result.lr_test(fitted)
