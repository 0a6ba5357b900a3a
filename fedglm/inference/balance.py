"""Standardised differences between groups. Of more than two, the mean over all pairs."""

import itertools
from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Floats


def of_numbers(means: Sequence[float], std_devs: Sequence[float]) -> float | None:
    return _mean_distance(
        [(np.array([m]), np.array([[s * s]])) for m, s in zip(means, std_devs, strict=True)]
    )


def of_categories(counts: Sequence[Sequence[int]]) -> float | None:
    """Yang and Dalton's Mahalanobis distance between the groups' proportions."""
    shares = [np.array(each) / sum(each) for each in counts if sum(each)]
    return _mean_distance([(p, np.diag(p) - np.outer(p, p)) for p in shares])


def _mean_distance(groups: Sequence[tuple[Floats, Floats]]) -> float | None:
    """Takes each group's mean and covariance. None if two differ where neither has any variance."""
    distances = []
    for (first, spread), (second, other) in itertools.combinations(groups, 2):
        gap, pooled = first - second, (spread + other) / 2
        scaled = np.linalg.pinv(pooled, 1e-12, hermitian=True) @ gap
        if not np.allclose(pooled @ scaled, gap):
            return None
        distances.append(np.sqrt(max(float(gap @ scaled), 0)))
    return float(np.mean(distances)) if distances else None
