"""Ridge fits of an objective whose answers are noisy."""

from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.estimation import Estimation, InBasis, Start
from fedglm.common.fitting.objective import Objective
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.solver import SearchPlan, Solution, minimise

_ROUNDING = 1e-8  # a column's part in an alias that is only noise, which a penalty could magnify


async def solve_ridge(
    objective: Objective, start: Start, estimation: Estimation, penalty: Penalty, plan: SearchPlan
) -> Solution:
    """Solves in coordinates where the noise is alike in every direction.

    Among the columns themselves, noise would hide the gradient between collinear ones.
    """
    gram, weights = estimation.moments.gram, penalty.l2 / plan.weight
    span = _without_aliases(gram, weights, estimation.basis)
    metric = gram + np.diag(weights)
    basis = span @ np.linalg.inv(np.linalg.cholesky(span.T @ metric @ span)).T
    l2, axes = np.linalg.eigh(basis.T * penalty.l2 @ basis)
    basis = basis @ axes  # still orthonormal, and now the penalty has no cross terms
    coordinates = basis.T @ metric
    solution = await minimise(
        InBasis(objective, basis),
        coordinates @ start.beta,
        basis.T @ start.curvature @ basis,
        Penalty(np.maximum(l2, 0), np.zeros(len(l2))),
        plan,
    )
    curvature = coordinates.T @ solution.curvature @ coordinates
    return replace(solution, beta=basis @ solution.beta, curvature=curvature)


def _without_aliases(gram: Floats, weights: Floats, orthonormal: Floats) -> Floats:
    """Spans the coefficients that have the least penalty of all with the same predictions.

    The minimum is among them. Along an alias, a weak penalty could not hold out against noise.
    """
    kept, identity = orthonormal.any(axis=1), np.eye(len(gram))
    aliases = identity[:, ~kept] - orthonormal @ (orthonormal.T @ gram[:, ~kept])
    aliases[np.abs(aliases) < _ROUNDING] = 0.0
    pull = aliases.T * weights
    return identity[:, kept] - aliases @ np.linalg.solve(pull @ aliases, pull[:, kept])
