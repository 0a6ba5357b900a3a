"""One list of levels from the codings that sites report: their labels, codes and orders."""

from collections.abc import Mapping

from fedglm.common.errors import bad_data
from fedglm.common.model.clashes import NUMBERS, Reports, both_codings, label_clash, pairs
from fedglm.common.model.coding import merged
from fedglm.common.names import as_number, merged_order
from fedglm.protos.attempt_pb2 import Values
from fedglm.protos.model_pb2 import Variable


def shared_labels(column: str, reports: Reports) -> dict[str, str]:
    """What each code means. Empty if that depends on the site, or a code is another's label."""
    labels = {code: name for each in reports.values() for code, name in each.labels.items()}
    ambiguous = any(name != code and name in labels for code, name in labels.items())
    return {} if ambiguous or label_clash(column, reports) else labels


def goes_by_label(variable: Variable, reports: Reports, is_factor: bool) -> bool:
    """Whether labels are the levels. A labelled 0 and 1 stay codes unless that cannot work."""
    kinds = {values.kind for values in reports.values()}
    if "scale" in kinds and not is_factor:
        return False
    labels = {name for values in reports.values() for name in values.labels.values()}
    if "labelled" in kinds or not labels.isdisjoint([*variable.levels, *merged(variable)]):
        return True
    return "indicator" in kinds and bool("text" in kinds or label_clash(variable.column, reports))


def relabelled(variable: Variable, reports: Reports) -> dict[str, Values]:
    """The reports with labels in place of codes, and so all of the kind "text"."""
    column, merges = variable.column, merged(variable)
    shared = shared_labels(column, reports)
    known = {code for values in reports.values() for code in values.labels}
    names = {name for values in reports.values() for name in values.labels.values()}
    if clash := label_clash(column, reports):
        if not (known - names).isdisjoint([*variable.levels, *merges]):
            raise bad_data(f"{clash} In C(), name the labels and not the codes.")
        if not variable.levels and _renames_a_code(reports, merges):
            raise bad_data(
                f"{clash} If they mean the same, join them in C({column}, merge={{...}}). "
                "If not, list all in levels=[...]."
            )
    result = {}
    for site, values in reports.items():
        result[site] = values
        if values.kind != "labelled":
            result[site] = _with_labels(values, shared | dict(values.labels), merges)
        if values.kind == "number" and known and not _codes_fit(values, shared, merges):
            other = next(name for name, each in reports.items() if each.labels)
            raise bad_data(
                f"{both_codings(column, reports, other, site)} The labels do not say what those "
                f"bare codes mean. Have {site} label or recode them."
            )
    return result


def ordered_levels(reports: Reports) -> list[str] | None:
    """Declared orders come first, then the rest in sort order. None if the orders conflict."""
    ranks: dict[str, float] = {}
    orders = []
    for values in reports.values():
        own = dict(zip(values.levels, values.ranks, strict=False))
        orders.append(sorted(own, key=lambda level: (own[level], level)))
        ranks |= {level: min(rank, ranks.get(level, rank)) for level, rank in own.items()}
    declared = merged_order(orders, key=lambda level: (ranks[level], level))
    if declared is None:
        return None
    return declared + [level for level in sorted_levels(reports) if level not in ranks]


def sorted_levels(reports: Reports) -> list[str]:
    levels = {level for values in reports.values() for level in values.levels}
    numeric = all(values.kind in NUMBERS for values in reports.values())
    if numeric and all(as_number(level) is not None for level in levels):
        return sorted(levels, key=float)
    return sorted(levels)


def order_clash(column: str, reports: Reports) -> str:
    """For reports that `ordered_levels` cannot order."""
    for one, other in pairs(reports):
        if ordered_levels({one: reports[one], other: reports[other]}) is None:
            return f"{both_codings(column, reports, one, other)} Their orders differ."
    return f"The sites declare orders for the levels of {column!r} that cannot all hold."


def _with_labels(values: Values, labels: Mapping[str, str], merges: Mapping[str, str]) -> Values:
    held = list(values.levels or values.labels)  # a bare 0 and 1 are named only by their labels
    names = [labels.get(level, level) for level in held]
    result = Values(kind="text", levels=[merges.get(name, name) for name in names])
    codes = [code for code in map(as_number, held) if code is not None]
    if values.kind != "text" and len(codes) == len(names) and not merges:
        result.ranks.extend(codes)
    result.ranks.extend(values.ranks)
    return result


def _renames_a_code(reports: Reports, merges: Mapping[str, str]) -> bool:
    """Whether two sites have words for one code that neither finds among the other's."""
    books = [
        {code: merges.get(name, name) for code, name in values.labels.items()}
        for values in reports.values()
    ]
    return any(
        one[code] not in other.values() and other[code] not in one.values()
        for one, other in pairs(books)
        for code in one.keys() & other.keys()
    )


def _codes_fit(bare: Values, labels: Mapping[str, str], merges: Mapping[str, str]) -> bool:
    """One side may lack some levels, but codes that are shifted, as 0-2 for 1-3, do not fit."""
    extra = set(bare.levels) - labels.keys() - set(merges.values())
    lacking = labels.keys() - set(bare.levels) - merges.keys()
    return bool(labels) and not (extra and (lacking or "0" in extra))
