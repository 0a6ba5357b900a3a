"""Matching the sites' tokens. The coordinator never has the key that made them."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Flags, Words
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.limits import MOST_LINKED_ROWS
from fedglm.common.releases import Release
from fedglm.common.study.cohort import case_lists
from fedglm.coordinator.tasks.session import Session
from fedglm.protos.attempt_pb2 import Linkage
from fedglm.protos.result_pb2 import SiteRows


@dataclass(frozen=True)
class Matching:
    people: int
    linkages: Mapping[str, Linkage]
    case_lists: Sequence[str]  # sites that list only cases, and so do not narrow the people

    def counts(self, used: int) -> list[SiteRows]:
        """What became of each site's rows, if it counted them."""
        return [
            SiteRows(
                site=name,
                matched=used,
                unmatched=None if name in self.case_lists else each.complete - used,
                incomplete=each.incomplete,
                lists_cases=name in self.case_lists,
            )
            if each.complete
            else SiteRows(site=name)
            for name, each in self.linkages.items()
        ]


def no_overlap() -> FedglmError:
    return FedglmError(
        "no_overlap",
        "No id has a complete row at every site. Check that all sites use the same ids, "
        "written the same way: ids are text, so 00123 is not 123.",
    )


async def link_records(session: Session) -> Matching:
    """Tells each site which of its tokens all sites hold. Token order becomes row order."""
    sites = session.sites
    lists = case_lists(session.definition, session.plan.columns, sites.names)
    if len(lists) == len(sites.names):
        raise bad_settings(
            "Every site has a column that declares `absent`, so none says who is in the study. "
            "At least one site must list everyone."
        )
    linkages = await sites.gather(Release.ROW_COUNTS, Linkage)
    session.seconds.load += session.lap()
    session.progress("linking records")
    _check_spelling(linkages)
    sizes = {
        name: each.complete + each.incomplete + each.uncounted for name, each in linkages.items()
    }
    for name, size in sizes.items():
        if not 0 < size <= MOST_LINKED_ROWS:
            raise sites.links[name].malformed("its number of rows is out of range")

    await sites.pass_group_key_on()
    tokens = await sites.each(
        lambda name, link: link.receive_array(Release.TOKENS, np.uint64, 2, sizes[name])
    )
    full = {name: own for name, own in tokens.items() if name not in lists}
    matches, anchor = await asyncio.to_thread(intersect, full), min(full)
    matched = int(matches[anchor].sum())
    if not matched:
        raise no_overlap()
    places = {}
    for name in lists:
        found = intersect({anchor: tokens[anchor][:, matches[anchor]], name: tokens[name]})
        matches[name], places[name] = found[name], np.append(matched, np.flatnonzero(found[anchor]))
    await sites.each(lambda name, link: link.send("matches", np.packbits(matches[name])))
    for name, own in places.items():
        await sites.links[name].send("places", own)
    session.seconds.link += session.lap()
    return Matching(matched, linkages, lists)


def intersect(tokens: Mapping[str, Words]) -> dict[str, Flags]:
    """Each site's tokens are two rows of words, sorted by the first."""
    fewest = min(tokens.values(), key=lambda own: own.shape[1])
    common, places = np.ones(fewest.shape[1], bool), {}
    for name, own in tokens.items():
        if own is not fewest:
            index = places[name] = np.searchsorted(own[0][:-1], fewest[0])
            common &= (own[0][index] == fewest[0]) & (own[1][index] == fewest[1])
    matches = {name: np.zeros(own.shape[1], bool) for name, own in tokens.items()}
    for name, flags in matches.items():
        flags[places[name][common] if name in places else common] = True
    return matches


def _check_spelling(linkages: Mapping[str, Linkage]) -> None:
    """Ids that are written differently may still match in part, which would go unnoticed."""
    for (name, one), (other_name, other) in itertools.permutations(linkages.items(), 2):
        if 0 < one.shortest < other.padded_width:
            cause = f"have no leading zeros, and those of {other_name} do"
        elif one.lower_case and not one.upper_case and other.upper_case and not other.lower_case:
            cause = f"are in lower case, and those of {other_name} in upper case"
        else:
            continue
        raise FedglmError(
            "bad_data",
            f"Its ids {cause}. Ids are text, so every site must write them the same way. "
            "A spreadsheet may have changed them.",
            name,
        )
