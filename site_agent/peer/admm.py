"""Decentralised ADMM, with a consensus on each link of the graph.

For its link to j, site i holds a vector v_ij: the link's consensus (v_ij + v_ji) / 2 plus its own
scaled multiplier. With a coefficient P_ij that is matched to the curvature at both ends, a round is

    x_i   = argmin loss_i(x) + penalty(x) / m + sum over j of (x - v_ji)' P_ij (x - v_ji) / 2
    v_ij += RELAXATION * (x_i - (v_ij + v_ji) / 2)

and then i sends v_ij to j.
"""

import math

import numpy as np

from fedglm.common.arrays import Floats, pack, unpack
from fedglm.common.fitting.estimation import Start
from fedglm.common.fitting.penalty import Penalty
from fedglm.common.horizontal.admm import cushion
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.releases import Release
from fedglm.site_agent.peer.graph import Graph
from fedglm.site_agent.peer.mixing import MEMORY, Cycle, RidingSum
from fedglm.site_agent.peer.network import Network
from fedglm.site_agent.tasks.horizontal.local_update import LocalUpdate

RELAXATION = 1.7
# Of the residual, as a change in a typical row's linear predictor. It is read some rounds late,
# and the solver then confirms the minimum to a tolerance of its own.
_TOLERANCE = 1e-6
_STALE = 0.15  # a change in the linear predictor after which curvature is matched afresh
_FIRST_REFRESH = 4  # the round; later ones come between cycles
_MOST_REFRESHES = 4


def patience(graph: Graph) -> int:
    """Only separation keeps ADMM going for more rounds, and the solver is what can tell."""
    return 100 + 40 * graph.diameter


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
        estimation, sites = fit.estimation, len(network.graph.sites)
        self._columns = columns = np.flatnonzero(estimation.estimable)
        whole = estimation.penalty
        self._penalty = Penalty(whole.l2[columns] / sites, whole.l1[columns] / sites)
        self._row_curvature = estimation.family.curvature(estimation.moments.outcome_mean)
        self._others = network.graph.neighbours[network.name]
        self._multiple = 2 / math.sqrt(1 - network.graph.slowness**2)
        # For each link, this site's v and then the neighbour's.
        self._state: Floats = np.tile(local.estimate, (2, len(self._others), 1))
        self._matched_at = local.estimate
        self._curvature = self._coefficients = np.empty(0)

    @property
    def estimate(self) -> Floats:
        """This site's own, with zeros for aliased columns."""
        beta = np.zeros(self._fit.pool.columns)
        beta[self._columns] = self._local.estimate
        return beta

    async def run(self) -> None:
        fit, network, estimation = self._fit, self._network, self._fit.estimation
        unit = estimation.settings.unit * math.sqrt(self._row_curvature * estimation.moments.weight)
        refreshes = min(_MOST_REFRESHES, fit.spare_hessians)
        refreshes = 0 if estimation.family.constant_curvature else refreshes
        sums = RidingSum(network.name, network.graph, 2 + MEMORY)
        cycle, lowest = Cycle(sums.lag), math.inf
        await self._match(Release.START, self._row_curvature * await self._local.cross_products())

        allowed = estimation.settings.max_rounds - len(estimation.history)
        for number in range(1, min(patience(network.graph), allowed) + 1):
            residual, moved = np.sqrt(np.abs(await self._round(sums, cycle))) / unit
            # Until the first total arrives, nothing says that the sites are any closer.
            latest = estimation.history[-1].residual
            estimation.record(float(residual) if number > sums.lag else latest)
            if number > sums.lag and residual <= (fit.request.tolerance or _TOLERANCE):
                break
            # Plain rounds converge from anywhere, so mixing goes on only while it does good.
            if cycle.complete and cycle.first_residual < lowest:
                self._state, lowest = cycle.mixture(), cycle.first_residual
            if refreshes > 0 and (number == _FIRST_REFRESH or (cycle.complete and moved > _STALE)):
                await self._refresh()
                cycle, lowest, refreshes = Cycle(sums.lag), math.inf, refreshes - 1
            elif cycle.complete:
                cycle = Cycle(sums.lag)

    async def consensus(self) -> Start:
        """The mean of the sites' estimates, and the sum of the curvatures already given."""
        size, sites = len(self._columns), len(self._network.graph.sites)
        own = np.append(self._local.estimate / sites, pack(self._curvature))
        (total,) = await self._network.totals([(Release.CONSENSUS, own)])
        beta, curvature = self.estimate, np.zeros_like(self._fit.null_model.curvature)
        beta[self._columns] = total[:size]
        curvature[np.ix_(self._columns, self._columns)] = unpack(total[size:])
        return Start(beta, curvature)

    async def _round(self, sums: RidingSum, cycle: Cycle) -> Floats:
        """Returns two late totals: the squares of the residual, and of the move since matching."""
        own, theirs = self._state
        coefficient = self._coefficients.sum(axis=0)
        anchor = np.linalg.solve(coefficient, _each(self._coefficients, theirs).sum(axis=0))
        estimate = await self._local.solve(coefficient, anchor, self._penalty)
        residual = estimate - (own + theirs) / 2
        own = own + RELAXATION * residual

        weighted, move = _each(self._coefficients, residual), estimate - self._matched_at
        squares = [np.vdot(residual, weighted), move @ self._curvature @ move]
        riders = sums.outgoing(np.append(squares, cycle.products(residual, weighted)))
        messages = {
            other: np.append(vector, riders.get(other, ()))
            for other, vector in zip(self._others, own, strict=True)
        }
        size = len(estimate)
        received = await self._network.exchange(Release.UPDATE, size, messages, sums.size)
        self._state = np.array([own, [received[other][:size] for other in self._others]])
        totals = sums.incoming({other: received[other][size:] for other in riders})
        cycle.add(self._state, totals[2:])
        return totals[:2]

    async def _refresh(self) -> None:
        """Each link keeps its consensus and its multiplier."""
        self._fit.pool.hessians -= 1
        consensus = self._state.mean(axis=0)
        multipliers = _each(self._coefficients, self._state[0] - consensus)
        self._matched_at = self._local.estimate
        await self._match(Release.CURVATURE, await self._local.hessian(self._matched_at))
        scaled = np.linalg.solve(self._coefficients, multipliers[..., None])[..., 0]
        self._state = np.array([consensus + scaled, consensus - scaled])

    async def _match(self, kind: Release, curvature: Floats) -> None:
        """Each end shares its curvature among its links, and a link takes the mean of its two."""
        graph, packed = self._network.graph, pack(curvature)
        messages = dict.fromkeys(self._others, packed)
        received = await self._network.exchange(kind, len(packed), messages)
        pooled = self._fit.null_model.curvature[np.ix_(self._columns, self._columns)]
        added = np.diag(self._penalty.l2) + cushion(pooled) / len(graph.sites)
        own = (curvature + added) / len(self._others)
        theirs = [(unpack(received[j]) + added) / len(graph.neighbours[j]) for j in self._others]
        self._curvature = curvature
        self._coefficients = self._multiple * (own + np.array(theirs)) / 2


def _each(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]
