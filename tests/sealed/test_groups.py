"""Sums of one site's columns within another's groups, against the same sums in the clear."""

import asyncio

import numpy as np
from sealed.wired import Secrets

from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.shares.parties import Seat
from fedglm.common.protocol.link import linked_in_memory
from fedglm.common.releases import Release, Setting
from fedglm.coordinator.tasks.vertical import groups as dealing
from fedglm.coordinator.tasks.vertical import keeping as dealers_keeping
from fedglm.coordinator.tasks.vertical import sharing as dealers_sharing
from fedglm.site_agent.gate import Gate, Permit
from fedglm.site_agent.tasks.vertical import groups as holding
from fedglm.site_agent.tasks.vertical.keeping import Kept
from fedglm.site_agent.tasks.vertical.sharing import Sharing

ROWS = 300


def test_sums_by_another_sites_groups_are_exact_and_small_groups_are_found_unopened():
    rng, keys = np.random.default_rng(0), Secrets()
    own = rng.random((2, ROWS)) < 0.8
    own[:, :3] = True
    groups = np.array([np.arange(ROWS) < 3, np.arange(ROWS) >= 3, np.zeros(ROWS, bool)])
    values = np.array([np.ones(ROWS, int), rng.integers(-(2**40), 2**40, ROWS)])
    ends = [linked_in_memory("coordinator", name) for name in "01"]

    async def site(k):
        permit = Permit(Setting.LINKED, lambda *sent: None)
        permit.introduce(PairMasks(str(k), {str(1 - k): keys.pair(0, 1)}))
        permit.clear()
        gate = Gate(ends[k][1], permit)
        seat = Seat(k, 2, await gate.receive_bytes("sealed_seed"), keys.group(2))
        kept = await Kept.share(Sharing(gate, seat), own[k])
        share = await holding.sums_by_group(kept, groups | bool(k), (values * k).view(np.uint64))
        await holding.release_whether_small(kept, share[:, :1], 5)
        await gate.release(Release.SEALED_SUMS, share)

    async def coordinator():
        sharing = dealers_sharing.Sharing([down for down, _ in ends])
        await sharing.send_seeds()
        kept = await dealers_keeping.Kept.share(sharing, ROWS)
        share = await dealing.sums_by_group(kept, 3, 2)
        small = await dealing.which_are_small(kept, share[:, :1], 5)
        return small, await sharing.reveal(Release.SEALED_SUMS, share)

    async def everyone():
        return (await asyncio.gather(coordinator(), site(0), site(1)))[0]

    small, sums = asyncio.run(everyone())
    assert small.tolist() == [True, False, False]
    assert sums.view(np.int64).tolist() == ((groups & own.all(axis=0)) @ values.T).tolist()
