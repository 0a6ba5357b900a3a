"""The start of an attempt: the sites learn who is there, and check that they fit the same model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import decoded, sha256, sign, verify
from fedglm.common.errors import FedglmError
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Hello
from fedglm.protos.peer_pb2 import Bundle, Card
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.peer.graph import Graph, disconnected
from fedglm.site_agent.peer.run import Run
from fedglm.site_agent.tasks.session import check_hellos, hello


@dataclass(frozen=True)
class Meeting:
    cards: dict[str, Card]  # of every site that can be reached
    graph: Graph

    @classmethod
    async def hold(cls, run: Run, neighbours: Sequence[str], links: Mapping[str, Gate]) -> Self:
        """Floods the cards, one link a step. A site that has them all knows the graph, and so
        how many steps the last site needs.
        """
        signed = sign(hello(run.context, run.digest), run.context.key)
        own = Card(hello=signed, neighbours=neighbours, linked=links)
        own.MergeFrom(run.card())
        cards, fresh = {run.name: own}, {run.name: own.SerializeToString()}
        heard: dict[str, dict[str, bytes]] = {other: {} for other in links}
        steps, graph = 0, _whole_graph(cards)
        while graph is None or steps < graph.diameter:
            for other, gate in links.items():
                news = {site: card for site, card in fresh.items() if site not in heard[other]}
                await gate.release(Release.HELLO, Bundle(by_site=news))
            for other, gate in links.items():
                heard[other] = dict((await gate.receive(Release.HELLO, Bundle)).by_site)
            fresh = {
                s: card for each in heard.values() for s, card in each.items() if s not in cards
            }
            cards |= {site: decoded(card, Card) for site, card in fresh.items()}
            steps, graph = steps + 1, graph or _whole_graph(cards)
        return cls(cards, graph)

    @property
    def route(self) -> str:
        return sha256(repr(self.graph.neighbours).encode()).hex()[:32]

    @property
    def hessians_spent(self) -> int:
        """Over the same links a fit repeats itself bit for bit, so those Hessians cost nothing."""
        route = self.route
        return max(c.hessians - c.on_route * (c.route == route) for c in self.cards.values())

    def absent(self, run: Run) -> list[str]:
        """The missing sites that those here can name as neighbours. Others may lie behind them."""
        for site, card in sorted(self.cards.items()):
            for other in card.neighbours:
                if other in self.cards and site not in self.cards[other].neighbours:
                    raise one_sided(site, other)
        missing = run.study.sites.keys() - self.cards.keys()
        awaited = {other for card in self.cards.values() for other in card.neighbours}
        if missing and awaited <= self.cards.keys():
            raise disconnected(sorted(self.cards), sorted(missing))
        return sorted(awaited - self.cards.keys()) if missing else []

    def hellos(self, run: Run) -> list[Hello]:
        pins, signed = run.study.sites, [self.cards[site].hello for site in self.graph.sites]
        digests = {
            site: verify(each, Hello, site, pins).job_digest
            for site, each in zip(self.graph.sites, signed, strict=True)
        }
        usual = Counter(digests.values()).most_common(1)[0][0]
        if odd := [site for site, digest in digests.items() if digest != usual]:
            agreeing = [site for site, digest in digests.items() if digest == usual]
            raise FedglmError.of(Cause.OTHER_MODEL, *agreeing, site=odd[0])
        return check_hellos(signed, hello(run.context, run.digest), pins)


def _whole_graph(cards: Mapping[str, Card]) -> Graph | None:
    """Two ends can disagree about a link only when one of them is about to start a new epoch."""
    agreed = all(
        other in cards and site in cards[other].linked
        for site, card in cards.items()
        for other in card.linked
    )
    return Graph({site: card.linked for site, card in cards.items()}) if agreed else None


def one_sided(site: str, other: str) -> FedglmError:
    return FedglmError.of(Cause.ONE_SIDED, site, site=other)
