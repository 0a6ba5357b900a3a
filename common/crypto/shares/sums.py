"""The passes over masked rows from which a fit is made, one block at a time.

A pass ends with shares of sums over its rows. The dealer holds one more share.
"""

from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.crypto.shares.arithmetic import (
    Masked,
    deal_mask_shared,
    deal_scale_rows,
    deal_truncate,
    mask_shared,
    scale_rows,
    to_words,
    truncate,
)
from fedglm.common.crypto.shares.columns import Scales, cross_products, deal_cross_products
from fedglm.common.crypto.shares.matrices import (
    dot,
    inner_products,
    lower,
    lower_dot,
    lower_products,
)
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps
from fedglm.common.crypto.shares.series import (
    DIGITS,
    SERIES_BITS,
    Series,
    Sigmoid,
    deal_sum_series,
    sum_series,
)
from fedglm.protos.sealed_pb2 import SealedQuery

BITS = 30  # after the point, of a row's weight and of its loss
# A quick Hessian drops bits of the columns and of the weights, so that X'WX fits the ring whole.
DROPPED_BITS = 9
QUICK_BITS = 2 * DROPPED_BITS
# The loss of a short series is summed whole over so few rows that its coefficients keep these bits.
WHOLE_LOSS_BITS = 13
_WHOLE_ROWS = 1 << (31 - WHOLE_LOSS_BITS)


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
    """

    want: SealedQuery.Want.ValueType
    sigmoid: Sigmoid
    scales: Scales
    weighted: bool  # the weight has BITS bits after the point, and is not just 0 or 1
    clipped: bool
    quick: bool
    spared: int

    def words_per_row(self, width: int) -> int:
        return 2 * self.sigmoid.terms + 8 + (3 * width if self._hessian else 0)

    def run(
        self, holder: Holder, design: Masked, weight: Masked | None, part: Part
    ) -> Steps[Words]:
        sigmoid, shifts, losses = self.sigmoid, self._shifts, 1 + self.clipped
        whole = self._loss_is_whole
        loss = Series(
            sigmoid.loss.coefficients * 2.0 ** (whole * (self.loss_bits - SERIES_BITS)), False
        )
        series = [loss, sigmoid.probability, sigmoid.weight][: len(shifts)]
        values = yield from sum_series(holder, part.angle, series)
        values[whole:] = yield from truncate(holder, values[whole:], shifts[whole:])
        if self.clipped:
            rest = yield from _only_inside(holder, values[1:], part)
            values = np.concatenate([values[:1], [to_words(np.abs(part.excess) * 2**BITS)], rest])
        values[losses : losses + 1] += to_words(part.pull * 2**self.scales.residual_bits)
        residual = None
        if weight is not None:
            masked = yield from mask_shared(holder, values)
            residual = masked.columns(losses, losses + 1) if self._squares else None
            values = yield from _weigh(holder, weight, masked, self.weighted)
        elif self._squares:
            residual = yield from mask_shared(holder, values[losses : losses + 1])
        sums: list[Words] = [values[:losses].sum(axis=1)]
        if self.want == SealedQuery.LOSS:
            return sums[0]

        right = values[losses : losses + 1]
        pad = yield from holder.hand_over(right)
        sums += [inner_products(left, right, pad) for left in (design, residual) if left]
        if self._hessian:
            curvature = yield from mask_shared(holder, values[-1:])
            if self.quick:
                coarse = _coarse(design)
                scaled = scale_rows(holder, curvature, coarse)
                pad = yield from holder.hand_over(scaled, self.spared)
                sums.append(lower_products(coarse, scaled, pad))
            else:
                sums.append((yield from weighted_products(holder, design, curvature)))
        return np.concatenate(sums, axis=None)

    def deal(self, dealer: Dealer, design: Words, weight: Words | None, angle: Words) -> None:
        (width, rows), shifts, losses = design.shape, self._shifts, 1 + self.clipped
        deal_sum_series(dealer, self.sigmoid.terms, angle)
        deal_truncate(
            dealer, shifts[self._loss_is_whole :], len(shifts) - self._loss_is_whole, rows
        )
        if self.clipped:
            _deal_only_inside(dealer, len(shifts) - 1, rows)
        residual = design[:0]
        if weight is not None:
            masks = deal_mask_shared(dealer, len(shifts) + self.clipped, rows)
            residual = masks[losses : losses + self._squares]
            _deal_weigh(dealer, weight, masks, self.weighted)
        elif self._squares:
            residual = deal_mask_shared(dealer, 1, rows)
        dealer.add(np.zeros(losses, np.uint64))
        if self.want == SealedQuery.LOSS:
            return

        for_both = design, residual
        dealer.take_over(1, rows, lambda right: np.concatenate([dot(a, right) for a in for_both]))
        if self._hessian:
            curvature = deal_mask_shared(dealer, 1, rows)
            if self.quick:
                coarse = _shifted(design)
                deal_scale_rows(dealer, curvature, coarse)
                dealer.take_over(width, rows, lambda right: lower_dot(coarse, right), self.spared)
            else:
                deal_weighted_products(dealer, design, curvature)

    @property
    def loss_bits(self) -> int:
        """Of the sum of the `loss` series."""
        return 60 - self.scales.rows.bit_length() if self._loss_is_whole else BITS

    @property
    def _loss_is_whole(self) -> bool:
        """A short series can do with fewer bits from the start, and so needs no truncation."""
        return self.sigmoid.digits < DIGITS and not self.weighted and self.scales.rows < _WHOLE_ROWS

    @property
    def _hessian(self) -> bool:
        return self.want == SealedQuery.HESSIAN

    @property
    def _squares(self) -> bool:
        return self.want != SealedQuery.LOSS and self.sigmoid.digits == DIGITS

    @property
    def _shifts(self) -> Words:
        """How far to truncate the loss, the residual and the curvature, of those needed."""
        bits = [BITS, self.scales.residual_bits, QUICK_BITS if self.quick else BITS]
        needed = {SealedQuery.LOSS: 1, SealedQuery.GRADIENT: 2}.get(self.want, 3)
        return np.array([[SERIES_BITS - kept] for kept in bits[:needed]], np.uint64)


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
        score = yield from mask_shared(holder, residual)
        if weight is not None:
            residual = yield from _weigh(holder, weight, score, self.weighted)
            score = yield from mask_shared(holder, residual)
        scores = yield from mask_shared(holder, (yield from _weigh(holder, score, design, True)))
        return (yield from cross_products(holder, scores, None, 0))

    def deal(self, dealer: Dealer, design: Words, weight: Words | None, angle: Words) -> None:
        rows = len(angle)
        if self.sigmoid:
            deal_sum_series(dealer, self.sigmoid.terms, angle)
        else:
            dealer.deal(angle)
        deal_truncate(dealer, SERIES_BITS - BITS, 1, rows)
        if self.clipped:
            _deal_only_inside(dealer, 1, rows)
        score = deal_mask_shared(dealer, 1, rows)
        if weight is not None:
            _deal_weigh(dealer, weight, score, self.weighted)
            score = deal_mask_shared(dealer, 1, rows)
        _deal_weigh(dealer, score, design, True)
        deal_cross_products(dealer, deal_mask_shared(dealer, *design.shape), None, 0)


def weighted_products(holder: Holder, columns: Masked, weight: Masked) -> Steps[Words]:
    """The lower triangle of X'WX, for weights of at most 1. 2 rounds, 3m + 3 words a cell."""
    halved = yield from truncate(holder, scale_rows(holder, weight, columns), BITS + 1)
    return _symmetrised(inner_products(columns, halved, (yield from holder.hand_over(halved))))


def deal_weighted_products(dealer: Dealer, mask: Words, weight: Words) -> None:
    deal_scale_rows(dealer, weight, mask)
    deal_truncate(dealer, BITS + 1, *mask.shape)
    dealer.take_over(len(mask), mask.shape[1], lambda halved: _symmetrised(dot(mask, halved)))


def can_drop_bits(mask: Words) -> bool:
    """A masked word and its mask add up without wrapping unless the mask is at the ring's edge."""
    signed = mask.view(np.int64)
    return max(-int(signed.min()), int(signed.max())) < 2**63 - 2**33


def _coarse(columns: Masked) -> Masked:
    """Rounded at random without bias. Each mask must be whole at its owner."""
    opened = _shifted(columns.opened + np.uint64((1 << DROPPED_BITS) - 1))
    return Masked(opened, _shifted(columns.mask), columns.own, columns.counts)


def _shifted(words: Words) -> Words:
    return (words.view(np.int64) >> DROPPED_BITS).view(np.uint64)


def _only_inside(holder: Holder, series: Words, part: Part) -> Steps[Words]:
    """Zero in rows that were cut off, whose extreme values would multiply the series' error."""
    inside = np.uint64(holder.first) - (part.excess != 0)
    masked = yield from mask_shared(holder, np.concatenate([[inside], series]))
    return scale_rows(holder, masked.columns(0, 1), masked.columns(1))


def _deal_only_inside(dealer: Dealer, columns: int, rows: int) -> None:
    deal_scale_rows(dealer, *np.split(deal_mask_shared(dealer, 1 + columns, rows), [1]))


def _weigh(holder: Holder, weight: Masked, values: Masked, fractional: bool) -> Steps[Words]:
    product = scale_rows(holder, weight, values)
    return (yield from truncate(holder, product, BITS)) if fractional else product


def _deal_weigh(dealer: Dealer, weight: Words, values: Words, fractional: bool) -> None:
    deal_scale_rows(dealer, weight, values)
    if fractional:
        deal_truncate(dealer, BITS, *values.shape)


def _symmetrised(half: Words) -> Words:
    """In one triangle alone, rounding errors would not cancel between collinear columns."""
    return lower(half + half.T)
