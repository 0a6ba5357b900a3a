"""admm: the site keeps its own estimate, and gives a masked update of it each round.

common/horizontal/admm.py has the mathematics.
"""

import asyncio

import numpy as np

from fedglm.common.arrays import Floats, pack
from fedglm.common.horizontal.admm import MEMORY, Tie, cushion, from_wire, to_wire
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import AdmmRound, AdmmStart
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.tasks.horizontal.answers import Answers
from fedglm.site_agent.tasks.horizontal.local_update import LocalUpdate
from fedglm.site_agent.tasks.horizontal.steps import answer_until, prepared
from fedglm.site_agent.tasks.session import SiteSession


async def run(session: SiteSession, model: Model) -> None:
    async with prepared(session, model) as answers:
        if not model.firth:  # which goes by sums alone
            await answer_until(session, answers, "admm_start")
            await _iterate(session, answers, await session.gate.receive("admm_start", AdmmStart))
        await answer_until(session, answers, "result")


async def _iterate(session: SiteSession, answers: Answers, start: AdmmStart) -> None:
    gate, diagonal = session.gate, start.diagonal
    columns = np.array(start.columns, np.int64)
    z = matched_at = np.array(start.beta)[columns]
    local = await asyncio.to_thread(LocalUpdate, answers.shard, columns, z)
    own = to_wire(start.curvature * await local.cross_products(), diagonal)
    pooled = await gate.receive_array("pooled_curvature", np.float64, len(own))
    tie = Tie(z, cushion(from_wire(pooled, diagonal)) / len(session.sites))
    await asyncio.to_thread(tie.match, from_wire(own, diagonal), z)

    updates: list[Floats] = []
    residuals: list[Floats] = []
    while (label := await gate.next_label()) in ("consensus", "refresh"):
        message = await gate.receive(label, AdmmRound)
        z, kept = np.array(message.consensus), len(message.mixture)
        if len(z) != len(columns) or kept > min(len(updates), MEMORY - 1):
            raise gate.malformed("its consensus does not fit this site's updates")
        updates, residuals = updates[len(updates) - kept :], residuals[len(updates) - kept :]
        if kept:
            tie.v = np.array(message.mixture) @ updates
        if label == "refresh":
            here = await local.loss(z, hessian=True)
            assert here.hessian is not None
            await gate.release(Release.CURVATURE, pack(here.hessian))
            await asyncio.to_thread(tie.match, here.hessian, z)
            tie.restrain(here.gradient, z, z - matched_at)
            updates, residuals, matched_at = [], [], z

        residuals.append(await local.solve(tie.coefficient, tie.anchor(z)) - z)
        tie.advance(residuals[-1])
        updates.append(tie.v)
        # The last of these is the site's part of the squared primal residual.
        products = np.array(residuals) @ (tie.coefficient @ residuals[-1])
        await gate.release(Release.UPDATE, np.append(tie.coefficient @ tie.v, products))
