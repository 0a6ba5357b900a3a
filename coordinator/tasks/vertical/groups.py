"""The dealer's side of sums within groups, and of what it may learn of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Flags, Integers, Words
from fedglm.common.crypto.shares.arithmetic import deal_mask_shared
from fedglm.common.crypto.shares.bits import PRIME, deal_all_say, deal_blinded_differences
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.lookups import deal_at_least_zero, deal_choose
from fedglm.common.crypto.shares.matrices import dot
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.vertical.sharing import Dealing


@dataclass(frozen=True)
class GroupMasks:
    dealing: Dealing
    masks: Words
    rows: int

    @classmethod
    async def share(cls, dealing: Dealing, count: int, rows: int) -> Self:
        masks = np.empty((count, rows), np.uint64)

        def deal(dealer: Dealer, at: slice) -> None:
            deal_all_say(dealer, *masks[:, at].shape)
            masks[:, at] = deal_mask_shared(dealer, *masks[:, at].shape)

        await dealing.run(blocks(slice(0, rows), 8 * len(dealing.links) * count), deal)
        return cls(dealing, masks, rows)

    def owned(self, seats: Sequence[int]) -> list[Integers]:
        """For each site, the numbers of its lines. `seats` has each line's owner."""
        return [np.flatnonzero(np.equal(seats, seat)) for seat in range(len(self.dealing.links))]

    async def sums(self, seats: Sequence[int]) -> Words:
        """The dealer's share, by line and group. `seats` has each line's owner."""
        owned = self.owned(seats)

        def deal(dealer: Dealer, at: slice) -> None:
            masks, blank = self.masks[:, at], np.zeros((len(seats), at.stop - at.start), np.uint64)
            dealer.take_over_own(owned, blank, lambda padded: dealer.add(dot(masks, padded).T))

        share = await self.dealing.run(blocks(slice(0, self.rows), len(seats)), deal)
        return share.reshape(len(seats), -1)

    async def signs(self, kind: Release, shares: Words) -> Flags:
        """Whether each is at least 0. None is opened."""
        bits, flat = self.rows.bit_length() + 2, shares.ravel()
        cut = blocks(slice(0, len(flat)), 16 * bits)
        await self.dealing.run(cut, lambda dealer, at: deal_at_least_zero(dealer, flat[at], bits))
        return (await self._has_zero(kind, len(flat), bits + 1)).reshape(shares.shape)

    async def which_are_small(self, counts: Words, min_group: int) -> Flags:
        """Whether each line has a count from 1 to `min_group` - 1. None is opened."""
        await self.dealing.once(lambda dealer: deal_blinded_differences(dealer, counts))
        tests = counts.shape[1] * max(min_group - 1, 0)
        return await self._has_zero(Release.SEALED_TESTS, len(counts), tests)

    async def open(self, shares: Words, chosen: Flags) -> Integers:
        """The values that are `chosen`, and zero in place of the others."""
        own = await self.dealing.once(lambda dealer: deal_choose(dealer, chosen))
        opened = await self.dealing.reveal(Release.SEALED_SUMS, own + (shares * chosen).ravel())
        return opened.view(np.int64).reshape(shares.shape)

    async def _has_zero(self, kind: Release, lines: int, tests: int) -> Flags:
        blinded = await self.dealing.reveal(kind, np.zeros(lines * tests, np.uint64))
        return np.asarray((blinded.reshape(lines, tests) % PRIME == 0).any(axis=1))
