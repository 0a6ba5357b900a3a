"""Crude models, and tables that are `like` a model, have just that model's rows."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from inmemory import contexts, fit_job, run_job
from msgspec import structs

from fedglm.analyst.plan_file import build_plan
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.agreement import merge_headers
from fedglm.common.protocol.rules import Rules
from fedglm.protos.attempt_pb2 import HeldColumn
from fedglm.report.requests import asked
from fedglm.results.plan import PlanResult


def _with_gaps(people):
    rng = np.random.default_rng(3)
    dose = np.where(rng.random(len(people)) < 0.2, np.nan, rng.integers(0, 4, len(people)))
    return people.assign(dose=dose, time=rng.exponential(10, len(people)).round(1) + 0.1)


# Each term, and the rows in which R gives it a value.
CHOOSING = {
    "I(marker > 1 | dose > 1)": "marker > 1 or dose > 1 or (marker == marker and dose == dose)",
    "I(age > 60 & dose > 1)": "age <= 60 or dose == dose",
    "ifelse(treated, marker, 0)": "treated == 0 or marker == marker",
    "ifelse(is.na(marker), dose, marker)": "marker == marker or dose == dose",
    "ifelse(dose %in% c(1, 2), dose, 0)": "age == age",
    "cut(ifelse(age > 70, NA, age), c(60))": "age <= 70",
    "(marker + dose)^2 - Dose - marker:dose": "marker == marker",
}


@pytest.mark.sampled
@pytest.mark.parametrize("term", CHOOSING)
def test_what_follows_a_model_has_its_rows_where_a_term_chooses_them(study, people, term):
    table = _with_gaps(people)
    found = study(Rules(round_results=False), table)(
        model=[{"name": "Main", "formula": f"death ~ sex + {term}", "crude": True}],
        table1=[{"name": "People", "like": "Main", "columns": ["stage"]}],
        survival=[{"name": "Curve", "like": "Main", "formula": "Surv(time, death) ~ 1"}],
    )
    rows, crude = table.query(CHOOSING[term]), found["Main, crude sex"]
    assert found["Main"].nobs == crude.nobs == found["People"].n == len(rows)
    assert found["Curve"].n == len(rows)
    expected = smf.logit("death ~ sex", rows).fit(disp=0).params
    np.testing.assert_allclose(crude.params[expected.index], expected, atol=1e-6)


@pytest.mark.parametrize("where", ["", "age >= 50"])
def test_tables_leave_out_rows_that_have_no_weight_in_the_model(study, people, where):
    table = _with_gaps(people)
    found = study(table=table)(
        model=[{"name": "Main", "formula": "death ~ sex", "weights": "dose", "where": where}],
        table1=[{"name": "People", "like": "Main", "columns": ["stage"]}],
        survival=[{"name": "Curve", "like": "Main", "formula": "Surv(time, death) ~ 1"}],
    )
    rows = len(table.query("dose > 0").query(where or "age == age"))
    assert found["Main"].nobs == found["People"].n == found["Curve"].n == rows


def test_a_steward_and_a_reader_are_told_which_terms_choose_the_rows(study, people):
    plan = {
        "model": [{"name": "Main", "formula": "death ~ sex + ifelse(treated, marker, 0)"}],
        "table1": [{"name": "People", "like": "Main", "columns": ["stage"]}],
    }
    said = "a value in death, sex, "
    assert said + "ifelse(treated, marker, 0)" in study()(**plan)["People"].summary()
    assert "ifelse(treated, marker, 0)" in asked(build_plan(plan).plan.items[1].task)
    assert "clustered by ward" in asked(fit_job("death ~ sex", cluster="ward"))


@pytest.fixture
def with_ids(study, people):
    rows = np.arange(len(people))
    table = _with_gaps(people).assign(patient=rows // 2, family=rows // 4)
    table.loc[rows % 50 >= 46, "patient"] = np.nan
    run = study(table=table)
    for name, site in run.sites.items():
        terms = structs.replace(site.study, identifiers=("patient", "family"))
        run.sites[name] = replace(site, study=terms)
    return run, table


@pytest.mark.parametrize(
    "grouped",
    [
        {"formula": "death ~ age + marker", "cluster": "patient"},
        {"formula": "death ~ age + marker + (1 | patient)"},
    ],
    ids=["cluster", "random"],
)
def test_what_follows_a_model_has_its_rows_where_an_id_groups_them(with_ids, grouped):
    run, table = with_ids
    other = {"name": "By family", "formula": "death ~ age", "cluster": "family"}
    found = run(
        model=[{"name": "Main", "crude": True} | grouped, other],
        table1=[{"name": "People", "like": "Main", "columns": ["stage"]}],
        survival=[{"name": "Curve", "like": "Main", "formula": "Surv(time, death) ~ 1"}],
    )
    rows = len(table.dropna(subset=["marker", "patient"]))
    assert found["Main"].nobs == found["Main, crude age"].nobs == rows
    assert found["People"].n == found["Curve"].n == rows
    assert found["By family"].clusters == table.family.nunique()


@pytest.mark.parametrize("marked", [True, False], ids=["honest", "coordinator hides the ids"])
@pytest.mark.parametrize(
    ("kind", "item"),
    [
        ("table1", {"columns": ["patient"], "complete": ["patient"]}),
        ("table1", {"columns": ["age"], "by": "patient"}),
        ("model", {"formula": "death ~ patient"}),
        ("model", {"formula": "death ~ cut(patient, c(100))", "complete": ["patient"]}),
    ],
)
def test_one_items_cluster_gives_no_other_the_values_of_an_id(
    with_ids, monkeypatch, kind, item, marked
):
    def unmarked(headers):
        return [HeldColumn(name=c.name, holders=c.holders) for c in merge_headers(headers)]

    if not marked:
        monkeypatch.setattr("fedglm.coordinator.tasks.session.merge_headers", unmarked)
    plan = {"model": [{"name": "Main", "formula": "death ~ age", "cluster": "patient"}]}
    plan.setdefault(kind, []).append({"name": "Other"} | item)
    try:
        refusal = with_ids[0](**plan).failures["Other"]
    except FedglmError as error:  # found before any row was read
        refusal = error
    assert refusal.reason == "policy" and "'patient' as an id" in refusal.message


def test_linked_sites_keep_the_rows_of_the_model(people, tmp_path):
    table = _with_gaps(people)[:400].reset_index(names="id")
    tables = [table[["id", "death", "age"]], table[["id", "treated", "marker", "gappy"]]]
    main = {"name": "Main", "formula": "death ~ age + ifelse(treated, marker, 0)", "crude": True}
    plan = {"model": [main], "table1": [{"name": "People", "like": "Main", "columns": ["age"]}]}
    found = PlanResult(run_job(build_plan(plan), contexts(tmp_path, tables, "id")).plan)
    rows = len(table.query(CHOOSING["ifelse(treated, marker, 0)"]))
    assert found["Main"].nobs == found["Main, crude age"].nobs == found["People"].n == rows


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("ifelse(treated == 0 | gappy > 0, 1, 0)", "single someone out|leaves out"),
        ("ifelse(age > 61.237, NA, 1)", "exact"),
    ],
)
def test_a_table_alone_is_judged_by_the_terms_that_choose_its_rows(study, people, term, words):
    """No model in the job has the term, as when a client writes the request itself."""
    table = people.assign(treated=people.treated.mask(people.gappy.isna(), 1))
    like = {"name": "People", "like": "Main", "columns": ["stage"]}
    plan = build_plan({"model": [{"name": "Main", "formula": f"death ~ {term}"}], "table1": [like]})
    with pytest.raises(FedglmError, match=words) as held:
        run_job(plan.plan.items[1].task, study(Rules(), table).sites)
    assert held.value.reason == "held"
