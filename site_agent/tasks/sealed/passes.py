"""A site's side of a pass over secret-shared rows: its messages, in the order of the schedule."""

import asyncio
from collections.abc import Callable, Sequence

import numpy as np

from fedglm.common.arrays import Words
from fedglm.common.crypto.shares.blocks import schedule
from fedglm.common.crypto.shares.parties import Holder, Seat, Steps, recipient
from fedglm.common.releases import Release
from fedglm.site_agent.gate import Gate


class Sharing:
    def __init__(self, gate: Gate, seat: Seat) -> None:
        self.gate = gate
        self.seat = seat
        self._blocks_done = 0

    async def run(
        self,
        blocks: Sequence[slice],
        rounds: int,
        work: Callable[[Holder, slice], Steps[Words]],
        kind: Release = Release.SEALED_SUMS,
    ) -> None:
        """Do `work` on each block, and open the sum of its results to the coordinator."""
        first, self._blocks_done = self._blocks_done, self._blocks_done + len(blocks)
        waiting: dict[int, tuple[Steps[Words], tuple[int, ...]]] = {}
        total = np.zeros(1, np.uint64)
        for block, step in schedule(len(blocks), rounds):
            if step == 0:
                steps, opened = work(await self._holder(first + block), blocks[block]), None
            else:
                steps, shape = waiting.pop(block)
                opened = await self.gate.receive_array("sealed_opened", np.uint64, *shape)
            words, finished = await asyncio.to_thread(_advance, steps, opened)
            assert finished == (step == rounds)
            if finished:
                total = total + words
            else:
                waiting[block] = steps, words.shape
                await self.gate.release(Release.SEALED_PADDED, words)
        await self.gate.release(kind, total)

    async def _holder(self, block: int) -> Holder:
        if recipient(block, self.seat.sites) != self.seat.index:
            return Holder(self.seat, block, None)
        delivery = await self.gate.receive_bytes("sealed_dealt")
        return Holder(self.seat, block, np.frombuffer(delivery, "<u8", len(delivery) // 8))


def _advance(steps: Steps[Words], opened: Words | None) -> tuple[Words, bool]:
    """The next message, or else the result. StopIteration cannot cross from a thread."""
    try:
        return next(steps) if opened is None else steps.send(opened), False
    except StopIteration as end:
        return end.value, True
