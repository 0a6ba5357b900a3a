"""admm: the site keeps its own estimate, and gives a masked update of it each round.

common/horizontal/admm.py has the mathematics.
"""

import asyncio

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.horizontal.admm import MEMORY, RELAXATION, cushion, from_wire, to_wire
from fedglm.protos.attempt_pb2 import AdmmRound, AdmmStart
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.tasks.horizontal.answers import Answers
from fedglm.site_agent.tasks.horizontal.local_update import LocalUpdate
from fedglm.site_agent.tasks.horizontal.steps import answer_until, prepared
from fedglm.site_agent.tasks.session import Session


async def run(session: Session, model: Model) -> None:
    async with prepared(session, model) as answers:
        await answer_until(session, answers, "admm_start")
        answers.require_verdict("admm_start")
        await _iterate(session, answers, await session.link.receive("admm_start", AdmmStart))
        await answer_until(session, answers, "result")


async def _iterate(session: Session, answers: Answers, start: AdmmStart) -> None:
    link, diagonal = session.link, start.diagonal
    columns = np.array(start.columns, np.int64)
    v = answers.vector(start.point.beta)[columns]
    scaling = answers.scaling(start.point)
    local = await asyncio.to_thread(LocalUpdate, answers.shard, scaling, columns, v)

    async def matched(own: Floats) -> Floats:
        pooled = await link.receive_array("pooled_curvature", np.float64, len(own))
        return from_wire(own, diagonal) + cushion(from_wire(pooled, diagonal)) / len(session.sites)

    coefficient = await matched(to_wire(start.curvature * await local.cross_products(), diagonal))
    updates: list[Floats] = []
    residuals: list[Floats] = []
    while (label := await link.next_label()) in ("consensus", "refresh"):
        message = await link.receive(label, AdmmRound)
        z, kept = np.array(message.consensus), len(message.mixture)
        if len(z) != len(v) or kept > min(len(updates), MEMORY - 1):
            raise link.malformed("its consensus does not fit this site's updates")
        updates, residuals = updates[len(updates) - kept :], residuals[len(updates) - kept :]
        if kept:
            v = np.array(message.mixture) @ updates

        if label == "refresh":
            answers.spend_hessian()
            multiplier = coefficient @ (v - z)
            own = to_wire(await local.hessian(z), diagonal)
            await session.send_masked("curvature", own)
            coefficient = await matched(own)
            v = z + np.linalg.solve(coefficient, multiplier)
            continue

        residuals.append(await local.solve(coefficient, 2 * z - v) - z)
        updates.append(v + RELAXATION * residuals[-1])
        # The last of these is the site's part of the squared primal residual.
        products = np.array(residuals) @ (coefficient @ residuals[-1])
        await session.send_masked("update", np.append(coefficient @ updates[-1], products))
