"""Numbers and tables as text. Names come from other people's data, so they are made inert."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedglm.common.identifiers import printable as printable
from fedglm.common.names import joined as joined

_WIDEST_PADDING = 60  # one very long name should not push every row off the screen


class Text(str):
    """A string that an interactive prompt shows as it would print."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Grid:
    """A table for a terminal or a page. The first `names` columns are words, the rest figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1

    def __str__(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [min(max(map(width, c)), _WIDEST_PADDING) for c in zip(*lines, strict=True)]
        lines.insert(1, ["-" * size for size in widths])
        return "\n".join(self._line(cells, widths) for cells in lines)

    def _line(self, cells: list[str], widths: list[int]) -> str:
        padded = []
        for index, (cell, size) in enumerate(zip(cells, widths, strict=True)):
            padding = " " * (size - width(cell))
            padded.append(cell + padding if index < self.names else padding + cell)
        return "  ".join(padded).rstrip()


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def width(text: str) -> int:
    """The number of cells that printable text takes on a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def unused(name: str, taken: Collection[str]) -> str:
    """The first of name, name-2, name-3 and so on that is not taken."""
    candidates = [name, *(f"{name}-{number}" for number in range(2, len(taken) + 3))]
    return next(candidate for candidate in candidates if candidate not in taken)


def figure(value: float | None, digits: int = 4) -> str:
    """To `digits` significant digits, with an exponent only for the very large and very small."""
    if value is None:
        return ""
    if value == 0:
        return "0"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def decimals(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if 0.1 <= abs(value) < 1e12 else figure(value, 3)


def p_value(value: float | None) -> str:
    if value is None:
        return ""
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"


def count(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def size(octets: float) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if octets >= scale:
            return f"{octets / scale:.1f} {unit}"
    return f"{octets:.0f} B"


def caret(formula: str, position: int, reach: int = 60) -> str:
    """The formula near `position` (from 1), over a line that points there."""
    flat = "".join(" " if character.isspace() else character for character in formula)
    index = position - 1
    before = ("..." if index > reach else "") + printable(flat[max(index - reach, 0) : index])
    return f"  {before}{printable(shorten(flat[index:], reach // 2))}\n  {' ' * width(before)}^"
