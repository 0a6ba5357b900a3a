"""One attempt at an approved job, from the key exchange to the site's stored share."""

import asyncio

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.checking import model_and_method
from fedglm.common.protocol.methods import method_module
from fedglm.common.releases import Release, Stage
from fedglm.common.study.pinned import study_terms
from fedglm.protos.job_pb2 import Job
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.models import save_model
from fedglm.site_agent.control.requests import Requests
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.tasks.describe import describe
from fedglm.site_agent.tasks.plan import run_plan
from fedglm.site_agent.tasks.score import score
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.standardise import standardise
from fedglm.site_agent.tasks.tabulation.survival import survival
from fedglm.site_agent.tasks.tabulation.table1 import table1
from fedglm.site_agent.tasks.validate import validate


async def run(job: Job, gate: Gate, context: Context) -> None:
    await _perform(await SiteSession.open(job, gate, context))


async def _perform(session: SiteSession) -> None:
    try:
        await _run_task(session)
    except FedglmError as error:
        # That some row's value is out of range tells as much of a chosen person as a hold does.
        is_cleared = session.gate.permit.stage >= Stage.CLEARED
        if error.reason == "bad_data" and is_cleared and session.rules.hold_jobs:
            requests = Requests(session.context.directory)
            await asyncio.to_thread(requests.count_failure, session.job)
        raise


async def _run_task(session: SiteSession) -> None:
    job, gate = session.job, session.gate
    if job.HasField("describe"):
        await describe(session)
    elif job.HasField("table1"):
        await table1(session)
    elif job.HasField("survival"):
        await survival(session)
    elif job.HasField("score"):
        await score(session)
    elif job.HasField("plan"):
        await run_plan(session, _perform)
    elif job.HasField("fit"):
        await _fit(session)
    else:
        await validate(session, (await _checked(session))[0])
    session.table.check_unchanged()
    await gate.release(Release.DONE)


async def _checked(session: SiteSession) -> tuple[Model, str]:
    return await asyncio.to_thread(model_and_method, session.job, session.plan, session.hellos)


async def _fit(session: SiteSession) -> None:
    model, method = await _checked(session)
    await method_module(__package__, method, session.vertical).run(session, model)

    share = await session.gate.receive("result", FitResult)
    if session.job.fit.exposure:
        await standardise(session, model, share)
    session.table.check_unchanged()
    share.job_id, share.study = session.job.id, session.context.study.name
    share.terms.CopyFrom(study_terms(session.hellos, session.plan.columns))
    await asyncio.to_thread(save_model, session.context.directory, share)
