"""The messages that a fit's parties sent, in plain words."""

from collections import defaultdict

from fedglm.common.identifiers import COORDINATOR
from fedglm.display import text
from fedglm.display.text import Grid
from fedglm.protos.result_pb2 import Traffic
from fedglm.results.result import Result

_EACH_PERSON = "for each person, without ids"
_TOTAL = "only the total over sites"
_IN_FULL = "all of it"
_NOTHING = "nothing"

# What was sent, what its recipient can read of it, and its labels. The most telling come first.
_FROM_SITES = [
    ("Gram contribution: a rotation of the site's columns", _EACH_PERSON, "gram_factor"),
    ("The outcome", _EACH_PERSON, "outcome"),
    ("The offset", _EACH_PERSON, "offset"),
    ("Cross-validation folds", _EACH_PERSON, "folds"),
    ("Keyed tokens in place of ids", "which tokens the sites share", "tokens"),
    ("Keyed digests of columns that several sites hold", "whether they agree", "digests"),
    ("Column names, types and common levels", _IN_FULL, "column_names levels"),
    ("Numbers of rows, and the style of the ids", _IN_FULL, "row_counts fold_sizes"),
    ("The site's own coefficients", _IN_FULL, "coefficients"),
    ("Counts for the disclosure rules", _TOTAL, "counts"),
    ("Column means, variances and cross-products", _TOTAL, "moments cross_products"),
    ("Loss and gradient", _TOTAL, "gradient"),
    ("Curvature of the loss, with its gradient", _TOTAL, "hessian curvature sandwich"),
    ("Local ADMM updates", _TOTAL, "update"),
    ("Held-out deviance", _TOTAL, "held_out"),
    ("Fit statistics, and a digest of which rows were used", _TOTAL, "summary rows_digest"),
    ("People and events in bins of predicted risk", _TOTAL, "score_bins"),
    (
        "People by predicted risk",
        "the total, or each site's if rules apply by site",
        "score_counts",
    ),
    ("Shares of sums over all linked rows", _TOTAL, "sealed_sums"),
    ("A coarse bound on the linear predictor", _TOTAL, "sealed_bound"),
    ("Moments of the site's own columns", _IN_FULL, "column_moments sealed_factor"),
    ("Secret shares and folds, under one-time pads", _NOTHING, "sealed_padded sealed_folds"),
    ("The sites' group key, encrypted for each of them", _NOTHING, "group_key"),
    ("Public keys, rules and progress", _IN_FULL, "hello ready verdict done"),
]
_FROM_COORDINATOR = [
    ("Which of the site's people every site holds", _IN_FULL, "matches"),
    ("Coefficients: all of them, or those of the site's columns", _IN_FULL, "share result"),
    (
        "Random masks, and masked values passed on",
        "its own masks, and no other site's values",
        "sealed_seed sealed_dealt sealed_opened",
    ),
    ("Cross-validation folds, passed on", _EACH_PERSON, "sealed_folds"),
    ("The group key, passed on", _IN_FULL, "group_key"),
]
_OWN_SUM = "the site's own, or its sum with some other sites'"
_FROM_PEERS = [
    ("Local ADMM updates", "the site's own estimate and gradient", "update"),
    ("Curvature of the site's own loss", _IN_FULL, "curvature"),
    ("Column names, types and common levels", "all of it, at every site", "column_names levels"),
    ("Number of rows, and the size of the smallest group", _OWN_SUM, "counts"),
    ("Column means, variances and cross-products", _OWN_SUM, "moments cross_products"),
    ("Loss and gradient", _OWN_SUM, "gradient"),
    ("Curvature of the loss, with its gradient", _OWN_SUM, "hessian sandwich"),
    ("The last local estimate and curvature", _OWN_SUM, "consensus"),
    ("Held-out deviance", _OWN_SUM, "held_out"),
    ("Fit statistics, and a digest of which rows were used", _OWN_SUM, "summary"),
    (
        "Public keys, rules, neighbours and counts of traffic",
        _IN_FULL,
        "greeting proof epoch hello traffic informed",
    ),
]
_STEERING = ("The model, pooled figures and trial coefficients", _IN_FULL)


def sent(result: Result) -> Grid | None:
    """One row for each kind of content. A label that is not known here is shown as it is."""
    from_sites = _FROM_PEERS if result.method == "peer" else _FROM_SITES
    known = [
        (from_coordinator, words, reading, labels.split())
        for from_coordinator, kinds in ((False, from_sites), (True, _FROM_COORDINATOR))
        for words, reading, labels in kinds
    ]
    groups: dict[tuple[bool, int, str, str], list[Traffic]] = defaultdict(list)
    for traffic in result.fit.traffic:
        from_coordinator = traffic.party == COORDINATOR
        matches = (
            (index, words, reading)
            for index, (sender, words, reading, labels) in enumerate(known)
            if sender == from_coordinator and traffic.kind in labels
        )
        other = _STEERING if from_coordinator else (f"Messages of the kind '{traffic.kind}'", "")
        groups[(from_coordinator, *next(matches, (len(known), *other)))].append(traffic)
    rows = [
        [
            _senders({traffic.party for traffic in group}, result),
            words,
            reading,
            text.count(sum(traffic.messages for traffic in group)),
            text.size(sum(traffic.bytes for traffic in group)),
        ]
        for (_, _, words, reading), group in sorted(groups.items())
        if any(traffic.bytes for traffic in group)
    ]
    header = ["Sent by", "What", "The recipient can read", "Messages", "Size"]
    return Grid(header, rows, names=3) if rows else None


def notes(result: Result) -> list[str]:
    totals: dict[str, int] = defaultdict(int)
    for traffic in result.fit.traffic:
        totals[traffic.party] += traffic.bytes
    said = ["In all: " + ", ".join(f"{party} {text.size(n)}" for party, n in totals.items()) + "."]
    if COORDINATOR in totals:
        said.append(
            "Sites send only to the coordinator. Masks hold as long as it colludes with no site."
        )
    if result.method == "peer":
        said.append(
            "Sites send only to their neighbours, and nothing is masked. A neighbour sees values "
            "of single sites, so the disclosure rules apply to each site's own rows."
        )
    if any(traffic.kind == "gram_factor" for traffic in result.fit.traffic):
        said.append(
            "From Gram contributions the coordinator can rebuild much of the sites' columns. "
            "Each site's owner allowed this by granting 'gram'."
        )
    return said


def _senders(parties: set[str], result: Result) -> str:
    everyone = parties == {site.site for site in result.fit.sites}
    return "every site" if everyone else text.joined(sorted(parties))
