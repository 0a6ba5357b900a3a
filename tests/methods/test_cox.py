"""Cox regression, against statsmodels and against figures from R's survival package."""

import inmemory
import numpy as np
import polars as pl
import pytest
from dependent import UNROUNDED, by_site, check_derivatives, fit, fits, people
from pytest import approx
from statsmodels.duration.hazard_regression import PHReg

from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.cox import Cox
from fedglm.common.likelihoods.risk_sets import RiskSets
from fedglm.common.model.design import Rows
from fedglm.common.protocol.rules import NO_RULES
from fedglm.common.tables.chunks import Chunks
from fedglm.formula.parser import parse_model, write_formula

PEOPLE = people()
FORMULA = "Surv(time, status) ~ x + arm + strata(site())"
STATUS = pl.col("status")


def refusal(table, formula=FORMULA, **options):
    with pytest.raises(FedglmError) as caught:
        fit(table, formula, **options)
    return f"{caught.value.reason}: {caught.value.message}"


@pytest.mark.parametrize("seed", range(4))
def test_equals_the_pooled_fit(seed):
    table, late = people(seed=seed), seed % 2
    start = "start, " if late else ""
    ours = fit(table, f"Surv({start}time, status) ~ x + o + strata(site(), stage)")
    theirs = PHReg(
        table["time"].to_numpy(),
        table.select("x", "o").to_numpy(),
        table["status"].to_numpy(),
        entry=table["start"].to_numpy() + 0.5 if late else None,  # its intervals include the start
        strata=(10 * table["site"] + table["stage"]).to_numpy(),
        ties="efron",
    ).fit()
    assert list(ours.params) == approx(theirs.params, rel=1e-6)
    assert list(ours.bse) == approx(theirs.bse, rel=1e-6)
    assert (ours.llf, ours.events) == approx((theirs.llf, table["status"].sum()))
    assert ours.rounds <= 10


def test_weights_offsets_and_proportional_hazards_as_in_r():
    """coxph makes errors robust for fractional weights. cox.zph had transform="identity"."""
    formula = "Surv(start, time, status) ~ x + arm + offset(o) + strata(site(), stage)"
    ours = fit(PEOPLE, formula, weights="w")
    assert ours.formula == formula
    assert list(ours.params) == approx([0.514734086, 0.379392713, -0.246056876])
    assert list(ours.bse) == approx([0.0661209335, 0.14154681, 0.157735331])
    assert ours.llf == approx(-874.425566)
    assert {name: test[1:4] for name, test in ours.proportional_hazards().items()} == {
        "x": approx((0.129723788, 0.718718597, 1)),
        "arm": approx((3.366034418, 0.185812494, 2)),
        "GLOBAL": approx((3.385861138, 0.335870038, 3)),
    }


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({"cluster": "ward"}, [0.0668271616, 0.133150391, 0.14399192]),
        ({"robust": True}, [0.0629282751, 0.130148688, 0.141616287]),
    ],
)
def test_robust_errors_as_in_r(options, errors):
    assert list(fit(PEOPLE, FORMULA, **options).bse) == approx(errors)


def test_a_ridge_as_in_r():
    ours = fit(PEOPLE, "Surv(time, status) ~ x + o + strata(site())", l2=30)
    assert list(ours.params) == approx([0.475123904, 0.193364068])


def test_derivatives():
    x = np.vstack([np.ones(len(PEOPLE)), PEOPLE["x"], PEOPLE["stage"]])
    y, offset, weights, time, start = PEOPLE["status", "o", "w", "time", "start"].to_numpy().T
    rows = Rows(x, y, offset, weights, np.zeros(len(y)), {}, None, time, start)
    cox = Cox(parse_model(FORMULA))
    check_derivatives(cox, cox.arranged(Chunks([rows])), np.array([0.2, 0.7, -0.3]))


@pytest.mark.parametrize("seed", range(20))
def test_sums_over_risk_sets_keep_their_digits(seed):
    random = np.random.default_rng(seed)
    start = random.integers(0, 5 * seed + 1, 60).astype(float)
    stop = start + random.integers(1, 30, 60)
    sets = RiskSets(start, stop, random.random(60) < 0.7)
    at_risk = (start < sets.times[:, None]) & (sets.times[:, None] <= stop)
    of_rows, of_times = (np.exp(random.normal(0, 40, size)) for size in at_risk.shape[::-1])
    np.testing.assert_allclose(sets.over_rows(of_rows), at_risk @ of_rows, rtol=1e-12)
    np.testing.assert_allclose(sets.over_times(of_times), of_times @ at_risk, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ({"status": STATUS + 1}, {}),
        ({"status": STATUS == 1}, {}),
        ({"status": STATUS.replace_strict({0: "lost", 1: "died"})}, {"event": "died"}),
        ({"time": pl.col("time") * (1 + 1e-13 * pl.col("x"))}, {}),
        ({"time": pl.col("time") * 1e9}, {}),
    ],
)
def test_other_codings_give_the_same_fit(change, options):
    ours = fit(PEOPLE.with_columns(**change), FORMULA, **options)
    assert list(ours.params) == approx([0.578827078, 0.57496913, -0.133738261])


def test_nobody_need_be_censored():
    assert fit(PEOPLE.with_columns(status=1), FORMULA).events == len(PEOPLE)


def test_a_site_without_events_or_rows_adds_nothing():
    first = pl.col("site") == 0
    expected = approx(list(fit(PEOPLE.filter(~first), FORMULA).params))
    assert list(fit(PEOPLE.with_columns(status=STATUS * ~first), FORMULA).params) == expected
    missing = PEOPLE.with_columns(x=pl.when(~first).then("x"))
    assert list(fit(missing, FORMULA).params) == expected


def test_what_is_constant_within_strata_is_aliased():
    table = PEOPLE.with_columns(beds=pl.col("site") * 1.7 + pl.col("stage"), twice=2 * pl.col("x"))
    ours = fit(table, "Surv(time, status) ~ beds + x + twice + strata(site(), stage)")
    assert ours.aliased == ["beds", "twice"]
    assert list(ours.proportional_hazards()) == ["x", "GLOBAL"]


def test_an_extreme_value_is_not_taken_for_monotone_likelihood():
    stray = pl.int_range(pl.len()) == PEOPLE["status"].arg_min()
    ours = fit(PEOPLE.with_columns(x=pl.when(stray).then(-9999999).otherwise("x")), FORMULA)
    without = fit(PEOPLE.filter(~stray), FORMULA)
    assert list(ours.params) == approx(list(without.params), rel=1e-5)
    assert list(ours.bse) == approx(list(without.bse), rel=1e-4)
    for term, test in without.proportional_hazards().items():
        assert ours.proportional_hazards()[term].statistic == approx(test.statistic, rel=1e-3)


@pytest.mark.sampled
@pytest.mark.parametrize("size", [5, 8, 40])
@pytest.mark.parametrize("outcome", ["Surv(time, status)", "Surv(start, time, status)"])
def test_a_group_without_events_is_named(outcome, size):
    table = PEOPLE.with_columns(spared=((STATUS == 0) & ((1 - STATUS).cum_sum() <= size)).cast(int))
    said = refusal(table, f"{outcome} ~ x + spared + strata(site())")
    assert said.startswith("separation") and "'spared' (monotone" in said


def test_a_term_that_orders_the_times_is_named():
    table = PEOPLE.with_columns(time=pl.col("x").exp())
    assert "monotone" in refusal(table)


def test_the_smallest_group_allowed_gets_a_fit_with_the_test():
    table = PEOPLE.with_columns(rare=(pl.int_range(pl.len()) % 90 == 0).cast(int))
    formula = "Surv(time, status) ~ x + rare + strata(site())"
    ours, free = fit(table, formula), fit(table, formula, rules=NO_RULES)
    assert list(ours.params) == approx(list(free.params), abs=1e-5)
    tests = (each.proportional_hazards()["GLOBAL"].statistic for each in (ours, free))
    assert next(tests) == approx(next(tests), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"status": STATUS + (pl.col("site") == 0)}, "code it alike"),
        ({"status": STATUS.replace_strict({0: "lost", 1: "died"})}, "--event"),
        ({"status": 0}, "bad_data|policy"),
        ({"time": pl.col("time") - 2}, "negative"),
        ({"time": pl.lit("long")}, "holds text"),
        ({"x": pl.col("site"), "arm": pl.col("site") * 2}, "No term varies"),
    ],
)
def test_bad_data(change, words):
    said = refusal(PEOPLE.with_columns(**change))
    assert any(each in said for each in words.split("|")), said


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("Surv(time, status) ~ x", {}, "event times and risk sets"),
        ("Surv(time, status) ~ x + strata(stage)", {}, "strata(site())"),
        ("Surv(time, start, status) ~ x + strata(site())", {}, "not before"),
        ("Surv(time, status) ~ strata(site())", {}, "needs a term"),
        ("Surv(time, status) ~ log(time) + strata(site())", {}, "cannot also be"),
        ("Surv(time, status) ~ x:strata(site())", {}, "on its own"),
        ("Surv(time) ~ x", {}, "Write Surv(time, status)"),
        ("y ~ x + strata(site())", {}, "needs an outcome"),
        (FORMULA + " + (1 | ward)", {}, "frailty"),
        (FORMULA, {"family": "poisson"}, "Leave --family out"),
        (FORMULA, {"method": "admm"}, "unsupported: The method admm"),
    ],
)
def test_refusals(formula, options, words):
    assert words in refusal(PEOPLE, formula, **options)


def test_linked_sites_are_told_which_methods_can():
    table = PEOPLE.with_row_index("id")
    with pytest.raises(FedglmError, match="newton or peer"):
        inmemory.fit([table["id", "time", "status"], table["id", "x", "arm"]], FORMULA, id="id")


def test_a_site_that_cannot_hold_its_rows_says_so(tmp_path):
    sites = inmemory.contexts(tmp_path, by_site(PEOPLE), rules=UNROUNDED, memory_limit=20_000)
    with pytest.raises(FedglmError, match="memory"):
        inmemory.run_job(inmemory.fit_job(FORMULA), sites)


def test_the_formula_is_written_back():
    text = "Surv(a, b, c) ~ x + strata(site(), stage, cut(age, [50]))"
    assert write_formula(parse_model(text)) == text


def test_compare_and_predict(tmp_path):
    merged = FORMULA.replace("arm", "C(arm, merge={'a': ['b', 'c'], 'z': ['a']})")
    staged = "Surv(time, status) ~ x + strata(site(), stage)"
    larger, smaller, other = fits(tmp_path, PEOPLE, FORMULA, merged, staged)
    test = larger.compare(smaller)
    assert (test.statistic, test.df) == approx((2 * (larger.llf - smaller.llf), 1))
    with pytest.raises(FedglmError, match="strata"):
        larger.compare(other)
    person = pl.DataFrame({"x": [2.0], "arm": ["b"]})
    assert larger.predict(person)[0] == approx(np.exp(2 * 0.578827078 + 0.57496913))


def test_expressions_give_the_fit_of_columns_made_beforehand():
    table = PEOPLE.with_columns(days=pl.col("time") * 7, half=pl.col("x") / 2, high=pl.col("x") > 1)
    written = "Surv(time * 7, status == 1) ~ I(x / 2) * I(x > 1) + strata(site())"
    ours = inmemory.fit(by_site(table), written)
    made = inmemory.fit(by_site(table), "Surv(days, status) ~ half * high + strata(site())")
    assert [*inmemory.estimates(ours).values()] == approx([*inmemory.estimates(made).values()])
    assert list(ours.covariance) == approx(list(made.covariance))
