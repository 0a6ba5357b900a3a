"""The site's process. It dials the coordinator, for ever, and opens no port."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import grpc

from fedglm.common.concurrency import first_of
from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import is_id
from fedglm.common.limits import MOST_RUNNING_JOBS
from fedglm.common.service.daemon import as_failure, sole_process
from fedglm.common.service.heartbeat import Heartbeat
from fedglm.common.service.membership import CALL_SECONDS
from fedglm.common.service.transport import channel_arguments, error_from, unreachable
from fedglm.common.service.versions import check_protocol
from fedglm.protos.enrolment_pb2 import GreetRequest, RenewRequest
from fedglm.protos.enrolment_pb2_grpc import EnrolmentStub
from fedglm.protos.site_pb2 import Assignment, Order
from fedglm.protos.site_pb2_grpc import SitesStub
from fedglm.site_agent.control.earlier_runs import recover
from fedglm.site_agent.control.policy import Study, load_studies, offer_of
from fedglm.site_agent.gate import ControlGate
from fedglm.site_agent.service.assignment import POLICY_SECONDS, SiteAttempt
from fedglm.site_agent.service.pinning import pin_after_upgrade
from fedglm.site_agent.service.site import Site
from fedglm.site_agent.service.waiting import Waiting

log = logging.getLogger(__name__)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 5  # seconds between tries to connect


async def serve(directory: Path, on_ready: Callable[[], None] = lambda: None) -> None:
    """Until cancelled. `on_ready` is called each time that a try to connect succeeds or fails."""
    site = Site.load(directory)
    with sole_process(directory):
        await Agent(site, on_ready).run()


class Agent:
    def __init__(self, site: Site, on_ready: Callable[[], None]) -> None:
        self._site = site
        self._on_ready = on_ready
        self._heartbeat = Heartbeat(site.directory)
        self._studies: dict[str, Study] = {}
        self._faults: dict[str, str] = {}
        self._control = ControlGate(site.audit)
        self._finished = recover(site.audit, among_peers=False)
        self._attempts: dict[str, tuple[SiteAttempt, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        log.info("Site %s dials %s", self._site.name, self._site.settings.coordinator)
        await asyncio.to_thread(pin_after_upgrade, self._site)
        self._read_policy("start")
        try:
            await first_of(self._stay_connected(), self._watch_policy())
        finally:
            log.info("Stopped")

    async def _stay_connected(self) -> NoReturn:
        pause = _SHORTEST_PAUSE
        while True:
            started = time.monotonic()
            try:
                await self._connect()
            except Exception as caught:
                error = as_failure(caught, "site's agent")
                if self._heartbeat.note(error.message):
                    extra = {"private": error.private}
                    log.warning("Not connected; trying again. %s", error.message, extra=extra)
            self._on_ready()
            lasted = time.monotonic() - started > _LONGEST_PAUSE
            pause = _SHORTEST_PAUSE if lasted else min(1.5 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _connect(self) -> None:
        """Raises why the connection ended."""
        site = self._site = Site.load(self._site.directory)  # the operator may have joined again
        site.credentials.check_unexpired()
        address = site.settings.coordinator
        arguments = channel_arguments(address, site.credentials, site.settings.proxy)
        ending = FedglmError("cancelled", "The site's agent was stopped.")
        async with grpc.aio.secure_channel(*arguments) as channel:
            try:
                greeting = await EnrolmentStub(channel).Greet(GreetRequest(), timeout=CALL_SECONDS)
                check_protocol(greeting.protocol, "the coordinator", "this site")
                stub: Any = SitesStub(channel)
                control = stub.Attend()
                self._control.restart()
                self._offer()
                waiting = Waiting(site.directory, self._control, lambda: self._studies)
                hearing = self._hear(control, stub, waiting)
                await first_of(hearing, self._tell(control), self._renew(channel), waiting.answer())
                ending = unreachable(address)
            except grpc.RpcError as error:
                ending = error_from(error, unreachable(address))
            finally:
                for attempt, _ in self._attempts.values():
                    attempt.end(ending)
                if self._attempts:
                    await asyncio.wait([task for _, task in self._attempts.values()])
        raise ending

    async def _hear(self, control: Any, stub: Any, waiting: Waiting) -> None:
        while isinstance(order := await control.read(), Order):
            if order.HasField("welcome") and self._heartbeat.note(None):
                log.info("Connected")
                self._on_ready()
            elif order.HasField("assignment"):
                self._start(order.assignment, stub)
            elif order.HasField("held"):
                waiting.add(order.held)
            elif order.ending.attempt in self._attempts:
                failed = order.ending.HasField("failure")
                attempt, _ = self._attempts[order.ending.attempt]
                attempt.end(FedglmError.from_failure(order.ending.failure) if failed else None)

    async def _tell(self, control: Any) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            await self._control.deliver(control)
        await asyncio.Future()  # the reader gets the true cause

    def _start(self, assignment: Assignment, stub: Any) -> None:
        if not is_id(assignment.attempt) or assignment.attempt in self._attempts:
            return
        attempt = SiteAttempt(self._site, assignment, self._control, self._finished)
        task = asyncio.create_task(attempt.run(stub, len(self._attempts) >= MOST_RUNNING_JOBS))
        self._attempts[assignment.attempt] = attempt, task
        task.add_done_callback(lambda _: self._attempts.pop(assignment.attempt))

    async def _renew(self, channel: grpc.aio.Channel) -> NoReturn:
        """The open connection stays good, and the next one uses the new certificate."""
        while True:
            credentials = self._site.credentials
            if (wait := credentials.identity.renewal_time - time.time()) <= 0:
                # After a failure, soon enough to try again before the certificate expires.
                left = credentials.identity.expires - time.time()
                wait = min(_LONGEST_PAUSE, max(left / 4, 0.5))
                try:
                    reply = await EnrolmentStub(channel).Renew(RenewRequest(), timeout=CALL_SECONDS)
                    renewed = credentials.renewed(self._site.directory, reply.pem)
                    self._site = replace(self._site, credentials=renewed)
                    log.info("Renewed the certificate")
                    # Even by a clock that is far ahead, not at once again.
                    wait = max(renewed.identity.renewal_time - renewed.identity.issued, 0.5)
                except grpc.RpcError:
                    pass  # the control stream reports a refusal or a lost link
                except (OSError, FedglmError) as error:
                    log.error("The renewed certificate cannot be stored: %s", error)
                    wait = 3600
            await asyncio.sleep(min(wait, 3600))  # sleep does not count time spent suspended

    async def _watch_policy(self) -> NoReturn:
        while True:
            await asyncio.sleep(POLICY_SECONDS)
            self._heartbeat.beat()
            try:
                if self._read_policy("agent"):
                    self._offer()
            except FedglmError as error:  # of the audit log, so jobs are being refused too
                log.error("%s", error.message)
                await asyncio.sleep(_LONGEST_PAUSE)

    def _read_policy(self, by: str) -> bool:
        """Whether it has changed. Edits by hand reach the audit log this way."""
        studies, errors = load_studies(self._site.directory)
        faults = {name: error.message for name, error in errors.items()}
        for _, fault in faults.items() - self._faults.items():
            log.error("A study is out of use. %s", fault)
        self._faults = faults
        changed = [
            name for name in studies | self._studies if studies.get(name) != self._studies.get(name)
        ]
        for name in changed:
            self._site.record_policy(name, studies.get(name), by, durable=False)
            log.info("Study %s is %s", name, "in force" if name in studies else "withdrawn")
        self._studies = studies
        return bool(changed)

    def _offer(self) -> None:
        self._control.offer(offer_of(self._site.name, self._studies))
