"""An error leaves a site as a cause and known names, and never as text."""

import json
import re
from pathlib import Path
from typing import get_args

import polars as pl
import pytest
from inmemory import contexts, fit_job, run_job
from msgspec.structs import replace
from peer.neighbours import Neighbours
from samples import by_rows, people
from service.support import audited, refused, table

from fedglm.analyst.request import build_fit
from fedglm.cli import main
from fedglm.client import Client
from fedglm.common.causes import Cause, Reason
from fedglm.common.errors import FedglmError
from fedglm.protos.job_pb2 import Failure, Job
from fedglm.protos.peer_pb2 import Conclusion
from fedglm.site_agent.gate import known_names, leaving
from fedglm.testing import Consortium

ROW = pl.int_range(pl.len())


@pytest.mark.parametrize("cause", Cause)
def test_the_recipient_writes_the_same_sentence(cause):
    site = None if cause.reason == "held" else "north"  # nobody learns which site holds a job
    error = FedglmError.of(cause, "age", "sex", site=site, private="Smith")
    failure = leaving(error, ["age", "sex", "north"])
    assert not failure.message
    heard = FedglmError.from_failure(failure)
    assert (heard.reason, str(heard), heard.private) == (error.reason, str(error), "")
    assert cause.reason in get_args(Reason)


@pytest.mark.parametrize("reason", get_args(Reason))
def test_any_other_error_leaves_as_its_reason_alone(reason):
    failure = leaving(FedglmError(reason, "Smith", "Smith", "Smith"), ["age"])
    assert failure == Failure(reason=reason)
    assert "its log" in FedglmError.from_failure(failure).message


def test_the_table_lists_no_cause_that_is_never_raised():
    root = Path(__file__).parents[2]
    files = [*root.glob("common/**/*.py"), *root.glob("site_agent/**/*.py")]
    raised = {
        name for file in files for name in re.findall(r"Cause\.(\w+)", file.read_text("utf-8"))
    }
    assert {cause.name for cause in Cause} <= raised


def test_a_name_leaves_only_as_the_recipient_spells_it():
    error = FedglmError.of(Cause.NO_COLUMN, "Smith", " AGE", "age Smith")
    assert list(leaving(error, ["age"]).names) == ["(withheld)", "age", "(withheld)"]


def test_the_id_column_is_not_a_known_name(tmp_path):
    study = replace(contexts(tmp_path, [table(0)], "id")["site0"].study, columns=("id", "z"))
    known = known_names(fit_job("y ~ log(x)"), study)
    assert {"y", "x", "log(x)", "z", "site0"} <= known
    assert "id" not in known


@pytest.mark.parametrize("failure", [Failure(cause="OF_A_LATER_VERSION"), Failure(cause="EMPTY")])
def test_a_cause_that_cannot_be_worded_is_the_general_one(failure):
    failure.reason = "bad_data"
    assert FedglmError.from_failure(failure).message.startswith("Its table cannot be read")


def test_a_stored_failure_keeps_its_text():
    stored = Failure.FromString(b"\n\x06policy\x12\x0cIt said why.\x1a\x05north")
    assert str(FedglmError.from_failure(stored)) == "Site north: It said why."


@pytest.mark.parametrize(
    ("formula", "column", "cause", "name"),
    [
        ("y ~ .", pl.when(ROW == 7).then(pl.lit("Smith")).otherwise("x"), Cause.MIXED, "x"),
        ("y ~ log(x)", pl.col("x"), Cause.UNDEFINED, "log(x)"),
        ("y ~ x", pl.format("Smith{}", ROW), Cause.MANY_LEVELS, "x"),
        ("y ~ x", pl.date(2024, 1, ROW % 9 + 1), Cause.DATES, "x"),
        ("y ~ I(x^2)", pl.format("a{}", ROW % 2), Cause.TEXT, "x"),
    ],
)
def test_a_columns_fault_names_it(tmp_path, formula, column, cause, name):
    path = tmp_path / "table.csv"
    table(0).select("y", x=column).write_csv(path)
    sites, job = contexts(tmp_path, [path, path]), fit_job(formula)
    with pytest.raises(FedglmError) as caught:
        run_job(job, sites)
    failure = leaving(caught.value, {"x", *known_names(job, sites["site0"].study)})
    assert (failure.cause, list(failure.names)) == (cause.name, [name])


@pytest.mark.parametrize(
    ("where", "cause"), [("g > 3", Cause.WRONG_TYPE), ("g < '9'", Cause.TEXT_ORDER)]
)
def test_a_cohorts_fault_names_its_column(tmp_path, where, cause):
    sites = contexts(tmp_path, [table(0).with_columns(g=pl.format("a{}", ROW % 2))] * 2)
    job = Job(fit=build_fit("y ~ x", where=where))
    with pytest.raises(FedglmError) as caught:
        run_job(job, sites)
    failure = leaving(caught.value, known_names(job, sites["site0"].study))
    assert (failure.cause, list(failure.names)) == (cause.name, ["g"])


def test_over_grpc_the_text_stays_at_the_site_and_its_owner_sees_it(tmp_path):
    path = tmp_path / "north.csv"
    table(0).write_csv(path)
    with Consortium({"north": path, "south": table(1)}) as running, running.client() as owner:
        with path.open("a") as file:
            file.write("Smith,1,2,3,4,5\n")
        job_id = owner.submit(Job(study="study", fit=build_fit("y ~ x")), 60)
        with refused("bad_data", "Line 202", "north"):
            owner.wait(job_id)
        with refused("bad_data", "Its table cannot be read", "north") as caught:
            Client.wait(owner, job_id)
        assert "202" not in caught.value.message
        assert "Line 202" in audited(running.directory("north"), job_id)[-1]["message"]
        assert "Line 202" in running.log("north")
        assert "Line 202" not in running.log("coordinator")


def test_simulate_gives_the_whole_message_in_json_and_cells_only_on_the_terminal(tmp_path, capsys):
    paths = [tmp_path / "north.csv", tmp_path / "south.csv"]
    for path in paths:
        table(0).write_csv(path)
    paths[0].write_text("1,2,3,77123\n4,5,6,7\n" * 20)
    assert main(["simulate", *map(str, paths), "--formula", "y ~ x", "--json"])
    out, err = capsys.readouterr()
    assert "no header" in json.loads(out)["error"]["message"]
    assert "77123" in err
    assert "77123" not in out


@pytest.mark.parametrize("topology", ["ring", "star", "complete"])
def test_peers_read_the_same_of_what_they_all_derive_and_send_no_text(tmp_path, topology):
    tables = [table(seed).with_columns(y=(pl.col("x") > 0).cast(int)) for seed in range(4)]
    peers, frames = Neighbours(tmp_path, tables, topology), []
    peers.on_frame = lambda sender, recipient, frame: frames.append(frame)
    ends = peers.fit("y ~ x + z")
    (said,) = {(end.reason, str(end)) for end in ends.values()}
    assert said[0] == "separation"
    assert "'x'" in said[1]
    for frame in frames:
        if frame.label == "conclusion":
            assert Conclusion.FromString(frame.data).failure == Failure(reason="separation")


def test_a_peers_own_fault_reaches_the_others_without_its_text(tmp_path):
    tables = dict(zip("abc", by_rows(people()), strict=False))
    tables["b"] = tmp_path / "b.csv"
    tables["b"].write_bytes(b"")
    ends = Neighbours(tmp_path, tables).fit("y ~ age")
    assert {(end.reason, end.site) for end in ends.values()} == {("bad_data", "b")}
    assert [site for site, end in sorted(ends.items()) if "is empty" in end.message] == ["b"]


def test_a_hold_leaves_without_the_name_of_its_site():
    assert not leaving(FedglmError.of(Cause.PAUSED, site="north"), ["north"]).site
