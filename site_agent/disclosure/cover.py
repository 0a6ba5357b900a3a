"""Asking whether the other sites' rows hide a row that stands out among this site's own.

Nobody may see the pooled V'V. For each batch of rows v the sites draw a new secret matrix T, and
the coordinator gets the masked total of T'V'VT and the rows vT, from which leverage follows.
"""

import asyncio
from collections.abc import Iterator, Sequence

import numpy as np

from fedglm.common.arrays import Floats, Integers, pack
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.disclosure import hidden
from fedglm.common.releases import Release
from fedglm.protos.disclosure_pb2 import Batch
from fedglm.site_agent.disclosure.spaces import Space
from fedglm.site_agent.gate import Gate


def batches_of(spaces: Sequence[Space], site: str) -> Iterator[Batch]:
    for index, space in enumerate(spaces):
        for _ in range(0, len(_distinct(space)[0]), hidden.BATCH):
            size, limit = len(space.places), space.limit
            yield Batch(site=site, space=index, vectors=size, limit=limit, yes_no=space.yes_no)


class Cover:
    def __init__(self, gate: Gate, site: str, spaces: Sequence[Space], gives_cover: bool) -> None:
        self._gate, self._site, self._spaces, self._gives = gate, site, spaces, gives_cover

    async def exchange(self, batches: Sequence[Batch], stream: RandomStream) -> int:
        """Narrows each space's `exposed` to the rows that stand out in the pool too.

        Returns the smallest group that the yes/no vectors could select with any row in doubt.
        """
        gate, used = self._gate, sorted({batch.space for batch in batches})
        if used and used[-1] >= len(self._spaces):
            raise gate.malformed("it asked about vectors that this site does not have")
        for index in used:
            await gate.release(Release.SCALES, await asyncio.to_thread(self._scales, index))
        sizes = {index: 3 * len(self._spaces[index].places) + 1 for index in used}
        totals = {i: await gate.receive_array("scales", np.float64, n) for i, n in sizes.items()}

        waiting = {index: _distinct(self._spaces[index])[0] for index in used}
        for batch in batches:
            index, is_own = batch.space, batch.site == self._site
            rows, waiting[index] = np.split(waiting[index], [hidden.BATCH * is_own])
            space, total = self._spaces[index], totals[index]
            scrambled = await asyncio.to_thread(self._scrambled, space, total, rows, stream)
            await gate.release(Release.SCRAMBLED, scrambled)
        own = np.array([batch.space for batch in batches if batch.site == self._site])
        groups = await gate.receive_array("groups", np.uint8, len(own), hidden.BATCH)
        smallest = hidden.LARGEST_GROUP
        for index in used:
            space = self._spaces[index]
            if len(waiting[index]):
                raise gate.malformed("it left some of this site's rows unjudged")
            sizes_of_own = groups[own == index].ravel()[_distinct(space)[1]]
            space.exposed = space.asked[sizes_of_own == 0]
            if space.yes_no:
                smallest = int(sizes_of_own.min(initial=smallest))
        return max(smallest, 1)

    def _scales(self, index: int) -> Floats:
        """Each vector's rough centre and spread, if enough rows have it, and the vectors' rank."""
        space = self._spaces[index]
        space.review.complete()
        basis, rank = space.review.basis, space.metric.rank
        centre, spread = basis.centre[space.places], basis.spread[space.places]
        known = spread > 0
        return np.concatenate([known, centre * known, np.log2(np.where(known, spread, 1)), [rank]])

    def _scrambled(
        self, space: Space, total: Floats, own: Integers, stream: RandomStream
    ) -> Floats:
        basis, places = space.review.basis, space.places
        known, centres, spreads = total[:-1].reshape(3, -1)
        centre, spread = centres / np.maximum(known, 1), 2.0 ** (spreads / np.maximum(known, 1))
        size = hidden.dimension(len(places), total[-1])
        scrambling = hidden.scrambling(stream, len(places), size) / spread[:, None]

        def scrambled(rows: Floats) -> Floats:
            """From this site's centres to those that all sites share, and then times T."""
            shift = rows[:, basis.indicators[places]] * (basis.centre[places] - centre)
            return np.asarray((rows[:, places] + shift) @ scrambling)

        factor, batch = scrambled(basis.factor), np.zeros((hidden.BATCH, size))
        if len(own):
            # Random mixtures fill the batch, so that it does not show how many rows are in doubt.
            filler = np.random.default_rng().normal(size=(hidden.BATCH - len(own), len(factor)))
            filler *= np.random.default_rng().random((len(filler), 1)) / len(factor) ** 0.5
            doubtful = basis.rows(range(len(basis.yes_no)), own).T
            batch = np.vstack([scrambled(doubtful), filler @ factor])
        return np.append(pack(factor.T @ factor) * (self._gives or len(own) > 0), batch)


def _distinct(space: Space) -> tuple[Integers, Integers]:
    """One of each set of equal rows in doubt, and for each row the place of its own."""
    if not space.asked.size:
        return space.asked, space.asked
    rows = space.review.basis.rows(space.places, space.asked)
    _, first, places = np.unique(rows, axis=1, return_index=True, return_inverse=True)
    return space.asked[first], places.ravel()
