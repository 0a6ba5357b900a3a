"""Each operation on shares, at the ends of its range and at its stated cost."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from fedglm.common.crypto.shares import arithmetic as ops
from fedglm.common.crypto.shares.blocks import blocks, schedule
from fedglm.common.crypto.shares.logistic import Scales
from fedglm.common.crypto.shares.parties import Dealer, Holder, Seat
from fedglm.common.crypto.shares.series import (
    LARGEST_BOUND,
    SERIES_BITS,
    Sigmoid,
    deal_sum_series,
    series_rounding,
    sum_series,
)
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_LINKED_ROWS

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
site_counts = st.integers(2, 5)
seeds = st.integers(0, 2**32)


@dataclass
class Played:
    total: np.ndarray
    rounds: int
    words: int


def play(sites, seed, deal, work):
    """Run one block in lock step: `deal(dealer)`, and `work(holder, index)` at every site."""
    rng = np.random.default_rng(seed)
    keys, group_key = [rng.bytes(32) for _ in range(sites)], rng.bytes(32)
    dealer = Dealer(keys, seed)
    own = deal(dealer)
    delivery = dealer.delivery()
    parties = [
        work(Holder(Seat(k, sites, key, group_key), seed, delivery if mine else None), k)
        for k, key in enumerate(keys)
        for mine in [k == dealer.recipient]
    ]
    total, words = None, delivery.size
    for shape in dealer.openings:
        messages = [party.send(total) for party in parties]
        assert all(message.shape == shape for message in messages)
        total = sum(messages)
        words += 2 * sites * total.size
    shares = [] if own is None else [own]
    for party in parties:
        with pytest.raises(StopIteration) as end:
            party.send(total)
        shares.append(end.value.value)
    return Played(sum(shares).view(np.int64), len(dealer.openings), words)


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
    assert (played.rounds, played.words) == (1, (2 * sites + 2) * len(values))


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


def owned(holder, k, columns, widths):
    own = slice(sum(widths[:k]), sum(widths[: k + 1]))
    return ops.mask_owned(holder, columns[own].view(np.uint64), own, len(columns))


widths_of_sites = st.lists(st.integers(0, 7), min_size=2, max_size=4).filter(sum)


@quick
@given(widths_of_sites, seeds, st.sampled_from([1, 2, 7, 700]))
def test_inner_products_are_exact_up_to_the_edge_of_the_ring(widths, seed, rows):
    rng, sites, width = np.random.default_rng(seed), len(widths), sum(widths)
    largest = int((2**63 / rows) ** 0.5) - 1
    columns = rng.choice([-largest, largest, 1, 0], (width, rows))
    columns[0] = largest
    other = np.stack([columns[0], -columns[0], columns[-1]])
    shares = split(other, sites, seed)

    def deal(dealer):
        masks = ops.deal_mask_owned(dealer, widths, rows), ops.deal_mask_shared(dealer, 3, rows)
        return np.hstack([ops.deal_inner_products(masks[0], mask) for mask in masks])

    def work(holder, k):
        left = yield from owned(holder, k, columns, widths)
        right = yield from ops.mask_shared(holder, shares[k])
        return np.hstack([ops.inner_products(left, left), ops.inner_products(left, right)])

    played = play(sites, seed, deal, work)
    exact = [columns.astype(object) @ right.T.astype(object) for right in (columns, other)]
    assert played.total.tolist() == np.hstack(exact).tolist()
    assert (played.rounds, played.words) == (2, 2 * sites * (width + 3) * rows)


@quick
@given(widths_of_sites, seeds)
def test_scaling_rows_is_exact_up_to_the_edge_of_the_ring(widths, seed):
    rng, sites, width, rows = np.random.default_rng(seed), len(widths), sum(widths), 50
    columns = rng.choice([-(2**31), 2**31, -1, 0], (width, rows))
    factor = rng.choice([1 - 2**32, 2**32 - 1, 1, 0], (1, rows))
    shares = split(factor, sites, seed)

    def deal(dealer):
        mask = ops.deal_mask_owned(dealer, widths, rows)
        ops.deal_scale_rows(dealer, ops.deal_mask_shared(dealer, 1, rows), mask)

    def work(holder, k):
        masked = yield from owned(holder, k, columns, widths)
        return ops.scale_rows(holder, (yield from ops.mask_shared(holder, shares[k])), masked)

    played = play(sites, seed, deal, work)
    assert played.total.tolist() == (columns.astype(object) * factor.astype(object)).tolist()
    assert played.words - 2 * sites * (width + 1) * rows == width * rows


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
        lambda dealer: deal_sum_series(dealer, sigmoid.terms, len(eta)),
        lambda holder, k: sum_series(holder, sigmoid.angle(parts[k]), series),
    )
    probability, weight, loss = played.total / 2**SERIES_BITS
    rounding = 3 * series_rounding(sigmoid.terms)
    assert probability + 0.5 == pytest.approx(expit(eta), abs=1e-8 + rounding)
    assert weight / 4 == pytest.approx(expit(eta) * expit(-eta), abs=5e-8 + rounding)
    assert sigmoid.log_cosh(loss, 1) + eta / 2 == pytest.approx(
        np.logaddexp(0, eta), abs=1e-8 + rounding * sigmoid.loss_scale
    )
    assert (played.rounds, played.words) == (1, (2 * sites + 2 * sigmoid.terms) * len(eta))


@quick
@given(st.integers(1, MOST_LINKED_ROWS) | st.sampled_from([1, 2**19, 2**20, MOST_LINKED_ROWS]))
def test_no_sum_over_rows_can_wrap(rows):
    scales = Scales(rows)
    # Rounding moves each entry by at most one, and the series pass 1 by less than a thousandth.
    column = (scales.unit * 1.001 + 1) * rows**0.5
    residual = (2**scales.residual_bits * 1.001 + 1) * rows**0.5
    assert max(column, residual) ** 2 < 2**63
    assert column * 2**30 * 1.001 < 2**62  # the weighted column that is truncated
    assert rows * (2**scales.loss_bits * 1.001 + 1) < 2**63
    assert rows * (scales.offset_unit * LARGEST_BOUND + 1) < 2**63
    assert scales.residual_bits >= 18


@quick
@given(st.integers(1, 10**6), st.integers(1, 10**4), st.integers(1, 5))
def test_the_schedule_covers_every_row_with_few_blocks_under_way(rows, words, rounds):
    cuts = blocks(rows, words)
    assert [cut.start for cut in cuts] + [rows] == [0] + [cut.stop for cut in cuts]
    due = {}
    for block, step in schedule(len(cuts), rounds):
        assert due.pop(block, 0) == step
        if step < rounds:
            due[block] = step + 1
        assert len(due) <= 4 * rounds + 1
    assert not due


def test_a_short_delivery_is_a_named_error():
    holder = Holder(Seat(0, 2, bytes(32), bytes(32)), 0, np.zeros(3, np.uint64))
    with pytest.raises(FedglmError, match="too few"):
        holder.dealt(2, 2)
