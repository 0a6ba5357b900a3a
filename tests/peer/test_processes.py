"""Peers as processes, over gRPC with mutual TLS."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
import polars as pl
import pytest
from peer.neighbours import random_links, slow, unequal_sites
from samples import assert_same_fit, by_rows, people, pooled, refusal

import fedglm
from fedglm.cli import main
from fedglm.common.crypto.signing import new_key
from fedglm.common.service.credentials import Credentials
from fedglm.common.service.settings import PeerSettings, load_settings, save_settings
from fedglm.coordinator.storage.state import State
from fedglm.site_agent.control.audit import Audit
from fedglm.testing import Peers

FORMULA = "y ~ age + sex"
TABLES = dict(zip("abcd", by_rows(people(), 4), strict=True))
PAIR = dict(zip("ab", by_rows(people(), 2), strict=True))


@pytest.fixture(scope="module")
def ring():
    with Peers(
        TABLES, relay=True, preload=[Path(__file__).with_name("pause.py")], approve=True
    ) as peers:
        yield peers


@pytest.fixture
def pair():
    with Peers(PAIR, approve=True) as peers:
        yield peers


@pytest.fixture
def files(tmp_path):
    for name, table in TABLES.items():
        table.write_csv(tmp_path / f"{name}.csv")
    return [str(tmp_path / f"{name}.csv") for name in TABLES]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def in_mid_fit(peers, **options):
    pause = peers.directory("a") / "pause"
    pause.touch()
    peers.begin(FORMULA, **options)
    held = ("round 4,", "round 5,", "round 6,")  # a round further with each link from "a"
    wait_until(lambda: all(peers.status(site).startswith(held) for site in peers.sites))
    yield
    pause.unlink()


def assert_all_have_the_pooled_fit(peers):
    results = peers.results()
    assert list(results) == peers.sites
    for result in results.values():
        assert_same_fit(result.fit, pooled(people(), FORMULA))


def moments_sent(peers, site):
    return [e for e in Audit(peers.directory(site)).entries() if e.get("label") == "moments"]


@pytest.mark.parametrize("graph", ["ring", slow("star"), slow("complete"), slow("random")])
def test_eight_unequal_sites(graph):
    tables = unequal_sites()
    everyone = pl.concat(tables.values())
    oracle = pooled(everyone, "y ~ " + " + ".join(everyone.columns[1:]))
    with Peers(
        tables, random_links(2, tables) if graph == "random" else graph, approve=True
    ) as peers:
        peers.begin("y ~ .")
        results = peers.results()
    assert len(results) == 8
    for result in results.values():
        assert result.converged and result.rounds <= 35
        assert_same_fit(result.fit, oracle)


@pytest.mark.slow
def test_fifty_sites():
    table = people(n=10_000)
    result = fedglm.simulate(by_rows(table, 50), FORMULA, method="peer", topology="star")
    assert_same_fit(result.fit, pooled(table, FORMULA))


@pytest.mark.parametrize("silently", [False, slow(True)])
def test_a_link_is_cut_in_mid_fit_and_stays_cut(ring, silently):
    with in_mid_fit(ring):
        ring.cut("a", "b", silently)
    assert_all_have_the_pooled_fit(ring)
    assert "The link to b was lost" in ring.log("a")
    ring.mend("a", "b")


def test_a_peer_is_killed_in_mid_fit_and_restarted(ring):
    with in_mid_fit(ring):
        ring.kill("c")
        wait_until(lambda: ring.status("a") == "waiting for 'c'")
    ring.start("c")
    assert_all_have_the_pooled_fit(ring)
    requests = [e for e in Audit(ring.directory("c")).entries() if e["event"] == "request"]
    assert requests[-1]["job"] == requests[-2]["job"]
    ended = {e["attempt"] for e in Audit(ring.directory("c")).entries() if e["event"] == "failed"}
    assert requests[-2]["attempt"] in ended


def test_a_site_that_is_gone_for_good_is_named():
    with Peers(TABLES, preload=[Path(__file__).with_name("pause.py")], approve=True) as peers:
        with in_mid_fit(peers, timeout=2):
            peers.kill("c")
        error = refusal(peers.results)
    assert (error.reason, error.site) == ("site_unavailable", "c")
    assert "2 seconds" in error.message


@pytest.mark.parametrize("replaced", ["a", slow("b")])  # the one that dials, and the other
def test_a_key_that_is_not_pinned_is_refused(tmp_path, replaced):
    # "b" calls a second after "a", and learns the cause only if "a" has waited for that.
    script, key = tmp_path / "hasty.py", new_key()
    script.write_text("from fedglm.site_agent.peer import node\nnode.SECONDS_TO_SPREAD_A_FAILURE=0")
    with Peers(PAIR, preload=[script], approve=True) as pair:
        with State(pair.directory("coordinator")) as state:
            state.members.revoke(replaced)
            certificate = state.members.certify(key.public_key(), "site", replaced)
            Credentials(key, certificate, state.authority.pem).save(pair.directory(replaced))
        pair.begin(FORMULA, timeout=20)
        assert refusal(pair.results).reason == "policy"
        for site in PAIR:
            *_, last = (e for e in Audit(pair.directory(site)).entries() if e["event"] == "failed")
            assert last["reason"] == "policy" and "pin" in last["message"]
            assert not moments_sent(pair, site)


@pytest.mark.slow
def test_a_certificate_of_another_consortium_is_refused(pair):
    with Peers(PAIR) as strangers:
        theirs = Credentials.load(strangers.directory("a"), "site")
    authority = Credentials.load(pair.directory("a"), "site").authority
    Credentials(theirs.key, theirs.certificate, authority).save(pair.directory("a"))
    pair.begin(FORMULA, timeout=0.5)
    error = refusal(pair.results)
    assert error.reason == "site_unavailable" and "certificate" in error.message
    assert not [e for e in Audit(pair.directory("b")).entries() if e.get("label") == "hello"]


def set_neighbours(directory, neighbours):
    settings = load_settings(directory)
    peer = None if neighbours is None else PeerSettings(settings.peer.listen, neighbours)
    save_settings(directory, msgspec.structs.replace(settings, peer=peer), for_site=True)


def test_a_link_that_only_one_end_lists_is_an_error():
    with Peers({name: TABLES[name] for name in "abc"}, approve=True) as peers:
        set_neighbours(peers.directory("b"), {"c": peers.addresses["c"]})
        peers.begin(FORMULA)
        error = refusal(peers.results)
    assert (error.reason, error.site) == ("bad_settings", "b") and "both" in error.message


def test_the_command_runs_at_each_site(pair):
    command = [sys.executable, "-m", "fedglm", "peer", "study", "--formula", FORMULA, "--json"]
    pair.begin(FORMULA, sites=["b"])
    done = subprocess.run([*command, "--dir", pair.directory("a")], capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["method"] == "peer" and result["bytes"] == pair.results()["b"].bytes
    found = {term["term"]: term["estimate"] for term in result["terms"]}
    assert found == pytest.approx(dict(pooled(people(), FORMULA).params))


@pytest.mark.parametrize(("neighbours", "words"), [(None, "[peer]"), ({"z": "localhost:1"}, "'z'")])
def test_the_command_explains_wrong_settings(pair, neighbours, words):
    set_neighbours(pair.directory("a"), neighbours)
    command = [sys.executable, "-m", "fedglm", "peer", "study", "--formula", FORMULA]
    done = subprocess.run([*command, "--dir", pair.directory("a")], capture_output=True, text=True)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


def test_simulate_reads_a_graph_and_exits_with_1_at_its_budget(files, tmp_path, capsys):
    graph = tmp_path / "graph.txt"
    graph.write_text("# a line\na b\n\nb, c\nc\td\n")
    options = ["--method", "peer", "--topology", str(graph), "--max-rounds", "5", "--json"]
    assert main(["simulate", *files, "--formula", FORMULA, *options]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["converged"], result["rounds"]) == (False, 5)
    assert result["error"]["reason"] == "not_converged"


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"topology": [("a", "b"), ("c", "d")]}, "disconnected"),
        ({"topology": [("a", "e")]}, "'a, e'"),
        ({"topology": [("a", "a")]}, "two of"),
        ({"topology": "rnig"}, "ring, star, complete"),
        ({"id": "id"}, "different rows"),
        ({"method": "admm", "max_bytes": 1000}, "only to the method 'peer'"),
    ],
)
def test_simulate_refuses(options, words):
    assert (
        words in refusal(fedglm.simulate, TABLES, FORMULA, **{"method": "peer", **options}).message
    )


def test_peers_of_different_versions_say_so(tmp_path):
    script = tmp_path / "older.py"
    script.write_text("from fedglm.site_agent.peer import connections\nconnections.PROTOCOL = 0")
    with Peers(PAIR, preload=[script], approve=True) as peers:
        peers.begin(FORMULA, sites=sorted(PAIR))
        error = refusal(peers.results)
    assert error.reason == "protocol" and "speaks protocol 1" in error.message
