"""Arithmetic on one chunk of rows, which the queries share."""

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.model.design import Rows

BLOCK = 5000  # rows that stay in cache from the predictor to the Hessian


def blocks(rows: Rows) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, len(rows.lots), BLOCK)]


def outcome(rows: Rows) -> Floats:
    assert rows.y is not None  # every horizontal site holds it
    return rows.y


def prior_weights(rows: Rows) -> Floats:
    return rows.x[0] if rows.weights is None else rows.weights


def cross_products(rows: Rows, weights: Floats) -> Floats:
    size = len(rows.x)
    scratch, sums = np.empty((size, BLOCK)), np.zeros((size, size))
    for block in blocks(rows):
        sums += weighted_square(rows.x[:, block], weights[block], scratch)
    return sums


def weighted_square(x: Floats, weights: Floats, scratch: Floats) -> Floats:
    scaled = np.multiply(x, np.sqrt(weights), out=scratch[:, : len(weights)])
    return np.asarray(scaled @ scaled.T)  # numpy sees the symmetry, and does half the work
