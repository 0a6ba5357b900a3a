"""Fixed-point numbers, truncation, and products row by row."""

from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers, Words
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps

_SHIFT = np.uint64(1 << 62)  # makes a value in the range of `truncate` positive


def to_words(values: Floats) -> Words:
    """The nearest integers, in two's complement. Range: |value| < 2^63."""
    return np.rint(values).astype(np.int64).view(np.uint64)


def to_floats(words: Words) -> Floats:
    return words.view(np.int64).astype(np.float64)


def truncate(holder: Holder, share: Words, bits: int | Words) -> Steps[Words]:
    """Shares of x / 2^bits, rounded up or down at random, without bias.

    Range: -2^62 <= x < 2^62, and 1 <= bits <= 62. 1 round, m + 2 words an element.
    """
    pad, (high, low_top) = yield from holder.consult(share, 2, *share.shape)
    # The shifted value is under 2^63, so adding the pad wrapped exactly if it cleared the top bit.
    result: Words = (pad >> 63) * low_top
    result <<= 64 - bits
    result += high
    if holder.first:
        result -= pad >> bits
        result -= _SHIFT >> bits
    return result


def deal_truncate(dealer: Dealer, bits: int | Words, *shape: int) -> None:
    def parts(padded: Words) -> Words:
        padded += _SHIFT
        return np.stack([padded >> bits, ~padded >> 63])

    dealer.advise(shape, parts)


@dataclass(frozen=True)
class Masked:
    """Columns ready to be multiplied: `opened`, which all sites know, plus the dealer's mask.

    `mask` is this site's share of the masks of the columns `own`; its share of the others is zero.
    Of each column, one site `counts` the opened part as belonging to its own share.
    """

    opened: Words
    mask: Words
    own: Integers  # rising
    counts: Flags

    @classmethod
    def shared(cls, opened: Words, mask: Words, first: bool) -> "Masked":
        return cls(opened, mask, np.arange(len(opened)), np.full(len(opened), first))

    @property
    def share(self) -> Words:
        """This site's share of the values of the columns `own`."""
        share: Words = self.opened[self.own]
        share[~self.counts] = 0
        share += self.mask
        return share

    def rows(self, rows: slice) -> "Masked":
        return Masked(self.opened[:, rows], self.mask[:, rows], self.own, self.counts)

    def columns(self, start: int, stop: int | None = None) -> "Masked":
        stop = len(self.opened) if stop is None else stop
        mine = slice(*np.searchsorted(self.own, [start, stop]))
        return Masked(
            self.opened[start:stop], self.mask[mine], self.own[mine] - start, self.counts[mine]
        )

    def store(self, other: "Masked") -> None:
        self.opened[:], self.mask[:] = other.opened, other.mask


def blank(columns: int, rows: int, first: bool) -> Masked:
    """Room for what `mask_shared` gives, block by block."""
    opened, mask = np.empty((2, columns, rows), np.uint64)
    return Masked.shared(opened, mask, first)


def mask_shared(holder: Holder, share: Words) -> Steps[Masked]:
    """Mask shared columns. Any range. 1 round, 2m words an element."""
    mask = holder.random(*share.shape)
    return Masked.shared((yield from holder.open(share - mask)), mask, holder.first)


def deal_mask_shared(dealer: Dealer, columns: int, rows: int) -> Words:
    dealer.open(columns, rows)
    return dealer.random(columns, rows)


def scale_rows(holder: Holder, factor: Masked, columns: Masked) -> Words:
    """Shares of `columns` times `factor`, cell by cell. `factor` is shared, and may be one column.

    Range: each product under 2^63 in size. No rounds, 1 word an element.
    """
    share = factor.mask * columns.opened
    share += holder.dealt(*share.shape)
    share[columns.own] += factor.opened * columns.share
    return share


def deal_scale_rows(dealer: Dealer, factor_mask: Words, columns_mask: Words) -> None:
    dealer.deal(factor_mask * columns_mask)


def scale_shared(holder: Holder, factor: Masked, share: Words) -> Steps[Words]:
    """As `scale_rows`, for columns that are not masked. 1 round, m + 1 words an element."""
    pad, of_padded = yield from holder.consult(share, *share.shape)
    product: Words = factor.opened * share - factor.mask * pad + of_padded
    return product


def deal_scale_shared(dealer: Dealer, factor_mask: Words, columns: int) -> None:
    dealer.advise((columns, factor_mask.shape[1]), lambda padded: factor_mask * padded)


def multiply(holder: Holder, factors: Words, bits: int, result_bits: int) -> Steps[Words]:
    """Shares of the product along the first axis of d shared fixed-point factors.

    Range: every partial product under 2^(62 - 2 bits) in size.
    2(d - 1) rounds, (5m + 3)(d - 1) words an element.
    """
    product: Words = factors[0]
    for left, factor in zip(range(len(factors) - 2, -1, -1), factors[1:], strict=True):
        both = yield from mask_shared(holder, np.concatenate([product, factor]))
        product = scale_rows(holder, both.columns(0, len(factor)), both.columns(len(factor)))
        product = yield from truncate(holder, product, bits if left else 2 * bits - result_bits)
    return product


def deal_multiply(
    dealer: Dealer, depth: int, columns: int, rows: int, bits: int, result_bits: int
) -> None:
    for left in range(depth - 2, -1, -1):
        deal_scale_rows(dealer, *np.split(deal_mask_shared(dealer, 2 * columns, rows), 2))
        deal_truncate(dealer, bits if left else 2 * bits - result_bits, columns, rows)
