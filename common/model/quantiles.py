"""Quantiles of pooled values, from counts on a public grid.

Each site counts its values at the nearest points of the `grid`, and `merges` its own counts before
they leave. So no count is small, even for a recipient who can tell the sites' parts apart.
"""

import functools
from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Floats, Integers

_DECADES = range(-10, 15)
_MOST_STEPS = 9_999  # on each side of 0


@functools.lru_cache(maxsize=16)
def grid(step: float | None = None) -> Floats:
    """Values of two significant digits, or near 0 the multiples of a declared step."""
    points = [float(f"{digits}e{decade}") for decade in _DECADES for digits in range(10, 100)]
    if step:
        steps = [float(f"{count * step:.15g}") for count in range(1, _MOST_STEPS + 1)]
        points = steps + [point for point in points if point > steps[-1]]
    return np.concatenate([np.negative(points[::-1]), [0.0], points])


def counts_on(points: Floats, values: Floats) -> Integers:
    """How many of the finite values are nearest to each point."""
    nearest = np.searchsorted((points[1:] + points[:-1]) / 2, values[np.isfinite(values)], "right")
    return np.bincount(nearest, minlength=len(points))


def merges(counts: Integers, least: int) -> Integers:
    """The same people, moved so that each count is 0 or at least `least`.

    The outermost are drawn in until `least` share each end, and so no extreme shows. Then small
    counts join their neighbours, at the group's median. Fewer than `least` people cross any point.
    """
    ranks, result = np.cumsum(counts), np.zeros_like(counts)
    total, least = int(ranks[-1]), max(least, 1)
    if total < least:
        return result
    first, middle, last = np.searchsorted(ranks, [least, (total + 1) // 2, total - least + 1])
    if first >= last:
        result[middle if total < 2 * least else first] = total
        return result
    result[first] = placed = ranks[first]
    for point in first + 1 + np.flatnonzero(counts[first + 1 : last]):
        if (waiting := ranks[point] - placed) >= least:
            result[np.searchsorted(ranks, placed + (waiting + 1) // 2)] = waiting
            placed += waiting
    result[last] = total - placed
    return result


def quantile_places(counts: Floats, shares: Sequence[float] | Floats) -> Integers:
    """For each share of the people, the first point that has as many at or below it."""
    ranks = np.cumsum(counts)
    return np.asarray(np.searchsorted(ranks, np.maximum(np.multiply(shares, ranks[-1]), 0.5)))
