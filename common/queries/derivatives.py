"""The loss and its derivatives at given coefficients."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.horizontal.shard import ALL, Setup, Shard
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.queries.chunk import (
    BLOCK,
    blocks,
    cross_products,
    outcome,
    prior_weights,
    weighted_square,
)
from fedglm.common.queries.moments import Matrix
from fedglm.common.queries.query import Query, square
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset


class Derivatives(NamedTuple):
    loss: float  # half the deviance
    gradient: Floats
    hessian: Floats  # empty in answer to `Gradient`


class Gradient(Query[Derivatives]):
    release, takes_parts = Release.GRADIENT, True
    beta: Floats

    def blank(self, setup: Setup) -> Derivatives:
        size = setup.columns
        return Derivatives(0, np.zeros(size), square(size * (self.release == Release.HESSIAN)))

    def over(self, shard: Shard) -> Derivatives:
        hessian = self.release == Release.HESSIAN
        # Most rows lie outside a fold, so weighting by 0 or 1 is quicker than copying them.
        fold, part = (self.part, ALL) if self.part.kind == Subset.FOLD else (ALL, self.part)
        of_rows = partial(_derivatives, shard.setup.family, shard.stored(self.beta), fold, hessian)
        sums = shard.total(of_rows, part)
        curvature = shard.standardised(sums[1:, :-1]) if hessian else square(0)
        return Derivatives(float(sums[0, -1]), shard.standardised(sums[0, :-1]), curvature)


class Hessian(Gradient):
    release = Release.HESSIAN


class Sandwich(Query[Matrix]):
    """The sum of each row's score times itself, which is the middle of a robust covariance."""

    release = Release.SANDWICH
    beta: Floats

    def blank(self, setup: Setup) -> Matrix:
        return Matrix(square(setup.columns))

    def over(self, shard: Shard) -> Matrix:
        of_rows = partial(_squared_scores, shard.setup.family, shard.stored(self.beta))
        return Matrix(shard.standardised(shard.total(of_rows)))


def _derivatives(
    family: Family, coefficients: Floats, fold: Subset, hessian: bool, rows: Rows
) -> Floats:
    """The gradient with the loss after it, and under them the Hessian if it is asked for."""
    size, flags = len(rows.x), rows.within(fold)
    weights = rows.weights if flags is None else prior_weights(rows) * flags
    sums, scratch = np.zeros((1 + hessian * size, size + 1)), np.empty((size, BLOCK * hessian))
    for block in blocks(rows):
        x = rows.x[:, block]
        eta = coefficients @ x
        if rows.offset is not None:
            eta += rows.offset[block]
        loss, slope, curvature = family.derivatives(outcome(rows)[block], eta)
        if weights is not None:
            loss, slope, curvature = (each * weights[block] for each in (loss, slope, curvature))
        sums[0, :size] += x @ slope
        sums[0, size] += loss.sum()
        if hessian:
            sums[1:, :size] += weighted_square(x, curvature, scratch)
    return sums


def _squared_scores(family: Family, coefficients: Floats, rows: Rows) -> Floats:
    slope = family.derivatives(outcome(rows), rows.predictor(coefficients))[1]
    return cross_products(rows, (slope * prior_weights(rows)) ** 2)
