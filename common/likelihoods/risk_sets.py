"""Who is at risk at each event time of one stratum. None of this leaves the site."""

from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError

_SAME_TIME = 1.5e-8  # as in R's survival, times that differ only by rounding are tied


class _Runs(NamedTuple):
    """Rows that are each at risk from one event time to the edge of its block of times."""

    rows: Integers
    ends: Integers  # that time, for each row
    block: int
    onwards: bool  # to the block's last time, or else back to its first


class RiskSets:
    """A row is at risk at the event times in (start, stop].

    The usual way to allow for late entry subtracts those who are yet to enter, and loses every
    digit if their hazards are far the greater. Here each interval is split in two, at the edge of
    the largest block of 2^k times that it crosses, so that sums only ever add.
    """

    def __init__(self, start: Floats | None, stop: Floats, had_event: Flags) -> None:
        times, first, after = _event_times(start, stop, had_event)
        self.events = np.flatnonzero(had_event)
        self.event_time = after[self.events] - 1  # each event's place in `times`
        self.times, self.ties = times, np.bincount(self.event_time, minlength=len(times))
        # Efron: the j-th of d tied events meets a risk set that has lost j/d of each of them.
        order = np.argsort(self.event_time, kind="stable")
        self.events, self.event_time = self.events[order], self.event_time[order]
        earlier = (np.cumsum(self.ties) - self.ties)[self.event_time]
        self.lost = (np.arange(len(order)) - earlier) / self.ties[self.event_time]
        self._first, self._after, self.is_ever_at_risk = first, after, after > first
        self._rows, self._padded = len(stop), 1 << len(times).bit_length()

        from_outset = np.flatnonzero(self.is_ever_at_risk & (first == 0))
        self._runs = [_Runs(from_outset, after[from_outset] - 1, self._padded, False)]
        late = np.flatnonzero(self.is_ever_at_risk & (first > 0))
        self.has_late_entry = bool(len(late))
        levels = np.frexp(first[late] ^ (after[late] - 1))[1]  # the highest bit that differs
        for level in np.unique(levels).tolist():
            rows, block = late[levels == level], 1 << max(level - 1, 0)
            self._runs.append(_Runs(rows, first[rows], block, True))
            if level:
                self._runs.append(_Runs(rows, after[rows] - 1, block, False))

    def over_rows(self, values: Floats) -> Floats:
        """For each event time, the sum of the values of the rows at risk."""
        sums = np.zeros(self._padded)
        for rows, ends, block, onwards in self._runs:
            at_ends = np.asarray(np.bincount(ends, values[rows], self._padded), np.float64)
            sums += _running(at_ends, block, onwards)
        return sums[: len(self.times)]

    def by_subtraction(self, values: Floats) -> Floats:
        """`over_rows` in the usual way, which is quicker with late entry but may lose digits."""
        size = len(self.times) + 1
        changes = np.bincount(self._after, values, size) - np.bincount(self._first, values, size)
        return np.asarray(changes[:0:-1].cumsum()[::-1], np.float64)

    def over_times(self, values: Floats) -> Floats:
        """For each row, the sum of the values of the event times at which it is at risk."""
        sums, padded = np.zeros(self._rows), np.pad(values, (0, self._padded - len(values)))
        for rows, ends, block, onwards in self._runs:
            sums[rows] += _running(padded, block, not onwards)[ends]
        return sums

    def over_ties(self, values: Floats) -> Floats:
        """For each event time, the sum of the values of its events."""
        return np.bincount(self.event_time, values, len(self.times)).astype(np.float64, copy=False)

    def met(self, values: Floats, subtract: bool = False) -> Floats:
        """For each event, the sum of the rows' values over the risk set that it meets."""
        tied = self.over_ties(values[self.events])
        at_risk = self.by_subtraction(values) if subtract else self.over_rows(values)
        return at_risk[self.event_time] - self.lost * tied[self.event_time]

    def meeting(self, values: Floats) -> Floats:
        """For each row, the sum of the values of the events that meet it: `met`, transposed."""
        sums = self.over_times(self.over_ties(values))
        sums[self.events] -= self.over_ties(values * self.lost)[self.event_time]
        return sums


def _running(values: Floats, block: int, forwards: bool) -> Floats:
    direction = 1 if forwards else -1
    return values.reshape(-1, block)[:, ::direction].cumsum(axis=1)[:, ::direction].ravel()


def _event_times(
    start: Floats | None, stop: Floats, had_event: Flags
) -> tuple[Floats, Integers, Integers]:
    """The distinct event times, and how many of them each start and each stop has reached."""
    both = stop if start is None else np.concatenate([stop, start])
    distinct, index = np.unique(both, return_inverse=True)
    typical = np.abs(distinct).sum() / max(len(distinct), 1)
    is_new = np.diff(distinct, prepend=-np.inf) > _SAME_TIME * max(typical, 1)
    stops, starts = np.split((np.cumsum(is_new) - 1)[index], [len(stop)])
    if start is not None and np.any(starts >= stops):
        raise FedglmError.of(Cause.EMPTY_INTERVAL)
    if start is None and np.any(stop < 0):
        raise FedglmError.of(Cause.NEGATIVE_TIME)
    has_event = np.bincount(stops[had_event], minlength=int(is_new.sum())) > 0
    reached = np.cumsum(has_event.astype(np.int64))
    first = np.zeros_like(stops) if start is None else reached[starts]
    return distinct[is_new][has_event], first, reached[stops]
