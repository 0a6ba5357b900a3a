"""One attempt at a job, from the sites' hellos to its outcome."""

import asyncio
from collections.abc import Callable, Mapping

from fedglm.common.disclosure.publishing import publish, publish_validation
from fedglm.common.disclosure.traffic import published_traffic
from fedglm.common.horizontal.own_fits import check_by_site
from fedglm.common.model.ownership import BETWEEN_OWNERS
from fedglm.common.protocol.agreement import holders, require_everywhere
from fedglm.common.protocol.checking import model_and_method
from fedglm.common.protocol.link import Link
from fedglm.common.protocol.methods import method_module
from fedglm.common.protocol.validating import model_in
from fedglm.common.releases import Release
from fedglm.common.tabulation.row_models import curve_model, table_model
from fedglm.coordinator.tasks.describe import describe
from fedglm.coordinator.tasks.plan import run_plan
from fedglm.coordinator.tasks.score import score
from fedglm.coordinator.tasks.session import Reserve, Session
from fedglm.coordinator.tasks.standardise import standardise
from fedglm.coordinator.tasks.tabulation.survival import survival
from fedglm.coordinator.tasks.tabulation.table1 import table1
from fedglm.coordinator.tasks.validate import validate
from fedglm.protos.job_pb2 import Job
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import FitResult, Outcome, SiteRows


async def run(
    job: Job, links: Mapping[str, Link], progress: Callable[[str], None], reserve: Reserve
) -> Outcome:
    return await _perform(await Session.open(job, links, progress, reserve))


async def _perform(session: Session) -> Outcome:
    job = session.job
    if job.HasField("describe"):
        outcome = Outcome(description=await describe(session))
        outcome.description.held.extend(session.held)
    elif job.HasField("table1"):
        outcome = Outcome(table1=await table1(session))
    elif job.HasField("survival"):
        outcome = Outcome(survival=await survival(session))
    elif job.HasField("score"):
        outcome = Outcome(scored=await score(session))
    elif job.HasField("plan"):
        outcome = Outcome(plan=await run_plan(session, _perform, _check_item))
    elif job.fit.exposure:
        outcome = Outcome(standardised=await standardise(session, await _fit(session)))
    elif job.HasField("fit"):
        outcome = Outcome(fit=await _fit(session))
    else:
        model, _ = await asyncio.to_thread(_checked, session)
        outcome = Outcome(validated=await validate(session, model))
    await session.sites.wait_for(Release.DONE)
    if outcome.HasField("fit"):
        sent = session.sites.traffic()
        outcome.fit.traffic.extend(published_traffic(sent, session.rules, session.vertical))
    return outcome


def _checked(session: Session) -> tuple[Model, str]:
    model, method = model_and_method(session.job, session.plan, session.hellos)
    check_by_site(session.job.fit, method, in_plan=bool(session.item))
    return model, method


def _check_item(session: Session) -> None:
    if session.job.HasField("table1"):
        table_model(session.job.table1, session.plan, session.hellos)
    elif session.job.HasField("survival"):
        curve_model(session.job.survival.model, session.plan, session.hellos)
    elif model_in(session.job) is not None:
        (model, method), names = _checked(session), session.sites.names
        method_module(__package__, method, session.vertical)
        if not session.vertical:
            require_everywhere(holders(model, session.plan.columns, names), names)


async def _fit(session: Session) -> FitResult:
    job, (model, method) = session.job, await asyncio.to_thread(_checked, session)
    module = method_module(__package__, method, session.vertical)
    result: FitResult = await module.run(session, model)

    result.job_id, result.study, result.method = job.id, job.study, method
    result.terms.CopyFrom(session.terms)
    result.partition = "vertical" if session.vertical else "horizontal"
    result.seconds.load, result.seconds.link = session.seconds.load, session.seconds.link
    result.held.extend(session.held)
    await asyncio.to_thread(publish, result, session.rules, session.smallest_group)
    result.by_site.extend(session.own_fits)  # which each site has rounded
    await session.sites.each(lambda name, link: link.send("result", _share_of(name, result)))
    if session.validating:
        result.validation.CopyFrom(await session.validating())
        publish_validation(result, session.rules)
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
