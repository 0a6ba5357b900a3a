import numpy as np
import polars as pl
import pytest
from inmemory import contexts, estimates, fit_job, run_job
from samples import by_columns, by_rows, people, refusal

from fedglm.common.tables.export import write_csv
from fedglm.protos.job_pb2 import Describe, Job, Score
from fedglm.site_agent.control.models import load_model, save_model

ROW = pl.int_range(pl.len())


def described(folder, tables, **options):
    description = run_job(Job(describe=Describe()), contexts(folder, tables, **options)).description
    return description, {column.name: column for column in description.columns}


def test_pooled_summaries(tmp_path):
    table = people().with_columns(pl.when(ROW % 10 > 0).then("dose"), day=1.7e9 + pl.col("age"))
    description, columns = described(tmp_path, by_rows(table))
    assert (description.rows, list(description.clashes)) == (600, [])
    for name in ("dose", "day"):
        assert columns[name].mean == pytest.approx(table[name].mean())
        assert columns[name].std_dev == pytest.approx(table[name].std())
    assert (columns["dose"].present, columns["dose"].missing) == (540, 60)
    counts = {level.name: level.count for level in columns["arm"].levels}
    assert counts == dict(table["arm"].value_counts().iter_rows())
    assert not columns["id"].levels and columns["id"].more_levels


def test_small_groups_are_withheld_and_cannot_be_worked_out(tmp_path):
    table = people().with_columns(
        pl.when(ROW > 1).then("dose"),
        arm=pl.when(ROW < 3).then(pl.lit("SECRET")).otherwise("arm"),
        flag=(ROW < 2) * 1,
    )
    description, columns = described(tmp_path, by_rows(table))
    assert "SECRET" not in str(description)
    assert not columns["dose"].HasField("missing") and not columns["dose"].HasField("present")
    assert not columns["flag"].HasField("mean")
    assert sum(level.HasField("count") for level in columns["arm"].levels) == 2


def test_a_small_site_of_two_is_not_summarised(tmp_path):
    _, columns = described(tmp_path, [people()[:597], people()[597:]])
    assert not columns["age"].HasField("mean")


def test_clashes_are_listed(tmp_path):
    first, second, third = by_rows(people())
    second = second.with_columns(pl.col("sex").str.to_uppercase(), age=pl.lit("old")).drop("dose")
    clashes = described(tmp_path, [first, second, third])[0].clashes
    assert [clash.split("'")[1] for clash in clashes] == ["age", "dose", "sex"]


def test_vertical_sites_are_described_apart(tmp_path):
    description, _ = described(tmp_path, by_columns(people(), ["age", "y"], ["y"]), id="id")
    found = [(each.name, each.sites[0], each.present) for each in description.columns]
    assert found == [("age", "site0", 600), ("y", "site0", 600), ("y", "site1", 600)]


@pytest.mark.parametrize("recipient", ["site0", "site2"])
def test_joint_scores_reach_the_recipient_alone(tmp_path, recipient):
    groups = ["age", "exposure"], ["sex"], ["y"]
    sites = contexts(tmp_path, by_columns(people(), *groups), "id")
    result = run_job(fit_job("y ~ age + sex", l2=1, offset="exposure"), sites).fit
    new = people(1, 50)
    sites = contexts(tmp_path, by_columns(new, *groups[:2], []), "id")
    scored = run_job(Job(score=Score(fit_id=result.job_id, recipient=recipient)), sites).scored

    beta = estimates(result)
    eta = (
        beta["Intercept"] + beta["age"] * new["age"] + beta["sex[T.male]"] * (new["sex"] == "male")
    )
    scores = new.join(pl.read_csv(tmp_path / recipient / scored.file), "id", maintain_order="left")
    assert scores["prediction"].to_numpy() == pytest.approx(
        1 / (1 + np.exp(-eta - new["exposure"]))
    )
    assert [path.parent.name for path in tmp_path.glob("*/scores")] == [recipient]


def test_scores_need_every_sites_grant(tmp_path):
    sites = contexts(tmp_path, by_columns(people(), ["age"], ["y"]), "id", release=("gram",))
    fit_id = run_job(fit_job("y ~ age", l2=1), sites).fit.job_id
    error = refusal(run_job, Job(score=Score(fit_id=fit_id, recipient="site0")), sites)
    assert error.reason == "policy" and "`scores`" in error.message


def test_another_studys_fit_is_not_scored(tmp_path):
    sites = contexts(tmp_path, by_columns(people(), ["age"], ["y"]), "id")
    fit_id = run_job(fit_job("y ~ age", l2=1), sites).fit.job_id
    for site in sites.values():
        share = load_model(site.directory, fit_id)
        share.study = "another"
        save_model(site.directory, share)
    error = refusal(run_job, Job(score=Score(fit_id=fit_id, recipient="site0")), sites)
    assert error.reason == "policy" and "another study" in error.message


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(pl.DataFrame({"=id": ["=1+1", "@x", "-5", "a"], "p": [-1, 2, 3, 4]}), tmp_path / "s")
    assert (tmp_path / "s").read_text().split() == ["'=id,p", "'=1+1,-1", "'@x,2", "-5,3", "a,4"]
