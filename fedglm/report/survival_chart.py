"""Kaplan-Meier curves with their bands, over the numbers at risk."""

import itertools
from collections.abc import Mapping, Sequence

from fedglm.display.markup import Markup, tag
from fedglm.display.text import shorten
from fedglm.inference.kaplan_meier import SurvivalCurve
from fedglm.report.axes import Axis, picture

_LEFT, _RIGHT, _TOP, _BOTTOM, _PITCH = 190, 960, 12, 380, 20
_NARROWEST = 70  # between two columns of numbers at risk
_COLOURS = 7  # classes in report.css, since the console allows no inline colour


def survival_chart(
    curves: Mapping[str, SurvivalCurve], times: Sequence[float], title: str
) -> Markup:
    x, y = Axis(title, 0, times[-1]), Axis("Survival", 0, 1)
    across = {time: x.place(time, _LEFT, _RIGHT) for time in (0.0, *times)}
    ticks = [0.0]
    for time in times:  # numbers at risk are known only where an interval ends
        ticks += [time] * (across[time] - across[ticks[-1]] >= _NARROWEST)
    upright = f"translate({_LEFT - 48} {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    marks = [
        tag("text", y.title, transform=upright, class_="title"),
        tag("text", shorten(title, 80), x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 36, class_="title"),
        tag("text", "Number at risk", x=0, y=_BOTTOM + 52, class_="term"),
    ]
    for value, words in y.ticks():
        height = y.place(value, _BOTTOM, _TOP)
        marks.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=height, y2=height, class_="grid"))
        marks.append(tag("text", words, x=_LEFT - 6, y=height + 3.5, text_anchor="end"))
    for time in ticks:
        at = across[time]
        marks.append(tag("line", x1=at, x2=at, y1=_TOP, y2=_BOTTOM, class_="grid"))
        marks.append(tag("text", f"{time:.12g}", x=at, y=_BOTTOM + 15, text_anchor="middle"))

    def stairs(curve: SurvivalCurve, line: str) -> list[str]:
        heights = [1.0, *(getattr(step, line) or 0.0 for step in curve.steps)]
        return [
            f"{across[time]:.1f},{y.place(height, _BOTTOM, _TOP):.1f}"
            for time, pair in zip(across, itertools.pairwise([1.0, *heights]), strict=False)
            for height in pair
        ]

    for index, (name, curve) in enumerate(curves.items()):
        colour, row = f"colour{index % _COLOURS}", _BOTTOM + 74 + _PITCH * index
        band = " ".join([*stairs(curve, "ci_low"), *reversed(stairs(curve, "ci_high"))])
        line = " ".join(stairs(curve, "survival"))
        marks += [
            tag("polyline", points=band, class_=f"band {colour}"),
            tag("polyline", points=line, class_=f"curve {colour}"),
            tag("line", x1=1, x2=16, y1=row - 4, y2=row - 4, class_=f"curve {colour}"),
            tag("text", shorten(name, 18), tag("title", name), x=24, y=row, class_="term"),
        ]
        left = dict(zip(across, [*(s.at_risk for s in curve.steps), curve.remaining], strict=False))
        marks += [
            tag("text", f"{left.get(time, 0):,}", x=across[time], y=row, text_anchor="middle")
            for time in ticks
        ]
    height = _BOTTOM + 64 + _PITCH * len(curves)
    return tag(
        "section", tag("div", picture("Survival curves", 1000, height, marks), class_="forest")
    )
