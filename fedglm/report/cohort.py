"""Whom a fit is about, how many people each step kept, and where its splines' knots lie."""

from typing import Any

from fedglm.common.disclosure.flow import STEPS
from fedglm.common.expressions.r_text import to_r
from fedglm.common.expressions.writing import to_sql
from fedglm.common.model.terms import predictors
from fedglm.common.names import level_text
from fedglm.display import text
from fedglm.display.text import Grid
from fedglm.inference.estimates import optional
from fedglm.protos.job_pb2 import Describe, Score, Table1
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import Description, FitResult, Scored

_LONGEST_SHOWN = 400
_TITLES = {"all": "All", "cohort": "In the cohort", "complete": "Complete", "events": "Events"}


def cohort_text(holder: Model | Description | Scored | Describe | Score | Table1) -> str | None:
    """The condition, as it was understood."""
    return to_sql(holder.where) if holder.HasField("where") else None


def complete_in(holder: Model | Table1) -> list[str]:
    """The further columns and expressions in which its rows have a value."""
    return [*holder.complete, *map(to_r, holder.complete_expressions)]


def heading(fit: FitResult) -> list[str]:
    where = cohort_text(fit.layout.model)
    return [f"Cohort: {text.shorten(where, _LONGEST_SHOWN)}"] if where else []


def flow(fit: FitResult) -> dict[str, Any] | None:
    """None for linked sites, which have their counts of matches. A withheld count is None."""
    if fit.partition == "vertical" or not fit.converged:
        return None
    cohort = fit.n + fit.incomplete if fit.HasField("incomplete") else None
    events = None if fit.layout.model.weights else optional(fit, "events")
    totals = optional(fit, "all_rows"), cohort, fit.n, None if events is None else round(events)
    sites = [
        {"site": site.site}
        | {key: optional(site, n) for key, n in zip(_TITLES, STEPS, strict=True)}
        for site in fit.sites
    ]
    return dict(zip(_TITLES, totals, strict=True), sites=sites, rounded_to=fit.count_step or None)


def flow_grid(fit: FitResult) -> Grid | None:
    counts = flow(fit)
    has_sites = any(site.HasField("complete") for site in fit.sites)
    if counts is None or not (has_sites or fit.HasField("all_rows")):
        return None
    has_cohort = fit.layout.model.HasField("where")
    rows: list[dict[str, Any]] = [*counts["sites"] * has_sites, counts | {"site": "Total"}]
    keys = [key for key in _TITLES if any(row[key] is not None for row in rows)]
    keys = [key for key in keys if key != "cohort" or has_cohort]
    cells = [[row["site"], *(text.count(row[key]) or "-" for key in keys)] for row in rows]
    return Grid(["Site", *(_TITLES[key] for key in keys)], cells)


def flow_notes(fit: FitResult) -> list[str]:
    grid, said = flow_grid(fit), []
    if fit.count_step and any(site.HasField("complete") for site in fit.sites):
        said.append(f"Each site's counts are rounded to within {fit.count_step // 2}.")
    if grid and any("-" in row[1:] for row in grid.rows):
        said.append("A dash is a count that is withheld, since it could give away a small one.")
    return said


def knots(fit: FitResult) -> dict[str, dict[str, list[float]]]:
    return {
        name: {"knots": list(variable.knots), "boundary": list(variable.boundary)}
        for name, variable in predictors(fit.layout.model).items()
        if variable.boundary
    }


def knot_notes(fit: FitResult) -> list[str]:
    said = []
    for name, own in knots(fit).items():
        inner, (low, high) = (list(map(level_text, own[key])) for key in ("knots", "boundary"))
        within = f"knots at {', '.join(inner)}, and " if inner else ""
        said.append(f"{name} has {within}boundary knots at {low} and {high}.")
    return said
