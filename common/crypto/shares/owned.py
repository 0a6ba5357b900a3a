"""X'X and X'WX in fewer words or fewer products, where each column's owner has its whole mask.

X = D + A and W = E + B, where all sites know D and E and the dealer knows A and B.
"""

from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Integers, Words, pack
from fedglm.common.crypto.shares.arithmetic import Masked, deal_scale_rows, scale_rows
from fedglm.common.crypto.shares.columns import Arrangement, cross_products, deal_cross_products
from fedglm.common.crypto.shares.matrices import WIDE, dot, lower_dot, lower_part, lower_products
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps
from fedglm.common.crypto.shares.rough import rough_lower

NORM_BITS = 32  # above the norm of any column, as words: see `Scales`


@dataclass(frozen=True)
class OwnedProducts:
    """The lower triangle that `cross_products` gives, of the columns from `start` on."""

    arrangement: Arrangement
    start: int = 0
    norm_bits: int = NORM_BITS
    rough: bool = False  # for many weighted columns, whose words have dropped 8 bits or more

    def run(self, holder: Holder, columns: Masked, weight: Masked | None) -> Steps[Words]:
        """With a weight, 1 round and under 2 words a cell, however many sites there are."""
        if self.arrangement.products:
            return (yield from cross_products(holder, columns, weight, self.arrangement.spared))
        if weight is None:
            return self._unweighted(holder.index, columns)
        if self._is_wide:
            return (yield from self._handed_over(holder, columns, weight))
        # X'WX = D'WX + (WA)'D + A'(BA + EA), and only EA is not yet shared or the dealer's.
        own, opened, of_own = columns.own, columns.opened, weight.opened * columns.mask
        pad = yield from holder.hand_over_own(of_own, own, len(opened), self.arrangement.spared)
        of_mask = holder.dealt(*opened.shape).copy()
        of_mask[own] += of_own
        scaled = (weight.mask + weight.opened if holder.first else weight.mask) * opened
        scaled += of_mask
        products: Words = lower_products(columns, scaled, pad) + lower_dot(of_mask, opened)
        return products

    def deal(self, dealer: Dealer, mask: Words, weight: Words | None) -> None:
        owned, spared = self._owned, self.arrangement.spared
        if self.arrangement.products:
            deal_cross_products(dealer, mask, weight, spared)
        elif weight is None:
            square = np.zeros((len(mask), len(mask)), np.uint64)
            for seat, own in enumerate(owned[1:], 1):
                earlier = np.concatenate(owned[:seat])
                square[np.ix_(own, earlier)] = dot(mask[own], mask[earlier])
            dealer.add(_folded(square))
        elif self._is_wide:
            deal_scale_rows(dealer, weight, mask)
            columns, rows = mask.shape
            dealer.take_over(columns, rows, lambda padded: pack(self._long(mask, padded)), spared)
        else:
            scaled = weight * mask
            dealer.deal(scaled)
            dealer.take_over_own(
                owned, scaled, lambda total: dealer.add(lower_dot(mask, total)), spared
            )

    def _handed_over(self, holder: Holder, columns: Masked, weight: Masked) -> Steps[Words]:
        """For Y = WX and its pad R, X'Y = D'(Y + R) + A'(Y + R) - X'R, and X has short words."""
        scaled = scale_rows(holder, weight, columns)
        pad = yield from holder.hand_over(scaled, self.arrangement.spared)
        if holder.index == holder.sites - 1:  # which alone knows the pad of the spared columns
            scaled += pad
        square = self._long(columns.opened, scaled)
        del scaled  # whose memory the next product can use
        square[columns.own] -= self._short(columns.share, columns.own, pad)
        return pack(square)

    def _long(self, masked: Words, right: Words) -> Words:
        every = np.arange(len(right))
        if self.rough:
            return rough_lower(masked, every, right, limbs=3)
        return lower_part(masked, every, right, every)

    def _short(self, values: Words, own: Integers, right: Words) -> Words:
        if self.rough:
            return rough_lower(values, own, right, limbs=1)
        return lower_part(values, own, right, np.arange(len(right)), self.norm_bits)

    def _unweighted(self, seat: int, columns: Masked) -> Words:
        """A site multiplies its own columns in the clear. Between a later site k and an earlier
        one l, X_k'X_l = X_k'D_l + D_k'A_l + A_k'A_l."""
        own, opened, values = columns.own, columns.opened, columns.share
        earlier, later = (
            np.concatenate([own[:0], *sites])
            for sites in (self._owned[:seat], self._owned[seat + 1 :])
        )
        square = np.zeros((len(opened), len(opened)), np.uint64)
        square[np.ix_(own, own)] = np.tril(lower_part(values, own, values, own, self.norm_bits))
        square[np.ix_(own, earlier)] = dot(values, opened[earlier], self.norm_bits)
        square[np.ix_(later, own)] = dot(opened[later], columns.mask)
        return _folded(square)

    @property
    def _is_wide(self) -> bool:
        """Sparing words costs each site a second product, which is dearer for many columns."""
        return self.arrangement.width - self.start >= WIDE

    @property
    def _owned(self) -> list[Integers]:
        return [own[own >= self.start] - self.start for own in self.arrangement.owned]


def _folded(square: Words) -> Words:
    """The packed triangle, from a square that has each entry on one side of its diagonal."""
    triangle = pack(square)
    np.fill_diagonal(square, 0)
    triangle += pack(square.T)
    return triangle
