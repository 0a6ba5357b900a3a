"""The two passes over rows from which a logistic fit is made, one block at a time.

A pass ends with shares of sums over its rows. The dealer's result is one more share.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.crypto.shares.arithmetic import (
    Masked,
    deal_inner_products,
    deal_mask_owned,
    deal_mask_shared,
    deal_scale_rows,
    deal_truncate,
    inner_products,
    mask_owned,
    mask_shared,
    scale_rows,
    truncate,
)
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps
from fedglm.common.crypto.shares.series import (
    LARGEST_BOUND,
    SERIES_BITS,
    Sigmoid,
    deal_sum_series,
    sum_series,
)
from fedglm.protos.sealed_pb2 import SealedQuery

WEIGHT_BITS = 30


@dataclass(frozen=True)
class Scales:
    """The finest fixed-point scales at which no sum over `rows` rows can pass 2^62.

    Columns and residuals have a root mean square of at most 1, so as words their norms are at
    most 2^31, and by Cauchy-Schwarz their products are in range however heavy the tails are.
    """

    rows: int

    @property
    def unit(self) -> int:
        """The word that stands for 1 in a column."""
        return math.isqrt(2**62 // self.rows)

    @property
    def residual_bits(self) -> int:
        return self.unit.bit_length() - 1

    @property
    def loss_bits(self) -> int:
        return 60 - self.rows.bit_length()

    @property
    def offset_unit(self) -> int:
        return (1 << self.loss_bits) // LARGEST_BOUND


@dataclass(frozen=True)
class FirstPass:
    """The first pass. It masks the columns for all later ones.

    Its sums are the lower triangle of X'X, then X's and offset's, where s = 1 - 2y.
    """

    widths: Sequence[int]
    rounds = 2

    def blocks(self, rows: int) -> list[slice]:
        return blocks(rows, 2 * sum(self.widths) + 4)

    def run(
        self, holder: Holder, columns: Words, sign: Words, offset: Words, into: Masked
    ) -> Steps[Words]:
        """`sign` and `offset` are zero at the sites that do not hold them."""
        design = yield from mask_owned(holder, columns, into.own, sum(self.widths))
        into.opened[:], into.share[:] = design.opened, design.share
        both = yield from mask_shared(holder, np.stack([sign, offset]))
        return _flat(
            _lower(inner_products(design, design)),
            inner_products(design, both.column(0)),
            inner_products(both.column(1), both.column(0)),
        )

    def deal(self, dealer: Dealer, into: Words) -> Words:
        rows = into.shape[1]
        into[:] = design = deal_mask_owned(dealer, self.widths, rows)
        sign, offset = np.split(deal_mask_shared(dealer, 2, rows), 2)
        return _flat(
            _lower(deal_inner_products(design, design)),
            deal_inner_products(design, sign),
            deal_inner_products(offset, sign),
        )


@dataclass(frozen=True)
class Sums:
    """A pass at one point.

    Its sums are the `loss` series, the squared residuals, the gradient and the lower triangle of
    the Hessian, as far as they are wanted.
    """

    want: SealedQuery.Want.ValueType
    sigmoid: Sigmoid
    scales: Scales

    @property
    def rounds(self) -> int:
        return {SealedQuery.LOSS: 2, SealedQuery.HESSIAN: 5}.get(self.want, 3)

    def blocks(self, width: int) -> list[slice]:
        of_hessian = 3 * width if self.want == SealedQuery.HESSIAN else 0
        return blocks(self.scales.rows, 2 * self.sigmoid.terms + of_hessian + 8)

    def run(self, holder: Holder, design: Masked, eta: Floats, sign: Words) -> Steps[Words]:
        """`eta` is this site's part of the linear predictor."""
        sigmoid, shifts = self.sigmoid, self._shifts()
        series = [sigmoid.loss, sigmoid.probability, sigmoid.weight][: len(shifts)]
        values = yield from sum_series(holder, sigmoid.angle(eta), series)
        values[1:2] += sign << (SERIES_BITS - 1)  # sigmoid - 1/2 becomes sigmoid - y
        values = yield from truncate(holder, values, shifts)
        loss = values[:1].sum(axis=1)
        if self.want == SealedQuery.LOSS:
            return _flat(loss)

        masked = yield from mask_shared(holder, values[1:])
        residual = masked.column(0)
        sums = [loss, inner_products(residual, residual), inner_products(design, residual)]
        if self.want == SealedQuery.GRADIENT:
            return _flat(*sums)

        weighted = scale_rows(holder, masked.column(1), design)
        weighted = yield from truncate(holder, weighted, WEIGHT_BITS + 1)
        masked = yield from mask_shared(holder, weighted)
        return _flat(*sums, _symmetrised(inner_products(design, masked)))

    def deal(self, dealer: Dealer, design: Words) -> Words:
        (width, rows), shifts = design.shape, self._shifts()
        deal_sum_series(dealer, self.sigmoid.terms, rows)
        deal_truncate(dealer, shifts, len(shifts), rows)
        loss = np.zeros(1, np.uint64)
        if self.want == SealedQuery.LOSS:
            return loss

        masks = deal_mask_shared(dealer, len(shifts) - 1, rows)
        residual = masks[:1]
        sums = [loss, *(deal_inner_products(left, residual) for left in (residual, design))]
        if self.want == SealedQuery.GRADIENT:
            return _flat(*sums)

        deal_scale_rows(dealer, masks[1:], design)
        deal_truncate(dealer, WEIGHT_BITS + 1, width, rows)
        masks = deal_mask_shared(dealer, width, rows)
        return _flat(*sums, _symmetrised(deal_inner_products(design, masks)))

    def _shifts(self) -> Words:
        """How far to truncate the loss, the residual and the weight, of those that are needed."""
        bits = [self.scales.loss_bits, self.scales.residual_bits, WEIGHT_BITS]
        needed = {SealedQuery.LOSS: 1, SealedQuery.HESSIAN: 3}.get(self.want, 2)
        return np.array([[SERIES_BITS - kept] for kept in bits[:needed]], np.uint64)


def _lower(square: Words) -> Words:
    return square[np.tril_indices(len(square))]


def _symmetrised(half: Words) -> Words:
    """In one triangle alone, rounding errors would not cancel between collinear columns."""
    return _lower(half + half.T)


def _flat(*parts: Words) -> Words:
    return np.concatenate(parts, axis=None)
