"""Each operation on shares, at the ends of its range and at its stated cost."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from fedglm.common.arrays import pack
from fedglm.common.crypto.shares import arithmetic as ops
from fedglm.common.crypto.shares import bits, matrices
from fedglm.common.crypto.shares.blocks import blocks, schedule
from fedglm.common.crypto.shares.columns import (
    Arrangement,
    Masking,
    Scales,
    cross_products,
    deal_cross_products,
)
from fedglm.common.crypto.shares.owned import OwnedProducts
from fedglm.common.crypto.shares.parties import Dealer, Holder, Seat
from fedglm.common.crypto.shares.series import (
    LARGEST_BOUND,
    SERIES_BITS,
    SHORT_ROUNDING,
    Sigmoid,
    deal_sum_series,
    series_rounding,
    sum_series,
    to_angle,
)
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_LINKED_ROWS
from fedglm.protos.sealed_pb2 import SealedColumns

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
site_counts = st.integers(2, 5)
seeds = st.integers(0, 2**32)


@dataclass
class Played:
    total: np.ndarray
    rounds: int
    words: int
    shares: list


def play(sites, seed, deal, work):
    """Run one block in lock step: `deal(dealer)`, and `work(holder, index)` at every site."""
    rng = np.random.default_rng(seed)
    keys, group_key = [rng.bytes(32) for _ in range(sites)], rng.bytes(32)
    dealer = Dealer(keys, seed)
    deal(dealer)
    delivery = dealer.delivery()
    parties = [
        work(Holder(Seat(k, sites, key, group_key), seed, delivery if mine else None), k)
        for k, key in enumerate(keys)
        for mine in [k == dealer.recipient]
    ]
    replies, words = [None] * sites, delivery.size
    for exchange in dealer.exchanges:
        sent, awaited = zip(
            *(p.send(reply) for p, reply in zip(parties, replies, strict=True)), strict=True
        )
        assert [message.size for message in sent] == exchange.sizes
        replies = [reply.copy() for reply in exchange.answer([each.flatten() for each in sent])]
        assert tuple(map(len, replies)) == awaited
        words += sum(exchange.sizes) + sum(awaited)
    shares = []
    for party, reply in zip(parties, replies, strict=True):
        with pytest.raises(StopIteration) as end:
            party.send(reply)
        shares.append(end.value.value)
    total = sum(shares) + dealer.share()
    return Played(total.view(np.int64), len(dealer.exchanges), words, shares)


def split(values, sites, seed):
    words = np.asarray(values, np.int64).view(np.uint64)
    rest = np.random.default_rng(seed).integers(0, 2**64, (sites - 1, *words.shape), np.uint64)
    return [words - rest.sum(axis=0), *rest]


def truncated(values, bits, sites, seed):
    shares = split(values, sites, seed)
    return play(
        sites,
        seed,
        lambda dealer: ops.deal_truncate(dealer, bits, len(values)),
        lambda holder, k: ops.truncate(holder, shares[k], bits),
    )


@quick
@given(site_counts, seeds, st.integers(1, 62), st.lists(st.integers(-(2**62), 2**62 - 1)))
def test_truncation_rounds_to_a_neighbour(sites, seed, bits, more):
    values = [-(2**62), 1 - 2**62, -1, 0, 1, 2**62 - 2, 2**62 - 1] * 30 + more
    played = truncated(values, bits, sites, seed)
    for value, got in zip(values, played.total.tolist(), strict=True):
        assert got in (value >> bits, -(-value >> bits))
    assert (played.rounds, played.words) == (1, (sites + 2) * len(values))


def test_truncation_has_no_bias():
    assert truncated([-5 * 256 + 64] * 40_000, 8, 2, 0).total.mean() == pytest.approx(
        -4.75, abs=0.01
    )


def test_a_row_of_shifts_truncates_each_column_by_its_own():
    bits = np.array([[1], [40]], np.uint64)
    shares = split([[-6, 2**61], [3 << 40, -(2**62)]], 3, 0)
    played = play(
        3,
        0,
        lambda dealer: ops.deal_truncate(dealer, bits, 2, 2),
        lambda holder, k: ops.truncate(holder, shares[k], bits),
    )
    assert played.total.tolist() == [[-3, 2**60], [3, -(2**22)]]


def arranged(widths):
    """Half of each site's columns are flags, so that its columns do not stand together."""
    return Arrangement([SealedColumns(flags=w // 2, design=w - w // 2) for w in widths], [])


def owned(holder, columns, at):
    rows = columns.shape[1]
    masked, own = at.blank(holder.index, rows), columns[at.owned[holder.index]].view(np.uint64)
    yield from Masking(at, Scales(rows)).run(holder, own, None, None, masked)
    return masked


def masked_columns(columns, at, seed):
    """Each site's view of them, and the dealer's."""
    mask, views = np.empty(columns.shape, np.uint64), []

    def work(holder, _):
        views.append((yield from owned(holder, columns, at)))
        return np.zeros(1, np.uint64)

    masking = Masking(at, Scales(columns.shape[1]))
    played = play(len(at.owned), seed + 1, lambda dealer: masking.deal(dealer, mask), work)
    assert played.words == columns.size
    return views, mask


widths_of_sites = st.lists(st.integers(0, 17), min_size=2, max_size=4).filter(sum)


@quick
@given(widths_of_sites, seeds, st.sampled_from([1, 2, 7, 100]), st.booleans(), st.booleans())
def test_cross_products_are_exact_up_to_the_edge_of_the_ring(widths, seed, rows, gaps, general):
    rng, sites, width = np.random.default_rng(seed), len(widths), sum(widths)
    largest = int((2**63 / rows) ** 0.5) - 1
    columns = rng.choice([-largest, largest, 1, 0], (width, rows))
    columns[0] = largest
    keep = rng.integers(0, 2, (1, rows)) | (not gaps)
    shares = split(keep, sites, seed)
    at = arranged(widths)
    views, mask = masked_columns(columns, at, seed)

    def deal(dealer):
        of_keep = ops.deal_mask_shared(dealer, 1, rows) if gaps else None
        if general:
            return deal_cross_products(dealer, mask, of_keep, at.spared)
        return OwnedProducts(at).deal(dealer, mask, of_keep)

    def work(holder, k):
        bit = (yield from ops.mask_shared(holder, shares[k])) if gaps else None
        if general:
            return (yield from cross_products(holder, views[k], bit, at.spared))
        return (yield from OwnedProducts(at).run(holder, views[k], bit))

    played = play(sites, seed, deal, work)
    exact = (columns * keep).astype(object) @ columns.T.astype(object)
    assert played.total.tolist() == exact[np.tril_indices(width)].tolist()
    assert played.words == gaps * rows * (2 * sites + (1 + sites**general) * width - at.spared)


@pytest.mark.parametrize("word", [None, 2**63, 2**64 - 1, 2**43 + 2**21, 2**43 + 2**21 - 1])
def test_wide_products_by_limbs_are_exact(word):
    left, right = np.random.default_rng(0).integers(0, 2**64, (2, 260, 600), np.uint64)
    if word:
        left[::2], right[::2] = word, word
    exact = np.einsum("ir,jr->ij", left, right)
    assert np.array_equal(matrices.dot(left, right), exact)
    assert np.array_equal(matrices.lower_dot(left, right), pack(exact))


@pytest.mark.parametrize("norm_bits", [15, 23, 24, 32])
def test_wide_products_with_short_words_are_exact_up_to_their_norm(norm_bits):
    rng = np.random.default_rng(0)
    right = rng.integers(0, 2**64, (200, 1100), np.uint64)
    right[::2] = 2**64 - 1
    left = rng.integers(-1, 2, (200, 1100)) * (2 ** (norm_bits - 6) - 1)
    left[:3] = 0
    left[0, :1024], left[1, :1024], left[2, -1] = 2 ** (norm_bits - 5) - 1, -1, -(2**norm_bits)
    left = left.view(np.uint64)
    assert np.array_equal(matrices.dot(left, right, norm_bits), np.einsum("ir,jr->ij", left, right))


@pytest.mark.parametrize("gaps", [False, True])
def test_cross_products_of_many_columns_are_exact(gaps):
    rng, at, rows = np.random.default_rng(0), arranged([200, 30, 210]), 40
    columns = rng.integers(-Scales(rows).unit, Scales(rows).unit, (at.width, rows))
    keep = rng.integers(0, 2, (1, rows)) | (not gaps)
    shares, (views, mask) = split(keep, 3, 0), masked_columns(columns, at, 0)

    def deal(dealer):
        of_keep = ops.deal_mask_shared(dealer, 1, rows) if gaps else None
        OwnedProducts(at).deal(dealer, mask, of_keep)

    def work(holder, k):
        bit = (yield from ops.mask_shared(holder, shares[k])) if gaps else None
        return (yield from OwnedProducts(at).run(holder, views[k], bit))

    exact = (columns * keep) @ columns.T
    assert play(3, 0, deal, work).total.tolist() == exact[np.tril_indices(at.width)].tolist()


@quick
@given(widths_of_sites, seeds)
def test_scaling_rows_is_exact_up_to_the_edge_of_the_ring(widths, seed):
    rng, sites, width, rows = np.random.default_rng(seed), len(widths), sum(widths), 50
    columns = rng.choice([-(2**31), 2**31, -1, 0], (width, rows))
    factor = rng.choice([1 - 2**32, 2**32 - 1, 1, 0], (1, rows))
    shares = split(factor, sites, seed)
    views, mask = masked_columns(columns, arranged(widths), seed)
    of_columns = split(columns, sites, seed + 1)

    def deal(dealer):
        of_factor = ops.deal_mask_shared(dealer, 1, rows)
        ops.deal_scale_rows(dealer, of_factor, mask)
        ops.deal_scale_shared(dealer, of_factor, width)

    def work(holder, k):
        masked = yield from ops.mask_shared(holder, shares[k])
        of_masked = ops.scale_rows(holder, masked, views[k])
        return np.array([of_masked, (yield from ops.scale_shared(holder, masked, of_columns[k]))])

    played = play(sites, seed, deal, work)
    assert played.total.tolist() == [(columns.astype(object) * factor.astype(object)).tolist()] * 2
    assert played.words == rows * (2 * sites + width + (sites + 1) * width)


@quick
@given(st.integers(2, 9), seeds)
def test_the_keep_bit_is_the_product_of_the_sites_bits(sites, seed):
    own = np.random.default_rng(seed).random((sites, 60)) < np.linspace(0, 1, 60)
    played = play(
        sites,
        seed,
        lambda dealer: bits.deal_all_say(dealer, 60),
        lambda holder, k: bits.all_say(holder, own[k]),
    )
    assert played.total.tolist() == own.all(axis=0).tolist()


def blinded(counts, sites=2, seed=0):
    *shares, dealers = split(counts, sites + 1, seed)
    return play(
        sites,
        seed,
        lambda dealer: bits.deal_blinded_differences(dealer, dealers),
        lambda holder, k: bits.blinded_differences(holder, shares[k], range(1, 5)),
    )


@quick
@given(site_counts, seeds)
def test_a_hidden_test_finds_just_the_small_counts(sites, seed):
    counts = np.random.default_rng(seed).choice([0, 1, 4, 5, 6, MOST_LINKED_ROWS], (30, 3))
    zeros = blinded(counts, sites, seed).total % bits.PRIME == 0
    assert zeros.sum(axis=1).tolist() == ((counts > 0) & (counts < 5)).sum(axis=1).tolist()


def test_and_tells_the_dealer_neither_which_count_nor_its_size():
    played = blinded(np.tile([2, 7], (4000, 1)))
    residues = played.total % bits.PRIME
    assert np.bincount(np.argmin(residues, axis=1)) == pytest.approx([500] * 8, abs=110)
    eighths = np.bincount(residues[residues > 0] * 8 // bits.PRIME)
    assert eighths == pytest.approx([3500] * 8, abs=280)


def test_nor_a_site_anything():
    """With all that one site holds kept the same, what it is sent is new in every run."""
    shares, replies = split([[3] * 400], 3, 0), []
    for other_seed in (b"1" * 32, b"2" * 32):
        keys = [bytes(32), other_seed]
        dealer = Dealer(keys, 0)
        bits.deal_blinded_differences(dealer, shares[2])
        deliveries = [dealer.delivery(), None]
        holders = [Holder(Seat(k, 2, keys[k], bytes(32)), 0, deliveries[k]) for k in (0, 1)]
        sent = [next(bits.blinded_differences(h, shares[h.index], range(1, 5)))[0] for h in holders]
        replies.append([*deliveries[0].reshape(2, -1), *sum(sent)[:, 0]])
    assert all(len(set(change)) == 400 for change in np.subtract(*replies).tolist())


@pytest.mark.parametrize("sites", [2, 3])
@pytest.mark.parametrize("bound", [1, 8, 33, 400, 4096, LARGEST_BOUND])
def test_the_series_give_the_logistic_functions_up_to_the_bound(bound, sites):
    sigmoid, rng = Sigmoid(bound), np.random.default_rng(bound)
    eta = np.r_[np.linspace(-1, 1, 21) * bound, np.linspace(-1, 1, 21) * min(bound, 6)]
    parts = rng.normal(size=(sites, len(eta))) * 10 * bound  # only their total is in range
    parts[0] += eta - parts.sum(axis=0)
    series = [sigmoid.probability, sigmoid.weight, sigmoid.loss]
    played = play(
        sites,
        bound,
        lambda dealer: deal_sum_series(dealer, sigmoid.terms, np.zeros(len(eta), np.uint64)),
        lambda holder, k: sum_series(holder, to_angle(parts[k] / sigmoid.period), series),
    )
    probability, weight, loss = played.total / 2**SERIES_BITS
    rounding = 3 * series_rounding(sigmoid.terms)
    assert probability + 0.5 == pytest.approx(expit(eta), abs=1e-8 + rounding)
    assert weight / 4 == pytest.approx(expit(eta) * expit(-eta), abs=5e-8 + rounding)
    assert sigmoid.log_cosh(loss, 1) + eta / 2 == pytest.approx(
        np.logaddexp(0, eta), abs=1e-8 + rounding * sigmoid.loss_scale
    )
    assert (played.rounds, played.words) == (1, (sites + 2 * sigmoid.terms) * len(eta))


@pytest.mark.parametrize(("bound", "digits"), [(1, 5), (16, 3), (16, 5), (400, 5)])
def test_a_short_series_takes_half_the_words_and_errs_without_bias(bound, digits):
    sigmoid, eta = Sigmoid(bound, digits), np.linspace(-1, 1, 2001) * bound
    parts, zeros = split(to_angle(eta / sigmoid.period).view(np.int64), 3, 0), np.zeros(2001, "u8")
    played = play(
        3,
        bound,
        lambda dealer: deal_sum_series(dealer, sigmoid.terms, zeros, sigmoid.sizes),
        lambda holder, k: sum_series(holder, parts[k], [sigmoid.probability], sigmoid.sizes),
    )
    error = played.total[0] / 2**SERIES_BITS + 0.5 - expit(eta)
    assert error.std() < sigmoid.tolerance + 2 * SHORT_ROUNDING
    assert abs(error[eta > 0].mean()) < sigmoid.tolerance / 2
    assert played.words == (3 + sigmoid.terms) * len(eta)


@quick
@given(st.integers(1, MOST_LINKED_ROWS) | st.sampled_from([1, 2**19, 2**20, MOST_LINKED_ROWS]))
def test_no_sum_over_rows_can_wrap(rows):
    scales = Scales(rows)
    # Rounding moves each entry by at most one, and the series pass 1 by less than a thousandth.
    column = (scales.unit * 1.001 + 1) * rows**0.5
    residual = (2**scales.residual_bits * 1.001 + 1) * rows**0.5
    assert max(column, residual) ** 2 < 2**63
    assert column * 2**30 * 1.001 < 2**62  # the weighted column that is truncated
    assert 4**scales.factor_bits * rows**0.5 < 2**62  # a product of several sites' columns
    assert scales.residual_bits >= 18


@quick
@given(st.integers(1, 10**6), st.integers(1, 10**4), st.integers(1, 5))
def test_the_schedule_covers_every_row_with_few_blocks_under_way(rows, words, rounds):
    cuts = blocks(slice(0, rows), words)
    assert [cut.start for cut in cuts] + [rows] == [0] + [cut.stop for cut in cuts]
    due = {}
    for block, step in schedule(len(cuts), due):
        assert due.pop(block, 0) == step
        if step < rounds:
            due[block] = step + 1
        assert len(due) <= 4 * rounds + 1
    assert not due


def test_a_short_delivery_is_a_named_error():
    holder = Holder(Seat(0, 2, bytes(32), bytes(32)), 0, np.zeros(3, np.uint64))
    with pytest.raises(FedglmError, match="too few"):
        holder.dealt(2, 2)
