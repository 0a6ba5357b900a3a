"""A site's side of a pass over secret-shared rows: its messages, in the order of the schedule."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from fedglm.common.arrays import Words
from fedglm.common.crypto.shares.blocks import schedule
from fedglm.common.crypto.shares.parties import SEED_BYTES, Holder, Seat, Steps, T, recipient
from fedglm.common.crypto.signing import derive
from fedglm.common.releases import Release
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.tasks.session import SiteSession

Work = Callable[[Holder, slice], Steps[Words | None]]


class Sharing:
    def __init__(self, gate: Gate, seat: Seat) -> None:
        self.gate = gate
        self.seat = seat
        self._blocks_done = 0

    @classmethod
    async def open(cls, session: SiteSession, group_key: bytes) -> Self:
        seed = await session.gate.receive_bytes("sealed_seed", SEED_BYTES)
        index, sites = session.sites.index(session.name), len(session.sites)
        return cls(session.gate, Seat(index, sites, seed, derive(group_key, "pads")))

    async def run(self, blocks: Sequence[slice], work: Work) -> Words:
        """Does `work` on each block. Returns this site's share of the sum of any results."""
        first, self._blocks_done = self._blocks_done, self._blocks_done + len(blocks)
        waiting: dict[int, tuple[Steps[Words | None], int]] = {}
        total = np.zeros(1, np.uint64)
        for block, step in schedule(len(blocks), waiting):
            if step == 0:
                steps, reply = work(await self._holder(first + block), blocks[block]), None
            else:
                steps, size = waiting.pop(block)
                reply = await self.gate.receive_array("sealed_opened", np.uint64, size)
            words, reply_size = await asyncio.to_thread(_advance, steps, reply)
            if reply_size is None:
                total = total + words
            else:
                waiting[block] = steps, reply_size
                await self.gate.release(Release.SEALED_PADDED, words)
        return total

    async def once(self, step: Callable[[Holder], Steps[T]]) -> T:
        """The result of a step that is not cut into blocks of rows."""
        results: list[T] = []

        def work(holder: Holder, _: slice) -> Steps[None]:
            results.append((yield from step(holder)))

        await self.run([slice(0)], work)
        return results[0]

    async def _holder(self, block: int) -> Holder:
        if recipient(block, self.seat.sites) != self.seat.index:
            return Holder(self.seat, block, None)
        delivery = await self.gate.receive_bytes("sealed_dealt", 1 << 31)
        return Holder(self.seat, block, np.frombuffer(delivery, "<u8", len(delivery) // 8))


def _advance(steps: Steps[Words | None], reply: Words | None) -> tuple[Words, int | None]:
    """The next message, or else the result. StopIteration cannot cross from a thread."""
    try:
        return next(steps) if reply is None else steps.send(reply)
    except StopIteration as end:
        return np.zeros(1, np.uint64) if end.value is None else end.value, None
