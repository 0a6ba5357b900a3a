"""The coordinator's side of the keep-bit, of which it holds only a mask."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Words
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.matrices import dot
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.vertical.groups import GroupMasks
from fedglm.coordinator.tasks.vertical.sharing import Dealing


@dataclass(frozen=True)
class KeepMask:
    dealing: Dealing
    linked: int
    mask: Words | None  # None if every linked row counts

    @classmethod
    async def share(cls, dealing: Dealing, linked: int) -> Self:
        any_gap = await dealing.reveal(Release.ANY_GAP, np.zeros(1, np.uint64)) != 0
        for link in dealing.links:
            await link.send("any_gap", any_gap)
        if not any_gap[0]:
            return cls(dealing, linked, None)
        return cls(dealing, linked, (await GroupMasks.share(dealing, 1, linked)).masks)

    async def sums(self, kind: Release, lines: int, rows: slice | None = None) -> Words:
        mask, share = self.mask, np.zeros(lines, np.uint64)
        if mask is not None and lines:

            def deal(dealer: Dealer, rows: slice) -> None:
                own = mask[:, rows]
                dealer.take_over(lines, own.shape[1], lambda values: dot(own, values))

            share = await self.dealing.run(blocks(rows or slice(0, self.linked), 2 * lines), deal)
        return await self.dealing.reveal(kind, share)

    async def check_usable(self) -> None:
        """If a row that counts has a value that its site cannot use, that site fails the job."""
        unusable = await self.sums(Release.ANY_GAP, 1) != 0
        for link in self.dealing.links:
            await link.send("any_gap", unusable)
        for link in self.dealing.links:
            await link.receive_bytes(Release.READY, 0)
