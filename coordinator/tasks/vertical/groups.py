"""The dealer's side of sums within groups. `Sharing.reveal` opens those that may be opened."""

import numpy as np

from fedglm.common.arrays import Flags, Words
from fedglm.common.crypto.shares.arithmetic import deal_mask_shared
from fedglm.common.crypto.shares.bits import PRIME, deal_all_say, deal_blinded_differences
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.matrices import dot
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.vertical.keeping import Kept


async def sums_by_group(kept: Kept, groups: int, lines: int) -> Words:
    """The dealer's share of the sum of each line of values in each group."""

    def deal(dealer: Dealer, rows: slice) -> None:
        size = rows.stop - rows.start
        deal_all_say(dealer, groups, size)
        masks = deal_mask_shared(dealer, groups, size)
        dealer.take_over(lines, size, lambda values: dot(masks, values))

    size = 8 * len(kept.sharing.links) * groups + 2 * lines
    share = await kept.sharing.run(blocks(slice(0, kept.linked), size), deal)
    return share.reshape(groups, lines)


async def which_are_small(kept: Kept, counts: Words, min_group: int) -> Flags:
    """Whether each line of shared counts has one from 1 to `min_group` - 1. None is opened."""
    await kept.sharing.run([slice(0)], lambda dealer, _: deal_blinded_differences(dealer, counts))
    tests = len(counts), counts.shape[1] * max(min_group - 1, 0)
    blinded = await kept.sharing.reveal(Release.SEALED_TESTS, np.zeros(tests, np.uint64).ravel())
    return np.asarray((blinded.reshape(tests) % PRIME == 0).any(axis=1))
