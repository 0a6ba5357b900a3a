"""The report's figures. Each is empty if the fit has nothing to show in it."""

import math
from itertools import accumulate

from fedglm.common.model.coding import INTERCEPT
from fedglm.display.markup import Markup, tag
from fedglm.display.text import shorten
from fedglm.inference.estimates import Estimate, estimates, finite, ratio_name
from fedglm.protos.result_pb2 import FitResult, ScoreBin
from fedglm.report import summary
from fedglm.report.axes import Axis, Chart, picture

MOST_FOREST_ROWS = 40
CALIBRATION_GROUPS = 10
NOTHING = Markup("")


def forest(fit: FitResult) -> Markup:
    rows = [row for row in estimates(fit) if row.term != INTERCEPT and row.estimate is not None]
    if not rows:
        return NOTHING
    name = ratio_name(fit)
    caption = "Dots are estimates, per unit of each column."
    if any(row.ci_low is not None for row in rows):
        caption += (
            " Lines are 95% Wald intervals. A dot is hollow if its line meets the dashed one."
        )
    if len(rows) > MOST_FOREST_ROWS:
        caption += f" These are the {MOST_FOREST_ROWS} strongest of {len(rows):,} terms."
        strongest = sorted(rows, key=lambda row: -abs(row.z or row.estimate or 0))
        kept = set(strongest[:MOST_FOREST_ROWS])
        rows = [row for row in rows if row in kept]

    scale = 1 / math.log(10) if name else 1
    spans = [[scale * value for value in _span(row)] for row in rows]
    # One vague term should not squash the rest, so its interval may run off the plot.
    reach = 3 * max(abs(middle) for _, middle, _ in spans) or 1
    ends = [0, *(min(max(value, -reach), reach) for span in spans for value in span)]
    axis = Axis.around((name or "estimate").capitalize(), ends, bool(name))

    left, right, pitch = 250, 760, 24
    bottom = pitch * len(rows) + 6
    marks = []
    for value, words in axis.ticks():
        x = axis.place(value, left, right)
        marks.append(tag("line", x1=x, x2=x, y1=0, y2=bottom, class_="grid"))
        marks.append(tag("text", words, x=x, y=bottom + 15, text_anchor="middle"))
    x = axis.place(0, left, right)
    marks.append(tag("line", x1=x, x2=x, y1=0, y2=bottom, class_="guide"))
    marks.append(tag("text", axis.title, x=(left + right) / 2, y=bottom + 34, class_="title"))
    for index, (row, span) in enumerate(zip(rows, spans, strict=True)):
        y = pitch * index + 15
        low, middle, high = (axis.place(value, left, right) for value in span)
        filled = span[0] > 0 or span[2] < 0
        marks += [
            tag("text", shorten(row.term, 34), tag("title", row.term), x=0, y=y + 4, class_="term"),
            tag("line", x1=low, x2=high, y1=y, y2=y, class_="curve"),
            tag("circle", cx=middle, cy=y, r=4.2, class_="dot" if filled else "dot hollow"),
            tag("text", _words(row, bool(name)), x=1000, y=y + 4, class_="term value"),
        ]
    return _figure("Effects", picture("Forest plot", 1000, bottom + 42, marks), caption)


def roc(fit: FitResult) -> Markup:
    bins = _bins(fit)[::-1]
    events = [0.0, *accumulate(group.events for group in bins)]
    others = [0.0, *accumulate(group.total - group.events for group in bins)]
    if not (events[-1] > 0 and others[-1] > 0):
        return NOTHING
    points = [(x / others[-1], y / events[-1]) for x, y in zip(others, events, strict=True)]
    chart = Chart(Axis("False positive rate", 0, 1), Axis("True positive rate", 0, 1))
    drawing = chart.draw(
        "ROC curve",
        chart.path([*points, (1, 0)], "area"),
        chart.path([(0, 0), (1, 1)], "guide"),
        chart.path(points, "curve"),
    )
    auc = f"AUC {fit.validation.auc:.3f}. " if fit.validation.HasField("auc") else ""
    return _figure("ROC", drawing, f"{auc}From {len(bins):,} bins of the rows that were fitted.")


def calibration(fit: FitResult) -> Markup:
    bins = _bins(fit)
    if not bins:
        return NOTHING
    everyone, before = sum(group.total for group in bins), 0.0
    groups: dict[int, ScoreBin] = {}
    for part in bins:
        index = int(CALIBRATION_GROUPS * (before + part.total / 2) / everyone)
        group = groups.setdefault(index, ScoreBin())
        group.total += part.total
        group.events += part.events
        group.predicted += part.predicted
        before += part.total
    points = [(g.predicted / g.total, g.events / g.total) for g in groups.values()]
    top = min(1.08 * max(map(max, points)), 1) or 1
    chart = Chart(Axis("Predicted risk", 0, top), Axis("Observed share", 0, top))
    drawing = chart.draw(
        "Calibration",
        chart.path([(0, 0), (top, top)], "guide"),
        chart.path(points, "curve thin"),
        chart.dots(points),
    )
    caption = f"{len(points)} groups by predicted risk. On the diagonal, predictions are borne out."
    return _figure("Calibration", drawing, caption)


def convergence(fit: FitResult) -> Markup:
    steps = enumerate((step.residual for step in fit.history), 1)
    points = [(number, math.log10(value)) for number, value in steps if 0 < value < math.inf]
    if not points:
        return NOTHING
    chart = Chart(
        Axis.around("Round", (x for x, _ in points), whole=True),
        Axis.around("Residual", (y for _, y in points), logarithmic=True),
    )
    dots = chart.dots(points if len(points) <= 40 else [])
    drawing = chart.draw("Convergence", chart.path(points, "curve"), dots)
    caption = "The solver's measure of its distance from the pooled answer, by round."
    return _figure("Convergence", drawing, caption)


def cross_validation(fit: FitResult) -> Markup:
    tried = [c for c in fit.tuning if math.isfinite(c.penalty + c.deviance + c.std_error)]
    tried = sorted((c for c in tried if c.penalty > 0), key=lambda c: c.penalty)
    if not tried:
        return NOTHING
    points = [(math.log10(c.penalty), c.deviance) for c in tried]
    pairs = list(zip(points, tried, strict=True))
    bars = [[(x, y - c.std_error), (x, y + c.std_error)] for (x, y), c in pairs]
    chart = Chart(
        Axis.around("Penalty", (x for x, _ in points), logarithmic=True),
        Axis.around("Held-out deviance per row", (y for bar in bars for _, y in bar)),
    )
    chosen = [point for point, c in pairs if summary.is_chosen(fit, c.penalty)]
    drawing = chart.draw(
        "Cross-validation",
        *(chart.path(bar, "bar") for bar in bars),
        chart.path(points, "curve thin"),
        chart.dots(points),
        chart.dots(chosen, "dot chosen", 5),
    )
    caption = "Bars are one standard error across folds. The large dot is the chosen penalty."
    return _figure("Cross-validation", drawing, caption)


def _bins(fit: FitResult) -> list[ScoreBin]:
    bins = fit.validation.bins
    return [b for b in bins if b.total > 0 and finite(b.total + b.events + b.predicted) is not None]


def _span(row: Estimate) -> tuple[float, float, float]:
    middle = row.estimate or 0.0
    if row.ci_low is None or row.ci_high is None:
        return middle, middle, middle
    return row.ci_low, middle, row.ci_high


def _words(row: Estimate, as_ratio: bool) -> str:
    middle, interval = summary.effect(row, as_ratio)
    return f"{middle} ({interval})" if interval else middle


def _figure(title: str, drawing: Markup, caption: str) -> Markup:
    return tag("figure", tag("h2", title), drawing, tag("figcaption", caption))
