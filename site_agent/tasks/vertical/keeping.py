"""The keep-bit: 1 for a linked row that every site has complete and within the cohort.

It exists only in shares, so a site learns nothing of which rows another site rules out.
"""

import secrets
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Flags, Words
from fedglm.common.crypto.shares.arithmetic import Masked
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.matrices import inner_products
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.errors import FedglmError
from fedglm.common.releases import Release
from fedglm.site_agent.tasks.vertical.groups import Groups
from fedglm.site_agent.tasks.vertical.sharing import Sharing


@dataclass(frozen=True)
class Kept:
    sharing: Sharing
    own: Flags  # this site's bit for each linked row
    bit: Masked | None  # None if every linked row counts

    @classmethod
    async def share(cls, sharing: Sharing, own: Flags) -> Self:
        gate = sharing.gate
        await gate.release(Release.ANY_GAP, noise_where(np.array([not own.all()])))
        if not (await gate.receive_array("any_gap", np.uint8, 1))[0]:
            return cls(sharing, own, None)
        return cls(sharing, own, (await Groups.share(sharing, own[None])).members)

    async def release_sums(self, kind: Release, values: Words, rows: slice | None = None) -> None:
        """Opens to the coordinator the sum of each line of `values`, over sites and kept rows."""
        bit, rows = self.bit, rows or slice(0, len(self.own))
        if bit is None or not len(values):
            await self.sharing.gate.release(kind, values[:, rows].sum(axis=1))
            return

        def work(holder: Holder, rows: slice) -> Steps[Words]:
            pad = yield from holder.hand_over(values[:, rows])
            return inner_products(bit.rows(rows), values[:, rows], pad).ravel()

        share = await self.sharing.run(blocks(rows, 2 * len(values)), work)
        await self.sharing.gate.release(kind, share)

    async def raise_if_it_counts(self, fault: FedglmError | None, present: Flags) -> None:
        """`fault` is why some rows that this site keeps are not `present`. That does no harm if
        other sites rule them all out."""
        await self.release_sums(Release.ANY_GAP, noise_where(self.own & ~present)[None])
        if (await self.sharing.gate.receive_array("any_gap", np.uint8, 1))[0] and fault:
            raise fault
        await self.sharing.gate.release(Release.READY)


def noise_where(flags: Flags) -> Words:
    """A sum of these tells whether any flag was set, and not how many."""
    words = np.zeros(flags.shape, np.uint64)
    words[flags] = np.frombuffer(secrets.token_bytes(8 * int(flags.sum())), np.uint64)
    return words
