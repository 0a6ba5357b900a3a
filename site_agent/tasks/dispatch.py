"""One attempt at an approved job, from the key exchange to the site's stored share."""

import asyncio

from fedglm.common.protocol.handshake import (
    check_request,
    choose_method,
    is_vertical,
)
from fedglm.common.protocol.methods import method_module
from fedglm.common.protocol.offered import expand_offered
from fedglm.common.protocol.rules import governing
from fedglm.common.releases import Release
from fedglm.common.study.terms import study_terms
from fedglm.protos.job_pb2 import Job
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.models import save_model
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.tasks.describe import describe
from fedglm.site_agent.tasks.score import score
from fedglm.site_agent.tasks.session import Session


async def run(job: Job, gate: Gate, context: Context) -> None:
    session = await Session.open(job, gate, context)
    if job.HasField("describe"):
        await describe(session)
    elif job.HasField("score"):
        await score(session)
    else:
        await _fit(session)
    session.table.check_unchanged()
    await gate.release(Release.DONE)


async def _fit(session: Session) -> None:
    # The site works out the model and the method from the signed job for itself.
    request = session.job.fit
    model = await asyncio.to_thread(
        expand_offered, request.model, session.plan.columns, session.sites
    )
    method = choose_method(request, model, session.hellos, session.plan.columns)
    check_request(request, model, governing(method, session.rules))
    await method_module(__package__, method, is_vertical(session.hellos)).run(session, model)

    share = await session.gate.receive("result", FitResult)
    session.table.check_unchanged()
    share.job_id, share.study = session.job.id, session.context.study.name
    share.terms.CopyFrom(study_terms(session.hellos, session.plan.columns))
    await asyncio.to_thread(save_model, session.context.directory, share)
