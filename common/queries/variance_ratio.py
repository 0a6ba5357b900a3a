"""The sums of a linear model with a random intercept, whose integrals have a closed form.

`ratio` is the intercepts' variance over the residual variance. A cluster with weights w has the
covariance V = diag(1 / w) + ratio, up to the residual variance. So a'V^-1 b is the weighted sum of
products about the cluster's means, plus mean(a) mean(b) / (ratio + 1 / sum(w)).
"""

from functools import partial
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.chunk import outcome, prior_weights
from fedglm.common.likelihoods.random_intercept import Clusters
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release

Ratio = Annotated[float, msgspec.Meta(ge=0)]


class Normal(NamedTuple):
    """The normal equations of generalised least squares, for the residuals r."""

    right: Floats  # X'V^-1 r
    left: Floats  # X'V^-1 X


class NormalEquations(Query[Normal]):
    release = Release.HESSIAN
    beta: Floats
    ratio: Ratio

    def blank(self, setup: Setup) -> Normal:
        return Normal(np.zeros(setup.columns), square(setup.columns))

    def over(self, shard: Shard) -> Normal:
        sums = shard.total(partial(_normal_equations, shard.stored(self.beta), self.ratio))
        return Normal(shard.standardised(sums[-1, :-1]), shard.standardised(sums[:-1, :-1]))


class Criterion(NamedTuple):
    """The parts of the REML criterion, and their derivatives in the ratio."""

    clusters: float = 0
    log_determinant: float = 0  # of V
    squares: float = 0  # r'V^-1 r
    determinant_rise: float = 0
    information_fall: float = 0  # that of log det X'V^-1 X
    squares_fall: float = 0


class RemlCriterion(Query[Criterion]):
    release = Release.GRADIENT
    beta: Floats
    ratio: Ratio
    root: Floats  # the rows of a matrix R, such that R'R is the inverse of X'V^-1 X

    def blank(self, setup: Setup) -> Criterion:
        return Criterion()

    def over(self, shard: Shard) -> Criterion:
        size = shard.setup.columns
        root = np.array(
            [shard.stored(self.root[i : i + size]) for i in range(0, len(self.root), size)]
        )
        return Criterion(
            *shard.total(partial(_criterion, shard.stored(self.beta), self.ratio, root))
        )


def _split(rows: Rows, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Each cluster's weight and means, and the values about those means, times sqrt(w)."""
    if not isinstance(rows, Clusters):
        raise FedglmError("protocol", "It was asked about a random intercept that the model lacks.")
    weights = prior_weights(rows)
    totals = rows.totals(weights)
    means = rows.totals(values * weights) / totals
    return totals, means, (values - np.repeat(means, rows.sizes, axis=-1)) * np.sqrt(weights)


def _normal_equations(coefficients: Floats, ratio: float, rows: Rows) -> Floats:
    residuals = outcome(rows) - rows.predictor(coefficients)
    totals, means, within = _split(rows, np.vstack([rows.x, residuals]))
    return np.asarray(within @ within.T + means / (ratio + 1 / totals) @ means.T)


def _criterion(coefficients: Floats, ratio: float, root: Floats, rows: Rows) -> Floats:
    totals, means, within = _split(rows, outcome(rows) - rows.predictor(coefficients))
    assert isinstance(rows, Clusters)
    weights, precision = prior_weights(rows), 1 / (ratio + 1 / totals)
    centres = root @ (rows.totals(rows.x * weights) / totals)
    sums = Criterion(
        clusters=len(totals),
        log_determinant=np.log1p(ratio * totals).sum() - np.log(weights).sum(),
        squares=float(within @ within + precision @ means**2),
        determinant_rise=precision.sum(),
        information_fall=np.sum((centres * precision) ** 2),
        squares_fall=np.sum((means * precision) ** 2),
    )
    return np.array(sums)
