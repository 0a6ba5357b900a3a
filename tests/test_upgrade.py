"""A consortium that 0.1.0 set up and used opens whole, and goes on working, under this version."""

import json
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from samples import by_rows, people

import fedglm

RELEASE = "03eed4c"
SITES = ["north", "east", "south"]
FORMULA = "y ~ age + sex + arm"
# Run by 0.1.0. It keeps every party's directory, and what it said of each stored thing.
SET_UP = f"""
import json, shutil, fedglm
from fedglm.testing import Consortium

with Consortium([site + ".csv" for site in {SITES}]) as consortium:
    with fedglm.connect(consortium.analyst_dir) as analyst:
        fit = analyst.fit("study", {FORMULA!r})
        fit.save("model.json")
        analyst.describe("study")
        try:
            analyst.fit("study", "y ~ agee")
        except fedglm.FedglmError:
            pass
        jobs = [[job.id, job.state, job.detail] for job in analyst.jobs()]
    said = dict(fit=fit.to_dict(), jobs=jobs, keys=consortium.fingerprints)
    said["predictions"] = fit.predict("north.csv").tolist()
    json.dump(said, open("said.json", "w"))
    for name in [*consortium.sites, "coordinator"]:
        consortium.stop(name)
    for name in [*consortium.sites, "coordinator", "analyst"]:
        shutil.copytree(consortium.directory(name), name)
"""


def command(*words):
    return [sys.executable, "-m", "fedglm", *map(str, words)]


def asked(*words):
    return json.loads(subprocess.run(command(*words, "--json"), capture_output=True).stdout)


@pytest.fixture
def said(tmp_path):
    archive = tmp_path / "released.tar"
    export = ["git", "archive", "--output", archive, RELEASE]
    if subprocess.run(export, cwd=Path(__file__).parents[1]).returncode:
        pytest.skip("This copy of the source lacks the project's history.")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path / "released", filter="data")
    for site, table in zip(SITES, by_rows(people()), strict=True):
        table.write_csv(tmp_path / f"{site}.csv")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "released")}
    subprocess.run([sys.executable, "-c", SET_UP], cwd=tmp_path, env=environment, check=True)
    return json.loads((tmp_path / "said.json").read_text())


@pytest.mark.slow
def test_every_job_model_policy_key_and_log_is_whole(said, tmp_path):
    before = said["fit"]
    assert "covariance" not in before  # so the release really wrote this
    logs = {site: (tmp_path / site / "audit.jsonl").read_bytes() for site in SITES}
    with ExitStack() as running:
        for role, name in [("coordinator", "coordinator"), *(("site", site) for site in SITES)]:
            party = running.enter_context(subprocess.Popen(command(role, "--dir", tmp_path / name)))
            running.callback(party.terminate)
        analyst = running.enter_context(fedglm.connect(tmp_path / "analyst"))
        wait_for_coordinator(analyst)
        assert [[job.id, job.state, job.detail] for job in analyst.jobs()] == said["jobs"]
        stored = analyst.result(before["job_id"]).to_dict()
        for key in "n", "deviance", "aic", "calibration", "traffic", "history":
            assert stored[key] == before[key]
        again = analyst.fit("study", FORMULA, timeout=100)

    model = fedglm.load(tmp_path / "model.json")
    assert model.predict(tmp_path / "north.csv").tolist() == pytest.approx(said["predictions"])
    for term in before["terms"]:
        assert model.params[term["term"]] == term["estimate"]
        assert abs(again.params[term["term"]] - term["estimate"]) < 0.02 * term["std_error"]
    members = asked("members", "--dir", tmp_path / "coordinator")["members"]
    assert {member["name"]: member["fingerprint"] for member in members} == said["keys"]
    for site in SITES:
        directory = tmp_path / site
        shares = asked("models", "--dir", directory)["models"]
        assert {share["job_id"] for share in shares} == {before["job_id"], again.job_id}
        assert (directory / "audit.jsonl").read_bytes().startswith(logs[site])
        audited = asked("audit", "--dir", directory)
        assert audited["verified"] and len(audited["jobs"]) == len(said["jobs"]) + 1


def wait_for_coordinator(analyst):
    for _ in range(10):  # each try lasts a few seconds
        try:
            return analyst.studies()
        except fedglm.FedglmError:
            continue
    pytest.fail("The coordinator did not start.")
