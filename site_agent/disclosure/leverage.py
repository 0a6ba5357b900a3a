"""Leverage: how nearly some combination of sums over vectors picks out one row.

With the vectors as the columns of V, the leverage of a row v is v'(V'V)⁺v. It is 1 if a combination
is that row alone, and at least 1/k if one selects the row with k - 1 others. Adding rows to V never
raises it, so a part of the table gives an upper bound that clears most rows of a large one.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers

# A direction this much weaker than its vectors is taken for rounding. Results are always rounded
# more coarsely than that, so nothing can be read along it.
_FLOOR = 1e-11
_STEEP = 100  # a whitened coordinate that magnifies rows this much is computed, and not bounded
_ROWS_IN_CACHE = 1024

Piece = tuple[Floats, Integers]  # one row for each vector, and the table rows' positions


class Metric:
    """Gives leverages, from any matrix R with R'R = V'V."""

    def __init__(self, factor: Floats) -> None:
        self._norms = np.maximum(np.linalg.norm(factor, axis=0), 1e-100)
        floor = _FLOOR * np.eye(len(self._norms))
        triangle = np.linalg.qr(np.vstack([factor / self._norms, floor]), mode="r")
        self.rank = int(np.sum(np.abs(np.diag(triangle)) > 100 * _FLOOR))
        self._whitening: Floats = np.linalg.inv(triangle).T

    def leverages(self, rows: Floats) -> Floats:
        """`rows` has one column for each row of the table."""
        return _squares(self._whitening / self._norms @ rows)

    def reaching(self, limit: float, rows: Floats) -> Flags:
        """A row's length clears most rows, in one cheap pass."""
        steep, stretch = self._bound
        bounds, weights = np.empty(rows.shape[1]), stretch * self._norms**-2.0
        with np.errstate(over="ignore"):
            for start in range(0, len(bounds), _ROWS_IN_CACHE):
                part = slice(start, start + _ROWS_IN_CACHE)
                bounds[part] = weights @ np.square(rows[:, part]) + _squares(steep @ rows[:, part])
        doubtful: Flags = ~(bounds < limit)
        doubtful[doubtful] = ~(self.leverages(rows[:, doubtful]) < limit)
        return doubtful

    @cached_property
    def _bound(self) -> tuple[Floats, float]:
        """The steep coordinates, and the most that the others stretch a squared length."""
        is_steep = _squares(self._whitening.T) > _STEEP
        rest = self._whitening[~is_steep]
        return self._whitening[is_steep] / self._norms, np.abs(rest.T @ rest).sum(axis=1).max()


class Basis:
    """The factor R of a table's vectors, and the few rows whose leverage may reach a limit.

    Numbers are held less a typical value times their rows' indicator. That spans the same vectors,
    and keeps the digits of a column that lies far from zero.
    """

    def __init__(self, yes_no: Flags, indicators: Integers) -> None:
        """`indicators` gives for each vector the one that is 1 in its job's rows."""
        size = len(yes_no)
        self.yes_no, self.indicators = yes_no, indicators
        self.factor, self.rows = np.zeros((0, size)), np.zeros((size, 0))
        self.positions = np.zeros(0, np.int64)
        self.centre, self.spread = np.zeros(size), np.zeros(size)  # spread 0: too few rows to say
        self._centred = yes_no.copy()

    def read(
        self,
        pieces: Callable[[], Iterable[Piece]],
        limit: float,
        yes_no_limits: tuple[float, float],
    ) -> None:
        """Keeps the rows that reach `limit`, or the lower limit among the yes/no vectors alone."""
        kept_from, held_from = yes_no_limits
        metrics, skipped = None, False
        for rows, positions in pieces():
            self._centre(rows)
            if metrics:
                doubtful = self._reaching(metrics, limit, kept_from, rows)
                skipped = skipped or not doubtful.all()
                rows, positions = rows[:, doubtful], positions[doubtful]
            if len(positions):
                self._absorb(rows)
                metrics = Metric(self.factor), Metric(self.factor[:, self.yes_no])
                old, new = (self._reaching(metrics, limit, kept_from, r) for r in (self.rows, rows))
                self.rows = np.hstack([self.rows[:, old], rows[:, new]])
                self.positions = np.concatenate([self.positions[old], positions[new]])
        # Rows that were passed over may yet give cover, which matters only to a job in doubt.
        if metrics and skipped and self._reaching(metrics, limit, held_from, self.rows).any():
            self.factor = self.factor[:0]
            for rows, _ in pieces():
                self._centre(rows)
                self._absorb(rows)

    def _reaching(
        self, metrics: tuple[Metric, Metric], limit: float, yes_no_limit: float, rows: Floats
    ) -> Flags:
        among_yes_no = ~(metrics[1].leverages(rows[self.yes_no]) < yes_no_limit)
        return metrics[0].reaching(limit, rows) | among_yes_no

    def _absorb(self, rows: Floats) -> None:
        step = max(_ROWS_IN_CACHE, 16 * len(rows))
        for start in range(0, rows.shape[1], step):
            stacked = np.vstack([self.factor, rows[:, start : start + step].T])
            self.factor = np.asarray(np.linalg.qr(stacked, mode="r"))

    def _centre(self, rows: Floats) -> None:
        for index in np.flatnonzero(~self._centred):
            values = rows[index, np.flatnonzero(rows[self.indicators[index]])[:501]]
            if values.size:
                self.centre[index], self.spread[index] = _coarse_scale(values)
                self._centred[index] = True
        everyone = {index: (rows[index] == 1).all() for index in set(self.indicators)}
        for index in np.flatnonzero(self.centre):
            indicator = self.indicators[index]
            rows[index] -= self.centre[index] * (1.0 if everyone[indicator] else rows[indicator])


def _coarse_scale(values: Floats) -> tuple[float, float]:
    """A power of two near the spread, and a multiple of it near the median: nobody's own value."""
    middle = float(np.median(values))
    gaps = np.abs(values - middle)[values != middle]
    if len(gaps) < 10:
        return middle, 0.0
    spread = float(2.0 ** np.ceil(np.log2(np.median(gaps))))
    return round(middle / spread) * spread, spread


def _squares(columns: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(np.einsum("ij,ij->j", columns, columns))
