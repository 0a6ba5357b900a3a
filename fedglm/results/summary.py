"""What is said about a fit. The terminal, the notebook and the report all show these parts."""

from __future__ import annotations

import math
import textwrap
from typing import TYPE_CHECKING

from fedglm.common.model.families import FAMILIES
from fedglm.common.model.terms import label
from fedglm.display import text
from fedglm.display.text import Grid, counted, decimals, figure
from fedglm.results.inference import Estimate, optional, ratio

if TYPE_CHECKING:
    from fedglm.results.result import Result

LONGEST_SHOWN_FORMULA = 400
SPLITS = {"horizontal": "different people", "vertical": "different columns of the same people"}


def as_text(result: Result) -> str:
    warning = [] if result.converged else [_wrap(f"NOT CONVERGED. {cut_short(result)}")]
    heading = [title(result), text.shorten(result.formula, LONGEST_SHOWN_FORMULA), origin(result)]
    parts = [
        *warning,
        "\n".join(map(_wrap, heading)),
        coefficients(result),
        "   ".join(f"{name} {value}" for name, value in figures(result)),
        linkage(result),
        tuning(result),
        "\n".join(map(_wrap, [*notes(result), effort(result)])),
        *warning,
    ]
    return "\n\n".join(str(part) for part in parts if part)


def title(result: Result) -> str:
    return (
        f"{result.family.capitalize()} regression of {label(result.fit.layout.model.outcome)}"
        + ("" if result.event is None else f" (the event is '{result.event}')")
    )


def origin(result: Result) -> str:
    fit = result.fit
    sites = f" at {counted(len(fit.sites), 'site')}" if fit.sites else ""
    split = f" holding {SPLITS[fit.partition]}" if sites and fit.partition in SPLITS else ""
    return f"{counted(fit.n, 'row')}{sites}{split}, by the {fit.method} method"


def effort(result: Result) -> str:
    gap = "" if result.duality_gap is None else f", duality gap {result.duality_gap:.1e}"
    job = f" Job {result.job_id}." if result.job_id else ""
    rounds = f"{counted(result.rounds, 'round')} in {result.fit.seconds.fit:.2f} s"
    return f"{rounds}, {text.size(result.bytes)} sent{gap}.{job}"


def cut_short(result: Result) -> str:
    return (
        f"The fit reached its budget after {counted(result.rounds, 'round')}, so these are not the "
        "pooled estimates. Raise --max-rounds or --max-bytes."
    )


def coefficients(result: Result) -> Grid:
    """Columns that would be empty are left out."""
    ratio_name = FAMILIES[result.family].ratio_name
    rows = result.terms

    effects = [effect(row, bool(ratio_name)) for row in rows]
    columns = {
        "Term": [row.term for row in rows],
        "Site": [row.site or "" for row in rows],
        "Estimate": ["aliased" if row.estimate is None else figure(row.estimate) for row in rows],
        "Std. error": [figure(row.std_error) for row in rows],
        "z" if result.scale is None else "t": ["" if r.z is None else f"{r.z:.2f}" for r in rows],
        "p": [text.p_value(row.p_value) for row in rows],
    }
    if ratio_name:
        columns[ratio_name.capitalize()] = [middle for middle, _ in effects]
    columns["95% interval"] = [interval for _, interval in effects]
    kept = {name: cells for name, cells in columns.items() if any(cells) or name == "Term"}
    return Grid(list(kept), list(zip(*kept.values(), strict=True)), 1 + ("Site" in kept))


def effect(row: Estimate, as_ratio: bool) -> tuple[str, str]:
    """The estimate and its interval. A ratio near 1 gets the digits that tell it from 1."""
    if row.estimate is None:
        return "", ""
    size = max(abs(row.estimate), row.std_error or 0)
    digits = min(max(2 - math.floor(math.log10(size)), 3), 9) if as_ratio and size else 3
    middle, low, high = (
        figure(ratio(value) if as_ratio else value, digits) or "inf"
        for value in (row.estimate, row.ci_low, row.ci_high)
    )
    return middle, "" if row.ci_low is None else f"{low} to {high}"


def figures(result: Result) -> list[tuple[str, str]]:
    shown = [
        ("Deviance", decimals(result.deviance)),
        ("Null deviance", decimals(result.null_deviance)),
        ("AIC", decimals(result.aic)),
        ("Dispersion", figure(result.scale)),
        ("AUC", figure(result.auc, 3)),
        ("Brier score", figure(result.brier, 3)),
    ]
    return [(name, value) for name, value in shown if value]


def linkage(result: Result) -> Grid | None:
    counts = ("matched", "unmatched", "incomplete")
    rows = [[s.site, *(text.count(optional(s, name)) for name in counts)] for s in result.fit.sites]
    if not any(any(row[1:]) for row in rows):
        return None
    return Grid(["Site", *map(str.capitalize, counts)], rows)


def tuning(result: Result) -> Grid | None:
    rows = [
        [
            f"{candidate.penalty:g}",
            figure(candidate.deviance, 5),
            figure(candidate.std_error, 2),
            "chosen" if is_chosen(result, candidate.penalty) else "",
        ]
        for candidate in result.fit.tuning
    ]
    return (
        Grid(["Penalty", "Held-out deviance per row", "Std. error", ""], rows, 0) if rows else None
    )


def is_chosen(result: Result, penalty: float) -> bool:
    return penalty == min(result.fit.tuning, key=lambda candidate: candidate.deviance).penalty


def notes(result: Result) -> list[str]:
    fit, said = result.fit, []
    if fit.incomplete:
        said.append(f"{counted(fit.incomplete, 'row')} with a missing value left out.")
    if result.aliased:
        said.append(
            f"No estimate, being determined by earlier terms: {text.joined(result.aliased)}."
        )
    penalties = [f"{name} = {v:g}" for name, v in (("l2", result.l2), ("l1", result.l1)) if v]
    if penalties:
        how = ", by cross-validation" if fit.tuning else ""
        said.append(f"Penalty {' and '.join(penalties)}{how}. Standard errors do not apply.")
    if fit.layout.model.weights:
        said.append(f"Rows are weighted by {fit.layout.model.weights}.")
    if fit.robust:
        said.append("Standard errors are robust (sandwich).")
    return said


def _wrap(sentence: str) -> str:
    return textwrap.fill(
        text.printable(sentence), 100, subsequent_indent="  ", break_on_hyphens=False
    )
