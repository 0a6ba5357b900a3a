"""A fit as HTML: one page with no scripts, which asks nothing of the network."""

from importlib.resources import files

from fedglm.display.markup import Markup, join, paragraphs, table, tag
from fedglm.display.text import Grid, count
from fedglm.protos.result_pb2 import FitResult
from fedglm.report import charts, summary

_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(fit: FitResult, sent: Grid | None, notes: list[str]) -> str:
    style = Markup(files("fedglm.report").joinpath("report.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", summary.title(fit)), tag("style", style))
    figures = [("Rows", count(fit.n)), *summary.figures(fit)]
    small_charts = join(
        draw(fit)
        for draw in (charts.roc, charts.calibration, charts.convergence, charts.cross_validation)
    )
    main = tag(
        "main",
        tag(
            "header",
            tag("h1", summary.title(fit)),
            tag("p", summary.origin(fit)),
            tag("code", summary.formula(fit)),
        ),
        _warning(fit),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in figures)),
        charts.forest(fit),
        tag("div", small_charts, class_="charts") if small_charts else "",
        _section("Coefficients", summary.coefficients(fit), *summary.notes(fit)),
        _section("Linking", summary.linkage(fit)),
        _section("Penalties tried", summary.tuning(fit)),
        _section("What each party disclosed", sent, *notes),
        tag("footer", summary.effort(fit)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', main), lang='en')}\n"


def fragment(fit: FitResult) -> str:
    """For a notebook, which brings its own styles."""
    grids = summary.linkage(fit), summary.tuning(fit)
    return tag(
        "div",
        tag("p", tag("strong", summary.title(fit))),
        _warning(fit),
        tag("p", summary.origin(fit)),
        table(summary.coefficients(fit)),
        tag("p", ", ".join(f"{name} {value}" for name, value in summary.figures(fit))),
        *(table(grid) for grid in grids if grid),
        paragraphs([*summary.notes(fit), summary.effort(fit)]),
        class_="tex2jax_ignore mathjax_ignore",  # or a notebook reads $...$ in a name as TeX
    )


def _warning(fit: FitResult) -> str:
    if fit.converged:
        return ""
    return tag("p", tag("strong", "Not converged. "), summary.cut_short(fit), class_="warning")


def _section(title: str, grid: Grid | None, *notes: str) -> str:
    if grid is None:
        return ""
    return tag("section", tag("h2", title), table(grid), paragraphs(notes, class_="note"))
