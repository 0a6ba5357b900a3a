"""The negative binomial's theta, by maximum likelihood, as MASS::glm.nb finds it."""

import math
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.estimation import Estimation, InBasis, Start
from fedglm.common.fitting.objective import Evaluation, Noise
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.solver import minimise
from fedglm.common.horizontal.pool import Pool
from fedglm.common.likelihoods.likelihood import NO_EXTRA
from fedglm.common.queries.catalogue import Gradient, Hessian

# Times a typical count. Past it the variance is within 0.1% of Poisson's, and theta is infinite.
_LARGEST_THETA = 1e3
_SETTLED = 1e-3  # in standard errors


class _Infinite(Exception):
    def __init__(self, beta: Floats) -> None:
        self.beta = beta


class _LossWithTheta:
    """The loss as a function of the coefficients followed by log(theta)."""

    def __init__(self, pool: Pool, noise: Noise, largest: float) -> None:
        self.noise = replace(noise, loss=1e3 * noise.loss)  # log gamma is large, and cancels
        self._pool, self._largest = pool, largest

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        (sums,) = await self._pool.ask((Hessian if hessian else Gradient)(beta[:-1], beta[-1:]))
        if beta[-1] > self._largest and sums.gradient[-1] < 0:
            raise _Infinite(beta[:-1])
        return Evaluation(sums.loss, sums.gradient, sums.hessian if hessian else None)


async def find_theta(
    pool: Pool, estimation: Estimation, noise: Noise, start: Start, hessians: int, patience: float
) -> tuple[Start, Floats]:
    """A start for the coefficients, and log(theta), which is left out if it is infinite.

    `start` is one for the Poisson model.
    """
    moments = estimation.moments
    mean = moments.outcome_mean
    # The outcome's whole variance gives a theta that is too small, where the loss is convex.
    theta = mean**2 / max(moments.outcome_spread**2 - mean, 0.1 * mean)
    excess = mean / (mean + theta)
    curvature = np.pad(start.curvature * (1 - excess), (0, 1))
    curvature[-1, -1] = moments.weight * excess**2 / 2 * min(theta, 1) ** 0.5
    plan = replace(estimation.next_search, hessians=hessians, patience=patience)
    typical = mean + moments.outcome_spread**2 / mean  # of the counts, each weighted by its size
    loss = _LossWithTheta(pool, noise, math.log(_LARGEST_THETA * typical))
    basis, penalty = _with_theta(estimation)
    coordinates = np.linalg.pinv(basis)
    first = coordinates @ np.append(start.beta, math.log(theta)), basis.T @ curvature @ basis
    try:
        found = await minimise(InBasis(loss, basis), *first, penalty, plan)
    except _Infinite as infinite:
        return replace(start, beta=infinite.beta), NO_EXTRA
    beta, curvature = basis @ found.beta, coordinates.T @ found.curvature @ coordinates
    return Start(beta[:-1], curvature[:-1, :-1]), beta[-1:]


def _with_theta(estimation: Estimation) -> tuple[Floats, Penalty]:
    """The basis and the penalty of the search, in which log(theta) follows the coefficients."""
    own = np.eye(len(estimation.moments.gram)) if estimation.penalised else estimation.basis
    basis: Floats = np.pad(own, (0, 1))
    basis[-1, -1] = 1 / estimation.settings.unit  # a change of 1 in a logarithm is a large one
    penalty = Penalty.none(basis.shape[1])
    if estimation.penalised:
        penalty.l2[:-1], penalty.l1[:-1] = estimation.penalty.l2, estimation.penalty.l1
    return basis, penalty


def check_settled(start: Start, beta: Floats, same_columns: bool) -> None:
    """Theta was fixed at `start`, so it is the estimate only if the coefficients stayed there."""
    move = beta - start.beta
    if not same_columns or move @ start.curvature @ move > _SETTLED**2:
        raise FedglmError(
            "not_converged",
            "Theta and the coefficients did not settle together. Look for a huge stray value, "
            "such as a code for missing, or use --family poisson with --robust.",
        )
