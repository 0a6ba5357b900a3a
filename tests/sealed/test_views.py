"""What a party receives does not depend on other parties' rows, given all that it holds.

Two runs share the data and every key that the party holds, and differ in the keys that it does
not. If its view is uniform given what it holds, then the difference between its two views is
uniform too, and each table row is one independent sample of it. Whatever the party could work
out from its own keys is the same in both runs, and so shows as structure in that difference.
"""

from dataclasses import replace

import inmemory
import msgspec
import numpy as np
import pytest
from sealed.wired import COORDINATOR, Secrets, Wired, linked_sites

from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.shares import parties
from fedglm.common.study.definition import Definition
from fedglm.protos.job_pb2 import Job, Score
from fedglm.protos.sealed_pb2 import SealedQuery

ROWS = 1009
SHARES = {"sealed_padded", "sealed_opened", "sealed_dealt"}
MASKED = {"any_gap", "rows_digest", "sealed_tests", "sealed_weights", "sealed_bound"}
MASKED |= {"joint_products"}
MASKED |= {"sealed_sums", "sealed_hessian", "sealed_sandwich", "scores", "scored"}
# They hold the sites' identities, which are new in each run, or digests under those.
KEYS = {
    "hello",
    "plan",
    "group_key",
    "glance",
    "common",
    "standing",
    "row_sets",
    "linked_jobs",
    "overlaps",
}


def asking(*queries, size=1.0):
    """The same points in every run, whatever the sums are."""

    async def ask(loss):
        of_words = np.zeros(len(loss._products))
        of_words[-1] = size / loss._rows.scales.unit
        for query in queries:
            await loss._rows.ask(SealedQuery(**{"digits": 1, **query}), of_words, np.inf)

    return ask


HESSIAN, SANDWICH = {"want": SealedQuery.HESSIAN}, {"want": SealedQuery.SANDWICH}
SLOPE = {"want": SealedQuery.SLOPE}
GRADIENT = {"want": SealedQuery.GRADIENT, "digits": 8}


def tables(sites=2, seed=0, gaps=True):
    """Each site has one column, and the last has the outcome and weights too."""
    rng = np.random.default_rng(seed)
    held = [{"id": np.arange(ROWS), f"x{k}": rng.uniform(-1, 1, ROWS)} for k in range(sites)]
    held[-1] |= {"y": rng.integers(0, 2, ROWS), "w": rng.uniform(0.5, 1, ROWS)}
    if gaps:
        held[-1][f"x{sites - 1}"][rng.random(ROWS) < 0.3] = np.nan
    return held


def job(held, formula="y ~ . - w", **options):
    return Wired(held, formula, options, inmemory.DEFAULT_RULES)


# Between them they make every kind of pass.
CASES = {
    "complete": (job(tables(gaps=False)), asking(GRADIENT, {**HESSIAN, "dropped_bits": 9})),
    "gaps": (job(tables()), asking({}, SLOPE, HESSIAN, SANDWICH)),
    "weights": (job(tables(), weights="w"), asking(HESSIAN, SANDWICH)),
    "product": (job(tables(), "y ~ x0:x1"), asking({})),
    "cut off": (job(tables(gaps=False)), asking(HESSIAN, SANDWICH, size=100)),
    "gaussian": (job(tables(gaps=False), family="gaussian"), asking(SANDWICH)),
}


def view(party, wired, draw, ask):
    wired = replace(wired, secrets=Secrets(draw, kept_by=party), messages=[])
    ask(wired) if getattr(ask, "plays", False) else wired.run(ask)
    received = [(sender, *rest) for sender, to, *rest in wired.messages if to == party]
    return sorted(received, key=lambda message: str(message[0]))


def view_and_pads(party, wired, draw, ask):
    """Also each site's messages less the shares in them. A share can depend on an earlier pad,
    and then differs between the runs even if it is sent bare."""
    pads = {}

    def watching(operation):
        def watched(holder, share, *arguments):
            steps = operation(holder, share, *arguments)
            message, size = next(steps)
            if not message.size % ROWS:
                pad = (message - share[: len(message)]).reshape(-1, ROWS)
                pads.setdefault(holder.index, []).append(pad)
            try:
                steps.send((yield message, size))
            except StopIteration as end:
                return end.value

        return watched

    with pytest.MonkeyPatch.context() as patch:
        for name in "open", "consult", "hand_over", "hand_over_own":
            patch.setattr(parties.Holder, name, watching(getattr(parties.Holder, name)))
        received = view(party, wired, draw, ask)
    return received, np.concatenate([pad for site in sorted(pads) for pad in pads[site]])


def leaks(party, wired, ask, other=None):
    """Each way in which the party's view falls short of uniform."""
    found, changes, both = [], [], []
    runs = view_and_pads(party, wired, 0, ask), view_and_pads(party, other or wired, 1, ask)
    views, pads = zip(*runs, strict=True)
    for (_, label, one), (_, same_label, two) in zip(*views, strict=True):
        assert label == same_label
        if label in SHARES or label == "scores" or (party == COORDINATOR and label in MASKED):
            change = np.frombuffer(one, np.uint64) - np.frombuffer(two, np.uint64)
            if label in SHARES and not len(change) % ROWS:
                changes.append(change.reshape(-1, ROWS))
                both.append(np.frombuffer(one + two, np.uint64).reshape(2, -1, ROWS))
            elif not change.all():
                found.append(f"a bare {label}")
        elif one != two and label not in KEYS:
            found.append(f"{label} is not a stated output")
    found += structure_in(np.concatenate(changes))
    if party == COORDINATOR:
        return found + structure_in(pads[0] - pads[1])
    # A secret matrix times masks has a new matrix in each run, which no difference would show.
    first = np.concatenate(both, axis=1)[:, : ROWS // 2 - 40].reshape(-1, ROWS)
    return found + ["a mix of masks"] * (rank_modulo_two((first & 1).astype(bool)) < len(first))


def structure_in(words):
    found = []
    parities = (words & 1).astype(bool)
    high, low = np.exp(2j * np.pi * (words / 2.0**64)).astype(np.complex64), 1 - 2.0 * parities
    for name, statistic in {
        "a word's high bits": high.mean(axis=1),
        "a word's low bit": low.mean(axis=1),
        "the sum of two words": high @ high.T / ROWS,
        "the difference of two words": np.tril(high @ high.conj().T, -1) / ROWS,
    }.items():
        if np.abs(statistic).max() > 5 / ROWS**0.5:
            found.append(name)
    if rank_modulo_two(parities) < len(words):
        found.append("a linear combination of words")
    return found


def rank_modulo_two(bits):
    pivots = {}
    for row in np.packbits(bits, axis=1):
        number = int.from_bytes(row.tobytes())
        while number and number.bit_length() in pivots:
            number ^= pivots[number.bit_length()]
        if number:
            pivots[number.bit_length()] = number
    return len(pivots)


@pytest.mark.parametrize("sites", [3, pytest.param(4, marks=pytest.mark.slow)])
def test_every_view_is_uniform_but_for_the_stated_outputs(sites):
    for party in (COORDINATOR, *range(sites)):
        assert leaks(party, job(tables(sites)), asking({**HESSIAN, "dropped_bits": 9})) == []


def with_another_partner(held):
    return [held[0], tables(seed=1)[1]]


def test_a_site_cannot_tell_its_partners_values_or_which_of_its_people_are_complete():
    assert leaks(0, job(tables()), asking(HESSIAN), job(with_another_partner(tables()))) == []


def test_nor_who_is_in_its_partners_part_of_the_cohort():
    held = tables(gaps=False)
    one, other = (job(each, where="w > 0.7") for each in (held, [held[0], tables(2, 1, False)[1]]))
    assert leaks(0, one, asking(HESSIAN), other) == []


def test_nor_whom_a_registry_lists():
    columns = {"id": {"type": "id"}, "x0": {"type": "number"}}
    columns["y"] = {"type": "category", "levels": ["0", "1"], "absent": "0"}
    definition = msgspec.convert({"version": 1, "name": "study", "columns": columns}, Definition)
    practice = tables()[0]
    one, other = (
        replace(
            job([practice, {"id": ids, "y": np.ones(len(ids))}], "y ~ x0"), definition=definition
        )
        for ids in (np.arange(0, ROWS, 3), np.arange(500, 1200))
    )
    assert leaks(0, one, asking(HESSIAN), other) == []


def test_nor_in_scoring_unless_it_gets_the_scores(tmp_path):
    sites = linked_sites(tmp_path, tables())
    seeded = Wired(tables(), secrets=Secrets(2))
    fitted = seeded.play(inmemory.fit_job("y ~ x0 * x1", "sealed"), sites).fit

    def score(wired):
        fresh = linked_sites(tmp_path, wired.tables)  # in the folders that hold the shares
        wired.play(Job(score=Score(fit_id=fitted.job_id, recipient="site1")), fresh)

    score.plays = True
    rough_size = ["a bare sealed_opened"]  # of the product, as a power of two
    other = tables(seed=1)[1]
    other["x1"][0] = np.nanmax(np.abs(tables()[1]["x1"]))
    assert leaks(0, job(tables()), score, job([tables()[0], other])) == rough_size
    assert leaks(COORDINATOR, job(tables()), score) == []


def test_a_sites_means_and_covariances_leave_only_blurred():
    """Less the sums over the rows that count, exact ones would give those that were left out."""
    wired = job(tables())
    wired.run(asking())
    (told,) = [data for k, _, label, data in wired.messages if (k, label) == (0, "sealed_factor")]
    (centre, spread), column = np.frombuffer(told), wired.tables[0]["x0"]
    one_row = np.abs(column).max() / ROWS
    assert abs(centre - column.mean()) > 20 * one_row and abs(spread - column.std()) > 20 * one_row


def watch_draws(patch, on_draw):
    """Pass each draw through `on_draw((block, kind, site, index), words)`, at every party."""
    stream_for = parties._stream
    owners = {Secrets(draw).seed(site): site for draw in (0, 1) for site in (0, 1)}

    class Watched:
        def __init__(self, key, purpose):
            kind, block, *number = purpose.split()
            site = int(number[0]) if number else owners[key]
            self.name = int(block), "mask" if kind == "shares" else kind, site
            self.stream, self.index = stream_for(key, purpose), -1

        def words(self, *shape):
            self.index += 1
            return on_draw((*self.name, self.index), self.stream.words(*shape))

    patch.setattr(parties, "_stream", Watched)


def draws_for_rows(wired, ask):
    """Those of the rules' tests, which are not one for each row, are in test_shares.py."""
    sizes = {}
    with pytest.MonkeyPatch.context() as patch:
        watch_draws(patch, lambda draw, words: (sizes.update({draw: words.size}), words)[1])
        view(0, wired, 0, ask)
    return sorted(draw for draw, size in sizes.items() if size and not size % ROWS)


EVERY_DRAW = [
    pytest.param(case, 1, marks=[pytest.mark.slow, pytest.mark.timeout(900)]) for case in CASES
]


@pytest.mark.parametrize(("case", "every"), [("gaps", 43), *EVERY_DRAW])
def test_removing_any_one_mask_or_pad_is_caught(case, every):
    draws, missed = draws_for_rows(*CASES[case]), []
    assert len(draws) > 10 and not any(leaks(party, *CASES[case]) for party in (COORDINATOR, 0, 1))
    for removed in draws[::every]:
        _, kind, site, _ = removed
        with pytest.MonkeyPatch.context() as patch:
            watch_draws(patch, lambda draw, words, gone=removed: words * np.uint64(draw != gone))
            if not leaks(COORDINATOR if kind == "pad" else 1 - site, *CASES[case]):
                missed.append(removed)
    assert missed == []


@pytest.mark.slow
def test_removing_the_mask_of_any_one_sum_is_caught():
    hide, wired, ask = PairMasks.hide_words, CASES["weights"][0], asking(HESSIAN)
    sums = [
        data for k, label, data in view(COORDINATOR, wired, 0, ask) if k == 0 and label in MASKED
    ]
    assert len(sums) == 13
    for removed in {*range(len(sums) + 1)} - {1}:  # there is no column to compare digests of

        def hide_all_but_one(masks, words, removed=removed):
            masks.calls = getattr(masks, "calls", -1) + 1
            hidden = hide(masks, words)
            return words if masks.calls == removed else hidden

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(PairMasks, "hide_words", hide_all_but_one)
            assert shares_alone(wired, ask), removed


def shares_alone(wired, ask):
    """Whether the coordinator gets a site's own sum, which only the pair's key may change."""
    other = replace(wired, secrets=Secrets(), messages=[])
    other.secrets.pair = lambda *two: bytes(32)
    other.run(ask)
    sent = [(k, label, data) for k, to, label, data in other.messages if to == COORDINATOR]
    return {m for m in view(COORDINATOR, wired, 0, ask) if m[1] in MASKED and m[0] == 0} & {*sent}


def test_with_their_masks_no_sum_is_a_sites_own():
    assert not shares_alone(CASES["weights"][0], asking(HESSIAN))


@pytest.mark.parametrize(("kind", "party"), [("pad", COORDINATOR), ("shares", 0)])
def test_using_masks_or_pads_twice_is_caught(monkeypatch, kind, party):
    case = job(tables(gaps=False)), asking(HESSIAN, HESSIAN, HESSIAN)
    stream_for, last = parties._stream, draws_for_rows(*case)[-1][0]
    same = f"{kind} {last}", f"{kind} {last - 2}"
    monkeypatch.setattr(parties, "_stream", lambda key, use: stream_for(key, use.replace(*same)))
    assert leaks(party, *case)


def test_pads_that_the_coordinator_could_derive_are_caught(monkeypatch):
    stream_for = parties._stream
    monkeypatch.setattr(
        parties,
        "_stream",
        lambda key, use: stream_for(Secrets().seed(0) if "pad" in use else key, use),
    )
    assert leaks(COORDINATOR, *CASES["gaps"])
