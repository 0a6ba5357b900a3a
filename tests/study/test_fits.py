"""Jobs under a definition, against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from inmemory import estimates, fit_job
from service.support import refused

from fedglm.analyst.tabulation import build_describe, build_table1
from fedglm.common.model.declared import with_held
from fedglm.results.result import Result

COLUMNS = {
    "id": {"type": "id"},
    "y": {"type": "category", "levels": ["0", "1"]},
    "age": {"type": "number", "label": "Age at entry", "unit": "years", "range": [0, np.inf]},
    "stage": {"type": "category", "levels": ["4", "3", "1", "2", "5"]},
}


@pytest.fixture(scope="module")
def people():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(900), "age": draw.integers(10, 90, 900)})
    frame["stage"] = draw.integers(1, 3, 900)
    frame.loc[:11, "stage"] = 3  # four at each site, so that none may name it
    frame["y"] = 1 * (draw.logistic(size=900) < frame.age / 40 - frame.stage)
    frame.loc[:11, "y"] = np.arange(12) % 2
    return frame


def three(frame):
    return {name: frame[start::3].to_dict("list") for start, name in enumerate("abc")}


def pooled(frame, formula="y ~ age + C(stage, levels=[3, 1, 2])"):
    return smf.logit(formula, frame).fit(disp=False, tol=1e-12)


def assert_like(result, expected):
    assert result.n == expected.nobs
    assert sorted(estimates(result).values()) == pytest.approx(sorted(expected.params), abs=1e-5)


@pytest.mark.parametrize("method", ["newton", "admm"])
def test_rare_levels_count_and_empty_ones_are_dropped(job_on, people, method):
    result = job_on(fit_job("y ~ .", method), three(people), COLUMNS)
    assert list(estimates(result)) == ["Intercept", "age", "stage[T.1]", "stage[T.2]"]
    assert_like(result, pooled(people))


def test_the_coordinator_cannot_count_the_sites_that_hold_a_rare_level(job_on, people, monkeypatch):
    seen = []

    def watching(surveys, unnamed, sums):
        seen.append(dict(zip(unnamed.variables["stage"].levels, sums.tolist(), strict=True)))
        return with_held(surveys, unnamed, sums)

    monkeypatch.setattr("fedglm.coordinator.tasks.horizontal.with_held", watching)
    for _ in range(2):
        job_on(fit_job("y ~ stage"), three(people), COLUMNS)
    assert seen[0]["3"] != seen[1]["3"] and min(each["3"] for each in seen) > 2**24
    assert seen[0]["4"] == seen[0]["5"] == 0


@pytest.mark.parametrize("column", [{"type": "number"}, {"type": "category", "levels": ["1", "2"]}])
def test_a_definition_does_not_hide_labels_that_conflict(job_on, people, tmp_path, column):
    def fitted(*labels, own=None, job=None):
        tables = {site: tmp_path / f"{site}.sav" for site in "ab"}
        for path, words in zip(tables.values(), [("male", "female"), labels], strict=True):
            coding = {"stage": dict(enumerate(words, 1))}
            pyreadstat.write_sav(people[12:], str(path), variable_value_labels=coding)
        return job_on(job or fit_job("y ~ stage"), tables, COLUMNS | {"stage": column}, own=own)

    for job in None, build_table1(columns=["stage"]), build_describe("stage < 2"):
        with refused("bad_data", "1 = 'male', 2 = 'female' at a, and 1 = 'Female'"):
            fitted("Female", "Male", job=job)
    assert fitted("Mann", "Frau").converged
    recoded = {"b": {"mapping": {"stage": {"values": {"Female": "2", "Male": "1"}}}}}
    assert list(estimates(fitted("Female", "Male", own=recoded)).values())[1] == pytest.approx(0)


def test_declared_levels_can_be_merged_and_reordered(job_on, people):
    result = job_on(fit_job("y ~ C(stage, merge={'x': [2, 3]}, ref=1)"), three(people), COLUMNS)
    assert_like(result, pooled(people, "y ~ I(stage > 1)"))


def test_a_mapping_and_a_cohort_give_the_pooled_fit_and_are_recorded(job_on, people, tmp_path):
    tables = three(people)
    tables["b"]["months"] = [12 * age for age in tables["b"].pop("age")]
    own = {"b": {"mapping": {"age": {"from": "months / 12"}}}}
    fit = job_on(fit_job("y ~ age"), tables, COLUMNS, "age >= 18", own)
    assert_like(fit, pooled(people[people.age >= 18], "y ~ age"))
    result = Result(fit)
    assert result.definition["where"] == "age >= 18" and not result.flags
    result.report(tmp_path / "r.html")
    for text in result.summary(), (tmp_path / "r.html").read_text():
        assert result.definition["digest"] in text and "No site filters" in text
    assert "Age at entry (years)" in text


def test_a_difference_between_definitions_is_named(job_on, people):
    other = COLUMNS | {"age": COLUMNS["age"] | {"unit": "months"}}
    with refused("bad_settings", 'columns.age.unit is "months" here and "years" there', "a"):
        job_on(fit_job("y ~ age"), three(people), COLUMNS, own={"a": {"columns": other}})
    with refused("bad_settings", "without a definition", "c"):
        job_on(fit_job("y ~ age"), three(people), COLUMNS, own={"c": {"columns": None}})


def linked(people):
    other = people[::-1].assign(nr=people.id, code=people.stage * 10)[["nr", "code"]]
    mapping = {"id": {"from": "nr"}, "stage": {"from": "code / 10"}}
    tables = {"a": people[["id", "y", "age"]].to_dict("list"), "b": other.to_dict("list")}
    return {"tables": tables, "columns": COLUMNS, "own": {"b": {"mapping": mapping}}, "id": "id"}


def test_linked_sites_each_apply_their_part_of_the_cohort(job_on, people):
    fit = job_on(fit_job("y ~ age + stage"), cohort="age >= 18 AND stage < 3", **linked(people))
    assert_like(fit, pooled(people.query("age >= 18 and stage < 3"), "y ~ age + C(stage)"))
    assert Result(fit).definition["name"] == "trial"
    with refused("bad_settings", "No site can apply"):
        job_on(fit_job("y ~ age"), cohort="age >= 18 OR stage = 1", **linked(people))


@pytest.mark.parametrize("columns", [COLUMNS, None])
def test_an_id_only_groups_rows(job_on, people, columns):
    frame = people.assign(id=people.id // 9 * 3 + people.id % 3)[["id", "y", "age"]]
    tables = three(frame)
    for formula in "y ~ .", "y ~ . - id":
        assert list(estimates(job_on(fit_job(formula), tables, columns))) == ["Intercept", "age"]
    assert job_on(fit_job("y ~ age", cluster="id"), tables, columns).clusters == 300
    for job in (
        fit_job("y ~ cut(id, [100])", cluster="id"),
        fit_job("id ~ age", family="gaussian"),
        fit_job("y ~ age", weights="id"),
    ):
        with refused("policy", "id"):
            job_on(job, tables, columns)


@pytest.mark.parametrize("where", ["stage < 3", "stage IN ('1', '2')"])
def test_an_analysts_filter_can_empty_a_level(job_on, people, where):
    result = job_on(fit_job("y ~ age + stage", where=where), three(people), COLUMNS)
    assert_like(result, pooled(people[people.stage < 3], "y ~ age + C(stage)"))


def test_a_declared_level_of_three_people_is_held(job_on, people):
    frame = people.assign(stage=np.where(people.id < 3, 5, people.stage.clip(upper=2)))
    with refused("held"):
        job_on(fit_job("y ~ stage"), three(frame), COLUMNS)
