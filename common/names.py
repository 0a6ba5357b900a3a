"""Column names and levels as people write them."""

import datetime
import difflib
import graphlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# Any script may be used in a name, but not the quotes and dashes that word processors put in.
LETTER = r"(?:[\w.]|[^\x00-\xa0\s\xd7\u2010-\u201f\u2212])"
NUMERAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_BARE_NAME = re.compile(rf"(?!(?:{NUMERAL}|\.)\Z){LETTER}++")


class Names:
    """Finds a name as it is written, or else the only one that differs in case or spaces."""

    def __init__(self, names: Iterable[str]) -> None:
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._alike[fold(name)].append(name)

    def find(self, name: str) -> str | None:
        alike = self._alike.get(fold(name), [])
        if name in alike:
            return name
        return alike[0] if len(alike) == 1 else None

    def hint(self, name: str) -> str:
        nearest = difflib.get_close_matches(fold(name), self._alike, n=1)
        return f" Did you mean {self._alike[nearest[0]][0]!r}?" if nearest else ""


def fold(name: str) -> str:
    return name.strip().casefold()


def is_bare_name(name: str) -> bool:
    """Whether a column's name can stand in a formula without backticks."""
    return _BARE_NAME.fullmatch(name) is not None


def level_text(value: str | float | datetime.date) -> str:
    """One spelling for each value, so that 2 and 2.0, or a day and its midnight, are one level."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        precision = "auto" if value.microsecond % 1000 or not value.microsecond else "milliseconds"
        return value.isoformat(" ", precision).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value + 0.0:.15g}"  # adding zero turns -0.0 into 0.0
    return str(value)


def as_number(level: str) -> float | None:
    try:
        return float(level)
    except ValueError:
        return None


def loosely(level: str) -> str:
    """What is left of a level without its case, spacing or way of writing a number."""
    number = as_number(level)
    return " ".join(level.casefold().split()) if number is None else repr(number)


def merged_order(
    orders: Iterable[Sequence[str]], key: Callable[[str], Any] = str
) -> list[str] | None:
    """An order that keeps each of those given, if there is one. `key` settles what they do not."""
    sorter = graphlib.TopologicalSorter[str]()
    for order in orders:
        for level in order:
            sorter.add(level)
        for earlier, later in itertools.pairwise(dict.fromkeys(order)):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return None
    ready: list[str] = []
    result = []
    while ready := sorted([*ready, *sorter.get_ready()], key=key):
        result.append(ready.pop(0))
        sorter.done(result[-1])
    return result


def joined(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def listed(names: Iterable[str], most: int = 8) -> str:
    """Each in quotes."""
    return joined([repr(name) for name in names], most)
