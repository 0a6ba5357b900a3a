"""A search over the coefficients and a likelihood's extra parameters together."""

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.estimation import Estimation, InBasis, Start
from fedglm.common.fitting.objective import Objective
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.solver import SearchPlan, minimise


async def approach_jointly(
    estimation: Estimation, objective: Objective, start: Start, plan: SearchPlan
) -> Start:
    """In `objective`, `start` and the answer, the extra parameters follow the coefficients.

    They should be on a scale like that of a logarithm, where a change of 1 is a large one.
    """
    columns = len(estimation.moments.gram)
    extras = len(start.beta) - columns
    own = np.eye(columns) if estimation.penalised else estimation.basis
    basis: Floats = np.pad(own, (0, extras))
    basis[columns:, own.shape[1] :] = np.eye(extras) / plan.unit
    coordinates = np.linalg.pinv(basis)
    penalty = Penalty.none(basis.shape[1])
    if estimation.penalised:
        penalty.l2[:columns], penalty.l1[:columns] = estimation.penalty.l2, estimation.penalty.l1
    first = coordinates @ start.beta, basis.T @ start.curvature @ basis
    solution = await minimise(InBasis(objective, basis), *first, penalty, plan)
    return Start(basis @ solution.beta, coordinates.T @ solution.curvature @ coordinates)
