"""The passes over masked rows from which a fit is made, one block at a time.

A pass ends with shares of sums over its rows. The dealer holds one more share.
"""

from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Floats, Words, pack
from fedglm.common.crypto.shares.arithmetic import (
    Masked,
    deal_mask_shared,
    deal_scale_rows,
    deal_scale_shared,
    deal_truncate,
    mask_shared,
    scale_rows,
    scale_shared,
    to_words,
    truncate,
)
from fedglm.common.crypto.shares.columns import (
    Arrangement,
    Scales,
    cross_products,
    deal_cross_products,
)
from fedglm.common.crypto.shares.matrices import dot, inner_products
from fedglm.common.crypto.shares.owned import NORM_BITS, OwnedProducts
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps
from fedglm.common.crypto.shares.series import (
    DIGITS,
    SERIES_BITS,
    Sigmoid,
    deal_sum_series,
    sum_series,
)
from fedglm.protos.sealed_pb2 import SealedQuery

BITS = 30  # after the point, of a row's weight and of its loss
MOST_DROPPED_BITS = 9


@dataclass(frozen=True)
class Part:
    """What a site alone knows of some rows, at one point."""

    angle: Words  # its share of the linear predictor, with the period as a full turn
    outcome: Floats | None
    excess: Floats  # what was cut off its part, signed, as a share of a bound on that

    @property
    def pull(self) -> Floats:
        """What it adds to the series of sigmoid - 1/2, to make the residual."""
        return np.sign(self.excess) / 2 + (0.0 if self.outcome is None else 0.5 - self.outcome)


@dataclass(frozen=True)
class Sums:
    """A pass at one point. `weight` below is each row's keep-bit, times any prior weight.

    A LOSS gives the sum of the `loss` series, and of the excess if a part was `clipped`.
    A GRADIENT adds X'r and, at full digits, r'r. A HESSIAN adds its lower triangle.
    A SLOPE is X'r alone.
    """

    want: SealedQuery.Want.ValueType
    sigmoid: Sigmoid
    scales: Scales
    weighted: bool  # the weight has BITS bits after the point, and is not just 0 or 1
    clipped: bool
    # A quick Hessian drops bits of the columns, and leaves the curvature twice as many, so that
    # X'WX fits the ring whole.
    dropped_bits: int
    rough: bool
    arrangement: Arrangement

    def words_per_row(self, width: int) -> int:
        dealt = self.sigmoid.terms * (1 + (self.sigmoid.sizes is None))
        return dealt + 8 + (3 * width if self._hessian else 0)

    def run(
        self, holder: Holder, design: Masked, weight: Masked | None, part: Part
    ) -> Steps[Words]:
        sigmoid, losses = self.sigmoid, self.losses
        series = [sigmoid.loss, sigmoid.probability, sigmoid.weight][self._needed]
        values = yield from sum_series(holder, part.angle, series, sigmoid.sizes)
        values = yield from truncate(holder, values, self._shifts)
        if self.clipped:
            loss, rest = np.split(values, [bool(losses)])
            excess = to_words(np.abs(part.excess[None]) * 2**BITS)[: len(loss)]
            values = np.concatenate([loss, excess, (yield from _only_inside(holder, rest, part))])
        values[losses : losses + 1] += to_words(part.pull * 2**self.scales.residual_bits)
        residual = None
        if self._squares:
            residual = yield from mask_shared(holder, values[losses : losses + 1])
        if weight is not None:
            values = yield from _weigh(holder, weight, values, self.weighted)
        sums: list[Words] = [values[:losses].sum(axis=1)]
        if self.want == SealedQuery.LOSS:
            return sums[0]

        right = values[losses : losses + 1]
        pad = yield from holder.hand_over(right)
        sums += [inner_products(left, right, pad) for left in (design, residual) if left]
        if self._hessian:
            curvature = yield from mask_shared(holder, values[-1:])
            if self.dropped_bits:
                coarse = _coarse(design, self.dropped_bits)
                sums.append((yield from self._products.run(holder, coarse, curvature)))
            else:
                sums.append((yield from weighted_products(holder, design, curvature)))
        return np.concatenate(sums, axis=None)

    def deal(self, dealer: Dealer, design: Words, weight: Words | None, angle: Words) -> None:
        rows, shifts, losses = len(angle), self._shifts, self.losses
        deal_sum_series(dealer, self.sigmoid.terms, angle, self.sigmoid.sizes)
        deal_truncate(dealer, shifts, len(shifts), rows)
        others = len(shifts) - bool(losses)
        if self.clipped:
            _deal_only_inside(dealer, others, rows)
        residual = deal_mask_shared(dealer, 1, rows) if self._squares else design[:0]
        if weight is not None:
            _deal_weigh(dealer, weight, losses + others, self.weighted)
        dealer.add(np.zeros(losses, np.uint64))
        if self.want == SealedQuery.LOSS:
            return

        for_both = design, residual
        dealer.take_over(1, rows, lambda right: np.concatenate([dot(a, right) for a in for_both]))
        if self._hessian:
            curvature = deal_mask_shared(dealer, 1, rows)
            if self.dropped_bits:
                self._products.deal(dealer, _shifted(design, self.dropped_bits), curvature)
            else:
                deal_weighted_products(dealer, design, curvature)

    @property
    def losses(self) -> int:
        """How many of the sums make up the loss."""
        return 0 if self.want == SealedQuery.SLOPE else 1 + self.clipped

    @property
    def _products(self) -> OwnedProducts:
        at = self.arrangement
        return OwnedProducts(at, at.first_design, NORM_BITS - self.dropped_bits, self.rough)

    @property
    def _hessian(self) -> bool:
        return self.want == SealedQuery.HESSIAN

    @property
    def _squares(self) -> bool:
        return self.want != SealedQuery.LOSS and self.sigmoid.digits == DIGITS

    @property
    def _needed(self) -> slice:
        """Which of the three series this pass needs: the loss, the residual and the curvature."""
        last = {SealedQuery.LOSS: 1, SealedQuery.HESSIAN: 3}.get(self.want, 2)
        return slice(0 if self.losses else 1, last)

    @property
    def _shifts(self) -> Words:
        """The number of bits to drop from each series that is needed."""
        bits = [BITS, self.scales.residual_bits, 2 * self.dropped_bits or BITS]
        return np.array([[SERIES_BITS - kept] for kept in bits[self._needed]], np.uint64)


@dataclass(frozen=True)
class Sandwich:
    """The lower triangle of X' diag(weight times residual, squared) X.

    Without a sigmoid the angle is itself the residual, with SERIES_BITS bits after the point.
    """

    sigmoid: Sigmoid | None
    weighted: bool
    clipped: bool

    def words_per_row(self, width: int) -> int:
        return 3 * width + 8 + (2 * self.sigmoid.terms if self.sigmoid else 0)

    def run(
        self, holder: Holder, design: Masked, weight: Masked | None, part: Part
    ) -> Steps[Words]:
        if self.sigmoid:
            residual = yield from sum_series(holder, part.angle, [self.sigmoid.probability])
        else:
            residual = part.angle[None] + holder.dealt(1, len(part.angle))
        residual = yield from truncate(holder, residual, SERIES_BITS - BITS)
        if self.clipped:
            residual = yield from _only_inside(holder, residual, part)
        residual += to_words(part.pull * 2**BITS)
        if weight is not None:
            residual = yield from _weigh(holder, weight, residual, self.weighted)
        score = yield from mask_shared(holder, residual)
        scores = yield from truncate(holder, scale_rows(holder, score, design), BITS)
        masked = yield from mask_shared(holder, scores)
        return (yield from cross_products(holder, masked, None, 0))

    def deal(self, dealer: Dealer, design: Words, weight: Words | None, angle: Words) -> None:
        rows = len(angle)
        if self.sigmoid:
            deal_sum_series(dealer, self.sigmoid.terms, angle)
        else:
            dealer.deal(angle)
        deal_truncate(dealer, SERIES_BITS - BITS, 1, rows)
        if self.clipped:
            _deal_only_inside(dealer, 1, rows)
        if weight is not None:
            _deal_weigh(dealer, weight, 1, self.weighted)
        deal_scale_rows(dealer, deal_mask_shared(dealer, 1, rows), design)
        deal_truncate(dealer, BITS, *design.shape)
        deal_cross_products(dealer, deal_mask_shared(dealer, *design.shape), None, 0)


def weighted_products(holder: Holder, columns: Masked, weight: Masked) -> Steps[Words]:
    """The lower triangle of X'WX, for weights of at most 1. 2 rounds, 2m + 3 words a cell."""
    halved = yield from truncate(holder, scale_rows(holder, weight, columns), BITS + 1)
    return _symmetrised(inner_products(columns, halved, (yield from holder.hand_over(halved))))


def deal_weighted_products(dealer: Dealer, mask: Words, weight: Words) -> None:
    deal_scale_rows(dealer, weight, mask)
    deal_truncate(dealer, BITS + 1, *mask.shape)
    dealer.take_over(len(mask), mask.shape[1], lambda halved: _symmetrised(dot(mask, halved)))


def can_drop_bits(mask: Words) -> bool:
    """A masked word and its mask add up without wrapping unless the mask is at the ring's edge."""
    signed = mask.view(np.int64)
    return max(-int(signed.min()), int(signed.max())) < 2**63 - 2**31 - 2**22


def _coarse(columns: Masked, bits: int) -> Masked:
    """Rounded at random without bias. Each mask must be whole at its owner."""
    opened = columns.opened + np.uint64((1 << bits) - 1)
    opened.view(np.int64)[:] >>= bits
    return Masked(opened, _shifted(columns.mask, bits), columns.own, columns.counts)


def _shifted(words: Words, bits: int) -> Words:
    return (words.view(np.int64) >> bits).view(np.uint64)


def _only_inside(holder: Holder, series: Words, part: Part) -> Steps[Words]:
    """Zero in rows that were cut off, whose extreme values would multiply the series' error."""
    inside = np.uint64(holder.first) - (part.excess != 0)
    masked = yield from mask_shared(holder, inside[None])
    return (yield from scale_shared(holder, masked, series))


def _deal_only_inside(dealer: Dealer, columns: int, rows: int) -> None:
    deal_scale_shared(dealer, deal_mask_shared(dealer, 1, rows), columns)


def _weigh(holder: Holder, weight: Masked, values: Words, fractional: bool) -> Steps[Words]:
    product = yield from scale_shared(holder, weight, values)
    return (yield from truncate(holder, product, BITS)) if fractional else product


def _deal_weigh(dealer: Dealer, weight: Words, columns: int, fractional: bool) -> None:
    deal_scale_shared(dealer, weight, columns)
    if fractional:
        deal_truncate(dealer, BITS, columns, weight.shape[1])


def _symmetrised(half: Words) -> Words:
    """In one triangle alone, rounding errors would not cancel between collinear columns."""
    return pack(half + half.T)
