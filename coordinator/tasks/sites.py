"""Talking to all the sites of one attempt at once."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedglm.common.arrays import Floats, Scalar, Words, pack
from fedglm.common.concurrency import all_of
from fedglm.common.crypto.masks import STANDARD, WIDE
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.protocol.inbox import M, Payload, as_bytes
from fedglm.common.protocol.link import Link
from fedglm.common.queries.catalogue import Query
from fedglm.common.queries.packing import encode
from fedglm.common.releases import BY_LABEL, Protection, Release
from fedglm.protos.attempt_pb2 import Verdict
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.result_pb2 import Traffic

T = TypeVar("T")
_ARRIVING_BYTES = 256 << 20  # of masked values at once, so memory does not grow with the sites
_WRAPPED_BYTES = 48  # of a group key


class Sites:
    takes_overlapping_queries = True

    def __init__(self, links: Mapping[str, Link]) -> None:
        self.names = sorted(links)
        self.links = {name: links[name] for name in self.names}
        self._asking, self._hearing = asyncio.Lock(), asyncio.Lock()
        self._wide = False
        self._asked_ahead: bytes | None = None

    async def each(self, step: Callable[[str, Link], Coroutine[Any, Any, T]]) -> dict[str, T]:
        """Runs the step with every site. The first failure ends them all."""
        results = await all_of(step(name, link) for name, link in self.links.items())
        return dict(zip(self.names, results, strict=True))

    async def broadcast(self, label: str, payload: Payload = b"") -> None:
        data = bytes(as_bytes(payload))
        await self.each(lambda _, link: link.send(label, data))

    async def gather(self, label: str, kind: type[M]) -> dict[str, M]:
        return await self.each(lambda _, link: link.receive(label, kind))

    async def gather_arrays(
        self, label: str, dtype: type[Scalar], *shape: int
    ) -> list[NDArray[Scalar]]:
        return await all_of(
            link.receive_array(label, dtype, *shape) for link in self.links.values()
        )

    async def wait_for(self, label: str) -> None:
        await self.each(lambda _, link: link.receive_bytes(label, 0))

    async def total(self, label: str, size: int) -> Floats:
        """The sum of the values that the sites send next, masked if their release says so."""
        if BY_LABEL[label].terms.protection != Protection.MASKED:
            return np.asarray(sum(await self.gather_arrays(label, np.float64, size)))
        ring = WIDE if self._wide or BY_LABEL[label].terms.wide else STANDARD
        limbs = np.zeros((ring.limbs, size), np.int64)
        turns = asyncio.Semaphore(1 + _ARRIVING_BYTES // (4 * limbs.size + 1))

        async def add(_: str, link: Link) -> None:
            async with turns:
                np.add(limbs, await link.receive_array(label, np.uint32, *limbs.shape), out=limbs)

        await self.each(add)
        return ring.decode(limbs)

    async def total_of_words(self, label: str, size: int) -> Words:
        return np.asarray(sum(await self.gather_arrays(label, np.uint64, size)))

    async def pass_group_key_on(self) -> None:
        """The first site has wrapped it for each of the others."""
        first, *others = self.links.values()
        keys = await first.receive_array(Release.GROUP_KEY, np.uint8, len(others), _WRAPPED_BYTES)
        for link, wrapped in zip(others, keys, strict=True):
            await link.send(Release.GROUP_KEY, wrapped)

    async def ask_ahead(self, *queries: Query[Any]) -> None:
        """Sends what the next `add_up` will ask, so that its round trip overlaps another."""
        self._asked_ahead = encode(queries)
        await self.broadcast("queries", self._asked_ahead)

    async def add_up(self, queries: Sequence[Query[Any]], sizes: Sequence[int]) -> list[Floats]:
        """Calls may overlap. The locks are fair, so answers are read in the order asked."""
        async with self._asking:
            if self._asked_ahead is None:
                await self.broadcast("queries", encode(queries))
            else:
                assert self._asked_ahead == encode(queries)
                self._asked_ahead = None
        async with self._hearing:
            return [await self.total(q.release, n) for q, n in zip(queries, sizes, strict=True)]

    async def rescale(self, scaling: Scaling) -> None:
        if scaling.mix is not None:
            await self.broadcast("mix", pack(scaling.mix.T))
        await self.broadcast("scaling", np.array([scaling.centre, scaling.scale]))

    async def widen(self) -> None:
        self._wide = True
        await self.broadcast("widen")

    async def announce(self, verdict: Verdict) -> None:
        await self.broadcast("verdict", verdict)

    async def extend(self, concern: Concern) -> Mapping[str, Concerns]:
        await self.broadcast("extend", concern)
        return await self.gather(Release.CONCERNS, Concerns)

    def traffic(self) -> list[Traffic]:
        own: dict[str, Traffic] = {}
        theirs = []
        for name, link in self.links.items():
            for kind, (messages, size) in link.sent.items():
                entry = own.setdefault(kind, Traffic(party="coordinator", kind=kind))
                entry.messages += messages
                entry.bytes += size
            for kind, (messages, size) in link.received.items():
                theirs.append(Traffic(party=name, kind=kind, messages=messages, bytes=size))
        return [*theirs, *own.values()]
