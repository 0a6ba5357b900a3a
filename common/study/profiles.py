"""The coarse profile of a column that a site gives, so that sites can be compared.

No field rests on fewer rows than the smallest group, and the only values that it can quote are
small codes and the usual codes for missing, where a group of rows has them.
"""

import math

import numpy as np
import polars as pl

from fedglm.common.arrays import Floats, Integers
from fedglm.common.protocol.rules import Rules
from fedglm.protos.study_pb2 import Magnitude, Profile

MISSING_CODES = (-9999, -999, -99, -98, -88, -9, -1, 0, 9, 99, 888, 998, 999, 999.9, 9999, 99999)
_SMALLEST_GROUP = 5  # even with the rules off, fewer rows show nothing
_MOST_CODES = 6
_CONTINUOUS = 10  # different values


def profile(column: pl.Series, rules: Rules, is_category: bool = False) -> Profile:
    column = column.alias("cells")  # polars would read a name such as ^b$ as a pattern
    group = max(rules.min_group, _SMALLEST_GROUP)
    fewest, result = max(4 * group, rules.min_rows), Profile()
    cells = column.drop_nulls() if column.has_nulls() else column
    if len(column) < fewest:
        return result
    if column.null_count() > len(column) / 2:
        result.gaps = Profile.MANY_GAPS
    elif column.null_count() < len(column) / 4:
        result.gaps = Profile.FEW_GAPS
    if len(cells) < fewest:
        return result
    if is_category or not cells.dtype.is_numeric():
        result.variety = _variety(len(cells), int(cells.unique_counts().to_numpy().max()), group)
        return result

    numbers = np.sort(cells.cast(pl.Float64).to_numpy())  # whose quantiles are then quick
    values, counts = np.unique(numbers, return_counts=True)
    result.variety = _variety(len(cells), int(counts.max()), group)
    result.spikes.extend(spikes(values, counts, group))
    real = ~np.isin(values, result.spikes)
    result.codes.extend(_codes(values[real], counts[real], group))
    sizes = numbers[~np.isin(numbers, [0, *result.spikes])]
    if len(sizes) >= fewest and len(values) >= _CONTINUOUS:
        low, high = np.quantile(np.sort(np.abs(sizes)), [0.25, 0.75])
        if (spread := float(np.diff(np.quantile(sizes, [0.25, 0.75]))[0])) > 0:
            magnitude = Magnitude(low=_step(low), high=_step(high), spread=_step(spread))
            result.magnitude.CopyFrom(magnitude)
    return result


def spikes(values: Floats, counts: Integers, group: int) -> list[float]:
    """`values` are sorted, each once. A code counts if it lies well outside all the rest."""
    found = []
    for place in np.flatnonzero(np.isin(values, MISSING_CODES) & (counts >= group)):
        code = float(values[place])
        # Codes that are further out, as -99 is beyond -9, are no part of the rest.
        beyond = np.isin(values, MISSING_CODES) & (values <= code if code <= 0 else values >= code)
        rest, often = values[~beyond], counts[~beyond]
        if often.sum() < group or (code < 0 and rest[0] < 0 and code > 10 * rest[0]):
            continue
        gap = rest[0] - code if code <= 0 else code - rest[-1]
        low, high = np.quantile(rest, [0.1, 0.9], weights=often, method="inverted_cdf")
        if code == 0:
            is_apart = len(rest) >= _CONTINUOUS and gap > max((high - low) / 2, 2)
        elif code == -1:
            is_apart = len(rest) >= _CONTINUOUS and gap >= 1
        else:
            is_heaped = code != 9 and counts[place] >= counts.sum() / 20
            is_apart = gap > 2 and (code < 0 or is_heaped or gap > (high - low) / 2)
        if is_apart:
            found.append(code)
    return found


def _codes(values: Floats, counts: Integers, group: int) -> list[int]:
    """Counts of things are small whole numbers too, but have more values, and a thin tail."""
    common, size = counts >= group, counts.sum()
    if counts[~common].sum() >= group or not np.isin(values[common], np.arange(-1, 10)).all():
        return []
    could_lack_one = size < 10 * group or (counts[common] < size / 25).any()
    if common.sum() > (2 if could_lack_one else _MOST_CODES):
        return []
    return list(map(int, values[common]))


def _variety(size: int, commonest: int, group: int) -> "Profile.Variety.ValueType":
    """That no row differs cannot be told from that a few do."""
    if size - commonest < max(group, size / 200):
        return Profile.CONSTANT if size >= 10 * group else Profile.CONSTANT_IN_FEW
    if commonest < size / 3:
        return Profile.DIVERSE
    return Profile.VARIED if commonest < 0.75 * size else Profile.VARIETY_UNTOLD


def _step(size: float) -> int:
    return round(2 * math.log2(min(size, 1e300)))
