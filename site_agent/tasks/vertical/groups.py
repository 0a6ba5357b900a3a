"""Sums of one site's columns within the groups of another's, over the linked rows that count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Flags, Words
from fedglm.common.crypto.shares.arithmetic import Masked, blank, mask_shared
from fedglm.common.crypto.shares.bits import all_say, blinded_differences
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.lookups import at_least_zero, choose
from fedglm.common.crypto.shares.matrices import dot
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.releases import Release
from fedglm.site_agent.tasks.vertical.sharing import Sharing


@dataclass(frozen=True)
class Groups:
    """Who is in each group exists only in shares."""

    sharing: Sharing
    members: Masked
    rows: int

    @classmethod
    async def share(cls, sharing: Sharing, own: Flags) -> Self:
        """A row is in a group if every site flags it. One with no say flags all that it keeps."""
        count, rows = own.shape
        members = blank(count, rows, sharing.seat.index == 0)

        def work(holder: Holder, at: slice) -> Steps[None]:
            share = yield from all_say(holder, own[:, at])
            members.rows(at).store((yield from mask_shared(holder, share)))

        await sharing.run(blocks(slice(0, rows), 8 * sharing.seat.sites * count), work)
        return cls(sharing, members, rows)

    async def sums(self, own: Flags | Words, seats: Sequence[int]) -> Words:
        """Shares, by line and group, exact modulo 2^64. `seats` has each line's owner."""
        places = np.flatnonzero(np.equal(seats, self.sharing.seat.index))

        def work(holder: Holder, at: slice) -> Steps[Words]:
            members, values = self.members.rows(at), own[:, at].astype(np.uint64)
            pad = yield from holder.hand_over_own(values, places, len(seats))
            share = -dot(members.mask, pad)
            share[:, places] += dot(members.opened, values)
            return share.T.ravel()

        share = await self.sharing.run(blocks(slice(0, self.rows), len(seats)), work)
        return share.reshape(len(seats), -1)

    async def release_signs(self, kind: Release, shares: Words) -> None:
        """Tells the coordinator which are at least 0. None is over four times the rows in size."""
        bits, flat = self.rows.bit_length() + 2, shares.ravel()
        blinded = np.empty((len(flat), bits + 1), np.uint64)

        def work(holder: Holder, at: slice) -> Steps[None]:
            blinded[at] = yield from at_least_zero(holder, flat[at], bits)

        await self.sharing.run(blocks(slice(0, len(flat)), 16 * bits), work)
        await self.sharing.gate.release(kind, blinded)

    async def release_whether_small(self, counts: Words, min_group: int) -> None:
        """Tells the coordinator which lines have a count from 1 to `min_group` - 1."""
        small = range(1, min_group)
        blinded = await self.sharing.once(lambda holder: blinded_differences(holder, counts, small))
        await self.sharing.gate.release(Release.SEALED_TESTS, blinded.ravel())

    async def release_chosen(self, shares: Words) -> None:
        """Opens those that the coordinator may give out. To know which would tell of the rows."""
        chosen = await self.sharing.once(lambda holder: choose(holder, shares))
        await self.sharing.gate.release(Release.SEALED_SUMS, chosen)
