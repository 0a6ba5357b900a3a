"""A plan's models against statsmodels on the pooled rows, and their judgement as one job."""

from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from inmemory import contexts, fit_job, run_job
from links import linked_in_memory

from fedglm.analyst.plan_file import build_plan
from fedglm.analyst.request import build_fit
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.link import Lanes
from fedglm.common.protocol.rules import Rules
from fedglm.protos.job_pb2 import Job
from fedglm.results.plan import PlanResult
from fedglm.results.result import Result
from fedglm.site_agent.control.requests import Requests
from fedglm.site_agent.rows.reading import StudyTable

MAIN = "death ~ treated + age + sex + stage + marker"


def logistic(formula, table, **options):
    return smf.glm(formula, table, family=sm.families.Binomial()).fit(tol=1e-12, **options)


def assert_same(result, expected):
    np.testing.assert_allclose(result.params[expected.params.index], expected.params, atol=1e-6)
    np.testing.assert_allclose(result.bse[expected.bse.index], expected.bse, rtol=1e-5)


def test_crude_subgroup_and_sensitivity_models_are_the_pooled_ones(study, people):
    main = {"name": "Main", "formula": MAIN, "exposure": "treated", "crude": True}
    found = study()(
        model=[
            main | {"subgroups": ["sex", "I(age >= 65)"]},
            {"name": "Older", "like": "Main", "where": "age >= 60", "robust": True},
            {"name": "Ridge", "like": "Main", "cv": "l2", "penalties": [1, 10]},
            {"name": "Lasso", "like": "Main", "l1": 2},
        ]
    )
    complete = people.dropna(subset="marker")
    assert not found.failures
    assert_same(found["Main"], logistic(MAIN, complete))
    assert_same(found["Main, crude stage"], logistic("death ~ stage", complete))
    assert_same(found["Older"], logistic(MAIN, complete[complete.age >= 60], cov_type="HC0"))
    assert found["Ridge"].l2 in (1, 10) and found["Lasso"].method == "admm"

    complete = complete.assign(old=complete.age >= 65)
    for name, by in ("Main, by sex", "sex"), ("Main, by I(age >= 65)", "old"):
        effects, test = found.subgroups[name]
        within = logistic(f"death ~ age + sex + stage + marker + {by} + treated:{by}", complete)
        slopes = within.params.filter(like="treated"), within.bse.filter(like="treated")
        ours = [(each.effect.estimate, each.effect.std_error) for each in effects]
        np.testing.assert_allclose(ours, np.transpose(slopes), rtol=1e-5)
        crossed = logistic(f"{MAIN} + treated * {by}", complete)
        assert test.p_value == pytest.approx(crossed.pvalues.filter(like=":").item(), rel=1e-4)


@pytest.mark.parametrize(
    ("term", "rows"),
    [
        ("I(round(marker) %in% c(0, 1))", 1500),
        ("ifelse(is.na(marker), 0, marker)", 1500),
        ("I(is.na(marker) * gappy)", 1499),
        ("I((stage %in% c('I', 'II')) * marker)", 1350),
    ],
)
def test_crude_models_have_the_rows_of_one_whose_terms_take_gaps(study, term, rows):
    found = study()(model=[{"name": "Main", "formula": f"death ~ age + {term}", "crude": True}])
    assert found["Main"].nobs == found["Main, crude age"].nobs == rows


@pytest.mark.parametrize("memory", [8 << 30, 100_000])
def test_a_failure_loses_only_its_own_model(study, people, memory):
    formulas = {
        "separated": "death ~ certain",
        "undefined": "death ~ log(marker)",
        "text": "death ~ log(sex)",
        "sound": "death ~ age",
    }
    models = [{"name": name, "formula": formula} for name, formula in formulas.items()]
    nobody = {"name": "nobody", "like": "sound", "where": "age > 200"}
    found = study(memory_limit=memory)(model=[*models, nobody])
    assert list(found) == ["sound"]
    assert_same(found["sound"], logistic("death ~ age", people))
    assert found.failures["separated"].reason == "separation"
    assert found.failures["undefined"].site and "marker" in found.failures["undefined"].message
    assert "Items that failed" in found.summary()


def test_tables_and_models_are_cleared_together(study, people):
    table = people.assign(years=np.ceil(people.certain * 4))
    run = study(Rules(), table)
    found = run(
        table1=[{"name": "Table 1", "like": "Main", "by": "treated", "columns": ["age", "sex"]}],
        survival=[{"name": "Curves", "like": "Main", "formula": "Surv(years, treated) ~ sex"}],
        model=[{"name": "Main", "formula": MAIN}],
    )
    assert list(found) == ["Table 1", "Curves", "Main"]
    assert f"{found['Main'].nobs:,}" in found["Table 1"].summary()
    assert "<svg" in found.html()


def test_a_table_and_a_model_that_differ_by_one_person_are_held(study):
    table = {"name": "Table", "by": "treated", "columns": ["age"]}
    with pytest.raises(FedglmError, match=r"in 'Model', 'Table'"):
        study(Rules())(
            table1=[table], model=[{"name": "Model", "formula": "treated ~ age + gappy"}]
        )


def test_each_model_gets_what_it_would_alone(people, tmp_path):
    table = people.assign(years=np.ceil(people.certain * 4)).drop(columns=["marker", "gappy"])
    tables = [own.drop(columns="place").to_dict("list") for _, own in table.groupby("place")]
    sites = contexts(tmp_path, tables, rules=Rules(round_results=False))
    models = [
        {"formula": "death ~ ns(age, 3) + sex"},
        {"formula": "death ~ age + sex", "cluster": "site()"},
        {"formula": "death ~ age + sex", "firth": True},
        {"formula": "age ~ sex + (1 | site())", "family": "gaussian"},
        {"formula": "Surv(years, treated) ~ sex + stage + strata(site())"},
    ]
    cox = models[-1] | {"crude": True, "exposure": "stage", "subgroups": ["sex"]}
    found = PlanResult(run_job(build_plan({"model": [*models[:-1], cox]}), sites).plan)
    assert not found.failures and "Hazard ratio" in found.html()
    assert len(found.subgroups["model 5, by sex"].effects) == 4
    for number, model in enumerate(models, 1):
        alone = Result(run_job(Job(fit=build_fit(**model)), sites).fit)
        np.testing.assert_allclose(found[f"model {number}"].params, alone.params, atol=1e-8)
        np.testing.assert_allclose(found[f"model {number}"].bse, alone.bse, rtol=1e-6)


def test_a_cohort_of_nobody_is_held_as_one_of_a_few_would_be(study):
    nobody = {"name": "Nobody", "formula": "death ~ sex", "where": "age > 200"}
    with pytest.raises(FedglmError, match=r"too few rows.*\(in 'Nobody'\)"):
        study(Rules())(model=[{"formula": MAIN}, nobody])


def test_a_plan_in_which_everything_fails_still_ends(study):
    assert list(study()(model=[{"formula": "death ~ log(sex)"}]).failures) == ["model 1"]


def test_a_slip_stops_the_plan_before_any_site_starts(study):
    with pytest.raises(FedglmError, match=r"Second: .*agee"):
        study()(model=[{"formula": MAIN}, {"name": "Second", "formula": "death ~ agee"}])


@pytest.mark.parametrize(
    ("kind", "item"),
    [("table1", {"columns": ["agee"]}), ("survival", {"formula": "Surv(agee, death) ~ 1"})],
)
def test_a_slip_in_a_table_stops_it_too(study, kind, item):
    with pytest.raises(FedglmError, match="People: No site offers a column 'agee'"):
        study()(model=[{"formula": MAIN}], **{kind: [{"name": "People"} | item]})


def test_models_that_differ_by_one_person_are_held_together_and_approved_once(study):
    run = study(Rules())
    models = [
        {"name": "All", "formula": "death ~ age"},
        {"name": "Men", "formula": "treated ~ stage", "where": "sex = 'male' AND age > 70"},
        {"name": "All but one", "formula": "death ~ age + gappy"},
    ]
    with pytest.raises(FedglmError, match=r"\(in 'All', 'All but one'\)") as held:
        run(model=models)
    assert held.value.reason == "held" and "Men" not in held.value.message
    requests = Requests(run.sites["site0"].directory)
    (request,) = requests.listed("held")
    requests.approve(request)
    assert len(run(model=models)) == 3


def test_an_exact_constant_is_held_by_its_models_name(study):
    aimed = {"name": "Aimed", "formula": "death ~ sex", "where": "age > 61.37"}
    with pytest.raises(FedglmError, match=r"exact enough.*\(in 'Aimed'\)"):
        study(Rules())(model=[{"formula": MAIN}, aimed])


def test_the_ledger_keeps_every_model_of_a_plan(study):
    run = study(Rules())
    run(model=[{"formula": "treated ~ sex"}, {"formula": "death ~ age"}])
    with pytest.raises(FedglmError, match="single someone out"):
        run_job(fit_job("death ~ age + gappy"), run.sites)


def test_each_model_has_its_own_precision_and_keeps_it(study):
    run = study(Rules())
    small = {"formula": "death ~ sex", "where": "age > 75"}
    first, again = (run(model=[{"formula": "death ~ sex"}, small]) for _ in range(2))
    assert first["model 1"].precision < 1e-6 < first["model 2"].precision
    assert [each.precision for each in again.values()] == [e.precision for e in first.values()]


def test_thirty_models_wait_for_hardly_more_round_trips_than_one(study, monkeypatch):
    """Each frame carries the number of crossings that had to come before it.

    They are counted where a lane sends and receives, so the timing of batches plays no part.
    """
    read, write = Lanes._read, Lanes._write

    def crossings(models):
        clocks, depths, ends = defaultdict(int), defaultdict(deque), {}

        def connect(site, coordinator):
            own, other = linked_in_memory(site, coordinator)
            ends[own], ends[other] = site, coordinator
            return own, other

        def affected(lane):
            return [lane] if lane else range(len(models) + 1)

        async def counted_write(lanes, lane, frame):
            name = ends[lanes._link]
            depth = 1 + max(clocks[name, each] for each in affected(lane))
            depths[name, lanes._link.partner, lane].append(depth)
            await write(lanes, lane, frame)

        async def counted_read(lanes, lane):
            frame, name = await read(lanes, lane), ends[lanes._link]
            depth = depths[lanes._link.partner, name, lane].popleft()
            for each in affected(lane):
                clocks[name, each] = max(clocks[name, each], depth)
            return frame

        monkeypatch.setattr(Lanes, "_write", counted_write)
        monkeypatch.setattr(Lanes, "_read", counted_read)
        found = run_job(build_plan({"model": models}), sites, connect).plan
        assert len(PlanResult(found)) == len(models)
        return max(clocks.values())

    sites = study().sites
    model = {"formula": "death ~ age + sex"}
    assert 10 < crossings([model] * 30) <= crossings([model]) + 2


def test_linked_models_run_one_after_another(people, tmp_path):
    table = people[:400].reset_index(names="id")
    tables = [table[["id", "death", "age"]], table[["id", "treated", "certain"]]]
    models = [
        {"formula": f"death ~ {terms}"} for terms in ("age + treated", "log(treated)", "treated")
    ]
    found = PlanResult(
        run_job(build_plan({"model": models}), contexts(tmp_path, tables, "id")).plan
    )
    assert list(found.failures) == ["model 2"]
    expected = logistic("death ~ age + treated", table).params
    np.testing.assert_allclose(found["model 1"].params, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[model]]\nformula = 'y ~ x'", "version = 1"),
        ("version = 2\n", "[Uu]pgrade"),
        ("version = 1\n", "nothing to run"),
        ("version = 1\n[[model]\n", "not TOML"),
        ("version = 1\n[model]\nformula = 'y ~ x'", "'model' is of the wrong kind"),
        ("version = 1\n[[model]]\nformula = 'y ~ x'\nrobbust = true", "model 1: .*'robust'"),
        ("version = 1\n[[model]]\nformula = 'y ~ x'\nl2 = 'much'", "'l2' is of the wrong kind"),
        ("version = 1\n[[model]]\nlike = 'Main'", "No earlier model"),
        ("version = 1\n[[model]]\nformula = 'y ~ x'\nsubgroups = ['z']", "need an `exposure`"),
        ("version = 1\n[[model]]\nformula = 'y ~ x'\nexposure = 'z'", "not a term"),
        ("version = 1\n" + "[[model]]\nname = 'A'\nformula = 'y ~ x'\n" * 2, "used twice"),
        ("version = 1\n" + "[[model]]\nformula = 'y ~ x'\n" * 201, "may have 200"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, words):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(FedglmError, match=words):
        build_plan(tmp_path / "plan.toml")


def test_a_plans_items_decode_each_column_of_parquet_once(people, tmp_path):
    sites = contexts(tmp_path, [people[["age", "death", "treated"]].to_dict("list")])
    table = StudyTable(sites["site0"].study)
    table.room_for_columns = 16 * len(people) * 2
    (first,) = table.records(["age", "death"])
    Path(table.study.data.location).unlink()
    (again,) = table.records(["death"])
    assert again.frame["death"].to_list() == first.frame["death"].to_list() == list(people.death)
    with pytest.raises(FedglmError):  # a third column does not fit, so it is read from the file
        list(table.records(["treated"]))


def test_the_report_has_each_cohort_and_what_a_models_notes_speak_of(study):
    cox = "Surv(certain, death) ~ age + strata(site())"
    found = study()(
        table1=[{"name": "Older", "columns": ["age"], "where": "age >= 60"}],
        model=[
            {"name": "Cox", "formula": cox},
            {"name": "Mixed", "formula": "death ~ age + (1 | site())"},
        ],
    )
    tables = {each.title: each for each in found.exhibits()}
    assert "Cohort: age >= 60." in tables["Older"].notes
    assert [row[0] for row in tables["Cox: proportional hazards"].grid.rows] == ["age", "GLOBAL"]
    shown = dict(tables["Mixed: random intercept"].grid.rows)["Random intercept SD"]
    assert float(shown) == pytest.approx(found["Mixed"].to_dict()["random_std_dev"], rel=1e-3)
    assert "Cox: random intercept" not in tables
