"""The steps that every horizontal fit shares, whoever adds up the sites' sums."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.flow import site_rows
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.estimation import LONGEST_MOVE, Estimation, Moments, Start
from fedglm.common.fitting.objective import Noise
from fedglm.common.fitting.second_opinion import solve
from fedglm.common.fitting.solver import OutOfHessians, SearchPlan, Solution
from fedglm.common.fitting.tuning import cross_validate
from fedglm.common.horizontal.covariance import Covariance, covariance_of
from fedglm.common.horizontal.edge import solve_at_edge
from fedglm.common.horizontal.firth import solve_firth
from fedglm.common.horizontal.pool import Pool, PooledLoss, WholeLoss, rounding_noise
from fedglm.common.horizontal.theta import check_settled, find_theta
from fedglm.common.horizontal.validation import Counted, count_scores, grid_for, validate
from fedglm.common.likelihoods.likelihood import NO_EXTRA
from fedglm.common.model.families import Family, NegativeBinomial
from fedglm.common.model.terms import is_penalised
from fedglm.common.queries.catalogue import Flow, HeldOut, ScoreBins, ScoreCounts, Summary
from fedglm.common.totals import Statistics
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import Candidate, FitResult, SiteRows, Validation

Progress = Callable[[str], None]
Validating = Callable[[], Awaitable[Validation]]
_SEARCH_ERRORS = ("not_converged", "policy", "separation")
_GAMMA_ROUNDS = 80  # under the identity link, after which the search behind a barrier takes over


@dataclass
class HorizontalFit:
    """`begin`, then a method's own way to a good start, then `finish`."""

    pool: Pool
    request: Fit
    covariance: Covariance
    estimation: Estimation
    loss: WholeLoss
    null_model: Start
    candidates: list[Candidate]
    began: float
    _by_site: Sequence[SiteRows] = ()  # asked for together with the statistics
    _foreseen: Counted | None = None  # counts of scores, asked for early if their grid is known
    _vouched: tuple[Floats, Statistics] | None = None
    _may_reach_edge: bool = False
    # If set, it is handed the last step of validation, which can then share a round trip.
    put_off: Callable[[ScoreBins, Validating], Awaitable[None]] | None = None

    @classmethod
    async def begin(
        cls,
        pool: Pool,
        request: Fit,
        progress: Progress,
        want_sample: bool = False,
        cross_products: bool = True,
    ) -> Self:
        began = time.perf_counter()
        # Firth's first leverages need all rows, and so do risk sets and clusters.
        whole = request.model.firth or pool.likelihood.regroups
        await pool.allow(request, want_sample and not whole)
        covariance = covariance_of(request)

        def estimation_of(model: Model, moments: Moments) -> Estimation:
            layout = Layout()
            layout.CopyFrom(pool.layout)
            layout.model.CopyFrom(model)
            return Estimation(layout, moments, progress, request.max_rounds, request.tolerance)

        penalised = is_penalised(pool.layout.model) or request.HasField("tuning")
        moments = await cls.first_sums(pool, cross_products, find_aliases=not penalised)
        estimation = estimation_of(pool.layout.model, moments)
        estimation.takes_firth = not pool.likelihood.regroups
        noise = rounding_noise(pool.family, moments.outcome_mean, moments.outcome_spread)
        loss = WholeLoss(pool, noise, reserved=covariance.matrices)
        null_model = await estimation.null_model(loss)

        candidates: list[Candidate] = []
        if request.HasField("tuning"):
            folds = _Folds(pool, noise, request.tuning.folds, null_model, estimation)
            model, candidates = await cross_validate(
                pool.layout.model,
                request.tuning,
                moments.weight,
                folds.held_out,
                progress,
                overlap=pool.takes_overlapping_queries,
            )
            estimation = estimation_of(model, moments)
        return cls(pool, request, covariance, estimation, loss, null_model, candidates, began)

    @staticmethod
    async def first_sums(pool: Pool, cross_products: bool, find_aliases: bool) -> Moments:
        return await pool.moments(cross_products, find_aliases)

    @property
    def spare_hessians(self) -> int:
        """How many Hessians are left, besides those that standard errors need."""
        return self.pool.hessians - (not self.estimation.penalised) - self.covariance.matrices

    async def unless_astray(self, stalled: Start) -> Start:
        """Rounds of ADMM that stall may have run far away, where the loss would look separated."""
        null, there = [
            (await self.loss.evaluate(each.beta, False)).loss
            + self.estimation.penalty.value(each.beta)
            for each in (self.null_model, stalled)
        ]
        return stalled if there <= null else self.null_model

    async def finish(self, start: Start, patience: float = SearchPlan.patience) -> FitResult:
        """The solver confirms the minimum, and takes the Hessian that standard errors need."""
        pool, estimation, noise = self.pool, self.estimation, self.loss.noise
        if pool.layout.model.firth:
            return await self.report(await solve_firth(pool, estimation, noise, self.null_model))
        if isinstance(pool.family, NegativeBinomial):
            hessians = self.spare_hessians // 2
            start, extra = await find_theta(pool, estimation, noise, start, hessians, patience)
            self.loss = WholeLoss(pool, noise, self.covariance.matrices, extra)
            self.null_model = await estimation.null_model(self.loss)
        moments, basis = estimation.moments, estimation.basis if pool.family.has_barrier else None
        if basis is not None and pool.family.has_dispersion and not estimation.penalised:
            most = min(estimation.settings.max_rounds, len(estimation.history) + _GAMMA_ROUNDS)
            estimation.settings = replace(estimation.settings, max_rounds=most)
        try:
            solution = await self._solve(start, patience)
            if len(self.loss.extra):
                check_settled(start, solution.beta, moments.scaling is estimation.moments.scaling)
            return await self.report(solution, self.loss.extra)
        except FedglmError as error:
            stuck = error.reason == "not_converged" and not error.site
            if basis is None or estimation.penalised or not stuck or self._out_of_rounds:
                raise
            estimation.moments, estimation.basis = moments, basis
            return await self._fit_at_edge()

    @property
    def _out_of_rounds(self) -> bool:
        return 0 < self.request.max_rounds <= len(self.estimation.history)

    async def _solve(self, start: Start, patience: float) -> Solution:
        pool, estimation, loss = self.pool, self.estimation, self.loss
        try:
            return await solve(estimation, loss, start, patience)
        except FedglmError as error:
            # An edge can pass for any other trouble with the search, and so can endless hazards.
            hazards = pool.likelihood.regroups and error.reason != "separation"
            is_search_error = not error.site and error.reason in _SEARCH_ERRORS
            if is_search_error and (pool.family.has_edge or hazards):
                await self._statistics(loss.latest, loss.extra)  # raises if that is the cause
            if not isinstance(error, OutOfHessians):
                raise
        await pool.extend()
        await pool.rescale(estimation.moments.scaling)
        self.loss = WholeLoss(pool, loss.noise, loss.reserved, loss.extra)
        return await solve(estimation, self.loss, start, patience=0.0)

    async def _fit_at_edge(self) -> FitResult:
        pool, estimation = self.pool, self.estimation
        # A Gamma loss is endless at the edge, so there the barrier only steadies the search.
        may_reach = not pool.family.has_dispersion
        await pool.extend(Concern.EDGE if may_reach else Concern.MATRICES)
        await pool.rescale(estimation.moments.scaling)
        solution = await solve_at_edge(pool, estimation, self.null_model.beta)
        if solution is None:
            raise _domain_error(pool.family)
        self._may_reach_edge = may_reach
        return await self.report(solution)

    async def report(self, solution: Solution, extra: Floats = NO_EXTRA) -> FitResult:
        """The solution's curvature is that of the coefficients alone, in the estimation's basis."""
        pool, estimation, beta = self.pool, self.estimation, solution.beta
        sums = await self._statistics(beta, extra)
        meat = await self.covariance.meat(pool, beta, extra)
        freedom = estimation.moments.rows - int(estimation.estimable.sum())
        dispersion = None if estimation.penalised else pool.likelihood.dispersion(sums, freedom)
        result = estimation.report(solution, meat, dispersion)
        if self.covariance.clusters:
            result.clusters = self.covariance.clusters
        return await self._summarise(result, sums, beta, extra)

    async def report_estimates(self, beta: Floats) -> FitResult:
        """Without standard errors."""
        sums = await self._statistics(beta, NO_EXTRA)
        return await self._summarise(self.estimation.report_estimates(beta), sums, beta, NO_EXTRA)

    async def vouch(self, last_hessian: Floats, beta: Floats) -> bool:
        """Sites say if the step between them moves a row far, along with the final statistics."""
        step = (beta - last_hessian) / (LONGEST_MOVE * self.estimation.settings.unit)
        sums = await self._statistics(beta, NO_EXTRA, step)
        self._vouched = beta, sums
        return not sums.moved_far

    @property
    def _validates(self) -> bool:
        """Whether the fit gets an AUC and calibration.

        It does not if risks depend on a baseline hazard or an intercept that stays at its site.
        """
        pool = self.pool
        return pool.family.binary and pool.masked and not pool.likelihood.regroups

    async def _statistics(self, beta: Floats, extra: Floats, step: Floats = NO_EXTRA) -> Statistics:
        if self._vouched and np.array_equal(self._vouched[0], beta):
            return self._vouched[1]
        pool, moments = self.pool, self.estimation.moments
        queries = Summary(beta, float(self.null_model.beta[0]), extra, step), Flow()
        sums: Statistics
        self._foreseen = None
        if self._validates and pool.null_point:  # so the cross-products give the scores' spread
            mean_square = float(beta @ moments.gram @ beta)
            grid = grid_for(beta, beta[0], mean_square, moments.rows, pool.rules)
            sums, flow, counts = await pool.ask(*queries, ScoreCounts(grid))
            self._foreseen = Counted(grid, counts.people.reshape(-1, grid.cells))
        else:
            sums, flow = await pool.ask(*queries)
        self._by_site = site_rows(flow.people, pool.sites)
        if sums.at_edge and not self._may_reach_edge:
            raise self._edge_error(beta)
        return sums

    def _edge_error(self, beta: Floats) -> FedglmError:
        return _domain_error(self.pool.family)

    async def _summarise(
        self, result: FitResult, sums: Statistics, beta: Floats, extra: Floats
    ) -> FitResult:
        result.seconds.fit = time.perf_counter() - self.began
        pool, weight = self.pool, self.estimation.moments.weight
        pool.likelihood.summarise(result, sums, weight, extra)
        result.incomplete = round(sums.incomplete)
        result.all_rows = result.n + result.incomplete + round(sums.outside)
        result.rows_digest = round(sums.rows_digest).to_bytes(8, "big")
        if pool.family.binary:
            result.events = round(self.estimation.moments.outcome_mean * weight, 6)
        result.at_edge = bool(sums.at_edge)
        result.held.extend(pool.held)
        result.tuning.extend(self.candidates)
        result.sites.extend(self._by_site)
        if self._validates:
            counted = await count_scores(pool, beta, sums, result.n, self._foreseen)
            validating = partial(validate, pool, counted, result.validation.brier)
            if self.put_off and pool.pooled:  # otherwise ranks may be asked for after the bins
                await self.put_off(counted.bins(pool), validating)
            else:
                result.validation.CopyFrom(await validating())
        return result


def _domain_error(family: Family) -> FedglmError:
    if not family.binary:
        reached, remedy = "means reach 0 or infinity", "Use --link log"
    elif family.link.name == "log":
        reached, remedy = "risks reach 1", "For risk ratios, use --family poisson with --robust"
    else:
        reached = "risks reach 0 or 1"
        remedy = "For risk differences, use --family gaussian with --robust"
    return FedglmError(
        "not_converged",
        f"The best fit lies at the edge (boundary) of the {family.link.name} link's domain: some "
        f"fitted {reached}, where standard errors do not hold. {remedy}.",
    )


class _Folds:
    """Fits outside a fold by quasi-Newton steps alone, so that no fold's Hessian is opened."""

    def __init__(
        self, pool: Pool, noise: Noise, folds: int, null_model: Start, estimation: Estimation
    ) -> None:
        self._pool, self._noise, self._folds = pool, noise, folds
        self._estimation = estimation
        self._first = Start(null_model.beta, null_model.curvature * (1 - 1 / folds))
        self._latest: dict[int, Start] = {}

    async def held_out(self, fold: int, model: Model) -> tuple[float, float]:
        training = PooledLoss(self._pool, self._noise, self._subset(fold, True))
        start = self._latest.get(fold, self._first)
        solution = await self._estimation.try_penalty(training, start, model)
        self._latest[fold] = Start(solution.beta, solution.curvature)
        (inside,) = await self._pool.ask(HeldOut(solution.beta, part=self._subset(fold, False)))
        return 2 * inside.loss, inside.weight

    def _subset(self, fold: int, complement: bool) -> Subset:
        return Subset(kind=Subset.FOLD, fold=fold, folds=self._folds, complement=complement)
