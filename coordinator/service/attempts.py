"""The connected sites, and one attempt at a job over their streams."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from fedglm.common.concurrency import first_of
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.link import Link
from fedglm.common.service.daemon import as_failure
from fedglm.common.service.transport import FINISHED, Frames, site_lost
from fedglm.coordinator.tasks import dispatch
from fedglm.protos.job_pb2 import Job, Signed
from fedglm.protos.result_pb2 import Outcome
from fedglm.protos.site_pb2 import Assignment, Ending, Order

# A site that gives up drops its stream and says why on the control stream, in either order.
_SECONDS_FOR_A_REASON = 2


class Presence:
    """One site's control stream."""

    def __init__(self, site: str) -> None:
        self.site = site
        self.orders: asyncio.Queue[Order] = asyncio.Queue()
        self.attempts: dict[str, Attempt] = {}
        self.closed = asyncio.Event()

    def close(self, error: FedglmError) -> None:
        self.closed.set()
        for attempt in self.attempts.values():
            attempt.fail(error)


class Lobby:
    """The sites that are connected now."""

    def __init__(self) -> None:
        self.present: dict[str, Presence] = {}
        self._changed = asyncio.Event()

    def enter(self, site: str) -> Presence:
        """The newest stream wins: the old one may be a silently broken link."""
        if site in self.present:
            self.present[site].close(site_lost(site))
        presence = self.present[site] = Presence(site)
        self.announce_change()
        return presence

    def leave(self, presence: Presence, error: FedglmError) -> None:
        presence.close(error)
        if self.present.get(presence.site) is presence:
            del self.present[presence.site]
            self.announce_change()

    def absent(self, sites: Iterable[str]) -> list[str]:
        return [site for site in sites if site not in self.present]

    def announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def change(self) -> None:
        await self._changed.wait()


class Attempt:
    """Starts from nothing, and ends for every site at the first failure of any."""

    def __init__(self, sites: Mapping[str, Presence]) -> None:
        self.id = secrets.token_hex(16)
        self.over = asyncio.Event()
        self._sites = sites
        self._streams: dict[str, Frames] = {}
        self._all_attached = asyncio.Event()
        self._failure: FedglmError | None = None

    def attach(self, site: str, frames: Frames) -> None:
        if site in self._streams:
            raise FedglmError("protocol", "The attempt has this site's stream already.")
        self._streams[site] = frames
        if len(self._streams) == len(self._sites):
            self._all_attached.set()

    def fail(self, error: FedglmError) -> None:
        if not self.over.is_set():
            self._failure = error
            self.over.set()

    def lose_stream(self, site: str) -> None:
        if not self.over.is_set():
            asyncio.get_running_loop().call_later(_SECONDS_FOR_A_REASON, self.fail, site_lost(site))

    def awaited_sites(self) -> list[str]:
        if not self._all_attached.is_set():
            return [site for site in self._sites if site not in self._streams]
        return [site for site in self._sites if self._streams[site].awaited]

    async def run(self, job: Job, signed: Signed, progress: Callable[[str], None]) -> Outcome:
        assignment = Assignment(attempt=self.id, job=signed, sites=list(self._sites))
        for presence in self._sites.values():
            presence.attempts[self.id] = self
            presence.orders.put_nowait(Order(assignment=assignment))
        failure = None
        try:
            return await first_of(self._until_failure(), self._compute(job, progress))
        except asyncio.CancelledError as error:
            failure = as_failure(self._failure or error, "coordinator").to_failure()
            raise
        except Exception as error:
            failure = as_failure(error, "coordinator").to_failure()
            raise
        finally:
            self.over.set()
            self._failure = None  # its traceback holds the job's arrays
            for presence in self._sites.values():
                del presence.attempts[self.id]
                presence.orders.put_nowait(Order(ending=Ending(attempt=self.id, failure=failure)))

    async def _until_failure(self) -> NoReturn:
        await self.over.wait()
        assert self._failure is not None
        raise self._failure

    async def _compute(self, job: Job, progress: Callable[[str], None]) -> Outcome:
        await self._all_attached.wait()
        streams = {site: self._streams[site] for site in self._sites}
        links = {site: Link(site, frames.read, frames.write) for site, frames in streams.items()}
        try:
            outcome = await dispatch.run(job, links, progress)
            # The job is done only once every site has stored its share.
            for link in links.values():
                await link.send(FINISHED)
            for link in links.values():
                await link.receive_bytes(FINISHED, 0)
        except Exception as error:
            if as_failure(error, "coordinator").reason == "site_unavailable":
                await asyncio.sleep(_SECONDS_FOR_A_REASON)
            raise
        return outcome
