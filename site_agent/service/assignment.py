"""The site's part in one attempt: decide, record, compute, and learn how it ended."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, NoReturn

from fedglm.common.causes import Cause
from fedglm.common.concurrency import first_of
from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import COORDINATOR
from fedglm.common.releases import Release, Setting
from fedglm.common.service.daemon import as_failure
from fedglm.common.service.transport import ATTEMPT_KEY
from fedglm.protos.site_pb2 import Assignment
from fedglm.site_agent.control.approval import Approval, approve, describe_request
from fedglm.site_agent.control.spent import Matrices
from fedglm.site_agent.gate import ControlGate, Gate, Permit, known_names
from fedglm.site_agent.service.pinning import pin_columns
from fedglm.site_agent.service.site import Site
from fedglm.site_agent.tasks import dispatch

log = logging.getLogger(__name__)
POLICY_SECONDS = 0.5  # between looks at the policy files
_GRACE = 2  # seconds past a deadline, in which the coordinator names the site that was late
_SECONDS_FOR_A_VERDICT = 10


class SiteAttempt:
    def __init__(
        self, site: Site, assignment: Assignment, control: ControlGate, finished: set[str]
    ) -> None:
        self._site = site
        self._assignment = assignment
        self._control = control
        self._finished = finished  # the ids of jobs, to which a success is added
        self._request = describe_request(assignment.job)
        self._ids = {"job": self._request["job"], "attempt": assignment.attempt[:32]}
        self._known = {str(self._request["study"]), str(self._request["analyst"])}
        self._over = asyncio.Event()
        self._verdict: FedglmError | None = None

    def end(self, verdict: FedglmError | None) -> None:
        """The attempt is over for everybody; with no error, the job is done."""
        if not self._over.is_set():
            self._verdict = verdict
            if verdict is None:  # at once, since the very next order may repeat the job
                self._finished.add(str(self._ids["job"]))
            self._over.set()

    async def run(self, stub: Any, busy: bool) -> None:
        try:
            approval = self._decide(busy)
        except Exception as caught:
            self._give_up(as_failure(caught, "site's agent"))
            return
        call = stub.Compute(metadata=[(ATTEMPT_KEY, self._assignment.attempt)])
        lost = FedglmError("coordinator_unavailable", "The link to the coordinator was lost.")
        error: FedglmError | None = None
        try:
            computing = self._compute(approval, call, lost)
            await first_of(self._over.wait(), self._guard(approval), computing)
            error = self._verdict
        except Exception as caught:
            error = as_failure(caught, "site's agent")
            error.site = None
            self._give_up(error)
            if error.reason == lost.reason:  # the cause is usually on its way
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._over.wait(), _SECONDS_FOR_A_VERDICT)
                error = self._verdict or error
        finally:
            call.cancel()
        self._record_end(error)

    def _decide(self, busy: bool) -> Approval:
        site, assignment = self._site, self._assignment
        site.audit.record("request", False, **self._request | self._ids)
        try:
            if busy:
                raise FedglmError.of(Cause.BUSY)
            approval = approve(site.directory, site.name, assignment.job, assignment.sites)
            if approval.job.id in self._finished:
                raise FedglmError.of(Cause.REPEATED)
        except FedglmError as error:
            site.audit.record("refused", True, **self._ids, **_failure_fields(error))
            raise
        site.audit.record("approved", True, **self._ids, policy=approval.study.digest)
        job = approval.job
        log.info("Job %s: approved for %s on study %s", job.id, job.analyst, job.study)
        return approval

    async def _compute(self, approval: Approval, call: Any, lost: FedglmError) -> None:
        study = approval.study = await asyncio.to_thread(pin_columns, self._site, approval.study)
        self._known = known_names(approval.job, study)
        setting = Setting.ROWS if study.id_column is None else Setting.LINKED
        matrices = Matrices(self._site.directory, approval.job.id)
        permit = Permit(
            setting, self._note_sent, study.release, approval.check_still_holds, matrices.count
        )
        gate = Gate.over(call, COORDINATOR, lost, permit)
        await dispatch.run(approval.job, gate, self._site.context(study))
        await gate.release(Release.FINISHED)
        await self._over.wait()

    def _note_sent(self, kind: Release, size: int, recipient: str) -> None:
        self._site.audit.record("sent", False, **self._ids, label=kind, bytes=size)

    @staticmethod
    async def _guard(approval: Approval) -> NoReturn:
        while time.time() < approval.deadline + _GRACE:
            await asyncio.sleep(POLICY_SECONDS)
            approval.check_still_holds()
        raise FedglmError.of(Cause.DEADLINE)

    def _give_up(self, error: FedglmError) -> None:
        job = self._ids["job"]
        left = self._control.fail(self._assignment.attempt, error, self._known)
        if error.reason != "coordinator_unavailable":
            said = {FedglmError.from_failure(left).message: error.message}
            extra = {"job": job, "private": error.private, "said": said}
            log.warning("Job %s: %s. %s", job, error.reason, error.message, extra=extra)

    def _record_end(self, error: FedglmError | None) -> None:
        log.info("Job %s: %s", self._ids["job"], f"ended. {error}" if error else "done")
        try:
            fields = _failure_fields(error) if error else {}
            self._site.audit.record("failed" if error else "done", True, **self._ids, **fields)
            if not error:
                Matrices(self._site.directory, str(self._ids["job"])).forget()
        except FedglmError as unwritten:
            log.error("%s", unwritten.message)


def _failure_fields(error: FedglmError) -> dict[str, str]:
    return {"reason": error.reason, "message": str(error)}
