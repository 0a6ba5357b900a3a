"""How one attempt's sites talk over the spanning tree: one link at a time, in sums and in gathers.

Every site takes each step, and each knows what the step costs all of them. So all hold the same
account of the traffic, and stop at the same step when the budget is spent.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.crypto.signing import decoded
from fedglm.common.protocol.inbox import M
from fedglm.common.releases import Release
from fedglm.protos.peer_pb2 import Bundle
from fedglm.protos.result_pb2 import Traffic
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.peer.graph import Graph


class BudgetSpent(Exception):
    """The next step would pass the limit on bytes."""


class TrafficCount:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], Traffic] = {}
        self.bytes = 0

    def add(self, party: str, kind: str, size: int, messages: int = 1) -> None:
        entry = self._entries.setdefault((party, kind), Traffic(party=party, kind=kind))
        entry.messages += messages
        entry.bytes += size
        self.bytes += size

    @property
    def traffic(self) -> list[Traffic]:
        return [self._entries[key] for key in sorted(self._entries)]


class Network:
    """Sending on `links` must not wait for the neighbour to receive."""

    def __init__(self, name: str, graph: Graph, links: Mapping[str, Gate], most_bytes: int) -> None:
        self.name, self.graph, self._links = name, graph, links
        self.sent = TrafficCount()
        self._most_bytes = most_bytes or np.inf
        self._parent = graph.parents.get(name)
        self._children = graph.children(name)

    async def to_parents(self, kind: Release, depths: Container[int], own: Floats) -> list[Floats]:
        """The sites at these depths send. Returns what this site's children sent, if they did."""
        graph, depth = self.graph, self.graph.depths[self.name]
        self._spend(kind, len(own), [s for s in graph.parents if graph.depths[s] in depths])
        if self._parent is not None and depth in depths:
            await self._links[self._parent].release(kind, own)
        senders = self._children if depth + 1 in depths else []
        return [await self._receive(child, kind, len(own)) for child in senders]

    async def to_children(
        self, kind: Release, depths: Container[int], own: Floats
    ) -> Floats | None:
        """The sites at these depths send. Returns what this site's parent sent, if it did."""
        graph, depth = self.graph, self.graph.depths[self.name]
        senders = [s for s in graph.parents.values() if graph.depths[s] in depths]
        self._spend(kind, len(own), senders)
        for child in self._children if depth in depths else []:
            await self._links[child].release(kind, own)
        if self._parent is None or depth - 1 not in depths:
            return None
        return await self._receive(self._parent, kind, len(own))

    async def from_root(self, kind: Release, own: Floats) -> Floats:
        """The root's values. Of any other site's, only the length is used."""
        self._spend(kind, len(own), list(self.graph.parents.values()))
        values = own if self._parent is None else await self._receive(self._parent, kind, len(own))
        for child in self._children:
            await self._links[child].release(kind, values)
        return values

    async def totals(self, parts: Sequence[tuple[Release, Floats]]) -> list[Floats]:
        """Added up the tree and handed down it, so that every site gets the same bits."""
        kinds, sums = [kind for kind, _ in parts], [values for _, values in parts]

        async def send(other: str) -> None:
            for kind, values in zip(kinds, sums, strict=True):
                await self._links[other].release(kind, values)

        async def receive(other: str) -> list[Floats]:
            return [await self._receive(other, kind, len(values)) for kind, values in parts]

        for kind, values in parts:
            self._spend(kind, len(values), [*self.graph.parents, *self.graph.parents.values()])
        for child in self._children:
            sums = list(map(np.add, sums, await receive(child)))
        if self._parent is not None:
            await send(self._parent)
            sums = await receive(self._parent)
        for child in self._children:
            await send(child)
        return sums

    async def gather(self, label: Release, own: M) -> dict[str, M]:
        """Every site's message. Each crosses each link of the tree once."""
        graph, known = self.graph, {self.name: own.SerializeToString()}

        def beyond(child: str) -> tuple[Bundle, Bundle]:
            """What goes up from this child, and what comes down to it."""
            branch = set(graph.branch(child))
            up = {site: known[site] for site in branch}
            return _bundled(up), _bundled({site: known[site] for site in known.keys() - branch})

        for child in self._children:
            known |= await self._bundle(child, label, graph.branch(child))
        if self._parent is not None:
            await self._links[self._parent].release(label, _bundled(known))
            known |= await self._bundle(self._parent, label, set(graph.sites) - known.keys())
        for child in self._children:
            await self._links[child].release(label, beyond(child)[1])
        for child, parent in graph.parents.items():
            for sender, bundle in zip((child, parent), beyond(child), strict=True):
                self.sent.add(sender, label, bundle.ByteSize())
        return {site: decoded(known[site], type(own)) for site in graph.sites}

    async def _bundle(self, other: str, label: str, sites: Iterable[str]) -> dict[str, bytes]:
        bundle = await self._links[other].receive(label, Bundle)
        found = dict(bundle.by_site)
        found |= {site: found[twin] for site, twin in bundle.same_as.items() if twin in found}
        if set(found) != set(sites):
            raise self._links[other].malformed(f"its '{label}' message is of other sites")
        return found

    async def _receive(self, other: str, label: str, size: int) -> Floats:
        return await self._links[other].receive_array(label, np.float64, size)

    def _spend(self, label: str, numbers: int, senders: list[str]) -> None:
        """A sender is listed once for each of its messages."""
        if self.sent.bytes + 8 * numbers * len(senders) > self._most_bytes:
            raise BudgetSpent
        for site in senders:
            self.sent.add(site, label, 8 * numbers)


def _bundled(messages: Mapping[str, bytes]) -> Bundle:
    """Sites often say the same, as of their columns, and that travels once."""
    bundle, first = Bundle(), dict[bytes, str]()
    for site, message in sorted(messages.items()):
        twin = first.setdefault(message, site)
        if twin == site or len(message) <= len(twin):
            bundle.by_site[site] = message
        else:
            bundle.same_as[site] = twin
    return bundle
