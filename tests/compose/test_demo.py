"""docker-compose.yml, and a real site's file joined to the consortium that it starts."""

import io
import json
import re
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import polars as pl
import pytest
from compose.checks import PATIENTS, assert_estimates, assert_printed, pooled, who_reaches
from compose.engine import ROOT, Container, docker, project
from service.support import eventually

from fedglm.local import example

pytestmark = [pytest.mark.compose, pytest.mark.timeout(1200)]

SITES = ["north", "east", "south"]
HELD = {
    "north": {"age", "sex[T.male]"},
    "east": {"bmi", "smoker[T.yes]"},
    "south": {"hba1c", "cholesterol"},
}

# Run in a site's container. It freezes the agent some messages into its next job, which then
# cannot end before the test has done its damage.
FREEZE = """
import os, signal, time
inode = os.stat("/state/running.lock").st_ino
(agent,) = [int(l.split()[4]) for l in open("/proc/locks") if f":{inode} " in l and "WRITE" in l]
with open("/state/audit.jsonl") as log:
    log.read()
    print(agent, flush=True)
    new, deadline = "", time.monotonic() + 120
    while new.count('"sent"') < 15:
        assert time.monotonic() < deadline
        time.sleep(0.001)
        new += log.read()
os.kill(agent, signal.SIGSTOP)
"""


@pytest.fixture(scope="module")
def analyst(demo):
    """The analyst's volume and network, kept open for commands."""
    name = f"{demo.name}-desk"
    demo.compose("run", "--detach", "--no-deps", "--name", name, "analyst", "sleep", "infinity")
    return Container(name)


def assert_three_fits(printed):
    gram, admm, sealed = printed.split("\n== ")[-3:]
    assert (gram[:4], admm[:4], sealed[:6]) == ("gram", "admm", "sealed")
    assert_printed(gram, pooled(l2=5))
    assert_printed(admm, pooled())
    assert_printed(sealed, pooled())
    beside = {tuple(line.split()[:2]) for line in gram.splitlines()}
    assert {(term, site) for site in SITES for term in HELD[site]} <= beside


@contextmanager
def mid_fit(demo, analyst):
    """Yields the id of a job that stands still part of the way through."""
    command = ["docker", "exec", demo["east"].id, "python", "-c", FREEZE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as freezer:
        agent = int(freezer.stdout.readline())
        job = analyst.fedglm("fit", "linked", "--formula", example.FORMULA, "--detach")["job_id"]
    assert freezer.returncode == 0
    try:
        yield job
    finally:
        demo["east"].exec("sh", "-c", f"kill -CONT {agent}")


def assert_recovered(demo, analyst, job):
    assert_estimates(analyst.fedglm("watch", job), pooled())
    (record,) = demo["east"].fedglm("audit", job)["jobs"]
    assert record["attempts"] > 1


def test_the_printed_fits_are_the_pooled_ones(demo):
    assert_three_fits(demo["analyst"].logs())


def test_each_site_keeps_its_own_share_of_the_gram_fit(demo):
    ridge = pooled(l2=5)
    for site in SITES:
        share = next(
            fit for fit in demo[site].fedglm("models")["models"] if fit["method"] == "gram"
        )
        share["terms"] = [term for term in share["terms"] if term["term"] != "Intercept"]
        assert_estimates(share, {term: ridge[term] for term in HELD[site]})


def test_every_party_is_healthy_and_none_is_root(demo):
    for name in ["coordinator", *SITES]:
        eventually(demo[name].is_healthy)
        users = docker("top", demo[name].id, "-o", "uid,pid").split()[2::2]
        assert set(users) == {"10001"}
    for name in ("tables", "analyst", "steward-console", "analyst-console"):
        assert demo[name].inspect()["Config"]["User"] == "10001:10001"


@pytest.mark.parametrize(
    ("service", "path", "shown"),
    [
        ("steward-console", "", 'data-state="connected"'),
        ("steward-console", "studies/patients", 'data-state="fits"'),
        ("analyst-console", "jobs", 'data-state="done"'),
    ],
)
def test_a_console_prints_a_link_that_works_on_the_hosts_loopback(demo, service, path, shown):
    link = eventually(lambda: re.search(r"http://\S+", demo[service].logs()))[0]
    port = str(urlsplit(link).port)
    published = demo[service].inspect()["HostConfig"]["PortBindings"]
    assert published == {f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": port}]}
    fetch = build_opener(ProxyHandler({}), HTTPCookieProcessor()).open
    home = urljoin(link, re.search('href="(.*?)"', fetch(link).read().decode())[1])
    assert shown in fetch(home + path).read().decode()
    for request in Request(link, headers={"Host": f"{service}:{port}"}), link[:-1]:
        with pytest.raises(HTTPError, match="403"):
            fetch(request)


def test_a_site_has_only_its_own_tables_keys_and_invitation(demo):
    def volumes(name):
        return {mount["Name"] for mount in demo[name].inspect()["Mounts"] if "Name" in mount}

    by_columns = dict(zip(SITES, example.by_columns(PATIENTS).values(), strict=True))
    for site, rows in example.by_rows(PATIENTS).items():
        invitation = f"{demo.name}_{site}-invitation"
        assert volumes(site) == {f"{demo.name}_{site}", f"{demo.name}_{site}-data", invitation}
        assert volumes(site) & volumes("coordinator") == {invitation}
        files = demo[site].exec(
            "find", "/data", "/invitation", "/sites", "/invitations", "-type", "f"
        )
        assert set(files.split()) == {
            "/data/linked.csv",
            "/data/patients.csv",
            "/data/study.toml",
            "/invitation/invitation.toml",
        }
        assert f'name = "{site}"' in demo[site].exec("cat", "/invitation/invitation.toml")
        assert demo[site].exec("find", "/state", "-name", "*.key") == "/state/member.key"
        for study, table in {"patients": rows, "linked": by_columns[site]}.items():
            held = demo[site].exec("cat", f"/data/{study}.csv")
            assert pl.read_csv(io.StringIO(held)).equals(table)


def test_neither_another_site_nor_the_analyst_can_reach_a_site(demo, analyst):
    parties = {name: demo[name] for name in ["coordinator", *SITES]} | {"analyst": analyst}
    for site in SITES:
        assert who_reaches(demo[site], parties) == {site, "coordinator"}


def test_a_fit_outlasts_a_site_cut_off_from_the_network(demo, analyst):
    def detail(job):
        return next(each["detail"] for each in analyst.fedglm("jobs")["jobs"] if each["id"] == job)

    north = demo["north"]
    (network,) = north.addresses()
    with mid_fit(demo, analyst) as job:
        docker("network", "disconnect", network, north.id)
    try:
        eventually(lambda: detail(job) == "Waiting for north to connect", seconds=120)
    finally:
        docker("network", "connect", network, north.id)
    assert_recovered(demo, analyst, job)


def test_a_fit_outlasts_the_killing_of_the_coordinator(demo, analyst):
    coordinator = demo["coordinator"]
    with mid_fit(demo, analyst) as job:
        docker("kill", coordinator.id)
    docker("start", coordinator.id)
    eventually(coordinator.is_healthy)
    assert_recovered(demo, analyst, job)


def test_a_real_sites_file_joins_shares_and_serves(demo, analyst, images, tmp_path):
    # With fewer, the result would be rounded for privacy by more than the test allows.
    rows = example.patients(2000, seed=2).drop("id")
    rows.write_csv(tmp_path / "patients.csv")
    tmp_path.chmod(0o755)
    (tmp_path / "patients.csv").chmod(0o644)
    route = tmp_path / "route.json"  # stands in for the internet
    network = {"external": True, "name": f"{demo.name}_analyst"}
    route.write_text(json.dumps({"networks": {"default": network}}))
    demo["coordinator"].exec("fedglm", "invite", "west", "--out", "/tmp/west.toml")
    invitation = demo["coordinator"].exec("cat", "/tmp/west.toml")
    share = ["fedglm", "share", "wider", "/data/patients.csv", "--sites", "west,north"]
    share += ["--analysts", "analyst", "--yes"]

    files = [ROOT / "deploy/site/docker-compose.yml", route]
    with project(files, images | {"FEDGLM_DATA": str(tmp_path)}) as west:
        west.compose("run", "--rm", "-T", "site", "fedglm", "join", "/dev/stdin", input=invitation)
        west.compose("up", "--detach")
        west.compose("exec", "-T", "site", *share, input="")
        demo["north"].exec(*share)
        fit = analyst.fedglm("fit", "wider", "--formula", example.FORMULA)
        assert_estimates(fit, pooled(pl.concat([rows, example.by_rows(PATIENTS)["north"]])))
        assert west["site"].exec("id", "-u") == "10001"
        assert all(check["passed"] for check in west["site"].fedglm("doctor")["checks"])
        eventually(west["site"].is_healthy)
        west.compose("stop")
        assert "Stopped" in west["site"].finish()


def test_a_second_up_keeps_the_keys_and_fits_again(demo, analyst):
    key = demo["north"].fedglm("status")["fingerprint"]
    docker("rm", "--force", analyst.id)
    demo.compose("down")
    demo.compose("up", "--detach")
    assert_three_fits(demo["analyst"].finish())
    assert demo["north"].fedglm("status")["fingerprint"] == key
