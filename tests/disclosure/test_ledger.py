"""What one job allows depends on the jobs before it, and on what became of the table since."""

import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from disclosure.standing import ROW, Standing, patients, without

from fedglm.analyst.request import build_fit
from fedglm.protos.job_pb2 import Job
from fedglm.site_agent.control.ledger import Ledger
from fedglm.site_agent.disclosure.earlier import Earlier
from fedglm.site_agent.disclosure.review import Review

TABLE = patients()
GAP = without(TABLE, "lab", 77)


@pytest.fixture
def study(tmp_path):
    return Standing(tmp_path, GAP)


@pytest.mark.parametrize("sites", [1, 2, 3])
@pytest.mark.parametrize("gaps", [1, 4])
def test_rows_a_few_people_apart_are_held_with_the_remedy(tmp_path, sites, gaps):
    study = Standing(tmp_path, without(TABLE, "lab", *range(0, 6 * gaps, 6)), sites)
    study.fit("sbp ~ age + lab")
    assert "--complete lab" in study.held("sbp ~ age")
    assert study.fit("sbp ~ age", complete=["lab"]).n == 600 - gaps


@pytest.mark.parametrize(
    ("terms", "advice"),
    [("ifelse(hiv, lab, 0)", None), ("lab + ifelse(is.na(kg), 0, kg)", "--complete lab ")],
)
def test_the_remedy_names_only_columns_that_give_the_same_rows(tmp_path, terms, advice):
    gap = TABLE["hiv"].arg_max()
    study = Standing(tmp_path, without(TABLE, "lab", gap))
    study.fit(f"sbp ~ age + {terms}")
    message = study.held("sbp ~ age")
    assert message and (advice in message if advice else "Add --complete" not in message)


def test_five_people_apart_pass_only_where_the_pool_hides_them(tmp_path):
    table = without(TABLE, "lab", *range(6))  # two at each of three sites, or three at each of two
    for sites in 3, 2:
        study = Standing(tmp_path / str(sites), table, sites)
        study.fit("sbp ~ 1")
        assert bool(study.held("sbp ~ 1", complete=["lab"])) == (sites == 2)


def test_ledgers_that_a_crash_left_unlike_are_mended_by_the_next_job(tmp_path, monkeypatch):
    study, add = Standing(tmp_path, without(TABLE, "lab", *range(6))), Ledger.add
    ledgers = [Ledger(study.directory(name)) for name in study.sites]

    def crashing(ledger, *arguments):
        if ledger._folder.parent != study.directory("site0"):
            while not ledgers[0].read()[0]:
                time.sleep(0.01)
            raise SystemError
        add(ledger, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(Ledger, "add", crashing)
        study.fit("sbp ~ kg")
    assert [len(each.read()[0]) for each in ledgers] == [1, 0, 0]
    study.fit("sbp ~ 1", complete=["lab"])  # which only the pool's six people hide
    assert [len(each.read()[0]) for each in ledgers] == [2, 2, 2]


def test_the_analysts_own_site_gives_no_cover(tmp_path):
    study = Standing(tmp_path, without(TABLE, "lab", *range(6)), insiders={"ada": "site0"})
    study.fit("sbp ~ 1", analyst="bob")
    assert study.held("sbp ~ 1", complete=["lab"], analyst="ada")
    assert not study.held("sbp ~ 1", complete=["lab"], analyst="bob")


def test_three_cohorts_may_isolate_someone_whom_no_two_do(tmp_path):
    table = TABLE.with_columns(
        a=(ROW < 200) * 1, b=ROW.is_between(200, 399) * 1, c=(ROW <= 400) * 1
    )
    study = Standing(tmp_path, table)
    study.fit("sbp ~ 1", where="a = 1")
    study.fit("sbp ~ 1", where="b = 1")
    assert study.held("sbp ~ 1", where="c = 1")


@pytest.mark.parametrize(("size", "shift"), [(1e-6, 0), (1.0, 1e11), (1e6, 0)])
def test_a_column_that_differs_in_one_row_is_held_at_any_scale(tmp_path, size, shift):
    table = TABLE.with_columns(
        one=pl.col("kg") + shift, two=pl.col("kg") + shift + size * (ROW == 5)
    )
    study = Standing(tmp_path, table)
    study.fit("sbp ~ one")
    assert study.held("sbp ~ two")


def test_a_difference_too_faint_for_the_ledger_is_lost_in_rounding(tmp_path):
    study = Standing(tmp_path, TABLE.with_columns(twin=pl.col("kg") + 1e-9 * (ROW == 5)))
    one, two = (study.fit(f"sbp ~ {name}").coefficients[1] for name in ("kg", "twin"))
    assert one.estimate == two.estimate


@pytest.mark.parametrize("term", ["I(kg + (a == 1))", "I(kg + (b == 1) * (c == 1) * (d == 1))"])
def test_a_condition_inside_an_expression_is_a_group(tmp_path, term):
    rare = ROW < 3
    flags = {
        name: (rare | (ROW % 7).is_in(some)) * 1
        for name, some in zip("bcd", [[0, 1], [1, 2], [2, 0]], strict=True)
    }
    assert "very few people" in Standing(tmp_path, TABLE.with_columns(a=rare * 1, **flags)).held(
        f"sbp ~ {term}"
    )


def test_a_flag_is_one_whatever_its_two_values(tmp_path):
    table = TABLE.with_columns(a=1 + (ROW < 60), b=7.5 * ROW.is_between(57, 150))
    assert "a, b" in Standing(tmp_path, table).held("sbp ~ a + b")


def test_a_tiny_clinic_takes_part_in_a_series_of_models(tmp_path):
    study = Standing(tmp_path, [TABLE[:300], TABLE[300:597], TABLE[597:]])
    for right in "age", "age + I(age^2) + kg", "cut(age, [50, 70]) + hiv", "year + I(year^2)":
        assert study.fit(f"sbp ~ {right}").n == 600
    assert study.held("sbp ~ site()")


def test_an_approval_covers_its_people_and_columns_and_no_more(study):
    study.fit("sbp ~ 1")
    assert study.held("sbp ~ 1", complete=["lab"])
    (request,) = study.requests()
    assert {finding.people for finding in request.findings} == {1}
    study.approve()
    study.fit("sbp ~ 1", complete=["lab"])
    study.fit("sbp ~ kg")  # nothing has given kg over the other rows
    assert study.held("sbp ~ kg", complete=["lab"])


@pytest.mark.parametrize("sites", [2, 3])
def test_an_empty_cohort_is_held_like_one_of_a_few(tmp_path, sites):
    study = Standing(
        tmp_path, TABLE.with_columns(ward=(ROW < 2) + 2 * ROW.is_between(10, 300)), sites
    )
    messages = {
        study.held(formula, where=f"ward = {ward}", family=family)
        for formula, family in [("hiv ~ 1", "binomial"), ("sbp ~ 1", "gaussian")]
        for ward in (1, 7)
    }
    assert len(messages) == 1 and "too few rows" in messages.pop()


def test_a_held_job_is_not_entered(study):
    study.fit("sbp ~ 1")
    assert study.held("sbp ~ lab")
    assert not study.held("sbp ~ age")


def test_describe_counts_as_a_job(study):
    assert all(column.HasField("mean") for column in study.describe().columns)
    assert study.held("sbp ~ lab")
    assert not study.held("sbp ~ age")


def test_describe_withholds_what_an_earlier_fit_would_turn_into_a_value(study):
    study.fit("sbp ~ lab")
    means = {column.name for column in study.describe().columns if column.HasField("mean")}
    assert "sbp" not in means and {"lab", "age"} <= means


CHANGES = {
    "a row is added": (TABLE[:-1], TABLE, "single someone out"),
    "a row is removed": (TABLE, TABLE[:-1], "have changed"),
    "a cell is corrected": (TABLE, TABLE.with_columns(pl.col("sbp") + (ROW == 9)), "have changed"),
    "a row is repeated": (TABLE, pl.concat([TABLE, TABLE[:1]]), "single someone out"),
    "many rows are added": (TABLE[:450], TABLE, None),
    "a column is added": (TABLE, TABLE.with_columns(extra=ROW % 7), None),
    "nothing changes": (TABLE, TABLE, None),
}


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_table_changes(tmp_path, change, rename):
    before, after, words = CHANGES[change]
    study = Standing(tmp_path, before)
    study.fit("sbp ~ age")
    study.share(after, name="another" if rename else "study")
    message = study.held("sbp ~ age")
    assert words in message if words else not message
    study.approve()
    assert study.fit("sbp ~ age").n == len(after)


def test_another_order_of_rows_is_the_same_table(study):
    study.fit("sbp ~ age")
    study.share([each.reverse() for each in study.tables])
    assert not study.held("sbp ~ age + kg")
    assert study.held("sbp ~ age + lab")


def test_another_filter_on_the_same_table_shares_its_ledger(study):
    study.fit("sbp ~ 1")
    study.share(None, name="narrower", where="lab IS NOT NULL")
    assert study.held("sbp ~ 1")


def test_a_database_is_known_by_its_rows_in_any_order(tmp_path):
    with sqlite3.connect(tmp_path / "site.db") as database:
        database.execute("CREATE TABLE people (sbp REAL, age REAL, lab REAL)")
        database.executemany("INSERT INTO people VALUES (?, ?, ?)", GAP["sbp", "age", "lab"].rows())
    study = Standing(
        tmp_path, [tmp_path / "site.db"], query="SELECT * FROM people ORDER BY random()"
    )
    tuned = [study.fit("sbp ~ age", cv="l2", penalties=[1, 9]).tuning for _ in range(2)]
    assert tuned[0] == tuned[1]
    assert study.held("sbp ~ lab")


@pytest.mark.parametrize("harm", ["remove", "last", "garble", "hashes"])
def test_a_lost_or_damaged_ledger_holds_jobs_until_the_steward_acts(study, harm):
    study.fit("sbp ~ age")
    study.fit("sbp ~ kg")
    folder = study.directory("site1") / "ledger"
    first, last, hashes = sorted(folder.iterdir())
    {
        "remove": lambda: shutil.rmtree(folder),
        "last": last.unlink,
        "garble": lambda: first.write_bytes(first.read_bytes().replace(b"age", b"agg")),
        "hashes": lambda: hashes.write_bytes(hashes.read_bytes()[:-8]),
    }[harm]()
    assert "record of earlier jobs" in study.held("sbp ~ age")
    study.approve()
    assert not study.held("sbp ~ age") and not study.held("sbp ~ hiv")


def test_the_ledger_is_written_before_any_sum_leaves_and_holds_no_value(study):
    entries_at_first_sum = {}

    def on_send(site, kind):
        if kind.terms.stage == kind.terms.stage.CLEARED:
            entries_at_first_sum.setdefault(site, len(Ledger(study.directory(site)).read()[0]))

    study.on_send = on_send
    study.fit("sbp ~ kg")
    assert entries_at_first_sum == dict.fromkeys(study.sites, 1)
    stored = b"".join(file.read_bytes() for file in (study.directory("site0") / "ledger").iterdir())
    for value in study.tables[0]["sbp"]:
        assert np.float64(value).tobytes() not in stored and f":{value}".encode() not in stored


def test_of_two_jobs_at_once_that_differ_by_a_person_one_is_held(study):
    with ThreadPoolExecutor(2) as pool:
        messages = list(pool.map(study.held, ["sbp ~ 1", "sbp ~ lab"]))
    assert sorted(map(bool, messages)) == [False, True]


def test_a_job_with_no_new_vector_adds_nothing_and_reads_nothing(study, monkeypatch):
    first = study.fit("sbp ~ age + kg")
    monkeypatch.setattr(Review, "read", None)
    assert study.fit("sbp ~ age + kg").coefficients == first.coefficients
    assert len(Ledger(study.directory("site0")).read()[0]) == 1


def test_a_site_works_through_each_earlier_job_once(tmp_path, monkeypatch):
    study, taken, add = Standing(tmp_path, without(patients(), "lab", 7), sites=1), [], Earlier._add
    monkeypatch.setattr(Earlier, "_add", lambda *given: taken.append(given[1]) or add(*given))
    for term in "age", "kg", "hiv", "year":
        study.fit(f"sbp ~ {term}")
    assert study.held("sbp ~ lab")
    assert len(taken) == len(set(taken)) == 4


def test_a_streamed_table_is_judged_like_one_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("fedglm.common.tables.records._MOST_ROWS_A_CHUNK", 37)
    study = Standing(tmp_path, GAP, memory_limit=4000)
    study.fit("sbp ~ age", where="age >= 60")
    study.fit("sbp ~ age + kg")
    assert study.held("sbp ~ lab")


def test_precision_follows_the_difference_between_two_large_jobs(tmp_path):
    study = Standing(tmp_path, without(patients(3000), "lab", *range(18)))
    assert study.fit("sbp ~ age").precision < 1e-8
    assert study.fit("sbp ~ age", complete=["lab"]).precision == 0.01
    assert study.fit("sbp ~ age").precision < 1e-8


def test_the_first_person_at_an_empty_site_is_not_given_away(tmp_path):
    full = [TABLE[:200], TABLE[200:400], TABLE[400:599]]
    study = Standing(tmp_path, [*full, TABLE[:0]])
    assert study.fit("sbp ~ age").n == 599
    study.share([*full, TABLE[599:]])
    assert study.held("sbp ~ age")


def test_all_rows_of_a_large_site_give_cover_to_a_small_one(tmp_path):
    large = patients(40_000)
    small = TABLE[:20].with_columns(pl.col("lab") + 400 * (ROW == 3))  # its leverage is 0.8
    assert not Standing(tmp_path, [large, TABLE, small]).held("sbp ~ lab")


def test_a_job_that_shows_each_site_leaves_earlier_jobs_their_cover(tmp_path):
    study = Standing(tmp_path, without(TABLE, "lab", *range(6)))  # two gaps at each site
    study.fit("sbp ~ 1")
    study.fit("sbp ~ 1", complete=["lab"])
    validate = Job(analyst="ada", leave_site_out=build_fit("hiv ~ age").model)
    assert len(study.run(validate).validated.performance) == 3
    assert not study.held("sbp ~ age", cluster="site()")
    assert study.held("sbp ~ 1", complete=["lab"], cluster="site()")  # each site's own two
