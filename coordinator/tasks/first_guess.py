"""Starts for a logistic fit. The usual one needs no pass over the rows.

A linear predictor is a sum of many columns, so it is often close to normal. If it were exactly
so, the loss would follow from the moments alone, and that loss is what is minimised here.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from fedglm.common.arrays import Flags, Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.estimation import Estimation, Start
from fedglm.common.fitting.objective import Evaluation, Noise, Objective
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.ridge import solve_ridge
from fedglm.common.fitting.solver import SearchPlan, minimise
from fedglm.common.model.families import FAMILIES

_NODES, _WEIGHTS = hermegauss(96)
_WEIGHTS /= _WEIGHTS.sum()
_FAR_OUT = 100.0  # a linear predictor at which a row is cut off
_WIDEST_SPREAD = 4.0  # beyond it the classes hardly overlap, and the tails decide the fit


async def first_guess(estimation: Estimation, slope: Floats, null_model: Start) -> Start | None:
    """`slope` is X'(1/2 - y). A guess is never an answer: the rows themselves must confirm it."""
    model, moments = estimation.layout.model, estimation.moments
    if not model.intercept or model.HasField("offset"):
        return None
    loss = NormalLoss(moments.weight, moments.weight * moments.gram, slope)
    plan = SearchPlan(moments.rows, moments.weight, 1e-3, max_rounds=8, hessians=8, patience=0)
    try:
        if model.l2 and not model.l1:
            beta = (await solve_ridge(loss, null_model, estimation, estimation.penalty, plan)).beta
        elif model.l1:
            beta = (await estimation.approach(loss, null_model, plan)).beta
        else:
            beta = await _along_least_squares(estimation, slope, null_model, plan)
    except FedglmError:  # a normal predictor could not fit this well, so there is no minimum
        return None
    if loss.spread(beta) > _WIDEST_SPREAD:
        return None
    # The search may have taken its own at a wider spread, where the nodes are too far apart.
    curvature = (await loss.evaluate(beta, hessian=True)).hessian
    assert curvature is not None
    return Start(beta, curvature)


async def _along_least_squares(
    estimation: Estimation, slope: Floats, null_model: Start, plan: SearchPlan
) -> Floats:
    """Unpenalised, the minimum is an intercept and a multiple of the least-squares slopes."""
    slopes = estimation.basis[:, 1:]
    along = slope @ slopes
    plane = np.c_[estimation.basis[:, 0], slopes @ along / (np.linalg.norm(along) or 1.0)]
    loss = NormalLoss(plan.weight, plan.weight * np.eye(2), slope @ plane)
    start, curvature = np.array([null_model.beta[0], 0.0]), null_model.curvature[0, 0] * np.eye(2)
    return np.asarray(plane @ (await minimise(loss, start, curvature, Penalty.none(2), plan)).beta)


async def past_extremes(
    estimation: Estimation, loss: Objective, slope: Floats, null_model: Start, lopsided: Flags
) -> Start | None:
    """A start at which the one extreme row of each `lopsided` column is predicted perfectly.

    Newton's method would creep there, moving that row's predictor by 1 in each pass. None if the
    other rows pull the other way, since the row then stays in play.
    """
    basis, columns = estimation.basis, np.flatnonzero(lopsided[: len(slope)] & estimation.estimable)
    beta = null_model.beta.copy()
    beta[columns] = -np.sign(slope[columns]) * _FAR_OUT / math.sqrt(estimation.moments.rows)
    there = await loss.evaluate(beta, hessian=True)
    assert there.hessian is not None
    step = np.linalg.lstsq(basis.T @ there.hessian @ basis, there.gradient @ basis, rcond=1e-9)[0]
    target = beta - basis @ step
    stays_out = np.all(target[columns] / beta[columns] > 1)
    return Start(target, there.hessian) if stays_out else None


@dataclass(frozen=True)
class NormalLoss:
    """The first column is the intercept, and the others are centred."""

    rows: float  # or their weight
    gram: Floats
    slope: Floats
    noise = Noise(1e-9, 1e-9, 1e-9)

    def spread(self, beta: Floats) -> float:
        """The standard deviation of the linear predictor."""
        return math.sqrt(max(float(beta[1:] @ self.gram[1:, 1:] @ beta[1:]), 0) / self.rows)

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        eta = beta[0] + self.spread(beta) * _NODES
        mean = FAMILIES["binomial"].link.mean(eta)
        weight = mean * (1 - mean)
        # By Stein's lemma, each derivative is an average of the sigmoid's next one.
        derivatives = np.array([weight, weight * (1 - 2 * mean), weight * (1 - 6 * weight)])
        first, second, third = derivatives @ _WEIGHTS
        even = self.rows * np.logaddexp(eta / 2, -eta / 2) @ _WEIGHTS
        ones, along = self.gram[0], self.gram[:, 1:] @ beta[1:]
        bend = second * (np.outer(ones, along) + np.outer(along, ones))
        bend += third * np.outer(along, along)
        return Evaluation(
            float(even + self.slope @ beta),
            self.slope + (mean @ _WEIGHTS - 0.5) * ones + first * along,
            first * self.gram + bend / self.rows if hessian else None,
        )
