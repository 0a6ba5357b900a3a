"""From an objective to what R's glm reports: estimates, covariance and deviances."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedglm.common.arrays import Flags, Floats
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.fitting.aliasing import orthonormal_basis
from fedglm.common.fitting.extremes import Minimum
from fedglm.common.fitting.objective import Evaluation, Noise, Objective
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.solver import SearchPlan, Solution, Vouch, minimise
from fedglm.common.limits import WIDEST_HESSIAN
from fedglm.common.model.coding import column_names
from fedglm.common.model.families import family_of
from fedglm.common.model.terms import has_firth, is_penalised
from fedglm.common.model.transforms import term_of
from fedglm.common.names import listed
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import FitResult, Round

_FLATTEST = 1e-12  # of the greatest curvature, below which it is only rounding error
# Standard errors need the Hessian at a point where no row's predictor is further off than this.
LONGEST_MOVE = 1e-5


@dataclass(frozen=True)
class Moments:
    """What is known of the rows before the first step. Means are weighted."""

    rows: int
    weight: float
    scaling: Scaling
    gram: Floats  # X'WX / weight, of the standardised columns, with zeros for aliased ones
    outcome_mean: float
    outcome_spread: float = 1.0
    offset_mean: float = 0.0
    indicators: Flags | None = None  # which columns hold only 0 and 1, if `scaling` cannot tell


@dataclass(frozen=True)
class Start:
    """A point and an estimate of the Hessian there, for the standardised columns."""

    beta: Floats
    curvature: Floats


class InBasis:
    """An objective whose coefficients are `basis @ theta`."""

    def __init__(self, objective: Objective, basis: Floats) -> None:
        self._objective, self._basis = objective, basis

    @property
    def noise(self) -> Noise:
        return self._objective.noise

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        basis = self._basis
        full = await self._objective.evaluate(basis @ beta, hessian)
        curvature = None if full.hessian is None else basis.T @ full.hessian @ basis
        return Evaluation(full.loss, full.gradient @ basis, curvature)


class Estimation:
    """One model's fit. A method may find a better start than `null_model` before `solve`."""

    def __init__(
        self,
        layout: Layout,
        moments: Moments,
        progress: Callable[[str], None],
        max_rounds: int = 0,
        tolerance: float = 0.0,
        alias_tolerance: float = 1e-13,
    ) -> None:
        self.layout, self.moments, self._progress = layout, moments, progress
        self.family = family_of(layout.model)
        if not self.family.can_vary(moments.outcome_mean):
            outcome = term_of(layout.model.outcome).subject
            raise bad_data(
                f"The outcome {outcome!r} has the same value in every row that "
                "is used. Check the outcome, --event, and which rows have missing values."
            )
        self.penalty = moments.scaling.penalty(layout.model)
        self.penalised = is_penalised(layout.model)
        self.takes_firth = False  # whether the method could apply Firth's correction
        self.vouch: Vouch | None = None  # for the last step of a fit with no penalty
        self.history: list[Round] = []
        self._alias_tolerance = alias_tolerance
        # With a penalty no exact Newton step follows, so the search itself must go further.
        usual = 1e-11 if self.penalised else min(1e-7, LONGEST_MOVE / math.sqrt(moments.rows))
        if not (self.family.has_canonical_link or self.penalised):
            usual /= 20  # the last step, by the expected information, gains few digits
        self.settings = SearchPlan(
            rows=moments.rows,
            weight=moments.weight,
            tolerance=max(tolerance, usual),
            unit=self.family.link.unit(moments.outcome_mean, moments.outcome_spread),
            max_rounds=max_rounds or SearchPlan.max_rounds,
            on_round=self.record,
        )

    @cached_property
    def basis(self) -> Floats:
        """Uncorrelated combinations of the columns, without those that are aliased."""
        basis = orthonormal_basis(self.moments.gram, self._alias_tolerance)
        if not basis.size:
            raise bad_data("Every column of the model is zero. Use other terms.")
        return basis

    @property
    def estimable(self) -> Flags:
        """A penalty shares an effect between aliased columns, so it keeps them all."""
        if self.penalised:
            return np.ones(len(self.moments.gram), bool)
        return np.asarray(self.basis.any(axis=1))

    @property
    def separated_below(self) -> float:
        """A loss under log 2 leaves every row on its own side of zero, which proves separation."""
        model = self.layout.model
        provable = self.layout.HasField("event") and not model.weights
        provable = provable and not model.HasField("offset") and not self.penalised
        provable = provable and self.family.link.name in ("logit", "probit")
        return math.log(2) if provable else -math.inf

    def adopt(self, minimum: Minimum) -> Solution:
        """Goes over to the columns in which another search has found the minimum."""
        self.moments = replace(self.moments, scaling=minimum.scaling, gram=minimum.hessian)
        self.basis = orthonormal_basis(minimum.hessian)
        return Solution(minimum.beta, minimum.loss, self.basis.T @ minimum.hessian @ self.basis)

    @property
    def next_search(self) -> SearchPlan:
        """The settings, with the rounds so far counted against their limit."""
        return replace(self.settings, rounds_done=len(self.history))

    def record(self, residual: float, loss: float | None = None) -> None:
        self.history.append(Round(residual=residual, loss=loss))
        self._progress(f"round {len(self.history)}, residual {residual:.1e}")

    async def null_model(self, objective: Objective) -> Start:
        """The intercept and the offset alone."""
        moments, model = self.moments, self.layout.model
        curvature = self.family.curvature(moments.outcome_mean) * moments.weight
        beta = np.zeros(len(moments.gram))
        if model.intercept:
            beta[0] = self.family.link(moments.outcome_mean) - moments.offset_mean
        if model.intercept and model.HasField("offset"):
            solution = await minimise(
                InBasis(objective, np.eye(len(beta), 1)),
                beta[:1],
                np.array([[curvature]]),
                Penalty.none(1),
                SearchPlan(moments.rows, moments.weight, 1e-7, self.settings.unit),
            )
            beta[0] = solution.beta[0]
        return Start(beta, curvature * moments.gram)

    async def approach(self, objective: Objective, start: Start, plan: SearchPlan) -> Start:
        """The minimum of an objective that resembles the real one, as a start for `solve`."""
        if self.penalised:
            solution = await minimise(objective, start.beta, start.curvature, self.penalty, plan)
            return Start(solution.beta, solution.curvature)
        solution = await self._minimise_in_basis(objective, start, plan)
        coordinates = self.basis.T @ self.moments.gram
        return Start(solution.beta, coordinates.T @ solution.curvature @ coordinates)

    async def _minimise_in_basis(
        self, objective: Objective, start: Start, plan: SearchPlan
    ) -> Solution:
        """Collinear columns do no harm in `basis`. The curvature stays there, for `report`."""
        basis = self.basis
        if vouch := plan.vouch:
            plan = replace(plan, vouch=lambda one, other: vouch(basis @ one, basis @ other))
        solution = await minimise(
            InBasis(objective, basis),
            np.asarray(np.linalg.solve(basis[self.estimable], start.beta[self.estimable])),
            basis.T @ start.curvature @ basis,
            Penalty.none(basis.shape[1]),
            plan,
        )
        unbounded = None if solution.unbounded is None else basis @ solution.unbounded
        return replace(solution, beta=basis @ solution.beta, unbounded=unbounded)

    async def solve(
        self,
        objective: Objective,
        start: Start,
        hessians: int,
        patience: float = SearchPlan.patience,
    ) -> Solution:
        """The caller must judge a solution that is `unbounded`."""
        plan = replace(
            self.next_search,
            hessians=hessians,
            patience=patience,
            final_hessian=not self.penalised,
            separated_below=self.separated_below,
            vouch=None if self.penalised else self.vouch,
        )
        if self.penalised:
            return await minimise(objective, start.beta, start.curvature, self.penalty, plan)
        return await self._minimise_in_basis(objective, start, plan)

    async def try_penalty(self, objective: Objective, start: Start, model: Model) -> Solution:
        """A fit with another model's penalty, close enough to compare deviances."""
        penalty = self.moments.scaling.penalty(model)
        plan = SearchPlan(self.moments.rows, self.moments.weight, 1e-6, self.settings.unit)
        return await minimise(objective, start.beta, start.curvature, penalty, plan)

    def report(
        self, solution: Solution, meat: Floats | None = None, dispersion: float | None = None
    ) -> FitResult:
        """`meat` is the sum of the rows' squared scores, for sandwich standard errors."""
        moments, estimable = self.moments, self.estimable
        result = self.report_estimates(solution.beta)
        result.deviance = max(2 * solution.loss, 0.0)
        if self.penalised:
            result.error_factor = self._error_factor(solution, result).tobytes()
            return result
        inverse = np.linalg.inv(solution.curvature)
        if dispersion is not None:
            result.dispersion = dispersion
        if meat is not None:
            inverse = inverse @ (self.basis.T @ meat @ self.basis) @ inverse
            result.robust = True
        elif dispersion is not None:
            inverse *= dispersion
        to_original = moments.scaling.restore(self.basis)[estimable]
        covariance = to_original @ inverse @ to_original.T
        for row in (covariance + covariance.T) / 2:  # all at once would hold up other threads
            result.covariance.extend(row.tolist())
        return result

    def _error_factor(self, solution: Solution, result: FitResult) -> Floats:
        """The coordinates in which a penalised fit is rounded. See result.proto."""
        active = np.array([each.estimate != 0 for each in result.coefficients])
        if not 0 < active.sum() <= WIDEST_HESSIAN:
            return np.zeros(0)
        curvature = (solution.curvature + np.diag(self.penalty.l2))[np.ix_(active, active)]
        sizes, directions = np.linalg.eigh(curvature)
        root = np.zeros((len(active), len(sizes)))
        root[active] = directions / np.sqrt(np.maximum(sizes, _FLATTEST * sizes[-1]))
        if self.family.has_dispersion:
            root *= math.sqrt(result.deviance / self.moments.rows)
        return np.asarray(np.linalg.qr(self.moments.scaling.restore(root)[active].T, "r")).T

    def report_estimates(self, beta: Floats) -> FitResult:
        result = FitResult(layout=self.layout, converged=True, n=self.moments.rows)
        estimates = self.moments.scaling.restore(beta) + 0.0  # no negative zeros
        for name, estimate, known in zip(
            column_names(self.layout), estimates, self.estimable, strict=True
        ):
            result.coefficients.add(term=name, estimate=estimate if known else None)
        result.rounds = len(self.history)
        result.history.extend(self.history)
        return result

    def columns_of(self, directions: Floats) -> list[int]:
        """Those that play a part in the directions, the greatest first, without the intercept."""
        shares = np.linalg.norm(self.moments.scaling.unmixed(directions), axis=1)
        shares[0] *= not self.layout.model.intercept
        return [int(j) for j in np.argsort(-shares) if shares[j] >= 0.05 * shares.max()]

    def separation_error(self, columns: list[int]) -> FedglmError:
        names = column_names(self.layout)
        involved = [names[j] for j in columns]
        if self.layout.model.HasField("time"):
            return FedglmError(
                "separation",
                f"The partial likelihood keeps rising with the effect of {listed(involved)} "
                "(monotone likelihood), as when a group has no events, so no finite hazard ratio "
                "exists. Drop those terms, merge their levels, or add a ridge penalty with --l2.",
            )
        firth = "Drop"
        if self.takes_firth and has_firth(self.family):
            firth = "Use Firth's correction with --firth, or drop"
        return FedglmError(
            "separation",
            f"The outcome is predicted perfectly, in some rows or all, by {listed(involved)}, so "
            f"no finite estimate exists. {firth} those terms, merge their levels, or add a ridge "
            "penalty with --l2.",
        )
