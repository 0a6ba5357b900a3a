"""One site among its neighbours, whose links come and go.

Any change in a link starts a new epoch, which floods the graph, and in it the attempt begins
again. A site that has the conclusion stays until it knows that all have it.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from fedglm.common.causes import Cause
from fedglm.common.concurrency import first_of
from fedglm.common.errors import FedglmError
from fedglm.common.horizontal.fit import Progress
from fedglm.common.names import listed
from fedglm.common.protocol.inbox import Mailbox
from fedglm.common.releases import Release
from fedglm.common.service.daemon import as_failure
from fedglm.protos.peer_pb2 import Conclusion, Epoch, Informed
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.gate import Gate, Permit, leaving
from fedglm.site_agent.peer.attempt import attempt
from fedglm.site_agent.peer.meeting import Meeting
from fedglm.site_agent.peer.run import Run

log = logging.getLogger(__name__)
SECONDS_FOR_ALL_LINKS = 3.0  # at the start, before a site makes do with those that it has
SECONDS_TO_SPREAD_A_FAILURE = 5.0
MOST_ATTEMPTS = 50
_SECONDS_TO_FIND_IT = 4.0  # a failure that a neighbour has derived from the totals
_GOSSIP_SECONDS = 0.01  # gathers several sites' news into one message


class _PeerLine:
    """One connection to a neighbour. It outlasts attempts, which may be cancelled at any time."""

    def __init__(self, gate: Gate) -> None:
        self.name = gate.partner
        # The sites go in step, so that no queue grows beyond a few messages.
        self.gate, self.deliver = gate.queued()
        self.inboxes: dict[int, Mailbox] = defaultdict(lambda: Mailbox(self.name))  # by epoch
        self.replaced = asyncio.Event()
        self.epoch = 0  # the neighbour's
        self.informed: set[str] = set()  # as the neighbour last said
        self.said: set[str] = set()  # and as it was last told
        self.has_conclusion = False


class Node:
    def __init__(self, run: Run, neighbours: Sequence[str], progress: Progress) -> None:
        self.run, self.neighbours, self._progress = run, sorted(neighbours), progress
        self.troubles: dict[str, str] = {}  # why a neighbour could last not be reached
        self._lines: dict[str, _PeerLine] = {}
        self._news = asyncio.Event()
        self._epoch, self._announced = 1, 0
        self._attempts = 0
        self._absent: list[str] = []
        self._give_up_at: float | None = None
        self._conclusion = run.earlier_conclusion
        self._own_error: FedglmError | None = None  # which alone has the whole text
        self._finished_in: int | None = None  # the epoch, if this site came to the result itself

    def is_linked(self, name: str) -> bool:
        return name in self._lines

    async def attend(self, gate: Gate) -> None:
        """Uses a connection to a neighbour whose key has been checked, until it breaks."""
        name = gate.partner
        if name in self._lines:  # the old one may have broken silently
            self._lines[name].replaced.set()
        line = self._lines[name] = _PeerLine(gate)
        self.troubles.pop(name, None)
        self._links_changed()

        try:
            with suppress(FedglmError):
                await first_of(self._listen(line), line.deliver(), line.replaced.wait())
            if self._conclusion is None:
                log.warning("The link to %s was lost", name)
        finally:
            if self._lines.get(name) is line:
                del self._lines[name]
                self._links_changed()

    def fail(self, error: FedglmError) -> None:
        if self._conclusion is None:
            self._own_error = error
            self._settle(Conclusion(failure=leaving(error, self.run.known)))

    async def fit(self) -> FitResult | FedglmError:
        """Follow this with `hand_over`, whichever it returns."""
        try:
            await first_of(self._until(lambda: self._conclusion is not None), self._keep_trying())
        except asyncio.CancelledError:
            self.run.note_stopped()
            raise
        except Exception as caught:
            error = as_failure(caught, "site")
            if error.reason == "internal" or error is not caught:
                error.site = self.run.name
            self.fail(error)
        conclusion = self._conclusion
        assert conclusion is not None
        if conclusion.HasField("result"):
            conclusion.result.job_id = self.run.id
        try:
            self.run.conclude(conclusion, self._own_error)
        except (OSError, FedglmError) as error:
            log.error("The end of the fit cannot be stored: %s", error)
        if conclusion.HasField("result"):
            return conclusion.result
        return self._own_error or FedglmError.from_failure(conclusion.failure)

    async def hand_over(self) -> list[str]:
        """Returns the sites that were not heard to have the conclusion in time."""
        assert self._conclusion is not None
        everyone, informed = set(self.run.study.sites), {self.run.name}
        seconds = self.run.timeout
        if self._conclusion.HasField("failure"):
            seconds = min(seconds, SECONDS_TO_SPREAD_A_FAILURE)
        with suppress(TimeoutError, FedglmError):  # the latter from an audit log that is full
            async with asyncio.timeout(seconds):
                while True:
                    self._news.clear()
                    lines = list(self._lines.values())
                    informed = informed.union(*(line.informed for line in lines))
                    for line in lines:
                        await self._inform(line, self._conclusion, informed)
                    if informed >= everyone and all(line.informed >= everyone for line in lines):
                        break
                    await self._news.wait()
                    await asyncio.sleep(_GOSSIP_SECONDS)
        self.run.close()
        return sorted(everyone - informed)

    async def _inform(self, line: _PeerLine, conclusion: Conclusion, informed: set[str]) -> None:
        """A neighbour that is still in the last epoch comes to the result by itself."""
        if not (line.has_conclusion or line.name in informed or line.epoch == self._finished_in):
            await line.gate.release(Release.CONCLUSION, conclusion)
            line.has_conclusion = True
        if line.said != informed:
            await line.gate.release(Release.INFORMED, Informed(sites=sorted(informed)))
            line.said = informed

    async def _keep_trying(self) -> None:
        self._progress("waiting for neighbours")
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_FOR_ALL_LINKS):
                await self._until(lambda: len(self._lines) == len(self.neighbours))
        while self._conclusion is None:
            epoch = self._announced = self._epoch
            lines = [self._lines[name] for name in sorted(self._lines)]
            for line in lines:
                await line.gate.release(Release.EPOCH, Epoch(number=epoch))
            permit = self.run.permit()
            links = {line.name: self._link_in(epoch, line, permit) for line in lines}
            overtaken = self._until(lambda: self._epoch != self._announced)
            await first_of(self._attempt(epoch, links, permit), overtaken)

    async def _attempt(self, epoch: int, links: Mapping[str, Gate], permit: Permit) -> None:
        now = asyncio.get_running_loop().time()
        self._give_up_at = self._give_up_at or now + self.run.timeout
        try:
            async with asyncio.timeout_at(self._give_up_at):
                meeting = await Meeting.hold(self.run, self.neighbours, links)
                self._absent = meeting.absent(self.run)
                if self._absent:
                    log.info("Waiting for %s", listed(self._absent))
                    self._progress(f"waiting for {listed(self._absent)}")
                    await asyncio.Future()
        except TimeoutError:
            raise self._gone() from None
        self._give_up_at, self._attempts = None, self._attempts + 1
        if self._attempts > MOST_ATTEMPTS:
            raise FedglmError(
                "site_unavailable",
                f"Links broke during each of {MOST_ATTEMPTS} attempts. The sites' logs say which.",
            )
        result = await attempt(self.run, meeting, links, permit, self._progress)
        if self._conclusion is None:
            runs = [card.run for card in meeting.cards.values()]
            self._conclusion, self._finished_in = Conclusion(result=result, runs=runs), epoch

    def _gone(self) -> FedglmError:
        unlinked = [name for name in self.neighbours if name not in self._lines]
        site, *others = self._absent or unlinked or self.neighbours
        nor = f" Nor could {listed(others)}." if others else ""
        cause = self.troubles.get(site, "Check that `fedglm peer` runs there, and its address.")
        message = f"It could not be reached for {self.run.timeout:g} seconds.{nor} {cause}"
        return FedglmError("site_unavailable", message, site).leaving_as(Cause.UNREACHED)

    @staticmethod
    def _link_in(epoch: int, line: _PeerLine, permit: Permit) -> Gate:
        for earlier in [each for each in line.inboxes if each < epoch]:
            del line.inboxes[earlier]
        return line.gate.branch(line.inboxes[epoch], permit)

    async def _listen(self, line: _PeerLine) -> NoReturn:
        gate = line.gate
        while True:
            label = await gate.next_label()
            if label == Release.EPOCH:
                line.epoch = (await gate.receive(label, Epoch)).number
                self._epoch = max(self._epoch, line.epoch)
            elif label == Release.CONCLUSION:
                await self._adopt(line, await gate.receive(label, Conclusion))
            elif label == Release.INFORMED:
                line.informed = set((await gate.receive(label, Informed)).sites)
                if self._conclusion is None and self.run.name in line.informed:
                    await self._release(line)
            else:
                data = await gate.receive_bytes(label)
                if line.epoch == self._epoch and self._conclusion is None:
                    line.inboxes[line.epoch].put(label, data)
                continue
            self._news.set()

    async def _adopt(self, line: _PeerLine, conclusion: Conclusion) -> None:
        line.has_conclusion = True
        if self._conclusion is not None:
            return
        failure = conclusion.failure
        if conclusion.HasField("failure") and not (failure.site or failure.cause):
            # It follows from the totals, so this site is about to find it, and in full words.
            asyncio.get_running_loop().call_later(_SECONDS_TO_FIND_IT, self._settle, conclusion)
        elif conclusion.HasField("failure") or self.run.id in conclusion.runs:
            self._settle(conclusion)
        else:
            await self._release(line)

    def _settle(self, conclusion: Conclusion) -> None:
        if self._conclusion is None:
            self._conclusion = conclusion
            self._news.set()

    async def _release(self, line: _PeerLine) -> None:
        """The neighbour is still at the end of an earlier fit, which this site has left."""
        await line.gate.release(Release.INFORMED, Informed(sites=self.run.study.sites))

    def _links_changed(self) -> None:
        self._epoch = max(self._epoch, self._announced + 1)
        self._news.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._news.clear()
            await self._news.wait()
