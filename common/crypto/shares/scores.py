"""Scoring: shares of each row's linear predictor, or of zero if the row does not count."""

import numpy as np

from fedglm.common.arrays import Words
from fedglm.common.crypto.shares.arithmetic import (
    Masked,
    deal_mask_shared,
    deal_multiply,
    deal_scale_rows,
    mask_shared,
    multiply,
    scale_rows,
)
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps

SCORE_BITS = 32
FACTOR_BITS = 30  # of a product's factors, none of which passes 1


def score_words(products: int, depth: int) -> int:
    return 16 + 12 * products * depth


def scores(
    holder: Holder, part: Words, factors: Words, shifts: Words, keep: Masked | None
) -> Steps[Words]:
    """The sum of the sites' parts, and of the products of `factors`, each shifted to the left."""
    if len(shifts):
        products = yield from multiply(holder, factors, FACTOR_BITS, FACTOR_BITS)
        part = part + np.sum(products << shifts[:, None], axis=0)
    if keep is None:
        return part
    share: Words = scale_rows(holder, keep, (yield from mask_shared(holder, part[None])))[0]
    return share


def deal_scores(dealer: Dealer, products: int, depth: int, rows: int, keep: Words | None) -> None:
    deal_multiply(dealer, depth, products, rows, FACTOR_BITS, FACTOR_BITS)
    if keep is not None:
        deal_scale_rows(dealer, keep, deal_mask_shared(dealer, 1, rows))
