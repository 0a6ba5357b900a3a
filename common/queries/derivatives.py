"""The loss and its derivatives at given coefficients."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import prior_weights
from fedglm.common.likelihoods.likelihood import NO_EXTRA, Derivatives, Likelihood, Parameters
from fedglm.common.model.design import Rows
from fedglm.common.queries.moments import Matrix
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import ALL, Setup, Shard
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset


class Gradient(Query[Derivatives]):
    release, takes_parts = Release.GRADIENT, True
    beta: Floats
    extra: Floats = NO_EXTRA

    def blank(self, setup: Setup) -> Derivatives:
        size = setup.columns + len(self.extra)
        return Derivatives(0, np.zeros(size), square(size * (self.release == Release.HESSIAN)))

    def over(self, shard: Shard) -> Derivatives:
        hessian, extras = self.release == Release.HESSIAN, len(self.extra)
        # Most rows lie outside a fold, so weighting by 0 or 1 is quicker than copying them.
        fold, part = (self.part, ALL) if self.part.kind == Subset.FOLD else (ALL, self.part)
        at = shard.parameters(self.beta, self.extra)
        sums = shard.total(partial(_derivatives, shard.setup.likelihood, at, fold, hessian), part)
        curvature = shard.standardised(sums[1:, :-1], extras) if hessian else square(0)
        return Derivatives(float(sums[0, -1]), shard.standardised(sums[0, :-1], extras), curvature)


class Hessian(Gradient):
    release = Release.HESSIAN


class Sandwich(Query[Matrix]):
    """The sum of each row's score times itself, which is the middle of a robust covariance."""

    release = Release.SANDWICH
    beta: Floats
    extra: Floats = NO_EXTRA

    def blank(self, setup: Setup) -> Matrix:
        return Matrix(square(setup.columns))

    def over(self, shard: Shard) -> Matrix:
        at = shard.parameters(self.beta, self.extra)
        of_rows = partial(_squared_scores, shard.setup.likelihood, at)
        return Matrix(shard.standardised(shard.total(of_rows)))


def _derivatives(
    likelihood: Likelihood, at: Parameters, fold: Subset, hessian: bool, rows: Rows
) -> Floats:
    """The gradient with the loss after it, and under them the Hessian if it is asked for."""
    if (flags := rows.within(fold)) is not None:
        rows = replace(rows, weights=prior_weights(rows) * flags)
    loss, gradient, matrix = likelihood.derivatives(rows, at, hessian)
    sums = np.zeros((1 + len(matrix), len(gradient) + 1))
    sums[0, :-1], sums[0, -1], sums[1:, : len(matrix)] = gradient, loss, matrix
    return sums


def _squared_scores(likelihood: Likelihood, at: Parameters, rows: Rows) -> Floats:
    scores = likelihood.scores(rows, at)
    return scores @ scores.T
