"""A plan, at the coordinator. Each item has its own lane of every link, and may fail alone."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from fedglm.common.concurrency import all_of
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.link import Lanes
from fedglm.common.protocol.plans import Rendezvous, ends_one_item, item_jobs
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.shared_judge import judge_together
from fedglm.coordinator.tasks.sites import Sites
from fedglm.protos.job_pb2 import Failure
from fedglm.protos.result_pb2 import Outcome, PlanResult, Seconds

Perform = Callable[[Session], Awaitable[Outcome]]
_SITES_A_RESERVATION = 8  # so many sites' unread sums take as much memory as the fit


async def run_plan(
    session: Session, perform: Perform, check: Callable[[Session], object]
) -> PlanResult:
    """`check` raises for an item's own faults, which are looked for before any site starts."""
    jobs, plan = item_jobs(session.job), session.job.plan
    for name, job in jobs.items():
        try:
            await asyncio.to_thread(check, replace(session, job=job))
        except FedglmError as error:
            raise FedglmError(error.reason, f"{name}: {error.message}", error.site) from None
    await session.start_sites()

    lanes = {site: Lanes(link, 1 + len(jobs)) for site, link in session.sites.links.items()}
    whole, *own_sites = (
        Sites({site: each.links[lane] for site, each in lanes.items()})
        for lane in range(1 + len(jobs))
    )
    meeting = None if session.vertical else Rendezvous(list(jobs))
    joint, needs = replace(session, sites=whole), dict[str, int]()
    result = PlanResult(job_id=session.job.id, study=session.job.study, title=plan.title)
    ended: list[str] = []

    async def note_need(name: str, size: int) -> None:
        needs[name] = size * (1 + len(lanes) // _SITES_A_RESERVATION)

    async def run_item(index: int) -> None:
        entry = result.items[index]
        name = entry.item.name
        own = replace(session, job=jobs[name], sites=own_sites[index], seconds=Seconds(), held=[])
        own.item, own.meeting, own.progress = name, meeting, lambda line: None
        own.reserve = partial(note_need, name) if meeting else session.reserve
        try:
            entry.outcome.CopyFrom(await perform(own))
        except FedglmError as error:
            if not ends_one_item(error):
                raise
            entry.failure.CopyFrom(error.to_failure())
            await own.sites.broadcast(Release.FAILURE, Failure(reason=error.reason))
        if meeting:
            meeting.leave(name)
        result.held.extend(own.held)
        ended.append(name)
        session.progress(f"{len(ended)} of the plan's {len(jobs)} items have ended")

    async def run_items() -> None:
        if meeting:
            await all_of([judge_together(joint, meeting, needs), *map(run_item, range(len(jobs)))])
        else:
            for index in range(len(jobs)):
                await run_item(index)
        await whole.broadcast(Release.DONE)

    for item in plan.items:
        result.items.add(item=item)
    await all_of([*(each.carry() for each in lanes.values()), run_items()])
    result.held.extend(joint.held)
    return result
