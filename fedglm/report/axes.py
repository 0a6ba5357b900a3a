"""Scales, ticks and the frame of a chart."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from fedglm.display.markup import Markup, join, tag

WIDTH, HEIGHT = 320, 270
LEFT, RIGHT, TOP, BOTTOM = 54, 306, 12, 226

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """On a logarithmic axis, `low`, `high` and all values are logarithms to base 10."""

    title: str
    low: float
    high: float
    logarithmic: bool = False
    whole: bool = False

    @classmethod
    def around(
        cls, title: str, values: Iterable[float], logarithmic: bool = False, whole: bool = False
    ) -> Self:
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        margin = 0.06 * (high - low) if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 0.5
        return cls(title, low - margin, high + margin, logarithmic, whole)

    def place(self, value: float, start: float, end: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return start + min(max(share, 0), 1) * (end - start)

    def ticks(self) -> list[tuple[float, str]]:
        if not self.logarithmic:
            return [(value, f"{value:g}") for value in _round(self.low, self.high, self.whole)]
        if self.high - self.low > 2.5 or max(-self.low, self.high) > 300:
            return [(power, _power(power)) for power in _round(self.low, self.high, whole=True)]
        if self.high - self.low > 0.8:
            decades = range(math.floor(self.low), math.ceil(self.high) + 1)
            values = [digit * 10.0**decade for decade in decades for digit in (1, 2, 5)]
        else:
            values = _round(10**self.low, 10**self.high, whole=False)
        ticks = [(math.log10(value), f"{value:g}") for value in values]
        return [tick for tick in ticks if self.low <= tick[0] <= self.high]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis

    def at(self, point: Point) -> Point:
        return self.x.place(point[0], LEFT, RIGHT), self.y.place(point[1], BOTTOM, TOP)

    def path(self, points: Iterable[Point], style: str) -> Markup:
        pixels = " ".join("{:.1f},{:.1f}".format(*self.at(point)) for point in points)
        return tag("polyline", points=pixels, class_=style)

    def dots(self, points: Iterable[Point], style: str = "dot", radius: float = 3.2) -> Markup:
        pixels = map(self.at, points)
        return join(tag("circle", cx=x, cy=y, r=radius, class_=style) for x, y in pixels)

    def draw(self, name: str, *marks: Markup) -> Markup:
        frame = []
        for value, words in self.x.ticks():
            x = self.x.place(value, LEFT, RIGHT)
            frame.append(tag("line", x1=x, x2=x, y1=TOP, y2=BOTTOM, class_="grid"))
            frame.append(tag("text", words, x=x, y=BOTTOM + 15, text_anchor="middle"))
        for value, words in self.y.ticks():
            y = self.y.place(value, BOTTOM, TOP)
            frame.append(tag("line", x1=LEFT, x2=RIGHT, y1=y, y2=y, class_="grid"))
            frame.append(tag("text", words, x=LEFT - 6, y=y + 3.5, text_anchor="end"))
        upright = f"translate(11 {(TOP + BOTTOM) / 2}) rotate(-90)"
        titles = [
            tag("text", self.x.title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 8, class_="title"),
            tag("text", self.y.title, transform=upright, class_="title"),
        ]
        return picture(name, WIDTH, HEIGHT, [*frame, *titles, *marks])


def picture(name: str, width: float, height: float, marks: Sequence[Markup]) -> Markup:
    return tag("svg", *marks, viewBox=f"0 0 {width} {height}", role="img", aria_label=name)


def _round(low: float, high: float, whole: bool) -> list[float]:
    """Up to seven round numbers from `low` to `high`."""
    rough = max((high - low) / 6, 1 if whole else 1e-300)
    decade = 10.0 ** math.floor(math.log10(rough))
    digits = (1, 2, 5, 10) if whole else (1, 2, 2.5, 5, 10)
    step = next(digit * decade for digit in digits if digit * decade >= rough)
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _power(power: float) -> str:
    return f"{10.0**power:g}" if -3 <= power <= 4 else f"1e{power:.0f}"
