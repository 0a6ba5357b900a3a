"""Figures on how well a model fits, and how it was found. Each is empty if it has no data."""

import math
from itertools import accumulate

from fedglm.display.markup import Markup, tag
from fedglm.inference.estimates import finite
from fedglm.protos.result_pb2 import FitResult, ScoreBin
from fedglm.report import summary
from fedglm.report.axes import Axis, Chart

CALIBRATION_GROUPS = 10
NOTHING = Markup("")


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
    return figure("ROC", drawing, f"{auc}From {len(bins):,} bins of the rows that were fitted.")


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
    return figure("Calibration", drawing, caption)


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
    return figure("Convergence", drawing, caption)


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
    return figure("Cross-validation", drawing, caption)


def _bins(fit: FitResult) -> list[ScoreBin]:
    bins = fit.validation.bins
    return [b for b in bins if b.total > 0 and finite(b.total + b.events + b.predicted) is not None]


def figure(title: str, drawing: Markup, caption: str) -> Markup:
    return tag("figure", tag("h2", title), drawing, tag("figcaption", caption))
