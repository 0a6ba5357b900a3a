"""Tests of terms, contrasts and curves, against statsmodels and patsy on the pooled rows."""

import base64
import csv
import re
from datetime import date
from pathlib import Path

import inmemory
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import fedglm
from fedglm import FedglmError, Result

RIGHT = "age * arm + I(age**2) + C(stage, ref=2) + cut(dose, [2, 4], ref='2 to <4') + site()"
THEIRS = "age * arm + I(age**2) + C(stage, Treatment(2)) + C(band, Treatment(1)) + place"
SOMEONE = {"age": 50, "arm": "a", "stage": 1, "dose": 3, "place": "site0"}


def banded(frame):
    return frame.assign(band=np.searchsorted([2, 4], frame.dose, side="right"))


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(8)
    n = 1200
    frame = pd.DataFrame(
        {
            "age": rng.uniform(30, 80, n),
            "dose": rng.uniform(0.5, 6, n),
            "stage": rng.integers(1, 4, n),
            "arm": rng.choice(["a", "b", "c"], n),
            "place": np.repeat(["site0", "site1"], n // 2),
        }
    )
    eta = (frame.age - 50) ** 2 / 600 + 0.3 * frame.stage - 0.3 * frame.dose
    return frame.assign(y=rng.binomial(1, 1 / (1 + np.exp(-eta))), months=12 * frame.age)


def fit(people, right, **options):
    sites = [rows.to_dict("list") for _, rows in people.groupby("place")]
    return Result(inmemory.fit(sites, f"y ~ {right}", **options))


@pytest.fixture(scope="module", params=["binomial", "gaussian"])
def both(request, people):
    if request.param == "gaussian":
        theirs = smf.ols(f"y ~ {THEIRS}", banded(people)).fit()
    else:
        theirs = smf.glm(f"y ~ {THEIRS}", banded(people), family=sm.families.Binomial())
        theirs = theirs.fit(tol=1e-12)
    return fit(people, RIGHT, family=request.param), theirs


@pytest.fixture(scope="module")
def model(people):
    return fit(people, RIGHT)


def assert_agrees(ours, theirs, people, one, other):
    rows = banded(pd.DataFrame([SOMEONE | one, SOMEONE | other]))
    x = np.asarray(patsy.dmatrix(THEIRS, pd.concat([rows, banded(people)])))
    test = theirs.t_test(x[0] - x[1])
    expected = np.hstack([np.ravel(v) for v in (test.effect, test.sd, test.conf_int())])
    found = ours.estimate, ours.std_error, ours.ci_low, ours.ci_high
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-8)
    assert ours.p_value == pytest.approx(float(test.pvalue), rel=1e-4)


def test_each_term_is_tested_jointly(both):
    ours, theirs = both
    names = {
        "C(stage)": "C(stage, Treatment(2))",
        "cut(dose)": "C(band, Treatment(1))",
        "site()": "place",
        "I(age**2)": "I(age ** 2)",
    }
    table, tests = theirs.wald_test_terms(scalar=True).table, ours.term_tests()
    assert len(tests) == len(table) - 1
    for term, test in tests.items():
        row = table.loc[names.get(term, term)]
        assert (test.statistic, test.p_value) == pytest.approx((row.statistic, row.pvalue), 1e-4)
        assert test.df == row.df_constraint


@pytest.mark.parametrize(
    ("values", "versus", "at"),
    [
        ({"age": 70}, {"age": 45}, {"arm": "b"}),
        ({"arm": "c"}, {"arm": "b"}, {"age": 62}),
        ({"stage": 3, "dose": 4}, {"stage": 1.0, "dose": 1.99}, {}),
        ({"site()": "site0", "age": 40}, {"site()": "site1", "age": 41}, {"arm": "c"}),
    ],
)
def test_one_profile_against_another(both, people, values, versus, at):
    ours, theirs = both
    sides = (
        {k.replace("site()", "place"): v for k, v in (s | at).items()} for s in (values, versus)
    )
    contrast = ours.contrast(values, versus, at)
    assert_agrees(contrast, theirs, people, *sides)
    assert contrast.ratio_low == (None if ours.scale else pytest.approx(np.exp(contrast.ci_low)))


def test_a_boolean_is_named_as_python_writes_it(people):
    result = fit(people.assign(old=people.age > 60), "old")
    assert result.contrast({"old": True}, {"old": False}).estimate == result.params.iloc[1]


def test_a_linear_combination(both, people):
    ours, theirs = both
    found = ours.combination({"arm[T.b]": 1, "Age:arm[T.b]": 50})
    assert_agrees(found, theirs, people, {"arm": "b"}, {})


def test_a_curve_is_a_contrast_at_each_point(both, people):
    ours, theirs = both
    curve = ours.curve("age", (30, 80), versus=52.25, at={"arm": "c"})
    for index in 0, 37, -1:
        ends = ({"age": age, "arm": "c"} for age in (curve.values[index], 52.25))
        assert_agrees(curve.effects[index], theirs, people, *ends)
    assert list(curve.to_frame().loc[52.25, ["estimate", "ci_low", "ci_high"]]) == [0, 0, 0]


def test_cuts_give_a_curve_its_range_its_steps_and_its_reference(model):
    steps = model.curve("dose").to_frame().estimate
    low, high = model.params["cut(dose)[T.<2]"], model.params["cut(dose)[T.>=4]"]
    assert steps.index[0] < 2 and steps.index[-1] > 4 and np.nextafter(4, 0) in steps.index
    assert list(steps) == [low if dose < 2 else 0 if dose < 4 else high for dose in steps.index]


def test_json_has_the_covariance_and_the_likelihood(people):
    fields = fit(people, "age + months + dose").to_dict()
    theirs = smf.glm("y ~ age + dose", people, family=sm.families.Binomial()).fit(tol=1e-12)
    covariance = np.array(fields["covariance"], float)
    assert fields["covariance"][2] == [None] * 4
    np.testing.assert_allclose(covariance[np.ix_([0, 1, 3], [0, 1, 3])], theirs.cov_params(), 1e-5)
    assert fields["events"] == people.y.sum()
    assert fields["log_likelihood"] == pytest.approx(theirs.llf)


def test_a_penalised_fit_has_effects_without_intervals(people):
    ridge = fit(people, "age + arm", l2=1)
    contrast = ridge.contrast({"age": 60}, {"age": 50})
    assert (contrast.estimate, contrast.ci_low) == (pytest.approx(10 * ridge.params["age"]), None)
    assert ridge.term_tests() == {"age": None, "arm": None}
    assert ridge.to_dict()["covariance"] is None


def test_what_the_fit_cannot_tell_is_refused(people):
    result = fit(people, "age + months + log(dose)")
    with pytest.raises(FedglmError, match="could not estimate"):
        result.contrast({"months": 600}, {"months": 500})
    with pytest.raises(FedglmError, match=r"log\(dose\) is undefined"):
        result.curve("dose", (-1, 5))


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--contrast", "age=70 vs 50"], 1, "depends on 'arm'"),
        (["--contrast", "agee=70 vs 50"], 1, "Did you mean 'age'"),
        (["--contrast", "stage=9 vs 1"], 1, "no level '9'"),
        (["--contrast", "dose=high vs 1"], 1, "takes a number"),
        (["--contrast", "dose=nan vs 1"], 1, "undefined"),
        (["--contrast", "dose=1"], 2, "two values"),
        (["--contrast", "dose=1 vs 2", "dose=3"], 2, "each name once"),
        (["--combine", "age"], 2, "NAME=VALUE"),
        (["--combine", "age=inf"], 1, "finite"),
        (["--curve", "age", "arm=a"], 1, "range"),
        (["--curve", "age=80 to 30", "arm=a"], 1, "lower number"),
        (["--curve", "age=30-80"], 2, "write a curve as"),
        (["--curve", "stage=1 to 3"], 1, "factor"),
    ],
)
def test_a_request_that_cannot_be_met_names_the_cause(model, run, options, status, words):
    model.save("m.json")
    done = run("effects", "m.json", *options)
    assert done.status == status and words in done.err


ASKED = [
    *("--contrast", "age=70 vs 50", "arm=b"),
    *("--combine", "cut(dose)[T.>=4]=1", "cut(dose)[T.<2]=-1"),
    *("--curve", "age=30 to 80 vs 50", "arm=b"),
]


def test_the_command_gives_what_python_does(model, run):
    model.save("m.json")
    found = run("effects", "m.json", *ASKED, "--json").json
    contrast = model.contrast({"age": 70}, {"age": 50}, {"arm": "b"})
    assert found["contrasts"][0] == contrast._asdict()
    assert found["contrasts"][1]["estimate"] == model.contrast({"dose": 5}, {"dose": 1}).estimate
    assert found["curves"] == [model.curve("age", (30, 80), 50, {"arm": "b"}).to_dict()]
    assert found["term_tests"][1] == {"term": "arm"} | model.term_tests()["arm"]._asdict()
    assert re.search(r"age 35 vs 50, at arm b +\d", run("effects", "m.json", *ASKED).out)


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_report_has_a_papers_tables(model, people, run):
    model.save("m.json")
    fit(people, "C(stage, ref=2)").save("crude.json")
    assert run("report", "m.json", *ASKED, "--crude", "crude.json", "--tables", "out").status == 0
    html = Path("m.html").read_text()
    assert f"{date.today()} by fedglm {fedglm.__version__}" in html
    assert f"<dt>Events</dt><dd>{people.y.sum()}</dd>" in html
    assert html.count('aria-label="Effect curve"') == 2  # the one asked for, and that of the cuts
    links = re.findall(r'base64,([^"]*)" download="([^"]*)"', html)
    files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert {name: base64.b64decode(content) for content, name in links} == files

    stage = read("out/effects.csv")[5:8]
    assert [(row["Variable"], row["Level"]) for row in stage] == [
        ("stage", "2"),
        ("", "1"),
        ("", "3"),
    ]
    crude = smf.logit("y ~ C(stage, Treatment(2))", people).fit(disp=0)
    expected = np.exp([crude.params.iloc[1], *crude.conf_int().iloc[1]])
    reference, first, _ = (row["Crude: Odds ratio (95% CI)"] for row in stage)
    assert reference == stage[0]["Adjusted: Odds ratio (95% CI)"] == "reference"
    assert [*map(float, re.findall(r"[\d.]+", first))] == pytest.approx(expected, rel=5e-3)
    assert [float(row["estimate"]) for row in read("out/coefficients.csv")] == list(model.params)
    assert "must have one term" in run("report", "m.json", "--crude", "m.json").err


def test_names_and_levels_never_become_spreadsheet_formulas(people, tmp_path):
    levels = {"a": "=1+1", "b": '@SUM("x",1)', "c": "-cmd|é"}
    renamed = people.assign(**{"+arm": people.arm.map(levels)})
    result = fit(renamed, "`+arm` + dose", family="gaussian")
    result.report(tmp_path / "r.html", tables=tmp_path / "out")
    rows = read(tmp_path / "out/effects.csv")
    assert {row["Level"] for row in rows[:3]} == {f"'{level}" for level in levels.values()}
    assert rows[0]["Variable"] == "'+arm"
    assert rows[3]["Estimate (95% CI)"].startswith("\N{MINUS SIGN}0.0")
    assert read(tmp_path / "out/coefficients.csv")[1]["term"].startswith("'+arm[")
