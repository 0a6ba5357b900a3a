"""The sites' columns as masked words, and the sums of their products over the rows that count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Flags, Integers, Words
from fedglm.common.crypto.shares.arithmetic import (
    Masked,
    deal_mask_shared,
    deal_multiply,
    deal_scale_rows,
    mask_shared,
    multiply,
    scale_rows,
)
from fedglm.common.crypto.shares.bits import all_say, deal_all_say
from fedglm.common.crypto.shares.matrices import entries, lower_dot, lower_products
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps
from fedglm.protos.sealed_pb2 import SealedColumns


@dataclass(frozen=True)
class Scales:
    """The finest fixed-point scales at which no sum over `rows` rows can pass 2^62.

    Columns and residuals have a root mean square of at most 1, so as words their norms are at
    most 2^31, and by Cauchy-Schwarz their products are in range however heavy the tails are.
    """

    rows: int

    @property
    def unit(self) -> int:
        """The word that stands for 1 in a column. It is odd, so shares can be divided by it."""
        return (math.isqrt(2**62 // self.rows) - 1) | 1

    @property
    def residual_bits(self) -> int:
        return self.unit.bit_length() - 1

    @property
    def factor_bits(self) -> int:
        """Bits after the point of a product's factors. No partial product passes sqrt(rows)."""
        return (122 - self.rows.bit_length()) // 4

    def counts(self, products: Words) -> Words:
        """Shares of whole counts, from shares of the products of columns of 0 and 1."""
        return products * np.uint64(pow(self.unit, -2, 2**64))


class Arrangement:
    """Where each column stands: first the flags, which only the rules use, then the outcome and
    other sides, and last the design. Products of several sites' columns lead the flags and the
    design. Their masks are shared, while any other mask is its owner's.
    """

    def __init__(self, sites: Sequence[SealedColumns], depths: Sequence[int]) -> None:
        """`depths` are the numbers of sites that each product joins."""
        self.products = products = len(depths)
        self.depth = max(depths, default=0)
        flags, sides = [each.flags for each in sites], [each.sides for each in sites]
        design = [each.design for each in sites]
        sizes = [products, *flags, *sides, products, *design]
        seats = list(range(len(sites)))
        owner = np.repeat([-1, *seats, *seats, -1, *seats], sizes)
        self.width = len(owner)
        self.first_side = products + sum(flags)
        self.first_design = self.first_side + sum(sides)
        self.shared: Integers = np.flatnonzero(owner < 0)
        self.owned: list[Integers] = [np.flatnonzero(owner == seat) for seat in seats]
        # In a lower triangle the last site's design meets only that site's masks.
        self.spared = design[-1]

    def numeric(self, triangles: Words) -> Words:
        """From packed products of all the columns, those of the sides and the design."""
        rows, columns = np.tril_indices(self.width - self.first_side)
        return entries(triangles, rows + self.first_side, columns + self.first_side)

    def blank(self, seat: int, rows: int) -> Masked:
        own = np.union1d(self.shared, self.owned[seat])
        counts = np.isin(own, self.owned[seat]) | (seat == 0)
        opened, mask = (np.empty((size, rows), np.uint64) for size in (self.width, len(own)))
        return Masked(opened, mask, own, counts)


@dataclass(frozen=True)
class Masking:
    """The pass that masks the columns for all later ones. 1 word a cell that a site owns.

    The owner hands its columns over under a pad. They are then the dealer's mask, less the pad.
    """

    arrangement: Arrangement
    scales: Scales

    @property
    def words_per_row(self) -> int:
        return 2 * self.arrangement.width + 12 * self.arrangement.products * self.arrangement.depth

    def run(
        self, holder: Holder, words: Words, factors: Words, nonzero: Flags, into: Masked
    ) -> Steps[None]:
        """`factors` and `nonzero` are this site's part in the products and in their flags."""
        owned, shared, scales = self.arrangement.owned, self.arrangement.shared, self.scales
        own = owned[holder.index]
        pad = yield from holder.hand_over_own(words, own, self.arrangement.width)
        into.mask[np.searchsorted(into.own, own)] = words + pad[own]
        np.negative(pad, out=into.opened)
        if len(shared):
            flags = (yield from all_say(holder, nonzero)) * np.uint64(scales.unit)
            products = yield from multiply(
                holder, factors, scales.factor_bits, scales.residual_bits
            )
            masked = yield from mask_shared(holder, np.concatenate([flags, products]))
            into.opened[shared] = masked.opened
            into.mask[np.searchsorted(into.own, shared)] = masked.mask

    def deal(self, dealer: Dealer, into: Words) -> None:
        arrangement, scales, rows = self.arrangement, self.scales, into.shape[1]
        products = arrangement.products
        into[:] = 0
        dealer.take_over_own(arrangement.owned, into, lambda _: None)
        if products:
            deal_all_say(dealer, products, rows)
            deal_multiply(
                dealer, arrangement.depth, products, rows, scales.factor_bits, scales.residual_bits
            )
            into[arrangement.shared] = deal_mask_shared(dealer, 2 * products, rows)


def cross_products(
    holder: Holder, columns: Masked, keep: Masked | None, spared: int
) -> Steps[Words]:
    """The lower triangle of X'KX, exact. 1 round and under m + 1 words a cell; free without K."""
    if keep is None:  # the dealer has X plus a pad already: that is its mask
        return lower_products(columns, columns.share, -columns.opened, of=columns.own)
    kept = scale_rows(holder, keep, columns)
    return lower_products(columns, kept, (yield from holder.hand_over(kept, spared)))


def deal_cross_products(dealer: Dealer, mask: Words, keep: Words | None, spared: int) -> None:
    if keep is None:
        dealer.add(lower_dot(mask, mask))
        return
    deal_scale_rows(dealer, keep, mask)
    dealer.take_over(len(mask), mask.shape[1], lambda kept: lower_dot(mask, kept), spared)
