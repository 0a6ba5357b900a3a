"""The search for the coefficients and the spread of a random intercept together, as lme4::glmer."""

import math
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.fitting.estimation import Estimation, Start
from fedglm.common.fitting.objective import Evaluation, Noise
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.solver import SearchPlan, Solution, minimise
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.horizontal.pool import Pool
from fedglm.common.queries.catalogue import Gradient, Hessian, Summary
from fedglm.protos.result_pb2 import FitResult

_FIRST_STD_DEV = 0.7
_LARGEST_STD_DEV = 30.0  # on the scale of the link, where it is as good as infinite
_ZERO = 1e-5  # a smaller standard deviation is the boundary itself
_QUADRATURE_ERROR = 1e-8  # of the loss, for each row


class _MarginalLoss:
    """A function of the coefficients in the estimation's basis and of t, where SD = knee * sinh(t).

    In the SD, the loss is concave well above its minimum. In log(SD), a minimum at 0 is infinitely
    far away. This is linear below the standard error of one cluster's intercept, and a log above.
    """

    def __init__(self, pool: Pool, basis: Floats, knee: float, noise: Noise) -> None:
        self.noise = replace(noise, loss=_QUADRATURE_ERROR)
        self.knee, self.std_dev = knee, _FIRST_STD_DEV  # the latest that was asked about
        self._pool, self._basis = pool, basis

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        t, size = float(beta[-1]), len(beta)
        if abs(t) > math.asinh(2 * _LARGEST_STD_DEV / self.knee):
            return Evaluation(math.inf, np.zeros(size))
        self.std_dev = self.knee * math.sinh(t)
        query = Hessian if hessian else Gradient
        (sums,) = await self._pool.ask(query(self._basis @ beta[:-1], np.array([self.std_dev])))
        chain = np.pad(self._basis, (0, 1))
        chain[-1, -1] = self.knee * math.cosh(t)
        gradient = sums.gradient @ chain
        if not hessian:
            return Evaluation(sums.loss, gradient)
        curvature = chain.T @ sums.hessian @ chain
        curvature[-1, -1] += sums.gradient[-1] * self.std_dev
        return Evaluation(sums.loss, gradient, _convex(curvature, gradient))


def _convex(curvature: Floats, gradient: Floats) -> Floats:
    """The loss is convex in the coefficients, but away from its minimum it need not be so in t.

    So t gets the curvature that keeps its step downhill and within 1. The minimum keeps its own.
    """
    follow = np.linalg.lstsq(curvature[:-1, :-1], curvature[:-1, -1])[0]
    own = curvature[-1, -1] - follow @ curvature[:-1, -1]
    slope = gradient[-1] - follow @ gradient[:-1]
    curvature[-1, -1] += max(abs(own), abs(slope)) - own
    return curvature


class QuadratureFit(HorizontalFit):
    async def finish(self, start: Start, patience: float = SearchPlan.patience) -> FitResult:
        found = await _search(self.pool, self.estimation, self.loss.noise, start, patience)
        return await self.report(*found)


async def _search(
    pool: Pool, estimation: Estimation, noise: Noise, start: Start, patience: float
) -> tuple[Solution, Floats]:
    """The solution, whose curvature allows for the standard deviation being estimated, and that."""
    moments, basis = estimation.moments, estimation.basis
    (plain,) = await pool.ask(Summary(start.beta, 0.0))
    if plain.clusters < 2:
        raise bad_data("There is only one cluster. Leave the random intercept out.")
    information = estimation.family.curvature(moments.outcome_mean) * moments.weight
    loss = _MarginalLoss(pool, basis, min(math.sqrt(plain.clusters / information), 1.0), noise)
    plan = replace(
        estimation.next_search,
        tolerance=max(estimation.settings.tolerance, 1e-7),
        hessians=pool.hessians,
        patience=patience,
        final_hessian=True,
        separated_below=estimation.separated_below,
    )
    first = np.append(basis.T @ moments.gram @ start.beta, math.asinh(_FIRST_STD_DEV / loss.knee))
    curvature = np.diag(np.append(np.full(basis.shape[1], information), plain.clusters))
    if pool.layout.model.intercept:
        curvature[0, 0] = 1 / (1 / information + _FIRST_STD_DEV**2 / plain.clusters)
    if pool.hessians > 1:
        # What varies between clusters alone has far less curvature than it has in a plain model.
        exact = (await loss.evaluate(first, hessian=True)).hessian
        assert exact is not None
        curvature, plan = exact, replace(plan, hessians=pool.hessians)
    try:
        found = await minimise(loss, first, curvature, Penalty.none(len(first)), plan)
    except FedglmError as error:
        if not error.site and abs(loss.std_dev) > _LARGEST_STD_DEV / 3:
            raise _infinite_spread() from None
        raise
    std_dev = abs(loss.knee * math.sinh(found.beta[-1]))
    if std_dev > _LARGEST_STD_DEV:
        raise _infinite_spread()
    if found.unbounded is not None:
        raise estimation.separation_error(estimation.columns_of(basis @ found.unbounded[:-1]))
    profiled = np.linalg.inv(np.linalg.inv(found.curvature)[:-1, :-1])
    solution = Solution(basis @ found.beta[:-1], found.loss, profiled)
    return solution, np.array([std_dev if std_dev > _ZERO else 0.0])


def _infinite_spread() -> FedglmError:
    return FedglmError(
        "separation",
        "The outcome hardly varies within clusters, so the standard deviation of the random "
        "intercept has no finite estimate. Use --cluster in its place.",
    )
