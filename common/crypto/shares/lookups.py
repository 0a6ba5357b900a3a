"""What the dealer asks of shared values. The sites learn neither the question nor the answer."""

import math

import numpy as np

from fedglm.common.arrays import Flags, Integers, Words
from fedglm.common.crypto.shares.bits import blinded_differences, deal_blinded_differences
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps


def at_least_zero(holder: Holder, share: Words, bits: int) -> Steps[Words]:
    """For each x, a row of shares modulo PRIME, which has a zero just if x >= 0.

    The sites open x less a mask, so x >= 0 if the mask lies in a half of the ring that they know.
    They cut that half into one aligned span of each length, and one more point, and test whether
    the mask begins as any of those does. Range: -2^bits <= x < 2^bits. 2 rounds.
    """
    before = ~(yield from holder.open(share - holder.random(len(share))))[:, None]
    last, lengths = before + np.uint64(1 << bits), np.arange(bits, dtype=np.uint64)
    spans = np.where(before >> lengths & 1, last, before) % (2 << bits) >> lengths ^ 1
    spans = np.column_stack([spans, last % (2 << bits)])
    return (yield from blinded_differences(holder, -spans * holder.first, range(1)))


def deal_at_least_zero(dealer: Dealer, share: Words, bits: int) -> None:
    mask = (dealer.random(len(share)) + share) % (2 << bits)
    dealer.open(len(share))
    beginnings = np.right_shift(mask[:, None], np.array([*range(bits), 0], np.uint64))
    deal_blinded_differences(dealer, beginnings)


def choose(holder: Holder, share: Words) -> Steps[Words]:
    """Shares of the values that the dealer chose, and of zero elsewhere. 1 round, m + 1 words."""
    pad = yield from holder.hand_over(share.reshape(1, -1))
    return np.asarray(-holder.dealt(share.size) * pad[0])


def deal_choose(dealer: Dealer, chosen: Flags) -> None:
    """If the dealer holds a share of the values too, the caller must add its chosen part."""
    dealer.take_over(1, chosen.size, lambda padded: padded[0] * chosen.ravel())
    dealer.deal(chosen.ravel().astype(np.uint64))


def pick(holder: Holder, lines: Words, count: int) -> Steps[Words]:
    """Shares of `count` entries of each line, which all sites know, at the dealer's places.

    A line is laid out as a square, of which the dealer picks a row and then a column. 1 round,
    about (m + 2) times the root of the length in words an entry.
    """
    side = side_of(lines.shape[1])
    squares = np.pad(lines, ((0, 0), (0, side**2 - lines.shape[1]))).reshape(-1, side, side)
    rows = np.einsum("lqr,lrc->lqc", holder.dealt(len(lines), count, side), squares)
    return (yield from choose(holder, rows))


def deal_pick(dealer: Dealer, length: int, places: Integers) -> None:
    """A place of -1 gives zero. The result has `side_of(length)` terms for each entry."""
    row, column = np.divmod(places[..., None], side := side_of(length))
    dealer.deal((row == np.arange(side)).astype(np.uint64))
    deal_choose(dealer, column == np.arange(side))


def side_of(length: int) -> int:
    return math.isqrt(length - 1) + 1
