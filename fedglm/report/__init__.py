"""A fit as HTML: one page with no scripts, which asks nothing of the network."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING

from fedglm.display.markup import Markup, join, paragraphs, table, tag
from fedglm.display.text import Grid, count, shorten
from fedglm.results import summary

if TYPE_CHECKING:
    from fedglm.results.result import Result

_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(result: Result) -> str:
    from fedglm.report import charts, disclosure

    style = Markup(files(__name__).joinpath("report.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", summary.title(result)), tag("style", style))
    figures = [("Rows", count(result.nobs)), *summary.figures(result)]
    small_charts = join(
        draw(result)
        for draw in (charts.roc, charts.calibration, charts.convergence, charts.cross_validation)
    )
    main = tag(
        "main",
        tag(
            "header",
            tag("h1", summary.title(result)),
            tag("p", summary.origin(result)),
            tag("code", shorten(result.formula, summary.LONGEST_SHOWN_FORMULA)),
        ),
        _warning(result),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in figures)),
        charts.forest(result),
        tag("div", small_charts, class_="charts") if small_charts else "",
        _section("Coefficients", summary.coefficients(result), *summary.notes(result)),
        _section("Linking", summary.linkage(result)),
        _section("Penalties tried", summary.tuning(result)),
        _section("What each party disclosed", disclosure.sent(result), *disclosure.notes(result)),
        tag("footer", summary.effort(result)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', main), lang='en')}\n"


def fragment(result: Result) -> str:
    """For a notebook, which brings its own styles."""
    grids = summary.linkage(result), summary.tuning(result)
    return tag(
        "div",
        tag("p", tag("strong", summary.title(result))),
        _warning(result),
        tag("p", summary.origin(result)),
        table(summary.coefficients(result)),
        tag("p", ", ".join(f"{name} {value}" for name, value in summary.figures(result))),
        *(table(grid) for grid in grids if grid),
        paragraphs([*summary.notes(result), summary.effort(result)]),
        class_="tex2jax_ignore mathjax_ignore",  # or a notebook reads $...$ in a name as TeX
    )


def _warning(result: Result) -> str:
    if result.converged:
        return ""
    return tag("p", tag("strong", "Not converged. "), summary.cut_short(result), class_="warning")


def _section(title: str, grid: Grid | None, *notes: str) -> str:
    if grid is None:
        return ""
    return tag("section", tag("h2", title), table(grid), paragraphs(notes, class_="note"))
