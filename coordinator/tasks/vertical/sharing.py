"""The coordinator's side of a pass over secret-shared rows: it deals, and it relays openings."""

import asyncio
import secrets
from collections.abc import Callable, Sequence

import numpy as np

from fedglm.common.arrays import Words
from fedglm.common.crypto.shares.blocks import schedule
from fedglm.common.crypto.shares.parties import SEED_BYTES, Dealer
from fedglm.common.protocol.link import Link
from fedglm.common.releases import Release

Deal = Callable[[Dealer, slice], None]
Outbox = asyncio.Queue[tuple[str, Words] | None]


class Dealing:
    """`links` are in the order of the sites' seats."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.links = links
        self._seeds = [secrets.token_bytes(SEED_BYTES) for _ in links]
        self._blocks_done = 0

    async def send_seeds(self) -> None:
        for link, seed in zip(self.links, self._seeds, strict=True):
            await link.send("sealed_seed", seed)

    async def run(self, blocks: Sequence[slice], deal: Deal) -> Words:
        """Returns the dealer's share of the sum of the blocks' results."""
        # Only these tasks ever wait to write. So the relay always goes on reading, and no site
        # stays blocked on a full link. The schedule bounds what the outboxes can hold.
        outboxes = [Outbox() for _ in self.links]
        try:
            async with asyncio.TaskGroup() as tasks:
                for link, outbox in zip(self.links, outboxes, strict=True):
                    tasks.create_task(_deliver(outbox, link))
                share = await self._relay(blocks, deal, outboxes)
                for outbox in outboxes:
                    outbox.put_nowait(None)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return share

    async def once(self, deal: Callable[[Dealer], None]) -> Words:
        """`run`, for a step that is not cut into blocks of rows."""
        return await self.run([slice(0)], lambda dealer, _: deal(dealer))

    async def reveal(self, kind: Release, share: Words) -> Words:
        """The dealer's share, plus the masked ones that the sites send next."""
        for link in self.links:
            share = share + await link.receive_array(kind, np.uint64, *share.shape)
        return share

    async def _relay(
        self, blocks: Sequence[slice], deal: Deal, outboxes: Sequence[Outbox]
    ) -> Words:
        first, self._blocks_done = self._blocks_done, self._blocks_done + len(blocks)
        dealers: dict[int, Dealer] = {}
        share = np.zeros(1, np.uint64)
        for block, step in schedule(len(blocks), dealers):
            if step == 0:
                dealer = dealers[block] = Dealer(self._seeds, first + block)
                await asyncio.to_thread(deal, dealer, blocks[block])
                outboxes[dealer.recipient].put_nowait(("sealed_dealt", dealer.delivery()))
            else:
                dealer = dealers[block]
                exchange = dealer.exchanges.pop(0)
                parts = [
                    await link.receive_array(Release.SEALED_PADDED, np.uint64, size)
                    for link, size in zip(self.links, exchange.sizes, strict=True)
                ]
                replies = await asyncio.to_thread(exchange.answer, parts)
                for outbox, reply in zip(outboxes, replies, strict=True):
                    outbox.put_nowait(("sealed_opened", reply))
            if not dealer.exchanges:
                share = share + dealers.pop(block).share()
        return share


async def _deliver(outbox: Outbox, link: Link) -> None:
    while message := await outbox.get():
        await link.send(*message)
