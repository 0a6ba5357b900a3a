"""Parties that stop, die and lose their links."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from service.support import (
    COUNT,
    SITES,
    audited,
    command,
    consortium,
    eventually,
    held,
    job,
    refused,
    release,
    run,
    status_of,
    table,
)

from fedglm.analyst.request import build_fit
from fedglm.coordinator.storage.state import State
from fedglm.protos.job_pb2 import Job


@pytest.fixture(scope="module")
def running():
    with consortium(relay=True) as started:
        yield started


@pytest.mark.parametrize("party", ["south", "coordinator"])
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_job_and_its_watcher_survive_a_restart(running, client, party, how):
    job_id = held(client)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait, job_id)
        assert not getattr(running, how)(party)  # a clean stop exits with 0
        running.start(party)
        release(running, job_id)
        assert waiting.result().fit.n == COUNT
    assert status_of(client, job_id).attempts == 2
    entries = audited(running.directory("north"), job_id)
    assert next(e["reason"] for e in entries if e["event"] == "failed").endswith("_unavailable")
    assert "Traceback" not in running.log(party)
    entries = audited(running.directory("south"), job_id)
    assert [e["event"] for e in entries if e["event"] in ("failed", "done")] == ["failed", "done"]


@pytest.mark.parametrize("restarted", [[], SITES])
def test_sites_refuse_a_job_that_they_have_finished(running, client, restarted):
    job_id = run(client).job_id
    for site in SITES:
        audited(running.directory(site), job_id)
    running.kill("coordinator")
    with State(running.directory("coordinator")) as state:  # as if restored from before the end
        status = state.jobs.find(job_id)
        status.state, status.finished = "running", 0
        state.jobs.update(status)
    running.start(*restarted)
    running.start("coordinator")
    with refused("policy", "finished this job already"):
        client.wait(job_id)
    assert run(client).n == COUNT


def test_a_cut_link_starts_a_new_attempt(running, client):
    job_id = held(client)
    running.cut("south")
    eventually(lambda: status_of(client, job_id).progress == "Waiting for south to connect")
    assert list(client.studies()[0].offline) == ["south"]
    release(running, job_id)
    running.mend("south")
    assert client.wait(job_id).fit.n == COUNT
    assert status_of(client, job_id).attempts == 2


def test_a_short_silence_costs_no_attempt(running, client):
    job_id = held(client)
    running.cut("south", silently=True)
    release(running, job_id)
    assert status_of(client, job_id).state == "running"
    running.mend("south")
    assert client.wait(job_id).fit.n == COUNT
    assert status_of(client, job_id).attempts == 1


def test_an_absent_site_is_named_at_the_deadline_and_holds_up_no_other_study(running, client):
    pair = running.share("without south", {site: table(0) for site in SITES if site != "south"})
    running.stop("south")
    waiting = [client.submit(job(), 2) for _ in range(5)]
    assert run(client, study=pair).n == COUNT - len("south")
    for job_id in waiting:
        with refused("site_unavailable", "not connected", site="south"):
            client.wait(job_id)
    running.start("south")


def test_a_table_that_changed_while_the_job_waited_is_read_afresh(running, client, tmp_path):
    files = [tmp_path / f"{number}.csv" for number in range(3)]
    for seed, file in enumerate(files):
        table(seed).write_csv(file)
    asked = Job(study=running.share("changing", files), fit=build_fit("y ~ x"))
    assert client.wait(client.submit(asked)).fit.n == 600
    running.cut("south", silently=True)
    job_id = client.submit(asked)
    eventually(lambda: f"Job {job_id}: approved" in running.log("north"))
    table(9, rows=300).write_csv(files[0])
    running.kill("south")
    running.mend("south")
    running.start("south")
    assert client.wait(job_id).fit.n == 700


def test_a_backup_taken_mid_job_restores_members_results_and_that_job(running, client, tmp_path):
    directory = running.directory("coordinator")
    finished, unfinished = run(client).job_id, held(client)
    assert command("backup", directory, "--out", tmp_path / "copy") == 0
    assert command("backup", directory, "--out", tmp_path / "copy") == 1
    running.kill("coordinator")
    shutil.rmtree(directory)
    shutil.copytree(tmp_path / "copy", directory)
    running.start("coordinator")
    release(running, unfinished)
    assert client.wait(finished).fit.n == client.wait(unfinished).fit.n == COUNT


def test_failing_fast_names_the_dead_party():
    with consortium(fail_fast=True) as running, running.client() as client:
        job_id = client.submit(job("idle-while-writing"))
        with refused("site_unavailable", site="south"):
            client.wait(job_id, lambda line: os.kill(running.pid("south"), signal.SIGKILL))
        with refused("site_unavailable", site="south"):
            run(client)
        running.start("south")
        with refused("coordinator_unavailable"):
            client.wait(held(client), lambda line: running.kill("coordinator"))


@pytest.mark.slow
def test_a_long_silence_is_noticed_at_both_ends(running, client):
    job_id = held(client)
    running.cut("south", silently=True)
    eventually(lambda: status_of(client, job_id).progress == "Waiting for south to connect")
    assert audited(running.directory("south"), job_id)[-1]["reason"] == "coordinator_unavailable"
    assert status_of(client, job_id).attempts == 1
    release(running, job_id)
    running.mend("south")
    assert client.wait(job_id).fit.n == COUNT
    assert "too_many_pings" not in running.log("north").lower().replace(" ", "_")
