"""Submitting, watching and fetching jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from fedglm.common.crypto.signing import verify
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.identifiers import is_id
from fedglm.common.limits import LARGEST_JOB, LONGEST_JOB
from fedglm.common.service.transport import Context, caller, refusals
from fedglm.coordinator.service.attempts import Lobby
from fedglm.coordinator.service.scheduler import Scheduler, site_revoked
from fedglm.coordinator.storage.members import Member
from fedglm.coordinator.storage.state import State
from fedglm.protos.analyst_pb2 import JobId, JobStatus, ListRequest, Piece
from fedglm.protos.job_pb2 import Job, Signed

_SECONDS_FOR_AN_OFFER = 1.5  # an agent takes a moment to notice a changed policy file


class AnalystsService:
    def __init__(self, state: State, lobby: Lobby, scheduler: Scheduler) -> None:
        self._state = state
        self._lobby = lobby
        self._scheduler = scheduler

    async def Submit(self, request: Signed, context: Context) -> JobStatus:
        async with refusals(context):
            analyst = self._admit(context)
            if request.ByteSize() > LARGEST_JOB:
                raise FedglmError("too_large", "The job is over 2 MiB. Use a shorter formula.")
            job = verify(request, Job, analyst.name, {analyst.name: analyst.fingerprint})
            if self._scheduler.status(job.id) is None:
                _check(job, analyst)
                sites = await self._sites_of(job)
                if self._scheduler.status(job.id) is None:  # a retry may have overtaken this call
                    return self._scheduler.submit(job, request, sites)
            status = self._scheduler.status(job.id)
            if status is None or status.job != job or job.analyst != analyst.name:
                raise FedglmError("protocol", "Another job has this id.")
            return status

    async def Watch(self, request: JobId, context: Context) -> None:
        async with refusals(context):
            status = self._own(request.id, context)
            with self._scheduler.watching(request.id) as lines:
                await context.write(status)
                async for line in self._lines(lines, status, context):
                    await context.write(JobStatus(progress=line))
                await context.write(status)

    async def Fetch(self, request: JobId, context: Context) -> None:
        async with refusals(context):
            self._own(request.id, context)
            for piece in self._state.jobs.outcome_pieces(request.id):
                self._admit(context)
                await context.write(Piece(data=piece))

    async def Cancel(self, request: JobId, context: Context) -> JobStatus:
        async with refusals(context):
            status = self._own(request.id, context)
            self._scheduler.cancel(request.id)
            return status

    async def ListJobs(self, request: ListRequest, context: Context) -> None:
        async with refusals(context):
            for job_id in self._state.jobs.ids_of(self._admit(context).name, request.id_start):
                await context.write(self._own(job_id, context))

    async def ListStudies(self, request: ListRequest, context: Context) -> None:
        async with refusals(context):
            for study in self._state.studies.shared_with(self._admit(context).name):
                study.offline.extend(self._lobby.absent(study.sites))
                await context.write(study)

    def _admit(self, context: Context) -> Member:
        return self._state.members.admit(caller(context), "analyst")

    def _own(self, job_id: str, context: Context) -> JobStatus:
        analyst, status = self._admit(context), self._scheduler.status(job_id)
        if status is None or status.job.analyst != analyst.name:
            raise FedglmError("not_found", f"You have no job {job_id[:40]!r}. See `fedglm jobs`.")
        return status

    async def _lines(
        self, lines: asyncio.Queue[str], status: JobStatus, context: Context
    ) -> AsyncIterator[str]:
        while not ((status.finished or status.state == "held") and lines.empty()):
            line = ""
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    line = await lines.get()
            self._admit(context)
            if line:
                yield line

    async def _sites_of(self, job: Job) -> list[str]:
        """Whether each site approves is for that site to decide, and to record."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_AN_OFFER):
                while not self._state.studies.named(job.study, job.analyst):
                    await self._lobby.change()
        match self._state.studies.named(job.study, job.analyst):
            case [study]:
                if revoked := self._state.members.revoked_names().intersection(study.sites):
                    raise site_revoked(min(revoked))
                return list(study.sites)
            case []:
                names = [study.name for study in self._state.studies.shared_with(job.analyst)]
                raise FedglmError(
                    "not_found",
                    f"No site has shared a study {job.study[:200]!r} with '{job.analyst}'. "
                    f"Ask the sites' operators. Shared with you: {', '.join(names) or 'none'}.",
                )
            case several:
                groups = "; ".join(", ".join(study.sites) for study in several)
                raise bad_settings(
                    f"Separate groups of sites share a study '{job.study}' with you ({groups}). "
                    "Ask one group to share theirs under another name."
                )


def _check(job: Job, analyst: Member) -> None:
    if not is_id(job.id) or job.analyst != analyst.name or job.WhichOneof("task") is None:
        raise FedglmError("protocol", "The job's id, analyst or task is missing or wrong.")
    if not job.deadline > time.time():
        raise bad_settings("The job's deadline has passed. Check the timeout, and your clock.")
    if job.deadline > time.time() + LONGEST_JOB:
        raise FedglmError("too_large", f"A job's timeout is at most {LONGEST_JOB // 86_400} days.")
