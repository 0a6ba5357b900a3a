"""Functions that several families' likelihoods need."""

import math

import numpy as np

from fedglm.common.arrays import Floats


def x_log_x(x: Floats) -> Floats:
    return x * np.log(np.where(x > 0, x, 1.0))


def tallied(counts: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The different counts, and the total weight of each."""
    whole = counts.astype(np.int64)
    if whole.max(initial=0) < len(counts) and np.array_equal(whole, counts):
        distinct, index = np.arange(whole.max() + 1.0), whole  # which spares a sort
    else:
        distinct, index = np.unique(counts, return_inverse=True)
    times = np.bincount(index, weights).astype(np.float64)
    return distinct[times > 0], times[times > 0]


def log_factorials(counts: Floats, weights: Floats | None = None) -> float:
    distinct, times = tallied(counts, weights)
    return float(times @ [math.lgamma(count + 1) for count in distinct])
