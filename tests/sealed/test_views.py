"""What a party receives does not depend on other parties' rows, given all that it holds.

Two runs share the data and every key that the party holds, and differ in the keys that it does
not. If its view is uniform given what it holds, then the difference between its two views is
uniform too, and each table row is one independent sample of it. Whatever the party could work
out from its own keys is the same in both runs, and so shows as structure in that difference.
"""

import numpy as np
import pytest
from sealed.wired import COORDINATOR, Secrets, Wired

from fedglm.common.arrays import unpack
from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.shares import parties

ROWS = 601
ROW_SIZED = {"sealed_padded", "sealed_opened", "sealed_dealt"}


async def gradient_then_hessian(rows):
    beta = np.linspace(0.2, 0.5, len(rows.gram))
    await rows.evaluate(beta, hessian=False)
    await rows.evaluate(-beta, hessian=True)


async def validation(rows):
    beta = np.linspace(0.2, 0.5, len(rows.gram))
    await rows.loss(beta)
    await rows.brier(beta)


def table(widths, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.choice([-1.0, 1.0], (ROWS, sum(widths)))
    return columns, widths, rng.integers(0, 2, ROWS) * 1.0, rng.random(ROWS)


def view(party, data, draw, ask):
    wired = Wired(*data, Secrets(draw, kept_by=party))
    wired.run(ask)
    received = [(sender, *rest) for sender, to, *rest in wired.messages if to == party]
    return sorted(received, key=lambda message: str(message[0]))


def leaks(party, data, ask=gradient_then_hessian, other_data=None):
    """Each way in which the party's view falls short of uniform."""
    found, changes = [], []
    views = view(party, data, 0, ask), view(party, other_data or data, 1, ask)
    for (_, label, one), (_, same_label, other) in zip(*views, strict=True):
        assert (label, len(one)) == (same_label, len(other))
        if label in ROW_SIZED or (party == COORDINATOR and label != "sealed_factor"):
            change = np.frombuffer(one, np.uint64) - np.frombuffer(other, np.uint64)
            if label in ROW_SIZED:
                changes.append(change.reshape(-1, ROWS))
            elif np.abs(change.view(np.int64)).min() < 2**40:
                found.append(f"a site's own {label}")
        elif one != other:
            found.append(f"{label} is not a stated output")
    words = np.concatenate(changes)
    if party != COORDINATOR:  # the first opening also hands a site its own masked columns back
        widths = data[1]
        words = np.delete(words, slice(sum(widths[:party]), sum(widths[: party + 1])), axis=0)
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


@pytest.mark.parametrize("ask", [gradient_then_hessian, validation])
@pytest.mark.parametrize("widths", [[1, 1], [2, 1, 0], [1, 1, 1, 1]], ids=str)
def test_every_view_is_uniform_but_for_the_stated_outputs(widths, ask):
    for party in [COORDINATOR, *range(len(widths))]:
        assert leaks(party, table(widths), ask) == []


def test_a_site_cannot_tell_two_tables_of_its_partner_apart():
    columns, widths, outcome, offset = table([1, 2])
    other = np.c_[columns[:, :1], np.ones((ROWS, 2))]
    assert leaks(0, table(widths), other_data=(other, widths, 1 - outcome, offset)) == []


def test_the_only_unmasked_message_of_a_site_follows_from_the_opened_moments():
    wired = Wired(*table([1, 2]))

    async def gram(rows):
        return rows.gram / ROWS

    own = wired.run(gram)[1:, 1:]
    (factor,) = [data for k, _, label, data in wired.messages if (k, label) == (1, "sealed_factor")]
    assert np.tril(unpack(np.frombuffer(factor))) == pytest.approx(np.linalg.cholesky(own), 1e-6)


# Every draw that two sites make in the three passes. A site whose shares are sent draws fewer.
SERIES = ["angle", "dealt harmonics", "truncation", "dealt high bits", "dealt top bit", "residual"]
HESSIAN = [*SERIES, "dealt weights", *(f"{name} of wX" for name in SERIES[2:5]), "wX"]
PASSES = [["columns", "outcome and offset"], SERIES, HESSIAN]


def undealt(names):
    return [name for name in names if not name.startswith("dealt")]


DRAWS = {
    f"pass {block}, {kind} {site}: {name}": (block, kind, site, index)
    for block, names in enumerate(PASSES)
    for site in (0, 1)
    for kind, drawn in [
        ("mask", undealt(names) if site == parties.recipient(block, 2) else names),
        ("pad", undealt(names)),
    ]
    for index, name in enumerate(drawn)
}


def watch_draws(monkeypatch, on_draw):
    """Pass each draw through `on_draw((block, kind, site, index), words)`, at every party."""
    stream_for = parties._stream
    owners = {Secrets(draw).seed(site): site for draw in (0, 1) for site in (0, 1)}

    class Watched:
        def __init__(self, key, purpose):
            kind, block, *number = purpose.split()
            site = int(number[0]) if number else owners[key]
            self.name = int(block), "pad" if kind == "pad" else "mask", site
            self.stream, self.index = stream_for(key, purpose), -1

        def words(self, *shape):
            self.index += 1
            return on_draw((*self.name, self.index), self.stream.words(*shape))

    monkeypatch.setattr(parties, "_stream", Watched)


def test_the_mutations_cover_every_draw(monkeypatch):
    seen = set()
    watch_draws(monkeypatch, lambda draw, words: seen.add(draw) or words)
    Wired(*table([1, 1])).run(gradient_then_hessian)
    assert seen == set(DRAWS.values())


@pytest.mark.parametrize("removed", DRAWS.values(), ids=DRAWS)
def test_removing_any_one_mask_or_pad_is_caught(monkeypatch, removed):
    watch_draws(monkeypatch, lambda draw, words: 0 * words if draw == removed else words)
    _, kind, site, _ = removed
    assert leaks(COORDINATOR if kind == "pad" else 1 - site, table([1, 1]))


@pytest.mark.parametrize("removed", range(6))
def test_removing_the_mask_of_any_one_sum_is_caught(monkeypatch, removed):
    hide = PairMasks.hide_words

    def hide_all_but_one(masks, words):
        masks.calls = getattr(masks, "calls", -1) + 1
        return words if masks.calls == removed else hide(masks, words)

    monkeypatch.setattr(PairMasks, "hide_words", hide_all_but_one)
    assert leaks(COORDINATOR, table([1, 1]))


@pytest.mark.parametrize(("kind", "party"), [("pad", COORDINATOR), ("shares", 0)])
def test_using_masks_or_pads_twice_is_caught(monkeypatch, kind, party):
    stream_for = parties._stream
    monkeypatch.setattr(
        parties, "_stream", lambda key, use: stream_for(key, use.replace(f"{kind} 2", f"{kind} 1"))
    )
    assert leaks(party, table([1, 1]))


def test_pads_that_the_coordinator_could_derive_are_caught(monkeypatch):
    stream_for = parties._stream
    monkeypatch.setattr(
        parties,
        "_stream",
        lambda key, use: stream_for(Secrets().seed(0) if "pad" in use else key, use),
    )
    assert leaks(COORDINATOR, table([1, 1]))
