"""The coordinator's side of the exchange by which a job is cleared or held.

The sites decide. The coordinator only adds up what they have blinded, and tells them which of
their tests failed. site_agent/tasks/clearance.py has their side.
"""

import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import numpy as np

from fedglm.common.arrays import packed_size, unpack
from fedglm.common.concurrency import holding
from fedglm.common.disclosure import hidden
from fedglm.common.disclosure.agreed import Sizes, agree, gives_cover, has_pool, is_uneven
from fedglm.common.disclosure.concerns import JobHeld, merged
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.session import Session
from fedglm.protos.disclosure_pb2 import Batch, Concerns, Glance, Inquiry, Ruling, Standing

# Each site judges one job at a time. Taking turns here, in one order, keeps two jobs from each
# holding a site that the other waits for.
_turns: dict[str, threading.Lock] = defaultdict(threading.Lock)


class Judge:
    """`begin` before the levels come, `meet` after them, and `rule` within a `turn`."""

    def __init__(self, session: Session) -> None:
        self._session, self._sites = session, session.sites
        self._pooled = not session.vertical and has_pool(session.sites.names)
        self._glances: Mapping[str, Glance] = {}
        self._sizes: list[int] = []
        self._items: list[str] = []  # in a plan, the item that each of `_sizes` belongs to

    async def begin(self) -> None:
        await self._hear_concerns()

    async def hear_glances(self) -> None:
        self._glances = await self._sites.gather(Release.GLANCE, Glance)

    async def meet(self) -> None:
        if self._pooled:
            await self._sites.pass_group_key_on()
        await self._sites.broadcast("common", agree(self._glances))

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Sites take their own locks as soon as they have the layout, so it is sent within this."""
        async with AsyncExitStack() as held:
            for site in self._sites.names if self._session.rules.hold_jobs else ():
                lock = _turns[site]
                await held.enter_async_context(holding(partial(lock.acquire, False), lock.release))
            yield

    async def rule(self, withheld: Sequence[str] = ()) -> Ruling:
        """Raises `JobHeld` unless the job may go on. Hidden tests may have `withheld` columns."""
        ruling = await self._hear_standings()
        ruling.withheld.extend(withheld)
        await self._sites.broadcast("ruling", ruling)
        return ruling

    def sizes_of(self, item: str) -> list[int]:
        return [size for size, own in zip(self._sizes, self._items, strict=True) if own == item]

    async def _hear_standings(self) -> Ruling:
        self._session.progress("checking the disclosure rules")
        standings = await self._sites.gather(Release.STANDING, Standing)
        first, every = standings[self._sites.names[0]], standings.values()
        self._sizes, self._items = list(first.sizes), list(first.items)
        inquiry = Inquiry()
        if first.tests:
            total = await self._sites.total_of_words(Release.HIDDEN_COUNTS, sum(first.tests))
            inquiry.failed.extend(hidden.failed(total, first.tests))
        ruling = Ruling(smallest_group=min(each.smallest_group for each in every))
        if inquiry.failed or any(each.in_doubt for each in every):
            # The effective number of a few rows would be their count.
            is_scant = len(self._sizes) == 1 and 0 in inquiry.failed
            doubts_weights = any(each.doubts_weights for each in every) and not is_scant
            inquiry.weights = self._pooled and doubts_weights
            inquiry.pooled = self._pooled and all(each.ledger == first.ledger for each in every)
            inquiry.batches.extend(b for each in every for b in each.batches if inquiry.pooled)
            await self._inquire(inquiry, ruling)
        for item in first.item_groups:
            if (group := min(e.item_groups.get(item, 0) for e in every)) > ruling.smallest_group:
                ruling.item_groups[item] = group
        self._session.smallest_group = min(self._session.smallest_group, ruling.smallest_group)
        return ruling

    async def hold_if_few_rows(self) -> None:
        """Comes before any error about levels, which would show whether there are a few rows."""
        if self._session.rules.hold_jobs:
            async with self.turn():
                await self._sites.broadcast("rows_only")
                await self._hear_standings()

    async def sizes(self) -> list[Sizes]:
        """The sizes of each model's groups. Sites send them once the job is clear."""
        totals = [await self._sites.total(Release.SIZES, size) for size in self._sizes]
        pooled = self._pooled and gives_cover(self._session.job, self._sites.names)
        return [Sizes.of(total, pooled) for total in totals]

    async def _inquire(self, inquiry: Inquiry, ruling: Ruling) -> None:
        sites, rules = self._sites, self._session.rules
        await sites.broadcast("inquiry", inquiry)
        if inquiry.weights:
            total = await sites.total(Release.HIDDEN_WEIGHTS, 4 * len(self._sizes))
            flags = [is_uneven(each, rules) for each in total.reshape(-1, 4)]
            await sites.broadcast("uneven", np.array(flags))
        if inquiry.pooled:
            await self._judge_rows(list(inquiry.batches))
        heard = await self._hear_concerns()
        if rules.hold_jobs:
            ruling.withheld.extend(sorted({column for each in heard for column in each.withheld}))
        ruling.smallest_group = min(ruling.smallest_group, *(each.smallest_group for each in heard))

    async def _judge_rows(self, batches: list[Batch]) -> None:
        sites, vectors = self._sites, {batch.space: batch.vectors for batch in batches}
        scales = {i: await sites.total(Release.SCALES, 3 * vectors[i] + 1) for i in sorted(vectors)}
        for total in scales.values():
            await sites.broadcast("scales", total)
        groups: dict[str, list[int]] = defaultdict(list)
        for batch in batches:
            size = hidden.dimension(batch.vectors, scales[batch.space][-1])
            total = await sites.total(Release.SCRAMBLED, packed_size(size) + hidden.BATCH * size)
            gram, rows = np.split(total, [packed_size(size)])
            leverages = hidden.pooled_leverages(unpack(gram), rows.reshape(-1, size))
            # Only the site knows which of the rows are real. 0 stands for one that stands out.
            groups[batch.site] += [
                hidden.coarse_group(h) if h < batch.limit else 0 for h in leverages
            ]
        await sites.each(lambda name, link: link.send("groups", np.array(groups[name], np.uint8)))

    async def _hear_concerns(self) -> list[Concerns]:
        session, heard = self._session, await self._sites.gather(Release.CONCERNS, Concerns)
        concerns = [concern for each in heard.values() for concern in each.concerns]
        if concerns and session.rules.hold_jobs:
            raise JobHeld(concerns, [site for site, each in heard.items() if each.concerns])
        session.held = merged([*session.held, *concerns])
        return list(heard.values())
