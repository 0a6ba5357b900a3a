"""Sums of one site's columns within the groups of another's, over the linked rows that count."""

import numpy as np

from fedglm.common.arrays import Flags, Words
from fedglm.common.crypto.shares.arithmetic import mask_shared
from fedglm.common.crypto.shares.bits import all_say, blinded_differences
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.matrices import inner_products
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.releases import Release
from fedglm.site_agent.tasks.vertical.keeping import Kept


async def sums_by_group(kept: Kept, groups: Flags, values: Words) -> Words:
    """Shares of the sum of each line of `values` in each group, exact modulo 2^64.

    A row is in a group if it counts and every site flags it, so a site that has no say in a group
    flags every row. A line of `values` is zero at all sites but its owner. Nothing is opened.
    """
    sharing, members = kept.sharing, groups & kept.own

    def work(holder: Holder, rows: slice) -> Steps[Words]:
        inside = yield from mask_shared(holder, (yield from all_say(holder, members[:, rows])))
        pad = yield from holder.hand_over(values[:, rows])
        return inner_products(inside, values[:, rows], pad).ravel()

    size = 8 * sharing.seat.sites * len(groups) + 2 * len(values)
    share = await sharing.run(blocks(slice(0, len(kept.own)), size), work)
    return share.reshape(len(groups), len(values))


async def release_whether_small(kept: Kept, counts: Words, min_group: int) -> None:
    """Tells the coordinator which lines of these shares have a count from 1 to `min_group` - 1."""

    def blind(holder: Holder, _: slice) -> Steps[Words]:
        return np.ravel((yield from blinded_differences(holder, counts, range(1, min_group))))

    await kept.sharing.gate.release(Release.SEALED_TESTS, await kept.sharing.run([slice(0)], blind))
