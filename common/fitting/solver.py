"""The one Newton solver, for a convex loss whose exact Hessians are rationed.

Each round minimises a quadratic model of the loss, and searches along the step to that minimum.
The model's curvature is an exact Hessian when one is worth its cost, and otherwise a BFGS update.
Lengths are Euclidean, so callers choose coordinates in which a step of length 1 moves a typical
row's linear predictor by about 1.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.line_search import line_search
from fedglm.common.fitting.objective import Evaluation, Objective
from fedglm.common.fitting.penalty import Penalty

_LONGEST_STEP = 5.0  # or the length of the coefficients, if that is more
_IDLE_ROUNDS = 8  # without progress, after which only noise is left
# Rounds of long steps that gain next to nothing per row, after which the loss is a plateau.
_CRAWLING_ROUNDS, _CRAWLING_GAIN = 60, 1e-6
_PROGRESS = 0.9  # a gradient under this share of the shortest so far counts as progress
_CLEAR_OF_NOISE = 1e3  # times the noise, above which a gradient or a gain is surely real
_LOSS_ROUNDING = 1e-12  # relative error of a sum over rows
_DAMPING = 0.01  # share of the curvature's noise that is added to keep it invertible
_NEGLIGIBLE_MOVE = 1e-3  # in any one row's linear predictor
_SEPARATED_MOVE = 0.3  # under separation, each Newton step moves some row's predictor by about 1
_FLAT_SHARE = 1e-4  # of the greatest curvature, under which a direction that still moves is flat
_VOUCHABLE = 1e-6  # a step this short moves few rows far, so it is worth asking whether any

# Whether the Hessian at the first point holds at the second too.
Vouch = Callable[[Floats, Floats], Awaitable[bool]]


@dataclass(frozen=True)
class SearchPlan:
    """What stays fixed during a search: the size of the problem, when to stop, what to spend."""

    rows: int
    weight: float  # of all rows together
    tolerance: float  # on the length of a step
    unit: float = 1.0  # the natural scale of the linear predictor
    max_rounds: int = 500
    rounds_done: int = 0  # before this search, which count against `max_rounds`
    hessians: int = 0  # exact ones that may be asked for
    patience: float = 0.25  # ask for one when a step is longer than this share of the last
    final_hessian: bool = False  # end with an exact Hessian, and look in it for separation
    separated_below: float = -math.inf  # a loss that proves complete separation
    on_round: Callable[[float, float], None] = lambda step, loss: None
    vouch: Vouch | None = None  # which lets a search end rounds earlier


@dataclass(frozen=True)
class Solution:
    beta: Floats
    loss: float
    curvature: Floats  # the exact Hessian if the plan asked for it, else an estimate
    # Under separation, columns that span the directions in which the loss falls for ever.
    unbounded: Floats | None = None


class OutOfHessians(FedglmError):
    def __init__(self) -> None:
        super().__init__(
            "policy",
            "The fit needs more exact Hessians than the disclosure rules allow for its "
            "smallest group. Merge rare levels, or drop the rarest term.",
        )


async def minimise(
    objective: Objective, start: Floats, curvature: Floats, penalty: Penalty, plan: SearchPlan
) -> Solution:
    """`curvature` is a first estimate of the Hessian."""
    here = await objective.evaluate(start, False)
    search = _NewtonSearch(objective, penalty, plan, start, here, curvature)
    for number in range(plan.rounds_done + 1, plan.max_rounds + 1):
        try:
            if solution := await search.round(number):
                return solution
        except np.linalg.LinAlgError:  # a curvature that is singular in spite of the damping
            raise not_converged(number) from None
    raise not_converged(plan.max_rounds)


def not_converged(rounds: int) -> FedglmError:
    return FedglmError(
        "not_converged",
        f"The fit had not converged after {rounds} rounds. Allow more with --max-rounds, drop "
        "terms that nearly repeat others, or add a ridge penalty with --l2.",
    )


@dataclass(frozen=True)
class _Proposal:
    """The step to the minimum of the quadratic model, and what it says of convergence."""

    target: Floats
    step: Floats
    length: float
    violation: float  # the length of the penalised gradient, per unit of weight
    close: bool  # the step is within the tolerance
    stalled: bool  # the gradient is down to its noise, or rounds have stopped helping


@dataclass
class _NewtonSearch:
    """The state that changes from round to round."""

    objective: Objective
    penalty: Penalty
    plan: SearchPlan
    beta: Floats
    here: Evaluation  # at `beta`
    curvature: Floats
    hessians_used: int = 0
    last_length: float = math.inf
    least_violation: float = math.inf
    idle_rounds: int = 0
    crawling_rounds: int = 0

    def __post_init__(self) -> None:
        self._noise = self.objective.noise  # at the start, so that the goal does not move
        self._vouch = self.plan.vouch

    async def round(self, number: int) -> Solution | None:
        if self.here.loss < self.plan.separated_below:
            return self._stop_here(unbounded=self.beta[:, None])
        if self.crawling_rounds >= _CRAWLING_ROUNDS:
            raise not_converged(number)
        proposal = self._propose()
        self.plan.on_round(proposal.length / self.plan.unit, self.here.loss)
        if self._is_stuck(proposal):
            # Only a poor estimate of the curvature can be put right.
            if self._exact or self._spare_hessians <= 0:
                raise not_converged(number)
            await self._restart(self.beta)
            self.idle_rounds = 0
        elif not (self._has_arrived(proposal) or await self._is_vouched_for(proposal)):
            await self._advance(proposal)
        elif self._exact or not self.plan.final_hessian:
            return self._conclude(proposal)
        else:
            await self._seek_final_hessian(proposal)
        return None

    @property
    def _exact(self) -> bool:
        """Whether `curvature` is the Hessian at `beta`."""
        return self.here.hessian is not None

    @property
    def _spare_hessians(self) -> int:
        """How many exact Hessians are left, not counting the final one."""
        return self.plan.hessians - self.hessians_used - self.plan.final_hessian

    @property
    def _loss_noise(self) -> float:
        return self.objective.noise.loss * self.plan.weight + _LOSS_ROUNDING * abs(self.here.loss)

    async def _evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        """The one place that takes an exact Hessian."""
        self.hessians_used += hessian
        return await self.objective.evaluate(beta, hessian)

    def _move(self, beta: Floats, there: Evaluation) -> None:
        if there.hessian is None:
            change = there.gradient - self.here.gradient
            self.curvature = bfgs(self.curvature, beta - self.beta, change)
        else:
            self.curvature = there.hessian
        self.beta, self.here = beta, there

    async def _restart(self, beta: Floats) -> None:
        self._move(beta, await self._evaluate(beta, hessian=True))

    def _propose(self) -> _Proposal:
        plan, gradient = self.plan, self.here.gradient
        damping = np.eye(len(gradient)) * self._noise.curvature * plan.weight * _DAMPING
        target = self.penalty.minimise(self.curvature + damping, gradient, self.beta)
        step = target - self.beta
        length = float(np.linalg.norm(step))
        violation = self.penalty.violation(gradient, self.beta) / plan.weight
        close = length <= plan.tolerance * plan.unit
        stalled = violation <= self._noise.gradient or self.idle_rounds >= _IDLE_ROUNDS
        return _Proposal(target, step, length, violation, close, stalled)

    def _is_stuck(self, proposal: _Proposal) -> bool:
        """A stall is convergence only if the step promises no more than noise could hide."""
        penalty_change = self.penalty.value(proposal.target) - self.penalty.value(self.beta)
        promised = abs(proposal.step @ self.here.gradient + penalty_change)
        return bool(
            proposal.stalled
            and not proposal.close
            and proposal.violation > _CLEAR_OF_NOISE * self._noise.gradient
            and promised > _CLEAR_OF_NOISE * self._loss_noise
        )

    def _has_arrived(self, proposal: _Proposal) -> bool:
        if proposal.stalled or proposal.close:
            return True
        return self._exact and proposal.length <= self._blur(proposal.step)

    async def _is_vouched_for(self, proposal: _Proposal) -> bool:
        """Asked once at most. After a no, only the plan's tolerance ends the search."""
        if not (self._vouch and self._exact and proposal.length <= _VOUCHABLE * self.plan.unit):
            return False
        vouch, self._vouch = self._vouch, None
        return await vouch(self.beta, proposal.target)

    def _blur(self, step: Floats) -> float:
        """The step that noise in the gradient alone would cause, while that is negligible."""
        curvature = step @ self.curvature @ step / (step @ step) / self.plan.weight
        blur = self.objective.noise.gradient / max(float(curvature), np.finfo(float).tiny)
        return blur if self._largest_move(blur) < _NEGLIGIBLE_MOVE else 0.0

    def _largest_move(self, length: float) -> float:
        """The most that a step of this length can change one row's linear predictor."""
        return length * math.sqrt(self.plan.rows) / self.plan.unit

    async def _advance(self, proposal: _Proposal) -> None:
        """Searches along the step. Only the first trial may carry a Hessian."""
        hessian = self._wants_hessian(proposal) and self._spare_hessians > 0

        async def trial(beta: Floats) -> Evaluation:
            nonlocal hessian
            asked, hessian = hessian, False
            return await self._evaluate(beta, asked)

        longest = max(_LONGEST_STEP * self.plan.unit, float(np.linalg.norm(self.beta)))
        found = await line_search(
            trial, self.penalty, self.beta, self.here, proposal.step, longest, self._loss_noise
        )
        if found is None:
            self.idle_rounds = _IDLE_ROUNDS
            return
        beta, there = found
        before = self.here.loss + self.penalty.value(self.beta)
        fall = before - there.loss - self.penalty.value(beta)
        progress = proposal.violation < _PROGRESS * self.least_violation or fall > self._loss_noise
        self.idle_rounds = 0 if progress else self.idle_rounds + 1
        if proposal.length > self.plan.unit:
            self.crawling_rounds += fall < _CRAWLING_GAIN * self.plan.weight * self.plan.unit**2
        self.least_violation = min(self.least_violation, proposal.violation)
        self.last_length = proposal.length
        self._move(beta, there)

    def _wants_hessian(self, proposal: _Proposal) -> bool:
        """When steps shrink too slowly, or when the next point is likely to be the last."""
        plan, shrinkage = self.plan, proposal.length / self.last_length
        enough = max(plan.tolerance, _VOUCHABLE) if self._vouch else plan.tolerance
        nearly_there = 0 < proposal.length * shrinkage <= enough * plan.unit
        return shrinkage >= plan.patience or (plan.final_hessian and nearly_there)

    async def _seek_final_hessian(self, proposal: _Proposal) -> None:
        if self._spare_hessians < 0:
            raise OutOfHessians
        if self._spare_hessians == 0 and not proposal.stalled:
            # An estimated curvature can make a step look short, so the very last Hessian waits
            # until the gradient itself is down to the noise.
            await self._advance(proposal)
            return
        await self._restart(proposal.target if proposal.close else self.beta)
        self.last_length = math.inf
        if proposal.stalled:
            self.idle_rounds = _IDLE_ROUNDS  # fresh noise must not undo a stall

    def _conclude(self, proposal: _Proposal) -> Solution:
        """Takes the last step unseen, unless it is the guess of a search that has stalled."""
        if self.plan.final_hessian and (flat := self._flat_directions(proposal)) is not None:
            return self._stop_here(unbounded=flat)
        if proposal.stalled and not self._exact and not proposal.close:
            return self._stop_here()
        step = proposal.step
        loss = self.here.loss + step @ (self.here.gradient + self.curvature @ step / 2)
        return Solution(proposal.target, float(loss), self.curvature)

    def _stop_here(self, unbounded: Floats | None = None) -> Solution:
        return Solution(self.beta, self.here.loss, self.curvature, unbounded)

    def _flat_directions(self, proposal: _Proposal) -> Floats | None:
        """Directions with no curvature to speak of, at a point where the gradient has vanished.

        Under separation, gradient and curvature fade together, so Newton's step still moves the
        separated rows by about 1. Large linear predictors alone leave curvature in every direction.
        """
        noise, hessian = self.objective.noise, self.curvature / self.plan.weight
        # Under this curvature, noise in the gradient alone would move a row as separation does.
        floor = max(noise.curvature, 3 * self._largest_move(noise.gradient))
        moving = proposal.stalled and self._largest_move(proposal.length) > _SEPARATED_MOVE
        least, greatest = np.linalg.eigvalsh(hessian)[[0, -1]]
        if least > floor and not (moving and least < _FLAT_SHARE * greatest):
            return None
        curvatures, directions = np.linalg.eigh(hessian)
        as_flat = curvatures <= 10 * max(floor, curvatures[0])  # to within an order of magnitude
        return np.asarray(directions[:, as_flat], np.float64)


def bfgs(curvature: Floats, moved: Floats, change: Floats) -> Floats:
    """The curvature, corrected to agree with the `change` of the gradient over `moved`."""
    expected = curvature @ moved
    seen, predicted = change @ moved, expected @ moved
    # A change that is mostly rounding points anywhere. It shows as a curvature that has all but
    # vanished along the move, or as one far above that of all directions together.
    vanished = not 0 < predicted < 1e8 * seen
    if vanished or not change @ change < 1e3 * seen * np.trace(curvature):
        return curvature
    return curvature + np.outer(change, change / seen) - np.outer(expected, expected / predicted)
