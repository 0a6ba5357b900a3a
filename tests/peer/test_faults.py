"""Breaks at exact points of a fit, in memory."""

import asyncio
import random
from functools import partial

import pytest
from peer.neighbours import Neighbours, results, slow, the_error
from samples import assert_same_fit, by_rows, people, pooled

from fedglm.common.disclosure.agreed import Sizes
from fedglm.site_agent.peer import node

FORMULA = "y ~ age + sex"


@pytest.fixture
def ring(tmp_path):
    return Neighbours(tmp_path, by_rows(people(), 4))


def assert_all_have_the_pooled_fit(ends):
    assert len(ends) == 4
    for fit in results(ends):
        assert_same_fit(fit, pooled(people(), FORMULA))


def restart(ring, site, after=0.02):
    if ring.is_running(site):
        ring.kill(site)
        asyncio.get_running_loop().call_later(after, ring.start, site)


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("label", "number"), [slow("hello", 3), slow("moments", 2), ("update", 15), ("summary", 4)]
)
@pytest.mark.parametrize("fault", ["cut", "restart"])
def test_a_break_in_any_phase_leaves_the_answer(ring, fault, label, number):
    cut = partial(ring.cut, "site0", "site1")
    fired = ring.at(label, number, cut if fault == "cut" else partial(restart, ring, "site1"))
    assert_all_have_the_pooled_fit(ring.fit(FORMULA))
    assert fired


def test_breaks_never_let_out_more_matrices_than_one_fit_may(tmp_path, monkeypatch):
    monkeypatch.setattr(Sizes, "matrices", lambda sizes, rules, request: 2)
    ring, matrices = Neighbours(tmp_path, by_rows(people(), 3), "star"), set()

    def note(sender, recipient, frame):
        if (sender, frame.label) == ("site1", "hessian"):
            matrices.add(frame.data)

    def flap():
        ring.cut("site0", "site1")
        ring.mend("site0", "site1")

    ring.on_frame = note
    fired = [ring.at("hessian", number, flap) for number in (4, 8, 12)]
    for fit in results(ring.fit(FORMULA)):
        assert_same_fit(fit, pooled(people(), FORMULA))
    assert all(fired)
    assert len(matrices) == 1


def test_a_graph_cut_in_two_waits_for_a_link_to_return(ring):
    def split():
        ring.cut("site0", "site1")
        ring.cut("site2", "site3")
        asyncio.get_running_loop().call_later(0.1, ring.mend, "site0", "site1")

    fired = ring.at("update", 15, split)
    assert_all_have_the_pooled_fit(ring.fit(FORMULA))
    assert fired


def test_a_site_that_is_gone_for_good_is_named_by_all(tmp_path):
    ring = Neighbours(tmp_path, by_rows(people(), 4), timeout=1)
    ring.at("update", 15, partial(ring.kill, "site2"))
    ends = ring.fit(FORMULA)
    assert the_error(ends).reason == "site_unavailable"
    assert [end.site for end in ends.values()] == ["site2"] * 3


def test_links_that_never_stop_breaking_end_the_fit(ring, monkeypatch):
    monkeypatch.setattr(node, "MOST_ATTEMPTS", 3)

    def flap():
        ring.cut("site0", "site1")
        ring.mend("site0", "site1")

    for number in range(6, 60, 6):
        ring.at("moments", number, flap)
    error = the_error(ring.fit(FORMULA))
    assert error.reason == "site_unavailable" and "3 attempts" in error.message


def test_peers_refuse_a_disconnected_graph(tmp_path):
    links = [("site0", "site1"), ("site2", "site3")]
    error = the_error(Neighbours(tmp_path, by_rows(people(), 4), links, timeout=0.3).fit(FORMULA))
    assert error.reason == "bad_settings" and "disconnected" in error.message


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_breaks_leave_the_answer(tmp_path, seed):
    ring, chance = Neighbours(tmp_path, by_rows(people(), 4), timeout=5), random.Random(seed)

    def flap(one, other):
        ring.cut(one, other)
        asyncio.get_running_loop().call_later(chance.uniform(0, 0.1), ring.mend, one, other)

    for _ in range(3):
        site = chance.choice(sorted(ring.graph))
        other = chance.choice(sorted(ring.graph[site]))
        fault = partial(flap, site, other), partial(restart, ring, site, chance.uniform(0, 0.05))
        ring.at(None, chance.randrange(1, 500), chance.choice(fault))
    assert_all_have_the_pooled_fit(ring.fit(FORMULA))
