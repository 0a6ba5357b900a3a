"""The best fit among those whose means are all possible, when it lies at or near their edge.

Moving each outcome a little inwards adds a logarithmic barrier to the loss, so the minimum lies
inside. The search follows that minimum by Newton's method while the barrier shrinks to nothing.

The expected information is endless at the edge, and would make some standard errors 0. They come
from the observed information instead.
"""

import math

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.estimation import Estimation
from fedglm.common.fitting.solver import Solution
from fedglm.common.horizontal.pool import Pool
from fedglm.common.likelihoods.adjusted import OUTSIDE
from fedglm.common.queries.catalogue import BarrierHessian
from fedglm.common.totals import Derivatives

_SHIFTS = 10.0 ** -np.arange(1, 10)  # in units of the outcome
_MOST_STEPS, _MOST_HALVINGS = 60, 40
_CENTRED, _LAST_CENTRED = 0.1, 1e-3  # Newton's decrement, over the root of the shift
_DRIFT = 0.5  # of a coefficient between the last two barriers, where it has no finite limit


async def solve_at_edge(pool: Pool, estimation: Estimation, start: Floats) -> Solution | None:
    """None if `start` has an impossible mean, or if the search does not settle."""
    basis, moments = estimation.basis, estimation.moments
    unit = 1.0 if pool.family.binary else moments.outcome_mean
    path = [start]
    for shift in _SHIFTS:
        # The minimum moves about in proportion to the shift, which falls tenfold.
        ahead = path[-1] + (path[-1] - path[-2]) / 10 if len(path) > 2 else path[-1]
        closeness = (_LAST_CENTRED if shift == _SHIFTS[-1] else _CENTRED) * math.sqrt(shift)
        beta = await _centre(pool, estimation, path[-1], ahead, float(shift * unit), closeness)
        if beta is None:
            return None
        path.append(beta)
    drift = path[-1] - path[-2]
    distance = math.sqrt(moments.rows * abs(drift @ moments.gram @ drift))
    if distance > _DRIFT * estimation.settings.unit:
        raise estimation.separation_error(estimation.columns_of(drift[:, None]))
    (sums,) = await pool.ask(BarrierHessian(path[-1], float(_SHIFTS[-1] * unit), final=True))
    if sums.loss >= OUTSIDE / 2:
        return None
    return Solution(path[-1], sums.loss, basis.T @ sums.hessian @ basis)


async def _centre(
    pool: Pool, estimation: Estimation, inside: Floats, beta: Floats, shift: float, closeness: float
) -> Floats | None:
    """The minimum under one barrier, from `beta` or else from `inside`."""

    async def at(beta: Floats) -> Derivatives:
        return (await pool.ask(BarrierHessian(beta, shift)))[0]

    if (here := await at(beta)).loss >= OUTSIDE / 2:
        beta, here = inside, await at(inside)
    for _ in range(_MOST_STEPS if here.loss < OUTSIDE / 2 else 0):
        step = _newton_step(here, estimation.basis)
        decrement = math.sqrt(abs(step @ here.gradient))
        estimation.record(decrement)
        if decrement <= closeness:
            return beta + step
        for _ in range(_MOST_HALVINGS):
            if (there := await at(beta + step)).loss <= here.loss + 1e-12 * abs(here.loss):
                break
            step = step / 2
        else:
            return None
        beta, here = beta + step, there
    return None


def _newton_step(here: Derivatives, basis: Floats) -> Floats:
    """A Gamma loss is not convex, so it goes downhill wherever the curvature is negative."""
    curvatures, directions = np.linalg.eigh(basis.T @ here.hessian @ basis)
    curvatures, directions = np.abs(curvatures), basis @ directions
    floor = 1e-15 * curvatures.max()
    return np.asarray(-directions @ (here.gradient @ directions / np.maximum(curvatures, floor)))
