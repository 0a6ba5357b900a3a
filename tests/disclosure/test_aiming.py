"""An analyst's own conditions cannot be aimed at one person, here the only one above 150 kg."""

import polars as pl
import pytest
from disclosure.standing import ROW, Standing, patients, without

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.sql import parse
from fedglm.protos.job_pb2 import Describe, Job
from fedglm.site_agent.control.requests import Requests

HEAVIEST = {"kg": 160.0, "hiv": 1, "age": 45, "lab": -0.5}
TABLE = patients().with_columns(
    *(
        pl.when(ROW == 7).then(value).otherwise(name).alias(name)
        for name, value in HEAVIEST.items()
    ),
    sex=ROW % 2,
    ward=pl.when(ROW % 5 < 2).then(pl.lit("a")).otherwise(pl.lit("b")),
)
ZEROED = "I(sbp * (age >= 60 | age < 35 | kg > 150))"
PAIRS = {
    "a cell and a cohort": [("hiv ~ sex", None), ("sbp ~ 1", "hiv = 1 AND (sex = 0 OR kg > 150)")],
    "a cell and a condition": [("sbp ~ sex", "hiv = 1"), ("hiv ~ I(sex == 0 | kg > 150)", None)],
    "a condition padded with known people": [
        ("hiv ~ I(age < 40)", None),
        ("sbp ~ hiv + I(age < 40 | (age > 80 & hiv == 0) | kg > 150)", None),
    ],
    "an outcome that is 0 for the others": [(f"{ZEROED} ~ I(age < {a})", None) for a in (40, 50)],
    "two bands with a few events between them": [
        (f"hiv ~ cut(age, [{a}])", None) for a in (60, 61)
    ],
    "cohorts that lack one person": [
        ("sbp ~ 1", "age >= 50"),
        ("sbp ~ 1", "age < 50 AND NOT (kg > 150 AND hiv = 1)"),
    ],
}


@pytest.fixture
def study(tmp_path):
    return Standing(tmp_path, TABLE)


def describe(study, where):
    return study.run(Job(analyst="ada", describe=Describe(where=parse(where))))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("pair", PAIRS)
def test_the_second_of_two_jobs_is_held(study, pair, order):
    (first, cohort), (second, where) = PAIRS[pair][::order]
    study.fit(first, where=cohort)
    assert "single someone out" in study.held(second, where=where)
    study.approve()
    study.fit(second, where=where)


def test_a_model_of_known_vectors_still_enters_its_products(study):
    for formula, rest in [("sbp ~ sex", "hiv"), ("sbp ~ hiv", "sex"), ("hiv ~ sex", "sbp")]:
        study.fit(formula, complete=[rest])
    assert study.held("sbp ~ 1", where="hiv = 1 AND (sex = 0 OR kg > 150)")


def test_leaving_out_one_person_is_held(study):
    assert "leaves out very few" in study.held("sbp ~ 1", where="NOT (kg > 150 AND hiv = 1)")
    assert "leaves out very few" in study.held("sbp ~ ifelse(kg > 150, NA, age)")
    with pytest.raises(FedglmError, match="leaves out very few"):
        describe(study, "kg < 150")


def test_approving_a_cohort_allows_no_question_about_another_column(study):
    assert study.held("sbp ~ 1", where="kg < 150")
    study.approve()
    study.fit("sbp ~ 1", where="kg < 150")
    study.fit("sbp ~ hiv", where="kg < 150")
    assert study.held("sbp ~ 1", where="NOT (kg > 150 AND lab < 0)")


def test_subgroups_pass_though_a_few_values_are_missing(tmp_path):
    study = Standing(tmp_path, without(without(TABLE, "lab", 3, 4), "age", 20))
    for where in "age < 60", "age >= 60", "age >= 60 AND sex = 1", "age < 60 AND ward = 'a'":
        study.fit("sbp ~ lab + hiv", where=where)


def test_a_recoded_column_with_a_few_gaps_passes(tmp_path):
    assert not Standing(tmp_path, without(TABLE, "lab", 3, 4)).held("sbp ~ ifelse(lab > 0, 1, 0)")


def test_a_rare_level_is_the_only_cause_that_is_told(tmp_path):
    table = TABLE.with_columns(ward=pl.when(ROW < 2).then(pl.lit("c")).otherwise("ward"))
    _, cause = Standing(tmp_path, table).held("sbp ~ ward").splitlines()
    assert "too rare" in cause


def test_describe_does_not_show_that_one_person_has_another_level(study):
    with pytest.raises(FedglmError, match="held"):
        describe(study, "ward = 'a' OR kg > 150")


def test_two_describes_do_not_differ_by_a_few_events(study):
    describe(study, "age < 40")
    with pytest.raises(FedglmError, match="held"):
        describe(study, "age < 40 OR (age > 80 AND hiv = 0) OR kg > 150 OR (lab > 2.2 AND hiv = 1)")


def test_an_error_that_one_row_causes_counts_towards_the_pause(study):
    for _ in range(2):
        with pytest.raises(FedglmError, match="undefined"):
            study.fit("sbp ~ log(lab)", where="lab > 0 OR kg > 150")
    assert [Requests(study.directory(name)).counted("ada") for name in study.sites] == [0, 1, 0]
    assert not study.requests()


def test_complete_is_advised_only_where_it_would_help(tmp_path):
    study = Standing(tmp_path, without(TABLE, "lab", 77))
    study.fit("sbp ~ age")
    message = study.held("sbp ~ lab")
    assert "lab" in message and "--complete" not in message


def test_another_sites_own_fit_does_not_make_complete_advisable(tmp_path):
    only_one_is_50 = pl.when(ROW == 0).then(50).otherwise(pl.col("age").replace(50, 49))
    study = Standing(tmp_path, TABLE.with_columns(age=only_one_is_50))
    study.fit("sbp ~ kg + I(age >= 50)", by_site=True)
    message = study.held("sbp ~ I(age >= 51)")
    assert "age" in message and "--complete" not in message
