"""How far the sites' own estimates agree: Cochran's Q, and Higgins and Thompson's I-squared."""

import math
from typing import NamedTuple

import numpy as np

from fedglm.protos.result_pb2 import FitResult


class SiteEstimate(NamedTuple):
    estimate: float
    std_error: float


class Agreement(NamedTuple):
    """The last three are None where fewer than two sites have an estimate."""

    sites: dict[str, SiteEstimate]
    q: float | None = None
    p_value: float | None = None
    i_squared: float | None = None


def agreements(fit: FitResult) -> dict[str, Agreement]:
    """For each coefficient that some site has estimated."""
    found: dict[str, dict[str, SiteEstimate]] = {each.term: {} for each in fit.coefficients}
    for own in fit.by_site:
        for each in own.estimates:
            if 0 < each.std_error < math.inf:
                found[each.term][own.site] = SiteEstimate(each.estimate, each.std_error)
    return {term: _agreement(sites) for term, sites in found.items() if sites}


def _agreement(sites: dict[str, SiteEstimate]) -> Agreement:
    from scipy.special import chdtrc

    if (df := len(sites) - 1) < 1:
        return Agreement(sites)
    estimates, errors = np.array(list(sites.values())).T
    q = float(np.sum(((estimates - np.average(estimates, weights=errors**-2)) / errors) ** 2))
    return Agreement(sites, q, float(chdtrc(df, q)), 1 - df / max(q, df))
