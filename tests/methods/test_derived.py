"""Expressions in formulas, against R's fits in derived.json."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from inmemory import estimates, fit
from methods.derived import FORMULAS, patients, sites

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import NO_RULES
from fedglm.formula.parser import parse_model
from fedglm.results.result import Result, load

R = json.loads(Path(__file__).with_name("derived.json").read_text())
PATIENTS = patients()
SPLINE = "ns(age, knots=[45, 65], boundary=[30, 80])"


def fitted(formula, frame=PATIENTS, method="auto", **options):
    return Result(fit(sites(frame), formula, method, rules=NO_RULES, **options))


@pytest.mark.sampled
@pytest.mark.parametrize(("formula", "family", "in_r"), FORMULAS)
def test_terms_and_estimates_are_rs_and_a_saved_model_predicts(formula, family, in_r, tmp_path):
    result, expected = fitted(formula, family=family), R[formula]
    ours = estimates(result.fit)
    assert result.nobs == expected["n"]
    assert list(ours.values()) == pytest.approx(list(expected["terms"].values()), abs=1e-7)
    if not in_r and "ns(" not in formula:
        names = [name.replace("[T.", "").replace("[", "").replace("]", "") for name in ours]
        assert names[1:] == [name.replace("factor(", "C(") for name in expected["terms"]][1:]

    result.save(tmp_path / "model.json")
    predicted = load(tmp_path / "model.json").predict(PATIENTS)
    assert predicted.count() == result.nobs
    if family == "binomial":  # the intercept's own equation
        assert predicted.sum() == pytest.approx(result.events)
    assert estimates(fitted(result.formula, family=family).fit) == pytest.approx(ours)


@pytest.mark.parametrize("method", ["sealed", "gram"])
def test_linked_sites_derive_their_own_columns(method):
    formula = f"y ~ {SPLINE} + ifelse(smoker, packs, 0) + addNA(stage) + I(weight / height^2 > 25)"
    frame = PATIENTS.with_row_index("id")
    tables = [
        frame.select("id", "y", "age", "smoker", "packs"),
        frame.select("id", "stage", "^.*eight$"),
    ]
    linked = fit(tables, formula, method, id="id", l2=0.5)
    pooled = fitted(formula, l2=0.5).fit
    assert linked.n == pooled.n
    assert estimates(linked) == pytest.approx(estimates(pooled), abs=1e-4)


@pytest.mark.parametrize(
    "term", ["log(nodes - 1)", "I(log(nodes) > 1)", "addNA(cut(1 / nodes, [0.5]))"]
)
def test_an_undefined_value_is_an_error_and_drops_no_row(term):
    with pytest.raises(FedglmError, match="undefined"):
        fitted(f"y ~ {term}")
    assert fitted(f"y ~ {term}", where="nodes > 1").nobs == (PATIENTS["nodes"] > 1).sum()


def test_a_site_that_never_recorded_a_column_counts_where_missing_is_a_level():
    first, *others = sites(PATIENTS)
    tables = [first.with_columns(stage=None, packs=None), *others]
    formula = "y ~ addNA(stage) + addNA(cut(packs, [20])) + ifelse(is.na(packs), 0, packs)"
    expected = fitted(
        formula, pl.concat(tables, how="vertical_relaxed").sample(fraction=1, shuffle=True, seed=1)
    )
    assert estimates(fit(tables, formula)) == pytest.approx(estimates(expected.fit))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        ("age", SPLINE, 2),
        ("I(age / 10)", "age + pmax(age - 50, 0)", 1),
        ("I(age >= 50)", "cut(age, [50, 70])", 1),
        ("I(age > 50)", "cut(age, [50, 70], right=TRUE)", 1),
        ("I(age > 50)", "cut(age, [50, 70])", None),
        ("I(weight / height^2)", "ns(weight / height^2, knots=27, boundary=[20, 40])", 1),
        ("pmin(weight / height^2, 30)", "I(weight / height^2) + age", None),
        ("I(weight + age)", "weight + age", 1),
        ("is.na(stage)", "addNA(stage)", 2),
        ("I(stage == 'i')", "stage", 1),
        ("age + I(discharged - admitted)", f"{SPLINE} + I(discharged - admitted)", 2),
        ("I(admitted > '2021-01-01') + age", f"I(admitted > '2021-01-01') + {SPLINE}", 2),
        (SPLINE, "ns(age, knots=[40, 50, 70], boundary=[30, 80])", None),
        (SPLINE, "ns(age, knots=[45, 55, 65], boundary=[30, 80])", 1),
    ],
)
def test_which_models_are_nested(smaller, larger, df):
    one, other = fitted(f"y ~ {smaller}"), fitted(f"y ~ {larger}")
    one.fit.rows_digest = other.fit.rows_digest  # each fit here has sites with new keys
    if df is None:
        with pytest.raises(FedglmError, match="not nested"):
            other.compare(one)
    else:
        assert other.compare(one).df == df


def test_curves_and_contrasts_are_differences_of_predictions(tmp_path):
    result = fitted(
        f"y ~ {SPLINE} + ns(weight / height^2, knots=27, boundary=[20, 40]) + "
        "addNA(cut(packs, [20], right=TRUE)) + I(stage == 'i') + I(discharged - admitted)"
    )
    person = PATIENTS.drop_nulls().head(1).with_columns(height=2.0)

    def difference(column, one, other):
        people = pl.concat([person] * 2).with_columns(pl.Series(column, [one, other]))
        return -np.diff(result.predict(people, "linear"))[0]

    curve = result.curve("age")
    assert (curve.values[0], curve.values[-1]) == (30, 80)
    assert curve.effects[-1].estimate == pytest.approx(difference("age", 80, 30))
    bmi = result.curve("weight / height^2", versus=25).effects[-1]
    assert bmi.estimate == pytest.approx(difference("weight", 160, 100))
    for column, one, other in ("stage", "i", "ii"), ("packs", 21, 20), ("packs", None, 30):
        contrast = result.contrast({column: one or "NA"}, {column: other})
        assert contrast.estimate == pytest.approx(difference(column, one, other))
    stay = result.contrast(
        {"discharged": "2021-01-08"}, {"discharged": "2021-01-01"}, {"admitted": "2021-01-01"}
    )
    assert stay.estimate == pytest.approx(7 * result.params["I(discharged - admitted)"])
    result.report(tmp_path / "report.html")
    assert "Curve 3" in (tmp_path / "report.html").read_text()


def test_the_forms_of_a_bare_column_keep_their_transforms():
    model = parse_model("y ~ I(x^2) + np.log(x) + sqrt((x))")
    assert not any(each.HasField("expression") for t in model.terms for each in t.variables)
