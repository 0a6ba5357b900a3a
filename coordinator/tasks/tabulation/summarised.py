"""What kind of column the sites' reports amount to, and where they clash."""

from collections.abc import Mapping

from fedglm.common.errors import bad_data
from fedglm.common.model.clashes import (
    CATEGORIES,
    both_codings,
    label_clash,
    spelling_clash,
    type_clash,
    wording_clash,
)
from fedglm.common.model.declared import declared_levels
from fedglm.common.model.levels import order_clash, ordered_levels, sorted_levels
from fedglm.common.names import listed
from fedglm.common.tabulation.table1 import MOST_CODES
from fedglm.protos.attempt_pb2 import Values


def column_kind(reports: Mapping[str, Values]) -> str:
    plain = {"labelled": "text", "indicator": "number", "scale": "number"}
    kinds = {plain.get(values.kind, values.kind) for values in reports.values()} - {"empty"}
    if kinds == {"text", "boolean"}:
        return "text"
    return kinds.pop() if len(kinds) == 1 else "mixed" if kinds else "empty"


def column_clashes(name: str, reports: Mapping[str, Values], absent: list[str]) -> list[str]:
    site_with = {values.kind: site for site, values in reports.items()}
    if declared_levels(reports) is not None:  # each site has checked its own against them
        clashes: list[str | None] = []
    elif {"labelled", "number"} <= site_with.keys():
        codings = both_codings(name, reports, site_with["labelled"], site_with["number"])
        clashes = [f"{codings} A fit reads the numbers as those codes."]
    else:
        clashes = [type_clash(name, reports)]
    if clashes:
        unordered = order_clash(name, reports) if ordered_levels(reports) is None else None
        named = label_clash(name, reports) or spelling_clash(name, reports)
        clashes.append(named or wording_clash(name, reports) or unordered)
    if "date" in site_with and len(site_with.keys() - {"empty"}) > 1:
        clashes.append(f"{name!r} holds dates at {site_with['date']}, but not at every site.")
    if absent:
        clashes.append(f"{name!r} is not offered by {listed(absent)}.")
    troubles = {
        "mixed": "is mostly numbers with some text",
        "empty": "has no values",
        "unreadable": "cannot be read safely (a fit that uses it says why)",
    }
    for kind, trouble in troubles.items():
        if sites := [site for site, values in reports.items() if values.kind == kind]:
            clashes.append(f"{name!r} {trouble} at {listed(sites)}.")
    return [clash for clash in clashes if clash]


def agree_on_levels(name: str, reports: Mapping[str, Values], is_group: bool, most: int) -> Values:
    """The column's levels, or none if it is a measurement."""
    filled = {site: each for site, each in reports.items() if each.kind != "empty"}
    if clashes := column_clashes(name, filled or reports, []):
        raise bad_data(" ".join(clashes))
    kind = column_kind(filled)
    levels = declared_levels(filled) or ordered_levels(filled) or sorted_levels(filled)
    if kind == "number":
        is_coded = all(each.few_numbers for each in filled.values())
        are_few = len(levels) <= MOST_CODES and all(float(each).is_integer() for each in levels)
        if not is_group:
            return Values(kind=kind, levels=levels if is_coded and are_few else [])
        levels = levels if is_coded else []
    elif kind not in CATEGORIES:
        raise bad_data(f"{name!r} holds neither numbers nor categories.")
    if not 0 < len(levels) <= most:
        raise bad_data(f"{name!r} has too many values, or too rare, to be counted.")
    return Values(kind=kind, levels=levels)
