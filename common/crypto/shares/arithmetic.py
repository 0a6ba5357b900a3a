"""Fixed-point numbers, truncation and products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.crypto.shares.blocks import tiles
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps

_SHIFT = np.uint64(1 << 62)  # makes a value in the range of `truncate` positive


def to_words(values: Floats) -> Words:
    """The nearest integers, in two's complement. Range: |value| < 2^63."""
    return np.rint(values).astype(np.int64).view(np.uint64)


def to_floats(words: Words) -> Floats:
    return words.view(np.int64).astype(np.float64)


def truncate(holder: Holder, share: Words, bits: int | Words) -> Steps[Words]:
    """Shares of x / 2^bits, rounded up or down at random, without bias.

    Range: -2^62 <= x < 2^62, and 1 <= bits <= 62. 1 round, 2m + 2 words an element.
    """
    shape = share.shape
    share = share + holder.random(*shape)
    if holder.first:
        share += _SHIFT
    opened = yield from holder.open(share)
    high, top = holder.dealt(*shape), holder.dealt(*shape)
    # The shifted value is under 2^63, so adding the mask wrapped exactly if it cleared the top bit.
    result: Words = (~opened >> 63) * top
    result <<= 64 - bits
    result -= high
    if holder.first:
        result += opened >> bits
        result -= _SHIFT >> bits
    return result


def deal_truncate(dealer: Dealer, bits: int | Words, *shape: int) -> None:
    mask = dealer.random(*shape)
    dealer.open(*shape)
    dealer.deal(np.right_shift(mask, bits))
    dealer.deal(np.right_shift(mask, 63))


@dataclass(frozen=True)
class Masked:
    """Columns ready to be multiplied: `opened`, which all sites know, plus the dealer's mask.

    `share` is this site's share of the columns `own`; its share of the others is zero.
    Of each column, one site `counts` the opened part as belonging to its own share.
    """

    opened: Words
    share: Words
    own: slice
    counts: bool

    @property
    def mask(self) -> Words:
        return self.share - self.opened[self.own] if self.counts else self.share

    def rows(self, rows: slice) -> "Masked":
        return Masked(self.opened[:, rows], self.share[:, rows], self.own, self.counts)

    def column(self, index: int) -> "Masked":
        """One column of what `mask_shared` gave."""
        one = slice(index, index + 1)
        return Masked(self.opened[one], self.share[one], slice(None), self.counts)


def mask_shared(holder: Holder, share: Words) -> Steps[Masked]:
    """Mask shared columns. Any range. 1 round, 2m words an element."""
    mask = holder.random(*share.shape)
    opened = yield from holder.open(share - mask)
    return Masked(opened, mask + opened if holder.first else mask, slice(None), holder.first)


def deal_mask_shared(dealer: Dealer, columns: int, rows: int) -> Words:
    dealer.open(columns, rows)
    return dealer.random(columns, rows)


def mask_owned(holder: Holder, columns: Words, own: slice, width: int) -> Steps[Masked]:
    """Mask `width` columns, of which this site holds `own`. Any range. Costs as `mask_shared`."""
    share = np.zeros((width, columns.shape[1]), np.uint64)
    share[own] = columns - holder.random(*columns.shape)
    return Masked((yield from holder.open(share)), columns, own, True)


def deal_mask_owned(dealer: Dealer, widths: Sequence[int], rows: int) -> Words:
    dealer.open(sum(widths), rows)
    return dealer.random_by_owner(widths, rows)


def inner_products(left: Masked, right: Masked) -> Words:
    """Shares of each left column times each right column, summed over rows. No rounds, no bytes.

    Range: the true sum over all blocks must be under 2^63 in size; partial sums may wrap.
    """
    share = np.zeros((len(left.opened), len(right.opened)), np.uint64)
    share[left.own] = _dot(left.share, right.opened)
    share[:, right.own] += _dot(left.opened, right.mask)
    return share


def deal_inner_products(left_mask: Words, right_mask: Words) -> Words:
    """The dealer deals nothing here, but holds one more share of the result."""
    return _dot(left_mask, right_mask)


def scale_rows(holder: Holder, factor: Masked, columns: Masked) -> Words:
    """Shares of every column times the one column `factor`, row by row.

    Range: each product under 2^63 in size. No rounds, 1 word an element.
    """
    share = factor.mask * columns.opened
    share += holder.dealt(*share.shape)
    share[columns.own] += factor.opened * columns.share
    return share


def deal_scale_rows(dealer: Dealer, factor_mask: Words, columns_mask: Words) -> None:
    dealer.deal(factor_mask * columns_mask)


def _dot(left: Words, right: Words) -> Words:
    """left @ right.T modulo 2^64. On integers, einsum beats both matmul and BLAS on limbs."""
    total = np.zeros((len(left), len(right)), np.uint64)
    for tile in tiles(left.shape[1], len(right), least=256):
        total += np.einsum("ir,jr->ij", left[:, tile], right[:, tile])
    return total
