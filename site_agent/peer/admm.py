"""Decentralised ADMM, with a consensus on each link of the spanning tree.

A site is to its children what the coordinator of `admm` is to all sites, and to its parent what one
of those sites is: see common/horizontal/admm.py. With z its parent's estimate, its turn is

    x = argmin loss(x) + |x - (2 z - v)|^2 in P / 2 + sum over children c of |x - v_c|^2 in P_c / 2

and then it advances v, sends v to its parent and sends x to its children. The root has the penalty
in place of a parent. Odd and even depths take turns, and each turn is a round.

P is matched to the curvature of the site's whole branch, so v tells the parent where the branch
would go by itself. With a quadratic loss, one sweep up the tree then gives the root the answer.
"""

import math

import numpy as np

from fedglm.common.arrays import Floats, pack, unpack
from fedglm.common.fitting.estimation import Start
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.horizontal.admm import STALE, Tie, cushion
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.releases import Release
from fedglm.site_agent.peer.graph import Graph
from fedglm.site_agent.peer.network import Network
from fedglm.site_agent.tasks.horizontal.local_update import LocalUpdate

# Of the root's step, as a change in a typical row's linear predictor. The solver then confirms
# the minimum to a tolerance of its own.
_TOLERANCE = 1e-6
_MOST_HESSIANS = 4


def patience(graph: Graph) -> int:
    """Under separation, or with no Hessians to spare, ADMM crawls and the solver does better."""
    return 12 * (graph.height + 1)


async def first_step(fit: HorizontalFit) -> Floats:
    """Newton's step from the null model, whose sums every site already has, if it does good."""
    estimation, null = fit.estimation, fit.null_model
    kept, penalty = estimation.estimable, estimation.penalty
    here = await fit.loss.evaluate(null.beta, hessian=False)
    curvature, beta = null.curvature[np.ix_(kept, kept)], null.beta.copy()
    beta[kept] = Penalty(penalty.l2[kept], penalty.l1[kept]).minimise(
        curvature + cushion(curvature), here.gradient[kept], beta[kept]
    )
    there = await fit.loss.evaluate(beta, hessian=False)
    estimation.record(float(np.linalg.norm(beta - null.beta)) / estimation.settings.unit, here.loss)
    return beta if there.loss + penalty.value(beta) < here.loss else null.beta


class Admm:
    def __init__(self, network: Network, fit: HorizontalFit, local: LocalUpdate) -> None:
        self._network, self._fit, self._local = network, fit, local
        estimation, graph = fit.estimation, network.graph
        self._columns = columns = np.flatnonzero(estimation.estimable)
        self._block = np.ix_(columns, columns)
        self._depth = graph.depths[network.name]
        added = cushion(fit.null_model.curvature[self._block]) / len(graph.sites)
        self._tie = Tie(local.estimate, added)
        self._consensus = local.estimate  # the parent's latest estimate
        self._updates: list[Floats] = []  # each child's v
        self._coefficients: list[Floats] = []  # and its P
        self._matched_by = Release.START  # or CURVATURE, once an exact Hessian has been taken
        # The root's steps, by the round in which it took them. They ride down with the estimates.
        self._steps: dict[int, float] = {}
        self._has_converged = False

    @property
    def estimate(self) -> Floats:
        """This site's own, with zeros for aliased columns."""
        return self._with_aliased(self._local.estimate)

    async def run(self) -> None:
        fit, estimation, height = self._fit, self._fit.estimation, self._network.graph.height
        spare = 0 if estimation.family.constant_curvature else fit.spare_hessians
        spare = min(spare, _MOST_HESSIANS)
        if spare > 2:  # fewer are better spent nearer the answer
            spare -= self._spend_hessian()
        matched_in, moved, step = 0, 0.0, estimation.history[-1].residual

        allowed = estimation.settings.max_rounds - len(estimation.history)
        for number in range(min(patience(self._network.graph), allowed)):
            await self._round(number, matching=height - (number - matched_in))
            # Every site acts on a step of the root in the round when the deepest hears of it.
            taken_in = number - height + 1
            is_news = taken_in >= height and taken_in in self._steps
            estimation.record(step := self._steps[taken_in] if is_news else step)
            if not is_news:
                continue
            if step <= (fit.request.tolerance or _TOLERANCE):
                self._has_converged = True
                break
            moved += step
            if spare > 0 and moved > STALE and taken_in >= matched_in + height:
                spare -= self._spend_hessian()
                matched_in, moved = number + 1, 0.0

    async def consensus(self) -> Start:
        """The root's estimate, and its curvature added to that of its branches."""
        network, estimate = self._network, self._local.estimate
        curvature = self._tie.coefficient if self._depth else await self._branch_curvature(estimate)
        beta = await network.from_root(Release.CONSENSUS, estimate)
        whole = np.zeros_like(self._fit.null_model.curvature)
        whole[self._block] = unpack(await network.from_root(self._matched_by, pack(curvature)))
        end = Start(self._with_aliased(beta), whole)
        return end if self._has_converged else await self._fit.unless_astray(end)

    def _spend_hessian(self) -> int:
        self._fit.pool.hessians -= 1
        self._matched_by = Release.CURVATURE
        return 1

    async def _round(self, number: int, matching: int) -> None:
        """Sites at depth `matching` take a new P. So matrices rise a link a round, as v does."""
        network, tie, height = self._network, self._tie, self._network.graph.height
        # The deepest sites begin, and each of the others once its children have.
        depths = range(height - number, height + 1, 2)
        if self._depth in depths and not self._depth:
            self._steps[number] = await self._lead()
        elif self._depth in depths:
            if self._depth == matching:
                tie.match(await self._branch_curvature(self._consensus), self._consensus)
            await self._follow()

        packed = pack(tie.coefficient)
        if matrices := await network.to_parents(self._matched_by, [matching], packed):
            self._coefficients = list(map(unpack, matrices))
        self._updates = await network.to_parents(Release.UPDATE, depths, tie.v) or self._updates
        own = np.append(self._local.estimate, self._steps.get(number - self._depth, 0.0))
        if (heard := await network.to_children(Release.UPDATE, depths, own)) is not None:
            self._consensus, self._steps[number - self._depth + 1] = heard[:-1], float(heard[-1])

    async def _lead(self) -> float:
        """The root's turn. Returns the size of its step."""
        estimation, last = self._fit.estimation, self._local.estimate
        whole, columns = estimation.penalty, self._columns
        penalty = Penalty(whole.l2[columns], whole.l1[columns])
        step = await self._solve(self._coefficients, self._updates, penalty) - last
        size = math.sqrt(abs(step @ estimation.moments.gram[self._block] @ step))
        return size / estimation.settings.unit

    async def _follow(self) -> None:
        tie, z = self._tie, self._consensus
        coefficients = [tie.coefficient, *self._coefficients]
        tie.advance(await self._solve(coefficients, [tie.anchor(z), *self._updates]) - z)

    async def _solve(
        self, coefficients: list[Floats], anchors: list[Floats], penalty: Penalty | None = None
    ) -> Floats:
        """Several quadratic terms add up to one."""
        total = np.sum(coefficients, axis=0)
        pull = np.sum(list(map(np.matmul, coefficients, anchors)), axis=0)
        return await self._local.solve(total, np.linalg.solve(total, pull), penalty)

    async def _branch_curvature(self, at: Floats) -> Floats:
        estimation = self._fit.estimation
        if self._matched_by == Release.CURVATURE:
            own = await self._local.hessian(at)
        else:
            at_null = estimation.family.curvature(estimation.moments.outcome_mean)
            own = at_null * await self._local.cross_products()
        return sum(self._coefficients, own)

    def _with_aliased(self, estimate: Floats) -> Floats:
        beta = np.zeros(self._fit.pool.columns)
        beta[self._columns] = estimate
        return beta
