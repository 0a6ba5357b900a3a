"""The coordinator's side of a pass over secret-shared rows: it deals, and it relays openings."""

import asyncio
import functools
import secrets
from collections.abc import Callable, Sequence

import numpy as np

from fedglm.common.arrays import Words
from fedglm.common.crypto.shares.blocks import schedule
from fedglm.common.crypto.shares.parties import SEED_BYTES, Dealer
from fedglm.common.protocol.link import Link
from fedglm.common.releases import Release

Deal = Callable[[Dealer, slice], Words]
Outbox = asyncio.Queue[tuple[str, Words] | None]


class Sharing:
    """`links` are in the order of the sites' seats."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.links = links
        self._seeds = [secrets.token_bytes(SEED_BYTES) for _ in links]
        self._blocks_done = 0

    async def send_seeds(self) -> None:
        for link, seed in zip(self.links, self._seeds, strict=True):
            await link.send("sealed_seed", seed)

    async def run(
        self, blocks: Sequence[slice], rounds: int, deal: Deal, kind: Release = Release.SEALED_SUMS
    ) -> Words:
        """The sum over blocks of the result that the sites and `deal` hold shares of."""
        # Only these tasks ever wait to write. So the relay always goes on reading, and no site
        # stays blocked on a full link. The schedule bounds what the outboxes can hold.
        outboxes = [Outbox() for _ in self.links]
        try:
            async with asyncio.TaskGroup() as tasks:
                for link, outbox in zip(self.links, outboxes, strict=True):
                    tasks.create_task(_deliver(outbox, link))
                own = await self._relay(blocks, rounds, deal, outboxes)
                for outbox in outboxes:
                    outbox.put_nowait(None)
                total: Words = own + await self.add_up(kind, len(own))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return total

    async def add_up(self, label: str, *shape: int) -> Words:
        parts = [await link.receive_array(label, np.uint64, *shape) for link in self.links]
        return functools.reduce(lambda total, part: np.add(total, part, out=total), parts)

    async def _relay(
        self, blocks: Sequence[slice], rounds: int, deal: Deal, outboxes: Sequence[Outbox]
    ) -> Words:
        first, self._blocks_done = self._blocks_done, self._blocks_done + len(blocks)
        openings: dict[int, list[tuple[int, ...]]] = {}
        own = np.zeros(1, np.uint64)
        for block, step in schedule(len(blocks), rounds):
            if step == 0:
                dealer = Dealer(self._seeds, first + block)
                own = own + await asyncio.to_thread(deal, dealer, blocks[block])
                openings[block] = dealer.openings
                outboxes[dealer.recipient].put_nowait(("sealed_dealt", dealer.delivery()))
            else:
                total = await self.add_up(Release.SEALED_PADDED, *openings[block][step - 1])
                for outbox in outboxes:
                    outbox.put_nowait(("sealed_opened", total))
        return own


async def _deliver(outbox: Outbox, link: Link) -> None:
    while message := await outbox.get():
        await link.send(*message)
