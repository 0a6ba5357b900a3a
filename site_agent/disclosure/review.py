"""A job's vectors beside those of earlier jobs, and the site's rows that stand out among them."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedglm.common.protocol.rules import Rules
from fedglm.site_agent.disclosure.leverage import Basis, Limits
from fedglm.site_agent.disclosure.pieces import Piece, pieces_of
from fedglm.site_agent.disclosure.scan import Scan, whole_factor
from fedglm.site_agent.disclosure.span import BYTES_A_CELL, Span
from fedglm.site_agent.disclosure.summed import Key, Summed
from fedglm.site_agent.disclosure.vectors import Vector, is_yes_no

_FEWEST_ROW_SETS = 3
_ROUNDING = 1e-6  # of a leverage, so that a group of exactly 4 reaches a quarter


class Keeping(NamedTuple):
    """Where a review may leave what it has worked out, for the next one."""

    directory: Path
    table: str  # changes with the table's rows or their order
    rows: int
    room: int  # in bytes


class Review:
    """All the vectors that some new uses must be set beside."""

    def __init__(self, new: Sequence[Summed], earlier: Sequence[Summed]) -> None:
        self.new, self.earlier = new, earlier
        # What every later job is set beside comes first, and can stay in a span.
        self._suppliers = _suppliers_of(e for e in [*earlier, *new] if not e.use.marginal)
        described = _suppliers_of(e for e in [*earlier, *new] if e.use.marginal)
        self.only_described = [key for key in described if key not in self._suppliers]
        self._suppliers |= described | _suppliers_of(new)

    def read(self, rules: Rules, keeping: Keeping | None) -> None:
        self.limits = limits(rules)
        known = keeping and (keeping, self.limits, frozenset(self._suppliers))
        memory = _memory(known) if known else []
        if not memory:
            span = keeping and self._span(keeping)
            memory.append(span.basis(self._suppliers, self.limits) if span else self._scan())
        self.places, self.basis = memory[0]

    def complete(self) -> None:
        """So that every one of this site's rows gives cover to another site's."""
        if (basis := self.basis).is_partial:
            factor = whole_factor(self._pieces(self.places), basis.centre, basis.indicators)
            self.basis = replace(basis, find_factor=lambda: factor, is_partial=False)

    def _span(self, keeping: Keeping) -> Span | None:
        """A scan is quicker while jobs have few sets of rows, and it needs no memory."""
        most = keeping.room // (BYTES_A_CELL * max(keeping.rows, 1))
        row_sets = len({rows for rows, _ in self._suppliers})
        if row_sets < _FEWEST_ROW_SETS or len(self._suppliers) > most:
            return None
        spans = _spans(keeping.directory)
        if (span := spans.get(keeping)) is None:
            spans.clear()
            span = spans[keeping] = Span(keeping.rows, most)
        return span

    def _scan(self) -> tuple[dict[Key, int], Basis]:
        places = {key: place for place, key in enumerate(self._suppliers)}
        yes_no, indicators = [], []
        for (rows, name), summed in self._suppliers.items():
            yes_no.append(is_yes_no(vector := summed.use.vectors[name]))
            indicators.append(places.get((rows, summed.use.indicator(vector)), 0))
        scan = Scan(np.array(yes_no), np.array(indicators))
        return places, scan.read(lambda: self._pieces(places), self.limits)

    def _pieces(self, places: Mapping[Key, int]) -> Iterator[Piece]:
        supplied: dict[Summed, dict[int, Vector]] = {}
        for key, summed in self._suppliers.items():
            supplied.setdefault(summed, {})[places[key]] = summed.use.vectors[key[1]]
        return pieces_of([(each.use, each.records, own) for each, own in supplied.items()])


def limits(rules: Rules) -> Limits:
    return Limits(
        rules.max_leverage if rules.max_leverage < 1 else np.inf,
        1 / (rules.min_group - 1) - _ROUNDING if rules.min_group > 1 else np.inf,
    )


def _suppliers_of(uses: Iterable[Summed]) -> dict[Key, Summed]:
    return {key: summed for summed in uses for key in summed.keys.values()}


@functools.lru_cache(maxsize=4)
def _memory(*_: Hashable) -> list[tuple[dict[Key, int], Basis]]:
    """A job whose vectors are all here already needs no new pass."""
    return []


@functools.lru_cache(maxsize=4)
def _spans(directory: Path) -> dict[Keeping, Span]:
    """A site keeps one at a time."""
    return {}
