"""A linear model with a random intercept, by restricted maximum likelihood, as lme4::lmer.

At a given ratio of the two variances the coefficients have a closed form, so the search is for one
number. Each exact trial takes one matrix of the allowance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import bad_data
from fedglm.common.fitting.estimation import Estimation, Start
from fedglm.common.fitting.solver import SearchPlan, Solution, not_converged
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.horizontal.pool import Pool
from fedglm.common.likelihoods.likelihood import NO_EXTRA
from fedglm.common.queries.catalogue import Gradient, NormalEquations, RemlCriterion
from fedglm.common.totals import Criterion
from fedglm.protos.result_pb2 import FitResult

_SETTLED = 1e-7  # a relative step in the variance of a cluster's mean
# For the last matrix allowed. Results for so small a group are rounded more coarsely than this.
_CLOSE_ENOUGH = 5e-3
_LARGEST_RATIO = 1e12
_LONGEST_STEP = 5.0


class Trial(NamedTuple):
    ratio: float
    solution: Solution
    sums: Criterion
    freedom: int

    @property
    def residual_variance(self) -> float:
        return self.sums.squares / self.freedom

    @property
    def excess(self) -> float:
        """The log of the clusters' squared residuals over their expectation, 0 at the optimum."""
        expected = self.sums.determinant_rise - self.sums.information_fall
        return math.log(max(self.sums.squares_fall / self.residual_variance / expected, 1e-30))


class RemlFit(HorizontalFit):
    async def finish(self, start: Start, patience: float = SearchPlan.patience) -> FitResult:
        estimation = self.estimation
        trial = await _search(self.pool, estimation, start.beta)
        beta, variance = trial.solution.beta, trial.residual_variance
        result = estimation.report(trial.solution, dispersion=variance)
        sums = await self._statistics(beta, NO_EXTRA)
        sums = sums._replace(aic_sum=_criterion(trial, estimation))
        return await self._summarise(result, sums, beta, np.sqrt([trial.ratio * variance]))


async def _search(pool: Pool, estimation: Estimation, beta: Floats) -> Trial:
    """First with the coefficients held still, which takes no matrix, and then exactly."""
    trial = await _trial(pool, estimation, beta, 0.0)
    _check_identified(trial)
    if trial.excess <= 0:  # the clusters differ no more than by chance
        estimation.record(0.0)
        return trial
    floor, beta = trial.sums.clusters / estimation.moments.weight, trial.solution.beta
    secant = _Secant(estimation, floor)
    while secant.aim(trial) > _CLOSE_ENOUGH:
        trial = await _rough_trial(pool, trial, secant.ratio)
    secant = _Secant(estimation, floor, secant.slope, secant.ratio)
    step = math.inf
    while step >= _SETTLED and await pool.may_go_on(step < _CLOSE_ENOUGH):
        trial = await _trial(pool, estimation, beta, secant.ratio)
        step, beta = secant.aim(trial), trial.solution.beta
    return trial


@dataclass
class _Secant:
    """Seeks a zero of `excess` in log(1 + ratio / floor), where its slope is near -1."""

    estimation: Estimation
    floor: float
    slope: float = -1.0
    ratio: float = 0.0  # to try next
    _low: float = -math.inf
    _high: float = math.inf
    _last: tuple[float, float] | None = None

    def aim(self, trial: Trial) -> float:
        """Chooses the next ratio, and gives the length of the step to it."""
        estimation, position = self.estimation, math.log1p(trial.ratio / self.floor)
        if len(estimation.history) >= estimation.settings.max_rounds:
            raise not_converged(estimation.settings.max_rounds)
        if self._last:
            self.slope = min((trial.excess - self._last[1]) / (position - self._last[0]), -1e-3)
        self._last = position, trial.excess
        self._low, self._high = (
            (position, self._high) if trial.excess > 0 else (self._low, position)
        )
        target = max(position + min(-trial.excess / self.slope, _LONGEST_STEP), 0.0)
        if not self._low <= target <= self._high:
            target = (self._low + self._high) / 2
        self.ratio = self.floor * math.expm1(target)
        estimation.record(abs(target - position))
        return abs(target - position)


async def _rough_trial(pool: Pool, near: Trial, ratio: float) -> Trial:
    """The coefficients take about the same share of the clusters' freedom at any ratio."""
    share = near.sums.information_fall / near.sums.determinant_rise
    sums = await _criterion_sums(pool, near.solution.beta, ratio, np.zeros(pool.columns))
    sums = sums._replace(information_fall=share * sums.determinant_rise)
    return near._replace(ratio=ratio, sums=sums)


async def _criterion_sums(pool: Pool, beta: Floats, ratio: float, root: Floats) -> Criterion:
    (sums,) = await pool.ask(RemlCriterion(beta, ratio, root.ravel()))
    if ratio > _LARGEST_RATIO or not sums.squares > 0:
        raise bad_data(
            "The model leaves no variation within clusters, so the residual variance is zero. "
            "Use one row for each cluster, with no random intercept."
        )
    return sums


def _criterion(trial: Trial, estimation: Estimation) -> float:
    """Minus twice the restricted log likelihood. It depends on the units of the columns."""
    to_original = estimation.moments.scaling.restore(estimation.basis)[estimation.estimable]
    units = 2 * np.linalg.slogdet(to_original).logabsdet
    return float(2 * trial.solution.loss - units)


async def _trial(pool: Pool, estimation: Estimation, beta: Floats, ratio: float) -> Trial:
    moments, basis = estimation.moments, estimation.basis
    if not ratio:  # the cross-products that are known already serve
        (plain,) = await pool.ask(Gradient(beta))
        right, left = -plain.gradient, moments.gram * moments.weight
    else:
        ((right, left),) = await pool.ask(NormalEquations(beta, ratio))
    curvature = basis.T @ left @ basis
    factor = np.linalg.cholesky(curvature)
    root = np.linalg.solve(factor, basis.T)
    beta = beta + root.T @ (root @ right)
    sums = await _criterion_sums(pool, beta, ratio, root)
    freedom = max(moments.rows - len(root), 1)
    deviance = freedom * (1 + math.log(2 * math.pi * sums.squares / freedom))
    loss = (deviance + sums.log_determinant) / 2 + np.log(np.diag(factor)).sum()
    return Trial(ratio, Solution(beta, float(loss), curvature), sums, freedom)


def _check_identified(trial: Trial) -> None:
    sums, rows = trial.sums, trial.freedom + len(trial.solution.curvature)
    if round(sums.clusters) >= rows:
        raise bad_data(
            "Every cluster has one row, so the variance between clusters cannot be told from that "
            "within them. Leave the random intercept out."
        )
    if sums.information_fall > (1 - 1e-9) * sums.determinant_rise:
        raise bad_data(
            "There is only one cluster, or the other terms give each an effect of its own. Leave "
            "out those terms, or the random intercept."
        )
