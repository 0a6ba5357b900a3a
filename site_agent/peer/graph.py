"""Who neighbours whom, and what every site works out from that alike."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.names import listed


class Graph:
    """Each link is listed at both of its ends. All but `distances` need a connected graph."""

    def __init__(self, neighbours: Mapping[str, Iterable[str]]) -> None:
        self.sites = sorted(neighbours)
        self.neighbours = {site: sorted(neighbours[site]) for site in self.sites}

    def distances(self, start: str) -> dict[str, int]:
        """To each site that can be reached, the nearest first."""
        found, queue = {start: 0}, [start]
        for site in queue:
            for other in self.neighbours[site]:
                if other not in found:
                    found[other] = found[site] + 1
                    queue.append(other)
        return found

    @cached_property
    def _farthest(self) -> dict[str, int]:
        return {site: max(self.distances(site).values()) for site in self.sites}

    @property
    def diameter(self) -> int:
        return max(self._farthest.values())

    @property
    def height(self) -> int:
        """Of the spanning tree, whose root is the most central site."""
        return min(self._farthest.values())

    @cached_property
    def depths(self) -> dict[str, int]:
        return self.distances(min(self.sites, key=self._farthest.__getitem__))

    @cached_property
    def parents(self) -> dict[str, str]:
        return {
            site: next(other for other in self.neighbours[site] if self.depths[other] < depth)
            for site, depth in self.depths.items()
            if depth
        }

    def children(self, site: str) -> list[str]:
        return [other for other in self.neighbours[site] if self.parents.get(other) == site]

    def branch(self, site: str) -> list[str]:
        """The site, and all below it in the tree."""
        found = [site]
        for each in found:
            found.extend(self.children(each))
        return found


def disconnected(some: Sequence[str], others: Sequence[str]) -> FedglmError:
    return bad_settings(
        f"The graph is disconnected: no chain of neighbours leads from {listed(some)} to "
        f"{listed(others)}. Add a link between the two groups."
    )
