"""Table 1: first which figures may be given, and once the ledger has them, their values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers
from fedglm.common.disclosure.rounding import round_figures
from fedglm.common.protocol.rules import Rules
from fedglm.common.tabulation import quantile_search
from fedglm.common.tabulation.headcounts import is_short
from fedglm.common.tabulation.hiding import hide, marks
from fedglm.protos.attempt_pb2 import Values
from fedglm.protos.model_pb2 import Block
from fedglm.protos.result_pb2 import Figures

MOST_CODES = 5  # a column of so few whole numbers is counted, and not averaged


class TableEntry(NamedTuple):
    """A column of a table. In all that follows, the last group is everyone."""

    name: str
    levels: Sequence[str]  # after these come any other value, and then missing
    is_number: bool  # which has no levels
    seat: int = 0  # of the linked site that supplies it

    @property
    def lines(self) -> int:
        return len(self.levels) + 2


def entries_of(
    names: Sequence[str], agreed: Sequence[Values], seats: Sequence[int]
) -> list[TableEntry]:
    """Without the columns that were left out."""
    return [
        TableEntry(name, values.levels, values.kind == "number" and not values.levels, seat)
        for name, values, seat in zip(names, agreed, seats, strict=True)
        if values.kind
    ]


@dataclass(frozen=True)
class Allowed:
    """Which of a column's figures may be given."""

    sizes: Flags
    counts: Flags
    means: Flags
    quartiles: Flags

    def blocks(self, is_number: bool) -> list[Block]:
        """The sums behind them, for the ledger."""
        everyone = len(self.sizes) - 1

        def block(group: int, level: int | None = None, values: bool = False) -> Block:
            return Block(group=None if group == everyone else group, level=level, values=values)

        shown = [block(group, level) for level, group in np.argwhere(self.counts).tolist()]
        if not is_number:
            return [*map(block, np.flatnonzero(self.sizes).tolist()), *shown]
        groups = np.flatnonzero(self.means).tolist()
        return [*shown, *(block(group, 0, values) for group in groups for values in (False, True))]


def marks_for(rules: Rules) -> list[int]:
    """The lower bounds of counts that `allow` goes by."""
    return sorted({*marks(rules.min_group), _fewest(rules), rules.min_rows} - {0})


def _fewest(rules: Rules) -> int:
    return max(rules.min_rows, rules.min_group, 2)


def allow(
    rules: Rules, entries: Sequence[TableEntry], size_floors: Integers, floors: Sequence[Integers]
) -> list[Allowed]:
    """No count is opened for this. Each column's `floors` are by view, line and group.

    After a number's own lines come any that count those who lack a common value. If few do, the
    mean is the sum of their values.
    """
    least, fewest = rules.min_group, _fewest(rules)
    sizes = _with_total(~is_short(size_floors, least))
    allowed = []
    for entry, every in zip(entries, floors, strict=True):
        part, unusual = np.split(every, [entry.lines], axis=1)
        hidden, totals = hide(part[..., :-1] * sizes[:-1], part[..., -1], least)
        if len(sizes) == 2:
            hidden = totals[:, None]
        counts = ~np.column_stack([hidden, totals]) & sizes
        has_values = part[:, 0].any(axis=0) & entry.is_number
        means = _with_total(~is_short(part[:, 0], fewest) & ~is_short(unusual, least).any(axis=0))
        quartiles = ~is_short(part[:, 0], max(4 * least, 1))
        allowed.append(Allowed(sizes, counts, means & has_values, quartiles & has_values))
    return allowed


def _with_total(flags: Flags) -> Flags:
    """Everyone's figure, less those of all groups but one, would be that group's."""
    return np.append(flags[:-1], flags.all())


Cell = tuple[int, int]  # a column and a group


class TableSums(ABC):
    """What a cleared table asks of its columns. Only the coordinator gets the answers."""

    @abstractmethod
    async def counts(self, sizes: Flags, shown: Sequence[Flags]) -> Floats:
        """The flagged sizes of groups, and then each column's flagged counts."""

    @abstractmethod
    async def rough(self, columns: Sequence[int]) -> Floats:
        """Everyone's quartiles, to about four digits."""

    @abstractmethod
    async def places(self, cells: Sequence[Cell], origins: Floats, steps: Floats) -> Integers:
        """The multiple of its column's step nearest to each quartile, less that column's origin."""

    @abstractmethod
    async def moments(self, cells: Sequence[Cell], near: Floats) -> Floats:
        """Each one's size, a centre, and the sums of the gaps from that and of their squares.

        `near` is a point near each column's median.
        """


class Measured(NamedTuple):
    sizes: dict[int, int]  # by group
    figures: list[list[Figures]]  # by column and group

    def among(self, given: Sequence[int], columns: int) -> "Measured":
        """With no figures for the other columns."""
        found = dict(zip(given, self.figures, strict=True))
        return Measured(self.sizes, [found.get(index, []) for index in range(columns)])


async def measure(
    sums: TableSums, sizes: Flags, allowed: Sequence[Allowed], rules: Rules, smallest_group: int
) -> Measured:
    found = [[Figures() for _ in sizes] for _ in allowed]
    total = await sums.counts(sizes, [each.counts for each in allowed])
    counts = iter(np.rint(total).astype(int).tolist())
    shown = {group: next(counts) for group in np.flatnonzero(sizes).tolist()}
    for figures, each in zip(found, allowed, strict=True):
        for level, group in np.argwhere(each.counts).tolist():
            figures[group].counts[level] = next(counts)
    near = await _add_quartiles(sums, allowed, found)

    wanted = [(i, int(g)) for i, each in enumerate(allowed) for g in np.flatnonzero(each.means)]
    moments = await sums.moments(wanted, near)
    for (index, group), (size, centre, first, second) in zip(wanted, moments, strict=True):
        size = max(round(size), 2)  # a site's own part may be smaller, and is not used
        spread = np.sqrt(max(second - first**2 / size, 0) / (size - 1))
        pair = np.array([centre + first / size, spread])
        if rules.round_results:
            # The digits of a mean of whole numbers would give a hidden divisor away.
            behind = min(size, smallest_group) if allowed[index].counts[0, group] else 1
            pair = round_figures(pair, spread * np.sqrt(behind / size), np.full(2, behind))
        found[index][group].mean, found[index][group].std_dev = pair
    return Measured(shown, found)


async def _add_quartiles(
    sums: TableSums, allowed: Sequence[Allowed], found: list[list[Figures]]
) -> Floats:
    """Each is the nearest multiple of its column's step. Returns a point near each median."""
    numbers = [index for index, each in enumerate(allowed) if each.quartiles.any()]
    origins, steps = np.zeros(len(allowed)), np.ones(len(allowed))
    for index, (low, middle, high) in zip(numbers, await sums.rough(numbers), strict=True):
        steps[index] = quantile_search.round_step((high - low) / 20 or abs(middle) / 100 or 1)
        origins[index] = round(middle / steps[index])

    wanted = [(i, int(g)) for i in numbers for g in np.flatnonzero(allowed[i].quartiles)]
    for (index, group), own in zip(wanted, await sums.places(wanted, origins, steps), strict=True):
        if np.abs(own).max() < quantile_search.REACH - 1:
            figures, step = found[index][group], steps[index]
            figures.quartiles[:] = quantile_search.multiples(step, origins[index] + own).tolist()
            figures.step = step
    return origins * steps
