"""Each site's own estimates beside the pooled ones: as fields, as a table and as forest plots."""

from collections.abc import Iterator
from typing import Any

from fedglm.display.markup import Markup, join, tag
from fedglm.display.text import Grid, joined
from fedglm.inference.estimates import Effect, plain, ratio_name, wald_estimate
from fedglm.inference.heterogeneity import Agreement, agreements
from fedglm.protos.result_pb2 import FitResult, SiteFit
from fedglm.report.document import Exhibit
from fedglm.report.effect_charts import forest
from fedglm.report.manuscript import effect_rows, measure, p_value, words

_WHY_NONE = {
    SiteFit.HELD: "its rows alone break a disclosure rule. Fit again once its steward approves",
    SiteFit.COVER: "they are withheld, or a held site's sums could be found by subtraction",
    SiteFit.FAILED: "its own fit has no answer, as when a term separates its outcomes",
    SiteFit.NO_ROWS: "none of its rows are in the fit",
}
_MOST_PLOTS = 30


def as_fields(fit: FitResult) -> dict[str, Any] | None:
    states = {each.site: SiteFit.State.Name(each.state).lower() for each in fit.by_site}
    return {"sites": states, "terms": plain(agreements(fit))} if states else None


def exhibits(fit: FitResult) -> list[Exhibit]:
    rows, as_ratio = [], bool(ratio_name(fit))
    for term, found, effects in _effects(fit):
        rows += [[term, site, words(effect, as_ratio), "", ""] for site, effect in effects]
        i_squared = "" if found.i_squared is None else f"{found.i_squared:.0%}"
        rows[-1][-2:] = i_squared, p_value(found.p_value)  # beside the pooled estimate
    notes = ["I\N{SUPERSCRIPT TWO} is the share of the sites' variation that is beyond chance."]
    for state, why in _WHY_NONE.items():
        if sites := [each.site for each in fit.by_site if each.state == state]:
            notes.append(f"No estimates from {joined(sites, len(sites))}: {why}.")
    header = ["Term", "Site", measure(fit), "I\N{SUPERSCRIPT TWO}", "p of Cochran's Q"]
    return [Exhibit("Each site's own estimates", Grid(header, rows, 2), notes)] * bool(fit.by_site)


def plots(fit: FitResult) -> Markup:
    return join(
        tag("section", tag("h2", f"{term}, by site"), forest(effects, ratio_name(fit)))
        for term, _, effects in list(_effects(fit))[:_MOST_PLOTS]
    )


def _effects(fit: FitResult) -> Iterator[tuple[str, Agreement, list[tuple[str, Effect | None]]]]:
    """Each coefficient under its label. The pooled estimate comes last."""
    if not fit.by_site:
        return
    pooled = {row.effect.term: row for row in effect_rows(fit) if row.effect}
    for term, found in agreements(fit).items():
        own = [
            (site, wald_estimate(term, each.estimate, each.std_error**2, None))
            for site, each in found.sites.items()
        ]
        row = pooled[term]
        yield f"{row.variable}, {row.level}", found, [*own, ("All sites", row.effect)]
