"""Where a Cox fit differs: its first sums, its failures, and its test of proportional hazards."""

import math
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Flags, Floats
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.fitting.aliasing import orthonormal_basis
from fedglm.common.fitting.estimation import Estimation, Moments, Start
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.solver import SearchPlan, Solution
from fedglm.common.horizontal.covariance import Clustered, Robust
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.horizontal.pool import Pool, WholeLoss
from fedglm.common.model.coding import coded_terms, term_columns, term_name
from fedglm.common.queries.catalogue import ColumnSums, HazardTrend, Hessian, TimeSums
from fedglm.common.totals import Times
from fedglm.protos.result_pb2 import FitResult, ScoreTest

_TEST_MATRICES = HazardTrend.release.terms.cost
_ALIASED = 1.8e-12  # the share of a column's information that the earlier ones leave, as in coxph
_NO_TREND = 1e-9  # the same for a trend, which cannot be told if all events are at one time


class CoxFit(HorizontalFit):
    @staticmethod
    async def first_sums(pool: Pool, cross_products: bool, find_aliases: bool) -> Moments:
        """The information at zero stands in for the cross-products.

        People are compared only within risk sets, so what is constant in those shows as aliased.
        """
        (sums,) = await pool.ask(ColumnSums())
        weight, events = sums.weight, sums.outcome
        if not events > 0:
            raise bad_data("No row ends in an event. Check the status and --event.")
        means, squares = sums.columns / weight, sums.column_squares / weight
        spreads = np.sqrt(np.maximum(squares - means**2, 1e-14 * squares))
        scaling = Scaling(np.zeros(pool.columns), np.where(spreads > 0, spreads, 1.0))
        await pool.rescale(scaling)
        gram = (await pool.ask(Hessian(np.zeros(pool.columns))))[0].hessian / events
        varies = np.diag(gram) > _ALIASED
        kept = orthonormal_basis(gram * np.outer(varies, varies), _ALIASED).any(axis=1)
        if not kept.any():
            raise bad_data(
                "No term varies among those at risk together, within a site and stratum. A Cox "
                "model stratified by site cannot compare sites. Use other terms."
            )
        if find_aliases:
            gram = gram * np.outer(kept, kept)
        moments = Moments(round(sums.rows), weight, scaling, gram, events / weight)
        return replace(moments, indicators=np.isclose(means, squares, rtol=1e-9, atol=0))

    async def finish(self, start: Start, patience: float = SearchPlan.patience) -> FitResult:
        pool, estimation = self.pool, self.estimation
        (times,) = await pool.ask(TimeSums())
        if isinstance(self.covariance, Clustered):
            self.covariance.small_sample = False  # as in R's coxph
        elif times.fractional_weights and not estimation.penalised:
            self.covariance = Robust()  # as in coxph, since such weights are not numbers of people
        can_test = not estimation.penalised
        reserved = self.covariance.matrices + _TEST_MATRICES * can_test
        self.loss = WholeLoss(pool, self.loss.noise, reserved)
        solution = await self._solve(start, patience)
        tests = await _proportionality(pool, estimation, solution, times) if can_test else []
        result = await self.report(solution)
        result.proportional_hazards.extend(tests)
        return result

    def _edge_error(self, beta: Floats) -> FedglmError:
        """Here the edge means that some hazards are over e^500 times others, as in separation."""
        return self.estimation.separation_error(self.estimation.columns_of(beta[:, None]))


async def _proportionality(
    pool: Pool, estimation: Estimation, solution: Solution, times: Times
) -> list[ScoreTest]:
    """For each term and then for all, the score test that its effect has no linear trend in time.

    It is R's cox.zph(transform="identity"). The other transforms need the pooled event times.
    """
    moments, basis = estimation.moments, estimation.basis
    centre = times.total / moments.rows
    scale = math.sqrt(max(times.squares / moments.rows - centre**2, 1e-14 * centre**2)) or 1.0
    (trend,) = await pool.ask(HazardTrend(solution.beta, centre, scale))
    crossed = trend.crossed @ basis
    variance = trend.hessian - crossed @ np.linalg.solve(solution.curvature, crossed.T)
    mix = moments.scaling.mix
    unmix = np.eye(pool.columns) if mix is None else np.linalg.pinv(mix)
    gradient, variance = trend.gradient @ unmix, unmix.T @ variance @ unmix
    floors = _NO_TREND * np.diag(unmix.T @ trend.hessian @ unmix)

    def test(name: str, columns: Flags) -> ScoreTest:
        own = np.flatnonzero(columns & estimation.estimable & (np.diag(variance) > floors))
        if not len(own):
            return ScoreTest(term=name)
        scores = gradient[own] @ orthonormal_basis(variance[np.ix_(own, own)], _NO_TREND)
        return ScoreTest(term=name, statistic=float(scores @ scores), df=len(scores))

    terms = coded_terms(pool.layout)
    owner = np.repeat(np.arange(len(terms)), [len(term_columns(term)) for term in terms])
    tests = [test(term_name(term), owner == index) for index, term in enumerate(terms)]
    return [each for each in [*tests, test("GLOBAL", owner >= 0)] if each.df]
