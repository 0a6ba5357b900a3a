"""Tells separation from a few extreme values, and finds the fit if there is one.

One value of 9,999,999 sets its column's scale, so that all other rows look alike. Once its row is
predicted perfectly, the loss seems flat along that column, just as under separation. The solver's
tolerances then mean nothing. This search assumes no scale: it takes every Hessian exactly, in the
columns' own units, and a direction is flat only if the rows that still carry weight are aliased.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.aliasing import decorrelate, is_clear, orthonormal_basis
from fedglm.common.fitting.objective import Evaluation
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.solver import OutOfHessians, SearchPlan, not_converged

_MOST_ROUNDS = 60
_MOST_TRIALS = 80  # of one line search
_GROWTH = 4.0  # of a step that was too short
_TAIL_STEPS = 4096.0  # each moves a predictor by about 1, and so many leave its row no weight
LEAP = 64  # times a linear predictor at which a search stalls, its row's weight is zero
NO_WORSE = 0.5  # a rise in the loss that leaves a start as good as it was
_UNFELT = 1e-3  # a coefficient, in standard errors
_WEIGHTLESS = 1e-77  # a curvature that a masked sum would round to zero
_LEVEL = 0.01  # share of the first slope at which a line search ends
_NEARLY_SETTLED, _SETTLED_GAIN = 1e-6, 1e-9  # twice the fall in the loss that a step promises
_SETTLED_CURVATURE = 1e-5  # relative change of the Hessian over the last step
_LOSS_ROUNDING = 1e-11
_INVOLVED = 1e-6  # of the greatest term of a flat direction
_DAMPING = 1e-14  # of the diagonal, so that a lasso can share an effect between aliases


class Rescalable(Protocol):
    """An objective whose rows can be put into other columns."""

    async def rescale(self, scaling: Scaling) -> None: ...

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation: ...


@dataclass(frozen=True)
class Minimum:
    scaling: Scaling  # in which the rest is stated, and in which the objective is left
    beta: Floats
    loss: float
    hessian: Floats  # with zeros for aliased columns


class Separated(Exception):
    def __init__(self, columns: list[int]) -> None:
        self.columns = columns  # those that take part in a flat direction


async def minimise_unscaled(
    objective: Rescalable,
    start: Floats,
    penalty: Penalty,
    rank: int,
    intercept: bool,
    plan: SearchPlan,
) -> Minimum:
    """`start` and `penalty` are in the columns' own units. `rank` is as judged on all rows."""
    search = _UnscaledSearch(objective, penalty, rank, intercept, plan.hessians, start)
    await search.choose_columns()
    last_round = min(plan.max_rounds, plan.rounds_done + _MOST_ROUNDS)
    with suppress(np.linalg.LinAlgError):
        for _ in range(plan.rounds_done, last_round):
            if minimum := await search.round(plan.on_round):
                return minimum
    raise not_converged(last_round)


class _UnscaledSearch:
    def __init__(
        self,
        objective: Rescalable,
        penalty: Penalty,
        rank: int,
        intercept: bool,
        hessians: int,
        beta: Floats,
    ) -> None:
        self._objective, self._penalty = objective, penalty
        self._rank, self._intercept = rank, intercept
        self._hessians, self._beta = hessians, beta
        self._mix: Floats = np.eye(len(beta))  # the columns in use are the original ones @ mix
        self._kept = np.zeros(len(beta), bool)
        self._lengths = np.zeros(len(beta))  # of the original columns, when these were chosen
        self._means = np.zeros(len(beta))  # likewise, weighted by each row's curvature
        self._has_leapt = False
        self._here: Evaluation  # at `_beta`, with the ridge penalty
        self._hessian: Floats

    async def round(self, on_round: Callable[[float, float], None]) -> Minimum | None:
        before, step = self._hessian, self._newton_step()
        gain = -self._slope(self._here, step)
        on_round(math.sqrt(abs(gain)), self._here.loss)
        block = np.ix_(self._kept, self._kept)
        basis, far = orthonormal_basis(before[block]), None
        if gain <= _NEARLY_SETTLED and not self._has_leapt:
            self._has_leapt, far = True, await self._leap(basis)
        self._beta = self._beta + await self._multiple(step) * step if far is None else far
        await self._take_hessian()
        # Far out on the loss's tail a step gains nothing either, but it changes the Hessian.
        change = np.abs(basis.T @ (self._hessian - before)[block] @ basis).max()
        if far is None and gain <= _SETTLED_GAIN and change <= _SETTLED_CURVATURE:
            loss = self._here.loss - self._penalty.l2 @ (self._mix @ self._beta) ** 2 / 2
            hessian = self._hessian * np.outer(self._kept, self._kept)
            return Minimum(self._scaling, self._beta, float(loss), hessian)
        lengths = self._lengths[self._kept]
        if not self._penalty.l1.any() and not is_clear(self._hessian[block], lengths):
            await self.choose_columns()
        return None

    async def _leap(self, basis: Floats) -> Floats | None:
        """Multiplies the part of the coefficients that only weightless rows feel, if there is one.

        Steps would not get that far, since rounding in the other rows outweighs those rows' pull.
        """
        kept, far = self._kept, self._beta.copy()
        z_values = basis.T @ self._hessian[np.ix_(kept, kept)] @ self._beta[kept]
        unfelt = np.abs(z_values) < _UNFELT
        if not unfelt.any() or self._penalty.l1.any() or self._penalty.l2.any():
            return None
        far[kept] += LEAP * basis[:, unfelt] @ z_values[unfelt]
        return far if (await self._evaluate(far)).loss <= self._here.loss + NO_WORSE else None

    async def choose_columns(self) -> None:
        """Columns that the Hessian at this point can tell apart."""

        async def hessian_in(mix: Floats) -> Floats:
            self._mix, self._beta = mix.copy(), np.asarray(np.linalg.solve(mix, original))
            await self._objective.rescale(self._scaling)
            return await self._take_hessian()

        original = self._mix @ self._beta
        hessian = await hessian_in(np.eye(len(original)))
        if self._penalty.l1.any():  # which does not survive a mixing of the columns
            self._kept = np.diag(hessian) > 0
            return
        self._lengths = lengths = np.sqrt(np.diag(hessian))
        if self._intercept and hessian[0, 0] > 0:
            self._means[1:] = hessian[0, 1:] / hessian[0, 0]
        found = await decorrelate(hessian, lengths, hessian_in)
        kept = np.diag(found.gram) > 0
        if not self._penalty.l2.any() and kept.sum() < self._rank:
            shares = np.abs(found.aliases) * np.where(lengths > 0, lengths, 1.0)[:, None]
            involved = (shares > _INVOLVED * shares.max(axis=0)).any(axis=1)
            raise Separated(np.flatnonzero(involved).tolist())
        if not self._penalty.l2.any() and kept.sum() < self._kept.sum():
            raise FedglmError(
                "too_large",
                "Some rows have values in several columns that are over 1e11 times the others, "
                "which is too far apart to compute with. If that is a code for missing, the "
                "site's operator should declare it so.",
            )
        self._kept = kept

    @property
    def _scaling(self) -> Scaling:
        """Mixed columns are centred first, so that rounding cannot tell equal values apart."""
        mix = self._mix.copy()
        centre = self._means * np.triu(mix, 1).any(axis=0)
        mix[0] += centre @ mix
        return Scaling(centre, np.ones(len(mix)), mix)

    async def _evaluate(self, beta: Floats, hessian: bool = False) -> Evaluation:
        point = await self._objective.evaluate(beta, hessian)
        mix, l2 = self._mix, self._penalty.l2
        original = mix @ beta
        return Evaluation(
            point.loss + float(l2 @ original**2) / 2,
            point.gradient + l2 * original @ mix,
            None if point.hessian is None else point.hessian + mix.T * l2 @ mix,
        )

    async def _take_hessian(self) -> Floats:
        if self._hessians <= 0:
            raise OutOfHessians
        self._hessians -= 1
        self._here = await self._evaluate(self._beta, hessian=True)
        assert self._here.hessian is not None
        felt = np.diag(self._here.hessian) > _WEIGHTLESS
        self._hessian = self._here.hessian * np.outer(felt, felt)
        return self._hessian

    def _newton_step(self) -> Floats:
        kept, step = self._kept, np.zeros(len(self._beta))
        scale = np.sqrt(np.diag(self._hessian)[kept])
        scale[scale == 0] = 1.0
        correlations = self._hessian[np.ix_(kept, kept)] / np.outer(scale, scale)
        slope, l1 = self._here.gradient[kept] / scale, self._penalty.l1[kept] / scale
        if not l1.any():
            step[kept] = -np.linalg.solve(correlations, slope) / scale
            return step
        damped = Penalty(np.zeros(len(l1)), l1).minimise(
            correlations + _DAMPING * np.eye(len(l1)), slope, self._beta[kept] * scale
        )
        step[kept] = damped / scale - self._beta[kept]
        return step

    def _slope(self, point: Evaluation, step: Floats) -> float:
        lasso = self._penalty.l1 @ (np.abs(self._beta + step) - np.abs(self._beta))
        return float(point.gradient @ step + lasso)

    async def _multiple(self, step: Floats) -> float:
        """Of `step`, at which the loss is least.

        An extreme row on the wrong side is a wall, whose foot only bisection can find.
        """
        first, short, long, multiple = self._slope(self._here, step), 0.0, math.inf, 1.0
        beta, highest = self._beta, self._here.loss * (1 + _LOSS_ROUNDING) + _LOSS_ROUNDING
        keeps_zeros = np.any((self._penalty.l1 > 0) & (beta * (beta + step) <= 0) & (step != 0))
        for _ in range(_MOST_TRIALS if first < 0 else 0):
            point = await self._evaluate(beta + multiple * step)
            steepness = self._slope(point, step) / first
            if multiple == _GROWTH and steepness > 0:
                # The loss is on its tail. Leap to where the rows that made it so weigh nothing.
                lasso = self._penalty.l1 @ (np.abs(beta + _TAIL_STEPS * step) - np.abs(beta))
                if (await self._evaluate(beta + _TAIL_STEPS * step)).loss + lasso <= highest:
                    return _TAIL_STEPS
            elif multiple == _GROWTH and short == 1:
                return 1.0  # a whole step settles the other rows, so that the next shows any tail
            if abs(steepness) <= _LEVEL or (multiple == 1 and steepness > 0 and keeps_zeros):
                return multiple
            short, long = (multiple, long) if steepness > 0 else (short, multiple)
            if long == math.inf:
                multiple *= _GROWTH
            elif -first <= _SETTLED_GAIN**3:  # the slopes are only rounding
                break
            else:
                multiple = math.sqrt(short * long) if short else min(long / 2, long**2)
        return short
