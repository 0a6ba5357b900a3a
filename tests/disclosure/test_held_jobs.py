"""The life of a held job, over real gRPC."""

import json
import time

import pytest
from service.support import command, eventually, refused, table

import fedglm
from fedglm.common.protocol.rules import Rules
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.policy import load_study
from fedglm.testing import Consortium, Peers

SITES = ["north", "south", "east"]
TABLES = {site: table(seed).drop("id") for seed, site in enumerate(SITES)}


@pytest.fixture(scope="module")
def running():
    with Consortium(TABLES, analyst_at="north") as consortium:
        yield consortium


@pytest.fixture(scope="module")
def analyst(running):
    with fedglm.connect(running.analyst_dir) as connection:
        yield connection


@pytest.fixture
def ask(running, capsys):
    def as_json(party, name, *arguments):
        capsys.readouterr()
        command(name, running.directory(party), *arguments, "--json")
        return json.loads(capsys.readouterr().out)

    return as_json


def hold(analyst, formula, study="study", **options):
    job = analyst.submit(study, formula, **options)
    with refused("held", site=None) as caught:
        analyst.result(job)
    assert not any(site in str(caught.value) for site in SITES)
    return job


def reaches(analyst, job, state):
    eventually(lambda: analyst.job(job).state == state)


def test_it_runs_by_itself_once_every_site_has_approved(running, analyst, ask, capsys, tmp_path):
    formula = "y ~ cut(x, [0.123])"
    job = hold(analyst, formula)
    for name in "watch", "result":
        error = ask(running.analyst, name, job)["error"]
        assert (error["reason"], error["site"]) == ("held", None)
        assert "cut(x)" in error["message"]
    (request,) = ask("north", "requests")["requests"]
    assert (request["analyst"], request["columns"]) == (running.analyst, ["x"])
    assert "0.123" in request["asked"]
    assert command("requests", running.directory("north")) == 0
    assert "very exact value" in capsys.readouterr().out

    for site in SITES:
        assert analyst.job(job).state == "held"
        assert ask(site, "approve", "--all", "--yes") == {"approved": [request["request"]]}
    reaches(analyst, job, "done")
    assert analyst.fit("study", formula).params.equals(analyst.result(job).params)
    assert ask("north", "approve", "--all") == {"approved": []}

    log = ask("north", "audit", "--report", tmp_path / "audit.html")
    assert [each["event"] for each in log["decisions"]] == ["held", "request_approved"]
    page = (tmp_path / "audit.html").read_text()
    assert all(text in page for text in ("approved by user", "cohort all rows", "0.123"))


def test_one_denial_fails_it_without_naming_the_site(analyst, ask):
    job = hold(analyst, "y ~ cut(x, [0.321])")
    ask("south", "deny", ask("south", "requests")["requests"][0]["request"][:6])
    reaches(analyst, job, "failed")
    with refused("policy", "denied", site=None):
        analyst.result(job)
    with refused("policy", "denied", site=None):
        analyst.fit("study", "y ~ cut(x, [0.321])")
    assert len(ask("south", "requests", "--denied")["requests"]) == 1


def test_approving_a_constant_does_not_approve_the_people_that_it_picks(analyst, ask):
    second = sorted(x for rows in TABLES.values() for x in rows["x"])[-2]
    job = hold(analyst, f"z ~ cut(x, [{second - 1e-6:.7f}])", family="gaussian")
    for site in SITES:
        ask(site, "approve", ask(site, "requests")["requests"][-1]["request"], "--yes")

    def exposed():
        return sum(each["people"] for site in SITES for each in ask(site, "requests")["requests"])

    eventually(lambda: exposed() == 2)
    for site in SITES:
        for request in ask(site, "requests")["requests"]:
            assert ask(site, "audit")["decisions"][-1]["people"] == request["people"]
    reaches(analyst, job, "held")
    analyst.cancel(job)


def test_it_can_be_cancelled(analyst):
    assert analyst.cancel(hold(analyst, "y ~ cut(x, [0.213])")).state == "cancelled"


@pytest.mark.slow
def test_it_outlives_its_deadline_and_every_party(running, analyst, ask):
    job = hold(analyst, "y ~ cut(z, [0.123])", timeout=4)
    overdue = time.time() + 4
    running.kill("coordinator")
    for site in SITES:
        running.kill(site)
        requests = ask(site, "requests")["requests"]
        ask(site, "approve", requests[-1]["request"], "--yes")
    time.sleep(max(overdue - time.time(), 0))
    running.start("coordinator")
    assert analyst.job(job).state == "held"
    running.start(*SITES)
    reaches(analyst, job, "done")


def test_too_many_requests_pause_an_analyst_before_any_row_is_read(running, analyst, ask):
    running.share("strict", TABLES, rules={"east": Rules(max_held=2)})
    for cut in 0.411, 0.412:
        analyst.cancel(hold(analyst, f"y ~ cut(x, [{cut}])"))
    job = hold(analyst, "y ~ x", "strict")
    assert "paused" in analyst.job(job).detail
    entries = Audit(running.directory("east")).entries()
    assert [e["event"] for e in entries if e.get("job") == job] == ["request", "refused"]
    assert ask("east", "requests")["paused"] == [running.analyst]
    ask("east", "resume", running.analyst)
    reaches(analyst, job, "done")


def test_a_policy_says_where_an_analyst_works(running, capsys):
    directory, name = running.directory("south"), running.analyst
    running.share("other", TABLES)
    assert load_study(directory, "other").insiders == {name: "north"}
    assert command("grant", directory, "other", "--analysts", f"{name}@east", "--yes") == 0
    assert load_study(directory, "other").insiders == {name: "east"}
    assert command("grant", directory, "other", "--analysts", f"{name}@west", "--yes") == 1
    assert command("withdraw", directory, "other", "--analysts", name) == 0
    assert load_study(directory, "other").insiders == {}


def test_peers_are_held_and_run_when_started_again():
    formula = "y ~ cut(x, [0.123])"
    with Peers(TABLES) as peers:
        with refused("held", "cut(x)", site=None):
            peers.fit(formula)
        for site in SITES:
            assert command("approve", peers.directory(site), "--all", "--yes") == 0
        assert peers.fit(formula).precision


def test_simulate_fits_at_full_precision_and_lists_what_would_be_held():
    result = fedglm.simulate(TABLES, "y ~ cut(x, [0.123])")
    assert result.precision is None
    assert [(each["kind"], each["terms"]) for each in result.held] == [("constant", ["cut(x)"])]
    assert "would hold this job" in result.summary()
