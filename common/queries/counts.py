"""A site's counts for the disclosure rules, in the order of common/protocol/census.py."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedglm.common.arrays import Flags, Floats
from fedglm.common.likelihoods.likelihood import Likelihood
from fedglm.common.model.design import Rows
from fedglm.common.protocol.census import Census, counted_with
from fedglm.common.queries.cluster_counts import count_clusters
from fedglm.common.tables.chunks import Chunks
from fedglm.protos.attempt_pb2 import Subset

# How often each value of a column occurs, or None once enough rows differ from the commonest.
Tally = Counter[float] | None
_GLANCE = 1024  # rows that settle most columns, so that large tables are not read through


@dataclass(frozen=True)
class _Counts:
    sums: Floats  # rows, the four sums of weights, then every group's cells
    tallies: list[Tally]


def count(rows: Chunks[Rows], census: Census, likelihood: Likelihood, subset: Subset) -> Floats:
    subsets = counted_with(subset)
    chunks = list(rows.map(partial(_count_each, census, likelihood, subsets)))
    vectors = []
    for part, counts in zip(subsets, zip(*chunks, strict=True), strict=True):
        sums = np.sum([each.sums for each in counts], axis=0)
        columns = zip(*(each.tallies for each in counts), strict=True)
        sizes = [*sums[5:], *(differing(tallies, census.cap) for tallies in columns)]
        if census.in_clusters:
            sums[0], sizes = count_clusters(rows, census, part)
        head = [sums[0], min(sums[0], census.rules.min_rows), *sums[1:5]]
        vectors.append(np.concatenate([head, np.minimum(sizes, census.cap)]))
    return np.concatenate(vectors)


def differing(tallies: Iterable[Tally], cap: int) -> int:
    """How many rows differ from the commonest value, over all chunks, up to `cap`."""
    total = Counter[float]()
    for tally in tallies:
        if tally is None:
            return cap
        total.update(tally)
    return min(total.total() - max(total.values(), default=0), cap)


def tally_columns(columns: Floats, flags: Flags | None, cap: int) -> list[Tally]:
    """If fewer than `cap` rows differ from a value, it is the median of any 2 cap + 1 rows."""
    size = max(_GLANCE, 2 * cap + 1)
    glance = columns[:, :size] if flags is None else columns[:, np.flatnonzero(flags)[:size]]
    if glance.shape[1] <= 2 * cap:
        return [Counter(values) for values in glance.tolist()]
    usual = np.partition(glance[:, : 2 * cap + 1], cap)[:, cap]
    tallies: list[Tally] = [None] * len(columns)
    for index in np.flatnonzero((glance != usual[:, None]).sum(axis=1) < cap):
        values = columns[index] if flags is None else columns[index][flags]
        others = values[values != usual[index]]
        if len(others) < cap:
            commonest = Counter({float(usual[index]): len(values) - len(others)})
            tallies[index] = Counter(others.tolist()) + commonest
    return tallies


def _count_each(
    census: Census, likelihood: Likelihood, subsets: Sequence[Subset], rows: Rows
) -> list[_Counts]:
    return [_count(census, likelihood, rows, rows.within(subset)) for subset in subsets]


def _count(census: Census, likelihood: Likelihood, rows: Rows, flags: Flags | None) -> _Counts:
    chosen = slice(None) if flags is None else flags
    size = len(rows.lots) if flags is None else int(np.count_nonzero(flags))
    weights = None if rows.weights is None else rows.weights[chosen]
    exposure = likelihood.exposure(rows)
    exposure = None if exposure is None else exposure[chosen]
    sums: list[float] = [size]
    for each in (weights, exposure):
        sums += [size, size] if each is None else [each.sum(), float(each @ each)]

    def cells(group: tuple[str, ...], shape: tuple[int, ...]) -> Floats:
        for end in (16 * _GLANCE, None):  # the first rows often fill every cell
            codes = [rows.codes[name][:end] for name in group]
            index = np.ravel_multi_index(codes, shape)[chosen if flags is None else flags[:end]]
            counts = np.bincount(index, minlength=math.prod(shape))
            if counts.min() >= census.cap:
                break
        return counts.astype(np.float64)

    tallies = tally_columns(rows.x[1:], flags, census.cap)
    for side in rows.measures:
        tallies += tally_columns(side[None], flags, census.cap)
    groups = [cells(group, shape) for group, shape in census.groups.items()]
    return _Counts(np.concatenate([sums, *groups]), tallies)
