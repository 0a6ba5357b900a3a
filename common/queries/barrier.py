"""The loss behind a barrier at the edge of its domain. common/horizontal/edge.py has the method."""

from functools import partial

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.chunk import outcome, prior_weights
from fedglm.common.likelihoods.likelihood import Derivatives
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.model.families.family import MARGIN
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release

OUTSIDE = 1e24  # the loss of rows among which a mean is impossible. It tells nothing of how many


class BarrierHessian(Query[Derivatives]):
    """Outcomes move inwards by `shift`, which keeps every mean off the edge of its range."""

    release = Release.HESSIAN
    beta: Floats
    shift: float
    final: bool = False  # the information for standard errors, in which the barrier has no part

    def blank(self, setup: Setup) -> Derivatives:
        return Derivatives(0, np.zeros(setup.columns), square(setup.columns))

    def over(self, shard: Shard) -> Derivatives:
        family = shard.setup.family
        if not family.has_barrier or not self.shift > 0:
            raise FedglmError("protocol", "It was sent a barrier that does not fit the model.")
        sums = shard.total(partial(_sums, family, shard.stored(self.beta), self.shift, self.final))
        if sums[0, -1] >= OUTSIDE:
            return self.blank(shard.setup)._replace(loss=OUTSIDE)
        gradient, hessian = shard.standardised(sums[0, :-1]), shard.standardised(sums[1:, :-1])
        return Derivatives(float(sums[0, -1]), gradient, hessian)


def _sums(family: Family, beta: Floats, shift: float, final: bool, rows: Rows) -> Floats:
    """The gradient with the loss after it, and under them the Hessian."""
    y, weights, sums = outcome(rows), prior_weights(rows), np.zeros((len(rows.x) + 1,) * 2)
    y = y if final else y + shift * (1 - 2 * y if family.binary else 1)
    eta = np.clip(rows.predictor(beta), *family.link.span)
    mean = family.link.mean(eta)
    if np.any((mean <= family.means[0]) | (mean >= family.means[1])):
        sums[0, -1] = OUTSIDE
        return sums
    rise, variance = family.link.slope(eta, mean), family.variance(eta, mean)
    slope, curvature = (mean - y) * rise / variance, rise**2 / variance
    if not (final and family.has_dispersion):  # a Gamma fit is inside, and its errors are R's
        curvature += slope * (family.link.bend(eta) - rise * family.variance_slope(mean) / variance)
    if final:
        # A group whose rows are all at the edge would have no curvature at all.
        size = float(y.max(initial=0)) or 1.0
        at_edge = family.within(y, eta, 10 * MARGIN) != eta
        curvature[at_edge] = family.link.unit(size, size) ** -2
    sums[0, :-1] = rows.x @ (weights * slope)
    sums[0, -1] = weights @ family.half_deviance(y, eta, mean)
    sums[1:, :-1] = rows.x * (weights * curvature) @ rows.x.T
    return sums
