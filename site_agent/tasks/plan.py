"""A plan, at a site. Each item has its own lane of the link, its own keys and its own permit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

from fedglm.common.concurrency import all_of
from fedglm.common.crypto.signing import derive
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.plans import Rendezvous, ends_one_item, item_jobs
from fedglm.common.releases import Release
from fedglm.site_agent.control.requests import Requests
from fedglm.site_agent.gate import known_names, leaving
from fedglm.site_agent.tasks.session import SiteSession, pair_masks
from fedglm.site_agent.tasks.shared_clearance import clear_together

log = logging.getLogger(__name__)
Perform = Callable[[SiteSession], Awaitable[None]]


async def run_plan(session: SiteSession, perform: Perform) -> None:
    jobs, permit = item_jobs(session.job), session.gate.permit
    session.table.room_for_columns = session.context.memory_limit // 4
    meeting = None if session.vertical else Rendezvous(list(jobs))
    secrets = [
        {site: derive(secret, f"item {index}") for site, secret in session.pair_secrets.items()}
        for index in range(len(jobs))
    ]
    permits = [permit.for_item(i, pair_masks(session.name, own)) for i, own in enumerate(secrets)]
    (whole, *gates), carry = session.gate.lanes([permit, *permits])
    items = [
        replace(session, job=job, gate=gate, pair_secrets=own, item=name, meeting=meeting)
        for (name, job), gate, own in zip(jobs.items(), gates, secrets, strict=True)
    ]

    async def run_items() -> None:
        if meeting:
            clearing = clear_together(replace(session, gate=whole), meeting)
            await all_of([clearing, *(_run_item(item, perform) for item in items)])
        else:
            for item in items:
                await _run_item(item, perform)
        await whole.release(Release.DONE)

    await all_of([carry(), run_items()])


async def _run_item(session: SiteSession, perform: Perform) -> None:
    try:
        await perform(session)
    except FedglmError as error:
        if not ends_one_item(error) or await asyncio.to_thread(_tells_too_much, session, error):
            raise
        if not error.is_heard:
            job = session.signed
            extra = {"job": job.id, "private": error.private}
            log.warning("Job %s, %r: %s", job.id, session.item, error.message, extra=extra)
            error.site = None
            known = known_names(job, session.context.study)
            await session.gate.release(Release.FAILURE, leaving(error, known))
    if session.meeting:
        session.meeting.leave(session.item)


def _tells_too_much(session: SiteSession, error: FedglmError) -> bool:
    """Run one by one, items that fail on a row's value would have met the analyst's pause."""
    counted = Requests(session.context.directory).counted(session.signed.analyst)
    return error.reason == "bad_data" and counted > max(session.context.study.rules.max_held, 1)
