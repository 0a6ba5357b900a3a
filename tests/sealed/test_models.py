"""Gaps, cohorts, registries and each kind of model, against fits to the pooled rows."""

import inmemory
import msgspec
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from scipy.stats import binom
from sealed.wired import linked_sites

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import NO_RULES, Rules
from fedglm.common.study.definition import Definition
from fedglm.coordinator.tasks.sealed import search
from fedglm.coordinator.tasks.sealed.rows import SealedRows
from fedglm.protos.job_pb2 import Job, Score, Tuning
from fedglm.protos.sealed_pb2 import SealedQuery
from fedglm.report.summary import linkage
from fedglm.site_agent.control.requests import Requests

HELD = ["age sex w", "dose arm z", "y level share trials"]


def people(rows=900, seed=0, gaps=0.1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.normal(60, 10, rows).round(),
            "sex": rng.choice(["f", "m"], rows),
            "w": rng.lognormal(3, 0.7, rows) * (rng.random(rows) > 0.05),
            "dose": rng.lognormal(0, 0.6, rows),
            "arm": rng.choice(["a", "b", "c"], rows),
            "z": rng.normal(size=rows),
            "level": rng.uniform(1, 3, rows),
            "trials": rng.integers(1, 9, rows),
        }
    )
    eta = (table.age - 60) / 15 + (table.sex == "m") * (table.dose - 1) / 2 + table.level / 3 - 1
    table["y"] = rng.binomial(1, expit(eta))
    table["share"] = rng.binomial(table.trials, expit(eta)) / table.trials
    table["z"] = 1e4 + 5 * (eta + table.z * table.level)
    for name in ("age", "dose", "level"):
        table.loc[rng.random(rows) < gaps, name] = np.nan
    return table


def split(table, held=HELD):
    parts = [table[names.split()].assign(id=table.index) for names in held]
    parts[1:] = [each.sample(frac=1, random_state=0) for each in parts[1:]]
    return [{name: each[name].tolist() for name in each} for each in parts]


def fit(table, formula, held=HELD, **options):
    return inmemory.fit(split(table, held), formula, "sealed", id="id", **options)


def assert_agrees(result, table, formula, family="binomial", weights=None, robust=False, **more):
    table = table[table[weights] > 0] if weights else table
    rows = table.loc[smf.glm(formula, table).data.row_labels]
    kind = {"binomial": sm.families.Binomial, "gaussian": sm.families.Gaussian}[family]()
    offset = rows[more["offset"]] if "offset" in more else None
    w = rows[weights].to_numpy(float) if weights else np.ones(len(rows))
    model = smf.glm(formula, rows, family=kind, var_weights=w, offset=offset)
    pooled = model.fit(tol=1e-13)
    errors = pooled.bse
    if robust:
        scores = model.exog.T * w * pooled.resid_response.values
        bread = pooled.normalized_cov_params.to_numpy()
        errors[:] = np.sqrt(np.diag(bread @ scores @ scores.T @ bread))
    estimates, ours = inmemory.estimates(result), inmemory.std_errors(result)
    spelt = {frozenset(name.split(":")): name for name in estimates}
    assert (result.n, len(estimates)) == (len(rows), len(errors))
    for term, error in errors.items():
        name = spelt[frozenset(term.split(":"))]
        assert estimates[name] == pytest.approx(pooled.params[term], abs=1e-4 * error)
        assert ours[name] == pytest.approx(error, rel=1e-4)
    assert result.deviance == pytest.approx(pooled.deviance, rel=1e-6)
    assert result.null_deviance == pytest.approx(pooled.null_deviance, rel=1e-6)
    if family == "gaussian":
        spread = len(rows) * (np.log(2 * np.pi * pooled.deviance / len(rows)) + 1)
        assert result.aic == pytest.approx(spread - np.log(w).sum() + 2 * len(errors) + 2)
    elif weights and np.array_equal(w, np.rint(w)):
        chances = binom.logpmf(np.rint(w * model.endog), w, pooled.mu)
        assert result.aic == pytest.approx(2 * len(errors) - 2 * chances.sum(), rel=1e-6)
    else:
        assert result.HasField("aic") != bool(weights)


@pytest.mark.sampled
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ age + sex + dose + arm", {}),
        ("y ~ age * dose + sex * arm", {}),
        ("y ~ age * dose * level", {}),
        ("y ~ sex + dose + age:sex:dose + sex:dose + age + age:sex + age:dose", {}),
        ("y ~ age + arm + arm:level", {"robust": True}),
        ("y ~ age + sex * dose", {"weights": "w", "robust": True}),
        ("share ~ age + dose", {"weights": "trials"}),
        ("y ~ age + dose", {"weights": "trials"}),
        ("share ~ age + dose", {"weights": "w", "robust": True}),
        ("z ~ age + sex * dose + level", {"family": "gaussian"}),
        ("z ~ age * arm + level", {"family": "gaussian", "robust": True}),
        ("z ~ age + dose + level", {"family": "gaussian", "weights": "w", "robust": True}),
        ("level ~ z * age + sex", {"family": "gaussian", "robust": True}),
        ("z ~ age + level", {"family": "gaussian", "offset": "trials"}),
    ],
    ids=str,
)
def test_each_kind_of_model_gives_the_pooled_fit(formula, options, gaps):
    table = people(gaps=gaps)
    assert_agrees(fit(table, formula, **options), table, formula, **options)


def test_a_product_belongs_to_all_its_sites_and_to_no_other(tmp_path):
    sites = linked_sites(tmp_path, split(people()))
    result = inmemory.run_job(inmemory.fit_job("y ~ age * dose", l2=1), sites).fit
    assert [each.site for each in result.coefficients] == [
        "site2",
        "site0",
        "site1",
        "site0, site1",
    ]
    stored = [next((tmp_path / name / "models").iterdir()).read_bytes() for name in sites]
    assert [b"site0, site1" in share for share in stored] == [True, True, False]


@pytest.mark.sampled
@pytest.mark.parametrize(("outcome", "family"), [("y", "binomial"), ("z", "gaussian")])
@pytest.mark.parametrize("penalty", [{"l1": 25.0}, {"l1": 5.0, "l2": 30.0}, {"l2": 30.0}])
def test_a_penalised_fit_meets_the_conditions_of_its_minimum(outcome, family, penalty):
    table = people().dropna()
    table["noise"] = np.random.default_rng(0).normal(size=len(table)) / 50
    held = ["age noise", "dose z", "y level"]
    result = fit(table, f"{outcome} ~ age + dose + level + noise", held, family=family, **penalty)
    beta = np.array(list(inmemory.estimates(result).values()))
    x = np.c_[np.ones(len(table)), table[["age", "dose", "level", "noise"]]]
    mean = expit(x @ beta) if family == "binomial" else x @ beta
    l1, l2 = (np.r_[0, [penalty.get(name, 0)] * 4] for name in ("l1", "l2"))
    slope = (mean - table[outcome]) @ x + l2 * beta
    assert np.where(beta != 0, slope + l1 * np.sign(beta), 0) == pytest.approx(0, abs=5e-3)
    assert np.all(np.abs(slope[beta == 0]) <= l1[beta == 0])
    assert (beta[-1] == 0) == ("l1" in penalty)


def test_cross_validation_with_gaps_chooses_as_gram_does():
    tables, tuning = split(people()), Tuning(folds=2, candidates=[1, 300])
    ours, theirs = (
        inmemory.fit(tables, "y ~ age + dose", how, id="id", tuning=tuning)
        for how in ("sealed", "gram")
    )
    assert [c.deviance for c in ours.tuning] == pytest.approx([c.deviance for c in theirs.tuning])
    assert (ours.n, list(ours.sites)) == (theirs.n, list(theirs.sites))


def test_cross_validation_of_the_lasso_prefers_the_weaker_penalty():
    tuning = Tuning(penalty=Tuning.L1, folds=2, candidates=[1, 1e5])
    for formula, family in ("y ~ age + dose", "binomial"), ("z ~ age + level", "gaussian"):
        assert fit(people(), formula, family=family, tuning=tuning).layout.model.l1 == 1


def test_a_cohort_is_the_and_of_the_sites_parts():
    table = people()
    result = fit(
        table, "y ~ age + dose", where="age >= 50 AND (arm = 'a' OR dose > 1) AND level < 2.8"
    )
    cohort = table[
        (table.age >= 50) & ((table.arm == "a") | (table.dose > 1)) & (table.level < 2.8)
    ]
    assert_agrees(result, cohort, "y ~ age + dose")


def test_under_weights_a_flag_that_the_cohort_fixes_has_no_estimate():
    table = people(200).eval("male = 1 * (sex == 'm')")
    options = {"family": "gaussian", "weights": "w", "where": "male = 1"}
    for _ in range(8):  # rounding is random
        result = fit(table, "z ~ male + age", ["male age z", "w"], **options)
        assert inmemory.estimates(result)["male"] is None


def test_values_of_people_whom_another_site_rules_out_do_no_harm():
    table = people()
    out = table.index[table.age.isna()]
    table.loc[out[:2], ["arm", "dose"]] = "rare", 0.0
    table.loc[out[2:30], "arm"] = "0 first"
    table.loc[out[30], "level"] = 900.0
    result = fit(table, "y ~ age + log(dose) + arm + level")
    kept = table.dropna().assign(dose=lambda rows: np.log(rows.dose))
    for each in result.coefficients:
        each.term = each.term.replace("log(dose)", "dose")
    assert_agrees(result, kept, "y ~ age + dose + arm + level")
    table.loc[table.dropna().index[0], "dose"] = 0.0
    with pytest.raises(FedglmError, match="undefined") as caught:
        fit(table, "y ~ age + log(dose)")
    assert caught.value.site == "site1"


def test_a_column_held_twice_must_agree_only_in_the_rows_that_count():
    table = people()
    tables = split(table, ["age sex", "y sex dose"])
    gone, kept = table.index[table.age.isna()][0], table.dropna().index[0]
    tables[0]["sex"][gone] = "x"
    digest = inmemory.fit(tables, "y ~ age + sex + dose", id="id").rows_digest
    assert len(digest) == 8
    tables[0]["sex"][kept] = "fm".replace(table.sex[kept], "")
    with pytest.raises(FedglmError, match="disagrees"):
        inmemory.fit(tables, "y ~ age + sex + dose", id="id")


def test_the_digest_is_of_the_rows_that_count(tmp_path):
    sites = linked_sites(tmp_path, split(people()), NO_RULES)
    one, same, other = (
        inmemory.run_job(inmemory.fit_job(formula), sites).fit.rows_digest
        for formula in ("y ~ dose", "y ~ sex + log(dose)", "y ~ level")
    )
    assert one == same != other


@pytest.mark.parametrize("people_in_cell", [0, 1, 4, 5])
def test_a_small_cell_of_two_sites_columns_among_the_rows_that_count_is_refused(people_in_cell):
    table = people()
    table["flag"], table["other"] = 1 * (table.index < 300), 1 + 1 * (table.index >= 250)
    table.loc[250:299, "level"] = [2.0] * people_in_cell + [np.nan] * (50 - people_in_cell)
    held, formula = ["flag", "other", "z level"], "z ~ flag + other + level"
    if people_in_cell in (0, 5):
        assert fit(table, formula, held, family="gaussian", rules=Rules()).n == table.level.count()
        return
    with pytest.raises(FedglmError, match=r"very few people: flag.*other"):
        fit(table, formula, held, family="gaussian", rules=Rules())
    small, isolated = fit(table, formula, held, family="gaussian").held
    assert (list(small.terms), isolated.kind) == (["flag", "other"], isolated.STANDS_OUT)


def test_too_few_rows_that_count_are_refused_though_each_site_has_many():
    table = people(gaps=0)
    with pytest.raises(FedglmError, match="too few rows"):
        fit(table, "z ~ age", family="gaussian", where="age > 75 AND dose > 2.5", rules=Rules())


def test_weights_on_a_few_of_the_rows_that_count_are_refused():
    table = people()
    table.loc[[*table.dropna().index[:3], *table.index[table.dose.isna()]], "w"] *= 1e4
    with pytest.raises(FedglmError, match="nearly all the weight"):
        fit(table, "y ~ dose", weights="w", rules=Rules())


def test_rows_that_differ_by_a_few_from_an_earlier_jobs_are_held_until_approved(tmp_path):
    """Each site's own rows differ by many, so only the rows that count can show it."""
    table = people()
    table["z"] = table.z.mask(table.age.isna())
    table.loc[table.dropna().index[:2], "z"] = np.nan
    sites = linked_sites(tmp_path, split(table, ["age y", "z", "level"]), Rules())

    def run(formula):
        return inmemory.run_job(inmemory.fit_job(formula), sites).fit

    first = run("y ~ age")
    assert run("y ~ age + level").n < first.n - 5
    with pytest.raises(FedglmError, match="Set beside earlier jobs") as caught:
        run("y ~ age + z")
    assert caught.value.reason == "held"
    assert run("y ~ age").n == first.n
    for site in sites.values():
        requests = Requests(site.directory)
        requests.approve(*requests.listed("held"))
    assert run("y ~ age + z").n == first.n - 2


def registry_study(tmp_path, table):
    columns = {"id": {"type": "id"}, **{n: {"type": "number"} for n in ("age", "dose", "level")}}
    columns["y"] = {"type": "category", "levels": ["0", "1"], "absent": "0"}
    columns["trials"] = {"type": "number", "absent": 0}
    definition = msgspec.convert({"version": 1, "name": "study", "columns": columns}, Definition)
    strangers = table[table.y == 1].head(20).set_axis(range(5000, 5020))
    listed = pd.concat([table[table.y == 1], strangers])
    tables = [*split(listed, ["y level trials"]), *split(table, ["age", "dose"])]
    return linked_sites(tmp_path, tables, definition=definition)


def test_a_registry_supplies_its_absent_values_and_leaves_its_other_columns_missing(tmp_path):
    table = people()
    sites, filled = registry_study(tmp_path, table), table.assign(trials=table.trials * table.y)

    def run(*job, **options):
        return inmemory.run_job(inmemory.fit_job(*job, **options), sites).fit

    assert_agrees(run("y ~ age * dose"), table, "y ~ age * dose")
    formula = "age ~ trials + dose"
    assert_agrees(run(formula, family="gaussian"), filled, formula, "gaussian")
    formula = "age ~ level"
    assert_agrees(run(formula, family="gaussian"), table[table.y == 1], formula, "gaussian")
    assert run("age ~ dose", family="gaussian", where="y = 0").n == len(
        table[table.y == 0].dropna(subset=["age", "dose"])
    )
    tuning = Tuning(folds=2, candidates=[3])
    ours, theirs = (run("y ~ age + dose", how, tuning=tuning) for how in ("sealed", "gram"))
    assert inmemory.estimates(ours) == pytest.approx(inmemory.estimates(theirs), rel=1e-5)


def test_a_count_that_was_never_made_is_not_shown_as_a_small_one(tmp_path):
    sites = registry_study(tmp_path, people())
    fit = inmemory.run_job(inmemory.fit_job("y ~ age + dose"), sites).fit
    fit.min_group = 5
    (registry,) = [site for site in fit.sites if not site.HasField("unmatched")]
    other = next(site for site in fit.sites if site.site != registry.site)
    other.ClearField("unmatched")  # as the rules withhold one
    fit.sites.add(site="silent")
    shown = {row[0]: row[1:] for row in linkage(fit).rows}
    assert (shown[registry.site][1], shown[other.site][1]) == ("", "<5")
    assert shown["silent"] == ["", "", ""]


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_joint_scores_include_products_and_leave_out_the_incomplete(tmp_path, gaps):
    table, formula = people(gaps=gaps), "y ~ sex * arm + age:z + z + age:dose:level"
    sites = linked_sites(tmp_path, split(table))
    fitted = inmemory.run_job(inmemory.fit_job(formula), sites).fit
    job = Job(score=Score(fit_id=fitted.job_id, recipient="site1"))
    scored = inmemory.run_job(job, sites).scored
    scores = pd.read_csv(tmp_path / "site1" / scored.file).set_index("id").sort_index()
    expected = smf.glm(formula, table, family=sm.families.Binomial()).fit().fittedvalues
    assert scored.n == len(expected) and list(scores.index) == list(expected.index)
    assert scores.prediction.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)


def sent(result):
    return sum(each.bytes for each in result.traffic)


@pytest.mark.parametrize("event", [0, 1])
def test_one_extreme_value_at_most_triples_the_traffic(event):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("abcd"))
    table["y"] = rng.binomial(1, expit(table.to_numpy() @ [0.5, -0.4, 0.6, 0.3] - 0.5))
    held, formula = ["a b y", "c d"], "y ~ a + b + c + d"
    usual = sent(fit(table, formula, held, rules=NO_RULES))
    table.loc[0, ["c", "y"]] = 9999, event
    result = fit(table, formula, held, rules=NO_RULES)
    with np.errstate(over="ignore"):
        assert_agrees(result, table, formula)
    assert sent(result) <= 3 * usual


@pytest.mark.parametrize("rare", [False, True])
def test_short_series_and_quick_hessians_leave_the_answer_as_it_is(monkeypatch, rare):
    monkeypatch.setattr(search, "_CHEAP_HESSIAN", 0)
    asked, ask = [], SealedRows.ask

    def recorded(rows, query, *point):
        asked.append((query.digits, query.want, bool(query.dropped_bits)))
        return ask(rows, query, *point)

    monkeypatch.setattr(SealedRows, "ask", recorded)
    table = people(8000)
    if rare:  # so that 20 bits are too few for the weights of one arm
        table.loc[table.arm == "c", "y"] = 0
        table.loc[table[table.arm == "c"].dropna().index[:2], "y"] = 1
    formula = "y ~ age + dose + arm"
    assert_agrees(fit(table, formula, rules=NO_RULES), table, formula)
    assert asked[0][0] == 3 and any(quick for *_, quick in asked)
    assert rare or SealedQuery.SLOPE in [want for _, want, _ in asked]
    assert asked[-1][::2] == (8, not rare)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "terms",
    [
        "ns(age, knots=[55, 65], boundary=[30, 90]) + dose",
        "ns(age, 3) * dose",
        "I(age / 10) + I(dose > 1):level + log(dose + 1)",
        "cut(age, [50, 70]) * arm",
    ],
)
def test_splines_and_derived_columns_give_the_fit_to_the_same_rows_at_one_site(terms):
    table = people(gaps=0)
    table.loc[::7, "dose"] = np.nan
    ours = fit(table, f"y ~ {terms}")
    pooled = inmemory.fit([{name: table[name].tolist() for name in table}], f"y ~ {terms}")
    assert inmemory.estimates(ours) == pytest.approx(inmemory.estimates(pooled), abs=1e-5)
    assert inmemory.std_errors(ours) == pytest.approx(inmemory.std_errors(pooled), rel=1e-4)


@pytest.mark.parametrize("kind", ["measurement", "mostly zero"])
def test_a_product_is_held_only_if_it_picks_out_a_few_people(kind):
    table = people(gaps=0)
    men = table.index[table.sex == "m"]
    table.loc[men[:2] if kind == "measurement" else men[2:], "dose"] = 0.0
    assert bool(fit(table, "z ~ sex * dose", family="gaussian").held) == (kind == "mostly zero")
