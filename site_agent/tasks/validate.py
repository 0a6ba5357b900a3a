"""evaluate and leave_site_out, at a site: it answers queries, as in a fit."""

from fedglm.common.releases import Release
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.tasks.horizontal.steps import answer_until, prepared
from fedglm.site_agent.tasks.session import SiteSession


async def validate(session: SiteSession, model: Model) -> None:
    async with prepared(session, model) as answers:
        await answer_until(session, answers, Release.READY)
    await session.gate.receive_bytes(Release.READY, 0)
