"""Sums within groups, and their signs, in shares, against the same in the clear."""

import asyncio

import numpy as np
import pytest
from links import linked_in_memory
from sealed.wired import Secrets

from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.shares.parties import Seat
from fedglm.common.releases import Release, Setting
from fedglm.coordinator.tasks.vertical import groups as dealing
from fedglm.coordinator.tasks.vertical import sharing as dealers_sharing
from fedglm.site_agent.gate import Gate, Permit
from fedglm.site_agent.tasks.vertical import groups as holding
from fedglm.site_agent.tasks.vertical.sharing import Sharing

ROWS = 31


@pytest.mark.parametrize("sites", [2, 3])
def test_sums_are_exact_and_the_dealer_gets_signs_and_only_what_it_chose(sites):
    rng, keys = np.random.default_rng(0), Secrets()
    own = rng.random((sites, 3, ROWS)) < 0.9
    own[:, 0], own[0, 2] = np.arange(ROWS) < 3, False
    values = np.array([np.ones(ROWS, int), rng.integers(-(2**40), 2**40, ROWS)])
    signed, chosen = np.tile(np.arange(-128, 128), 8), np.array([[0, 1, 1], [1, 1, 0]], bool)
    parts = rng.integers(0, 2**64, (sites + 1, len(signed)), np.uint64)
    parts[-1] += signed.view(np.uint64) - parts.sum(axis=0)
    ends = [linked_in_memory("coordinator", str(k)) for k in range(sites)]

    async def site(k):
        permit = Permit(Setting.LINKED, lambda *sent: None)
        permit.introduce(
            PairMasks(str(k), {str(j): keys.pair(j, k) for j in {*range(sites)} - {k}})
        )
        permit.clear()
        gate = Gate(ends[k][1], permit)
        seat = Seat(k, sites, await gate.receive_bytes("sealed_seed"), keys.group(sites))
        groups = await holding.Groups.share(Sharing(gate, seat), own[k])
        share = await groups.sums(values[np.equal([1, 0], k)].view(np.uint64), [1, 0])
        await groups.release_whether_small(share[:1].T, 5)
        await groups.release_chosen(share)
        await groups.release_signs(Release.SEALED_TESTS, parts[k])

    async def coordinator():
        sharing = dealers_sharing.Dealing([down for down, _ in ends])
        await sharing.send_seeds()
        groups = await dealing.GroupMasks.share(sharing, 3, ROWS)
        share = await groups.sums([1, 0])
        small, opened = (
            await groups.which_are_small(share[:1].T, 5),
            await groups.open(share, chosen),
        )
        return small, opened, await groups.signs(Release.SEALED_TESTS, parts[-1])

    async def everyone():
        return (await asyncio.gather(coordinator(), *map(site, range(sites))))[0]

    small, opened, signs = asyncio.run(everyone())
    assert small.tolist() == [True, False, False]
    assert opened.tolist() == (values @ own.all(axis=0).T * chosen).tolist()
    assert signs.tolist() == (signed >= 0).tolist()
