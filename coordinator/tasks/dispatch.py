"""One attempt at a job, from the sites' hellos to its outcome."""

import asyncio
from collections.abc import Callable, Mapping

from fedglm.common.disclosure.publishing import publish
from fedglm.common.errors import FedglmError
from fedglm.common.model.ownership import BETWEEN_OWNERS
from fedglm.common.protocol.handshake import check_request, choose_method
from fedglm.common.protocol.link import Link
from fedglm.common.protocol.methods import method_module
from fedglm.common.protocol.offered import expand_offered
from fedglm.common.protocol.rules import governing
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.describe import describe
from fedglm.coordinator.tasks.score import score
from fedglm.coordinator.tasks.session import Reserve, Session
from fedglm.protos.job_pb2 import Job
from fedglm.protos.result_pb2 import FitResult, Outcome, SiteRows


async def _unlimited(size: int) -> None:
    pass


async def run(
    job: Job,
    links: Mapping[str, Link],
    progress: Callable[[str], None],
    reserve: Reserve = _unlimited,
) -> Outcome:
    session = await Session.open(job, links, progress, reserve)
    if job.HasField("describe"):
        outcome = Outcome(description=await describe(session))
        outcome.description.held.extend(session.held)
    elif job.HasField("score"):
        outcome = Outcome(scored=await score(session))
    else:
        outcome = Outcome(fit=await _fit(session))
    await session.sites.wait_for(Release.DONE)
    if outcome.HasField("fit"):
        outcome.fit.traffic.extend(session.sites.traffic())
    return outcome


async def _fit(session: Session) -> FitResult:
    job, request = session.job, session.job.fit
    model = await asyncio.to_thread(
        expand_offered, request.model, session.plan.columns, session.sites.names
    )
    method = choose_method(request, model, session.hellos, session.plan.columns)
    check_request(request, model, governing(method, session.rules))
    if request.max_bytes:
        raise FedglmError("unsupported", "A budget of bytes applies only to the method 'peer'.")
    result: FitResult = await method_module(__package__, method, session.vertical).run(
        session, model
    )

    result.job_id, result.study, result.method = job.id, job.study, method
    result.terms.CopyFrom(session.terms)
    result.partition = "vertical" if session.vertical else "horizontal"
    result.seconds.load, result.seconds.link = session.seconds.load, session.seconds.link
    result.held.extend(session.held)
    await asyncio.to_thread(publish, result, session.rules, session.smallest_group)
    await session.sites.each(lambda name, link: link.send("result", _share_of(name, result)))
    return result


def _share_of(site: str, result: FitResult) -> FitResult:
    """A horizontal site gets every coefficient, and a vertical one those of its own columns."""
    return FitResult(
        partition=result.partition,
        method=result.method,
        layout=result.layout,
        converged=result.converged,
        n=result.n,
        coefficients=[
            each for each in result.coefficients if {"", site} & {*each.site.split(BETWEEN_OWNERS)}
        ],
        sites=[each if each.site == site else SiteRows(site=each.site) for each in result.sites],
    )
