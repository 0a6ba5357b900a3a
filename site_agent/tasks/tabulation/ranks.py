"""Quartiles of linked people, found without a site learning who is at them, or where they lie.

Who is in each group is put in the order of a column's values, and summed along it, all in shares.
The coordinator searches those running counts at ranks that the sites do not see.
"""

import asyncio
from collections.abc import Mapping, Sequence

import numpy as np

from fedglm.common.arrays import Floats, Integers, Words
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.crypto.shares.arithmetic import to_words
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.lookups import pick
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.crypto.signing import derive
from fedglm.common.releases import Release
from fedglm.common.tabulation.linked import TRIED, rounds_for, surplus, with_everyone
from fedglm.common.tabulation.quantile_search import QUARTILES, on_ladder
from fedglm.site_agent.tasks.vertical.groups import Groups


async def release_quartiles(
    groups: Groups, seats: Sequence[int], own: Mapping[int, Floats], sizes: Words
) -> None:
    """`seats` has the owner of each column, and `own` this site's, with NaN for a gap.

    `sizes` are shares of the number of values, by column and group.
    """
    gate, rows = groups.sharing.gate, groups.rows
    orders = await asyncio.to_thread(lambda: {i: own[i].argsort(kind="stable") for i in own})
    running = await _running_counts(groups, seats, orders)
    for _ in range(rounds_for(rows)):
        reached = await _pick(groups, running, TRIED)
        await groups.release_signs(Release.RANK_TESTS, surplus(reached, sizes))
    del running

    async def release_values(lines: Sequence[Floats], count: int) -> None:
        words = to_words(np.nan_to_num(lines).clip(-(2.0**62), 2.0**62).reshape(-1, rows))
        picked = await _pick(groups, await _hand_over(groups, words, seats), count)
        await gate.release(Release.QUARTILES, picked)

    await release_values([on_ladder(own[i][orders[i]]) for i in own], len(QUARTILES))
    steps = await gate.receive_array("steps", np.float64, len(seats))
    if not np.all(steps > 0):
        raise gate.malformed("it would round quartiles to no step")
    nearest = [np.ceil(own[i][orders[i]] / steps[i] - 0.5) for i in own]
    await release_values(nearest, sizes.shape[1] * len(QUARTILES))


async def _running_counts(
    groups: Groups, seats: Sequence[int], orders: Mapping[int, Integers]
) -> Words:
    """By column and group. All sites know this part of them, and the coordinator has the rest.

    For each column the coordinator gets the members padded, and shuffled afresh. So the order in
    which the column's owner then has it put them is random, and tells it nothing.
    """
    sharing, share, rows = groups.sharing, groups.members.share, groups.rows
    stream = RandomStream(derive(sharing.seat.group_key, "shuffles"))
    shuffles = await asyncio.to_thread(lambda: stream.words(len(seats), rows).argsort())
    pads = np.empty((len(orders), len(share), rows), np.uint64)

    def hand_over(holder: Holder, at: slice) -> Steps[None]:
        pad = yield from holder.hand_over(share[:, shuffles[:, at]].swapaxes(0, 1))
        pads[..., at] = pad[list(orders)]

    await sharing.run(blocks(slice(0, rows), 2 * len(seats) * len(share)), hand_over)
    places = np.empty((len(orders), rows), np.uint32)
    for pad, place, (index, order) in zip(pads, places, orders.items(), strict=True):
        place[shuffles[index]] = np.arange(rows)
        place[:] = place[order]
        pad[:] = -pad[:, place].cumsum(axis=1)
    await sharing.gate.release(Release.SHUFFLED_ORDER, places)
    known = await _hand_over(groups, pads.reshape(-1, rows), np.repeat(seats, len(share)).tolist())
    return with_everyone(known.reshape(len(seats), -1, rows), 1).reshape(-1, rows)


async def _hand_over(groups: Groups, own: Words, seats: Sequence[int]) -> Words:
    """Every site's lines, less what the coordinator gets. `seats` has each one's owner."""
    known = np.empty((len(seats), groups.rows), np.uint64)
    places = np.flatnonzero(np.equal(seats, groups.sharing.seat.index))

    def work(holder: Holder, at: slice) -> Steps[None]:
        known[:, at] = -(yield from holder.hand_over_own(own[:, at], places, len(seats)))

    await groups.sharing.run(blocks(slice(0, groups.rows), len(seats)), work)
    return known


async def _pick(groups: Groups, lines: Words, count: int) -> Words:
    terms = await groups.sharing.once(lambda holder: pick(holder, lines, count))
    return np.asarray(terms.reshape(len(lines), count, -1).sum(axis=2))
