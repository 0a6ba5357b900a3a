"""Who neighbours whom among local peers."""

import os
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import TypeAlias

from fedglm.common.errors import bad_settings
from fedglm.common.names import listed

Topology: TypeAlias = str | os.PathLike[str] | Iterable[Sequence[str]]


def neighbours_in(topology: Topology, sites: Sequence[str]) -> dict[str, set[str]]:
    neighbours: dict[str, set[str]] = {site: set() for site in sites}
    for link in _links(topology, sites):
        if len(link) != 2 or len(set(link) & neighbours.keys()) != 2:
            raise bad_settings(
                f"A link joins two of the sites {listed(sites)}, and the topology has "
                f"{', '.join(map(str, link))[:80]!r}. Write each link as two of those names."
            )
        one, other = link
        neighbours[one].add(other)
        neighbours[other].add(one)
    return neighbours


def _links(topology: Topology, sites: Sequence[str]) -> Iterable[Sequence[str]]:
    if topology == "ring":
        return pairwise([*sites, sites[0]] if len(sites) > 2 else sites)
    if topology == "star":
        return [(sites[0], site) for site in sites[1:]]
    if topology == "complete":
        return combinations(sites, 2)
    return _read(Path(topology)) if isinstance(topology, str | os.PathLike) else topology


def _read(path: Path) -> list[list[str]]:
    """A link a line: two names, with a comma between them if either holds a space."""
    try:
        lines = [line.strip() for line in path.expanduser().read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError):
        raise bad_settings(
            f"The topology {str(path)!r} is not ring, star, complete or a readable UTF-8 file."
        ) from None
    return [
        [name.strip() for name in line.split("," if "," in line else None)]
        for line in lines
        if line and not line.startswith("#")
    ]
