"""The coordinator's search for quartiles of linked people. site_agent/ has how it is hidden."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Flags, Integers, Words
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.lookups import deal_pick
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.releases import Release
from fedglm.common.tabulation import quantile_search
from fedglm.common.tabulation.linked import TRIED, WAYS, rounds_for, surplus, with_everyone
from fedglm.coordinator.tasks.vertical.groups import GroupMasks


@dataclass(frozen=True)
class Ranks:
    groups: GroupMasks
    seats: Sequence[int]  # the owner of each column
    places: Integers  # by column, group and quartile, among the sorted rows; -1 if not allowed

    @classmethod
    async def find(
        cls, groups: GroupMasks, seats: Sequence[int], sizes: Words, allowed: Flags
    ) -> Self:
        running, wanted = await _running_counts(groups, seats), allowed.reshape(-1, 1, 1)

        async def enough(counted: Integers) -> Flags:
            places = np.where(wanted, np.minimum(counted, groups.rows) - 1, -1)
            reached = await _pick(groups, running, places.reshape(-1, TRIED))
            signs = await groups.signs(Release.RANK_TESTS, surplus(reached, sizes))
            return signs.reshape(counted.shape)

        shape = allowed.size, len(quantile_search.QUARTILES)
        counted = await quantile_search.first(enough, shape, WAYS, rounds_for(groups.rows))
        places = np.where(wanted[:, 0], counted - 1, -1)
        return cls(groups, seats, places.reshape(*allowed.shape, -1))

    async def values(self, of_groups: slice) -> Integers:
        """The values at these groups' quartiles, in the sorted lines that the sites send next."""
        places = self.places[:, of_groups]
        padded = np.zeros((len(self.seats), self.groups.rows), np.uint64)
        await _take_over(self.groups, self.seats, padded)
        share = await _pick(self.groups, padded, places.reshape(len(places), -1))
        opened = await self.groups.dealing.reveal(Release.QUARTILES, share)
        return opened.view(np.int64).reshape(places.shape)


async def _running_counts(groups: GroupMasks, seats: Sequence[int]) -> Words:
    dealing, (count, rows) = groups.dealing, groups.masks.shape
    padded = np.empty((len(seats) * count, rows), np.uint64)

    def take_over(dealer: Dealer, at: slice) -> None:
        def keep(values: Words) -> Words:
            padded[:, at] = values
            return np.zeros(1, np.uint64)

        dealer.take_over(len(padded), at.stop - at.start, keep)

    await dealing.run(blocks(slice(0, rows), 2 * len(padded)), take_over)
    by_column = padded.reshape(len(seats), count, rows)

    def sort(columns: Integers, orders: Integers) -> None:
        for index, order in zip(columns, orders, strict=True):
            by_column[index] = by_column[index][:, order].cumsum(axis=1)

    for own, link in zip(groups.owned(seats), dealing.links, strict=True):
        orders = await link.receive_array(Release.SHUFFLED_ORDER, np.uint32, len(own), rows)
        if orders.max(initial=0) >= rows:
            raise link.malformed("its order is not one of the linked rows")
        await asyncio.to_thread(sort, own, orders.astype(np.int64))
    await _take_over(groups, np.repeat(seats, count).tolist(), padded)
    return with_everyone(by_column, 1).reshape(-1, rows)


async def _take_over(groups: GroupMasks, seats: Sequence[int], into: Words) -> None:
    """Adds the sites' padded lines. `seats` has each one's owner."""
    owned = groups.owned(seats)

    def deal(dealer: Dealer, at: slice) -> None:
        dealer.take_over_own(owned, into[:, at], lambda _: None)

    await groups.dealing.run(blocks(slice(0, groups.rows), len(seats)), deal)


async def _pick(groups: GroupMasks, lines: Words, places: Integers) -> Words:
    """`lines` are the dealer's part of those that the sites pick from."""
    terms = await groups.dealing.once(lambda dealer: deal_pick(dealer, groups.rows, places))
    own = np.take_along_axis(lines, places, axis=1) * (places >= 0)
    return np.asarray(own + terms.reshape(*places.shape, -1).sum(axis=2))
