"""newton: the site gives masked gradients and Hessians at the points that it is sent."""

from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.tasks.horizontal.steps import answer_until, prepared
from fedglm.site_agent.tasks.session import SiteSession


async def run(session: SiteSession, model: Model) -> None:
    async with prepared(session, model) as answers:
        await answer_until(session, answers, "result")
