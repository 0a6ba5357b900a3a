"""Forest plots and effect curves. Ratios are drawn on a logarithmic axis."""

import math
from collections.abc import Sequence

from fedglm.display.markup import Markup, tag
from fedglm.display.text import shorten
from fedglm.inference.estimates import Effect
from fedglm.report.axes import Axis, Chart, picture
from fedglm.report.manuscript import words


def forest(rows: Sequence[tuple[str, Effect | None]], ratio_name: str | None) -> Markup:
    """A row for each name, such as a level or a subgroup. None stands for a reference level."""
    spans = [_span(effect, ratio_name) for _, effect in rows]
    axis = _axis(spans, ratio_name)
    left, right, pitch = 250, 760, 24
    bottom = pitch * len(rows) + 6
    marks = []
    for value, tick in axis.ticks():
        x = axis.place(value, left, right)
        marks.append(tag("line", x1=x, x2=x, y1=0, y2=bottom, class_="grid"))
        marks.append(tag("text", tick, x=x, y=bottom + 15, text_anchor="middle"))
    x = axis.place(0, left, right)
    marks.append(tag("line", x1=x, x2=x, y1=0, y2=bottom, class_="guide"))
    marks.append(tag("text", axis.title, x=(left + right) / 2, y=bottom + 34, class_="title"))
    for index, ((name, effect), span) in enumerate(zip(rows, spans, strict=True)):
        y = pitch * index + 15
        low, middle, high = (axis.place(value, left, right) for value in span)
        style = "reference" if effect is None else "hollow" if span[0] <= 0 <= span[2] else "dot"
        marks += [
            tag("text", shorten(name, 34), tag("title", name), x=0, y=y + 4, class_="term"),
            tag("line", x1=low, x2=high, y1=y, y2=y, class_="curve"),
            tag("circle", cx=middle, cy=y, r=4.2 if effect else 2.5, class_=style),
            tag("text", words(effect, bool(ratio_name)), x=1000, y=y + 4, class_="term value"),
        ]
    return tag("div", picture("Forest plot", 1000, bottom + 42, marks), class_="forest")


def curve(
    name: str, values: Sequence[float], effects: Sequence[Effect], ratio_name: str | None
) -> Markup:
    spans = [_span(effect, ratio_name) for effect in effects]
    low, middle, high = ([*zip(values, line, strict=True)] for line in zip(*spans, strict=True))
    chart = Chart(Axis(shorten(name, 40), values[0], values[-1]), _axis(spans, ratio_name))
    return chart.draw(
        "Effect curve",
        chart.path([*low, *reversed(high)], "band"),
        chart.path([(values[0], 0), (values[-1], 0)], "guide"),
        chart.path(middle, "curve"),
    )


def _span(effect: Effect | None, ratio_name: str | None) -> list[float]:
    """The interval's low end, the estimate and the high end, in the units of the axis."""
    if effect is None:
        return [0, 0, 0]
    middle, scale = effect.estimate or 0.0, 1 / math.log(10) if ratio_name else 1
    return [scale * (middle if v is None else v) for v in (effect.ci_low, middle, effect.ci_high)]


def _axis(spans: list[list[float]], ratio_name: str | None) -> Axis:
    # One vague estimate should not squash the rest, so its interval may run off the plot.
    reach = 3 * max(abs(middle) for _, middle, _ in spans) or 1
    ends = [0, *(min(max(value, -reach), reach) for span in spans for value in span)]
    return Axis.around((ratio_name or "estimate").capitalize(), ends, bool(ratio_name))
