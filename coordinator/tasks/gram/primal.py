"""The ridge fit on the factors themselves, for extreme values that the dual's steps cannot bear."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.extremes import minimise_unscaled
from fedglm.common.fitting.objective import Evaluation
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.solver import SearchPlan
from fedglm.common.limits import MOST_ROUNDS

# From the rows' predictors, less the offset, to the loss and each row's two derivatives.
RowLoss = Callable[[Floats], tuple[float, Floats, Floats]]


def solve_primal(
    factors: Sequence[Floats], row_loss: RowLoss, l2: float, intercept: bool, plan: SearchPlan
) -> Floats:
    """The intercept, which is 0 if there is none, and then a coefficient for each factor."""
    columns = np.vstack([np.full(plan.rows, float(intercept)), *factors])
    size = len(columns)
    penalty = Penalty(np.append(0.0, np.full(size - 1, l2)), np.zeros(size))
    plan = replace(plan, hessians=MOST_ROUNDS)  # the coordinator holds the rows anyway
    rows = _Rows(columns, row_loss)
    minimum = asyncio.run(minimise_unscaled(rows, np.zeros(size), penalty, size, intercept, plan))
    return minimum.scaling.restore(minimum.beta)


class _Rows:
    def __init__(self, columns: Floats, row_loss: RowLoss) -> None:
        self._original = self._columns = columns
        self._row_loss = row_loss

    async def rescale(self, scaling: Scaling) -> None:
        self._columns = scaling.apply(self._original)

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        x = self._columns
        loss, slope, curvature = self._row_loss(beta @ x)
        return Evaluation(loss, x @ slope, x * curvature @ x.T if hessian else None)
