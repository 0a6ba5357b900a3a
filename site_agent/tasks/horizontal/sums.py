"""Every sum that a horizontal site takes over a chunk of its rows.

Coefficients and results here are for `Rows.x` as it is stored: ones first, columns shifted.
"""

import numpy as np

from fedglm.common.arrays import Floats, Integers
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.protos.attempt_pb2 import ScoreGrid, Subset

_BLOCK = 5000  # rows that stay in cache from the predictor to the Hessian
_WIDEST_SCORE = 8.0  # keeps a few extreme rows from stretching the grid of scores


def totals(rows: Rows) -> Floats:
    """Rows, weight, and the weighted sums of y, its square and the offset."""
    y, weights = _outcome(rows), _weights(rows)
    offset = 0.0 if rows.offset is None else weights @ rows.offset
    return np.array([len(y), weights.sum(), weights @ y, (weights * y) @ y, offset])


def column_sums(rows: Rows) -> Floats:
    """The weighted sum of each column, above that of its square."""
    weights, sums = _weights(rows), np.zeros((2, len(rows.x)))
    for block in _blocks(rows):
        x = rows.x[:, block]
        weighted = x if rows.weights is None else x * weights[block]
        sums += x @ weights[block], np.vecdot(x, weighted)
    return sums


def derivatives(
    family: Family, coefficients: Floats, subset: Subset, hessian: bool, rows: Rows
) -> Floats:
    """The gradient, with the loss after it, and under them the Hessian if it is asked for."""
    y, size = _outcome(rows), len(rows.x)
    flags = rows.within(subset)
    weights = rows.weights if flags is None else _weights(rows) * flags
    sums = np.zeros((1 + hessian * size, size + 1))
    scratch = np.empty((size, _BLOCK if hessian else 0))
    for block in _blocks(rows):
        x = rows.x[:, block]
        eta = coefficients @ x
        if rows.offset is not None:
            eta += rows.offset[block]
        loss, slope, curvature = family.derivatives(y[block], eta)
        if weights is not None:
            loss, slope, curvature = (each * weights[block] for each in (loss, slope, curvature))
        sums[0, :size] += x @ slope
        sums[0, size] += loss.sum()
        if hessian:
            sums[1:, :size] += _weighted_square(x, curvature, scratch)
    return sums


def cross_products(rows: Rows) -> Floats:
    return _cross_products(rows, _weights(rows))


def squared_scores(family: Family, coefficients: Floats, rows: Rows) -> Floats:
    """The middle of the sandwich."""
    slope = family.derivatives(_outcome(rows), rows.predictor(coefficients))[1]
    return _cross_products(rows, (slope * _weights(rows)) ** 2)


def held_out(family: Family, coefficients: Floats, subset: Subset, rows: Rows) -> Floats:
    rows = rows.only(subset)
    loss = family.derivatives(_outcome(rows), rows.predictor(coefficients))[0]
    return np.array([_weights(rows) @ loss, _weights(rows).sum()])


def summary(family: Family, coefficients: Floats, null_intercept: float, rows: Rows) -> Floats:
    """Both models' losses, the AIC's sum, the squared error, and two sums that place the scores."""
    y, weights, eta = _outcome(rows), _weights(rows), rows.predictor(coefficients)
    loss, slope, _ = family.derivatives(y, eta)
    null_eta = null_intercept + (np.zeros_like(eta) if rows.offset is None else rows.offset)
    null_loss = family.derivatives(y, null_eta)[0]
    sums = [weights @ loss, weights @ null_loss, family.aic_sum(y, eta, weights), 0.0, 0.0, 0.0]
    if family.binary:
        scores = np.clip(eta, -_WIDEST_SCORE, _WIDEST_SCORE)
        sums[3:] = weights @ (slope**2 + y * (1 - y)), scores.sum(), scores @ scores
    return np.array(sums)


def score_cells(family: Family, coefficients: Floats, grid: ScoreGrid, rows: Rows) -> Floats:
    """For each cell of the grid: people, their weight, their events, and those predicted."""
    weights, eta = _weights(rows), rows.predictor(coefficients)
    # Close to the normal distribution function, so that cells are about equally full.
    quantile = (1 + np.tanh(0.85 * (eta - grid.centre) / grid.spread)) / 2
    cell: Integers = np.minimum(quantile * grid.cells, grid.cells - 1).astype(np.int64)
    values = (None, weights, weights * _outcome(rows), weights * family.mean(eta))
    return np.array([np.bincount(cell, each, grid.cells) for each in values], np.float64)


def _cross_products(rows: Rows, weights: Floats) -> Floats:
    size = len(rows.x)
    scratch, sums = np.empty((size, _BLOCK)), np.zeros((size, size))
    for block in _blocks(rows):
        sums += _weighted_square(rows.x[:, block], weights[block], scratch)
    return sums


def _weighted_square(x: Floats, weights: Floats, scratch: Floats) -> Floats:
    scaled = np.multiply(x, np.sqrt(weights), out=scratch[:, : len(weights)])
    return np.asarray(scaled @ scaled.T)  # numpy sees the symmetry, and does half the work


def _blocks(rows: Rows) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, len(rows.lots), _BLOCK)]


def _outcome(rows: Rows) -> Floats:
    assert rows.y is not None  # every horizontal site holds it
    return rows.y


def _weights(rows: Rows) -> Floats:
    return rows.x[0] if rows.weights is None else rows.weights
