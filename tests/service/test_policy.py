"""A site decides for itself, and its operator can change their mind."""

import io
import time

import polars as pl
import pytest
from msgspec.structs import replace
from service.support import (
    COUNT,
    SITES,
    audited,
    command,
    enrol,
    eventually,
    held,
    job,
    refused,
    release,
    run,
    table,
)

from fedglm.analyst.request import build_fit
from fedglm.client import Client
from fedglm.common.crypto.signing import new_key, sign
from fedglm.common.protocol.rules import Rules
from fedglm.common.service.credentials import Credentials, key_fingerprint
from fedglm.common.tables.source import Source
from fedglm.coordinator.storage.state import State
from fedglm.protos.job_pb2 import Job
from fedglm.protos.site_pb2 import StudyOffer
from fedglm.site_agent.control.approval import approve
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.policy import Study, load_study, save_study, study_path


def change(running, site, study, **terms):
    directory = running.directory(site)
    save_study(directory, replace(load_study(directory, study), **terms))


def fit(client, study, formula="y ~ x", **options):
    return client.submit(Job(study=study, fit=build_fit(formula, **options)))


def events(running, site, job_id):
    return [entry["event"] for entry in audited(running.directory(site), job_id)]


def linked_study(running, name, release):
    whole = table(0)
    tables = [whole.select("id", "y", "x"), whole.select("id", "z")]
    return running.share(name, tables, "id", release=release)


@pytest.fixture
def share(running, tmp_path):
    table(0).write_csv(tmp_path / "t.csv")

    def as_north(name, *options, sites="north,south"):
        terms = [name, tmp_path / "t.csv", "--sites", sites, "--analysts", "analyst"]
        return command("share", running.directory("north"), *terms, *options)

    return as_north


def test_a_study_shared_without_analysts_admits_none(running, tmp_path, capsys):
    table(0).write_csv(tmp_path / "t.csv")
    north, terms = running.directory("north"), ["--sites", "north,south", "--yes"]
    assert command("share", north, "peers-only", tmp_path / "t.csv", *terms) == 0
    assert "No analyst may run jobs" in capsys.readouterr().out
    assert load_study(north, "peers-only").analysts == {}
    assert command("withdraw", north, "peers-only") == 0


@pytest.mark.parametrize("analysts", [{}, {"analyst": key_fingerprint(new_key())}])
def test_an_analyst_whose_key_is_not_pinned_is_refused(running, client, study, analysts):
    change(running, "south", study, analysts=analysts)
    job_id = client.submit(job(study=study))
    with refused("policy", site="south"):
        client.wait(job_id)
    assert events(running, "south", job_id) == ["request", "refused"]


def test_a_swapped_partner_key_is_refused(running, client, study):
    pins = load_study(running.directory("north"), study).sites
    change(running, "north", study, sites=pins | {"south": key_fingerprint(new_key())})
    with refused("policy", "'south'", site="north"):
        client.wait(fit(client, study))


def test_a_coordinator_cannot_run_a_job_on_fewer_sites(running, client, study):
    pair = ["north", "south"]
    forged = StudyOffer(name=study, sites=pair, analysts=["analyst"], partition="horizontal")
    for site in SITES:  # so that no true offer comes later
        eventually(lambda site=site: f"Study {study} is in force" in running.log(site))
    run(client)
    with State(running.directory("coordinator")) as state:
        state.database.execute("DELETE FROM offers WHERE study = ?", [study])
        for site in pair:
            row = [study, site, forged.SerializeToString()]
            state.database.execute("INSERT INTO offers VALUES (?, ?, ?)", row)
    job_id = client.submit(job(study=study))
    with refused("policy", "sites are not those approved"):
        client.wait(job_id)
    assert [events(running, site, job_id) for site in pair] == [["request", "refused"]] * 2


def test_gram_needs_every_sites_grant(running, client):
    study = linked_study(running, "ungranted", {"north": ["gram"]})
    with refused("policy", "gram"):
        client.wait(fit(client, study, "y ~ x + z", method="gram", l2=1))
    assert command("grant", running.directory("south"), study, "--release", "gram", "--yes") == 0
    assert client.wait(fit(client, study, "y ~ x + z", method="gram", l2=1)).fit.n == 200


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"deadline": 1.0}, "policy"),
        ({"deadline": float("nan")}, "policy"),
        ({"deadline": 1e18}, "policy"),
        ({"id": "../" * 10 + "xx"}, "protocol"),
        ({"study": "../settings"}, "protocol"),
        ({"study": "other"}, "policy"),
    ],
)
def test_the_site_checks_what_an_honest_coordinator_would_have(running, fields, reason):
    key, north = Credentials.load(running.analyst_dir).key, running.directory("north")
    sound = {"id": "a" * 32, "study": "study", "analyst": "analyst", "deadline": time.time() + 60}
    assert approve(north, "north", sign(Job(**sound), key), SITES).job.id == sound["id"]
    with refused(reason):
        approve(north, "north", sign(Job(**sound | fields), key), SITES)


def test_a_job_that_was_changed_after_signing_is_refused(running):
    asked = Job(id="a" * 32, study="study", analyst="analyst", deadline=time.time() + 60)
    signed = sign(asked, Credentials.load(running.analyst_dir).key)
    asked.fit.method = "gram"
    signed.payload = asked.SerializeToString()
    with refused("policy", "signature"):
        approve(running.directory("north"), "north", signed, SITES)


@pytest.mark.parametrize("what", [[], ["--release", "gram"], ["--analysts", "analyst"]])
def test_after_a_withdrawal_nothing_more_leaves(running, client, study, what):
    job_id = held(client, study)
    assert command("withdraw", running.directory("south"), study, *what) == 0
    release(running, job_id)
    with refused("policy", site="south"):
        client.wait(job_id)
    assert events(running, "south", job_id) == ["request", "approved", "sent", "failed"]


def test_deleting_the_file_stops_a_silent_job_and_is_audited(running, client, study):
    north = running.directory("north")
    job_id = held(client, study)
    eventually(lambda: f"Study {study} is in force" in running.log("north"))
    study_path(north, study).unlink()
    with refused("policy", "withdrawn", site="north"):
        client.wait(job_id)
    eventually(lambda: any(s.name == study and "north" in s.unapproved for s in client.studies()))
    assert ("withdrawn", study) in [(e["event"], e.get("study")) for e in Audit(north).entries()]


def test_adding_an_analyst_leaves_running_jobs_alone(running, client, study, tmp_path):
    directory = enrol(running, tmp_path / "d", "newcomer", "--analyst")
    job_id = held(client, study)
    with Client(directory) as newcomer:
        for site in SITES:
            terms = ["--analysts", "newcomer", "--yes"]
            assert command("grant", running.directory(site), study, *terms) == 0
            if site != SITES[-1]:
                with refused("policy", "not approved"):
                    run(newcomer, study=study)
        assert run(newcomer, study=study).n == COUNT
    release(running, job_id)
    assert client.wait(job_id).fit.n == COUNT


def test_a_mistyped_policy_file_refuses_jobs_without_being_quoted(running, client, study):
    path = study_path(running.directory("north"), study)
    path.write_text("colums_secret = ['x']\n" + path.read_text())
    with refused("bad_settings", site="north") as caught:
        run(client, study=study)
    assert "colums_secret" in caught.value.private
    assert "colums_secret" not in caught.value.message
    assert run(client).n == COUNT
    assert command("withdraw", running.directory("north"), study) == 0


def test_share_shows_the_terms_and_stores_them(running, share, capsys):
    options = ["--id", "id", "--release", "gram", "--columns", "y,x", "--min-group", "7"]
    assert share("shown", *options, "--where", "x > 0", "--yes") == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert f"Rows: {(table(0)['x'] > 0).sum()} where" in shown
    assert "learns which of its people" in shown
    assert "REBUILD MUCH OF THESE COLUMNS" in shown
    stored = load_study(running.directory("north"), "shown")
    assert stored.sites == {name: running.fingerprints[name] for name in ("north", "south")}
    assert all(pin in shown for pin in (stored.sites | stored.analysts).values())
    assert (stored.columns, stored.release) == (("y", "x"), ("gram",))
    assert stored.rules == Rules(min_group=7)


@pytest.mark.parametrize(("answer", "shared"), [("", False), ("no\n", False), ("yes\n", True)])
def test_share_asks_first(running, share, monkeypatch, answer, shared):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    name = f"asked {answer.strip()}."
    assert share(name) == (0 if shared else 1)
    assert study_path(running.directory("north"), name).exists() == shared


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sites", "south"], "include this site"),
        (["--sites", "north,nowhere"], "nowhere"),
        (["--sites", "north,analyst"], "No site has joined"),
        (["--id", "patient"], "patient"),
        (["--columns", "y,height"], "height"),
        (["--columns", ""], "empty"),
        (["--where", " "], "empty"),
        (["--where", "x >"], "cannot be read"),
        (["--where", "0 <= x < 1"], "chains comparisons"),
        (["--where", "x = 'high'"], "a number is needed"),
        (["--release", "gram"], "--id"),
        (["--min-rows", "-1"], "min_rows"),
    ],
)
def test_share_refuses_terms_that_cannot_work(running, share, capsys, options, cause):
    assert share("mistaken", *options, "--yes") == 1
    assert cause in capsys.readouterr().err
    assert not study_path(running.directory("north"), "mistaken").exists()


def test_share_pins_the_columns_that_it_finds(running, share):
    assert share("pinned", "--id", "id", "--yes") == 0
    assert set(load_study(running.directory("north"), "pinned").columns) == {"x", "y", "z"}


def test_a_column_that_the_table_gains_is_not_usable(running, client, study):
    assert run(client, study=study).n == COUNT
    for site in SITES:
        path = load_study(running.directory(site), study).data.location
        pl.read_parquet(path).with_columns(hiv=pl.col("x") ** 2).write_parquet(path)
    with refused("bad_formula", "hiv"):
        client.wait(fit(client, study, "y ~ x + hiv"))
    assert client.wait(fit(client, study)).fit.n == 600


def test_share_never_repins_in_passing(running, share, study, capsys):
    change(running, "north", study, analysts={"analyst": key_fingerprint(new_key())})
    assert share(study, "--yes") == 1
    assert "fedglm repin" in capsys.readouterr().err
    pin = running.fingerprints["analyst"]
    assert command("repin", running.directory("north"), "analyst", pin) == 0
    assert share(study, "--yes") == 0


def test_a_policy_file_keeps_awkward_text(tmp_path):
    awkward = 'a "b"\n[rules]\nmin_rows = 0 \\ \u2028 # é'
    study = Study(
        name="Étude 1.5",
        data=Source(awkward, query=awkward),
        columns=(awkward,),
        where=awkward,
        sites={'St. "Mary" = [x]': "sha256:00"},
        analysts={},
    )
    save_study(tmp_path, study)
    assert load_study(tmp_path, study.name) == study
