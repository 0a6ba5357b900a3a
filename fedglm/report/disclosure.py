"""The messages that a fit's parties sent, in the words of common/releases.py."""

from collections import defaultdict

from fedglm.common.identifiers import COORDINATOR
from fedglm.common.releases import BY_LABEL, Protection, Setting
from fedglm.display import text
from fedglm.display.text import Grid
from fedglm.protos.result_pb2 import FitResult, Traffic

_IN_FULL = Protection.NONE.value
_STEERING = "The model, pooled figures and trial coefficients", _IN_FULL
_RELAYED = "Random masks, and masked values passed on", "its own masks, and no other site's values"
_FROM_COORDINATOR = {
    "matches": ("Which of the site's people every site holds", _IN_FULL),
    "result": ("Coefficients: all of them, or those of the site's columns", _IN_FULL),
    "sealed_folds": ("Cross-validation folds, passed on", Protection.PER_PERSON.value),
    "group_key": ("The group key, passed on", _IN_FULL),
    **dict.fromkeys(["sealed_seed", "sealed_dealt", "sealed_opened"], _RELAYED),
}


def sent(fit: FitResult) -> Grid | None:
    """One row for each kind of content. What tells of each person comes first."""
    groups: dict[tuple[bool, str, str], list[Traffic]] = defaultdict(list)
    for traffic in fit.traffic:
        if traffic.bytes or not traffic.messages:
            groups[traffic.party == COORDINATOR, *_in_words(traffic, fit)].append(traffic)
    order = sorted(groups, key=lambda key: (key[0], key[2] != Protection.PER_PERSON.value))
    rows = [[_senders(groups[key], fit), *key[1:], *_amounts(groups[key])] for key in order]
    header = ["Sent by", "What", "The recipient can read", "Messages", "Size"]
    return Grid(header, rows, names=3) if rows else None


def _amounts(sent: list[Traffic]) -> list[str]:
    if not (messages := sum(traffic.messages for traffic in sent)):
        return ["withheld"] * 2
    return [text.count(messages), text.size(sum(traffic.bytes for traffic in sent))]


def _in_words(traffic: Traffic, fit: FitResult) -> tuple[str, str]:
    if traffic.party == COORDINATOR:
        return _FROM_COORDINATOR.get(traffic.kind, _STEERING)
    if traffic.kind not in BY_LABEL:  # from another version
        return f"Messages of the kind '{traffic.kind}'", ""
    kind = BY_LABEL[traffic.kind]
    return kind.words, kind.readable(Setting.PEERS if fit.method == "peer" else Setting.ROWS)


def notes(fit: FitResult) -> list[str]:
    totals: dict[str, int] = defaultdict(int)
    for traffic in fit.traffic:
        totals[traffic.party] += traffic.bytes
    said = ["In all: " + ", ".join(f"{party} {text.size(n)}" for party, n in totals.items()) + "."]
    if COORDINATOR in totals:
        said.append(
            "Sites send only to the coordinator. Masks hold as long as it colludes with no site."
        )
    if fit.method == "peer":
        said.append(
            "Sites send only to their neighbours, and nothing is masked. A neighbour sees values "
            "of single sites, so the disclosure rules apply to each site's own rows."
        )
    if any(traffic.kind == "gram_factor" for traffic in fit.traffic):
        said.append(
            "From Gram contributions the coordinator can rebuild much of the sites' columns. "
            "Each site's owner allowed this by granting 'gram'."
        )
    return said


def _senders(sent: list[Traffic], fit: FitResult) -> str:
    parties = {traffic.party for traffic in sent}
    everyone = parties == {site.site for site in fit.sites}
    return "every site" if everyone else text.joined(sorted(parties))
