"""How far clusters and sites differ: a random intercept's spread, Cochran's Q and I-squared."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedglm.common.model.families import family_of
from fedglm.inference.estimates import finite, ratio, ratio_name
from fedglm.protos.result_pb2 import FitResult

# By link, the variance of the latent variable whose sign is a binary outcome.
_LATENT_VARIANCES = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}


def intraclass_correlation(fit: FitResult) -> float | None:
    """The share of variance that lies between clusters. For counts it has no single value."""
    within = fit.dispersion or _LATENT_VARIANCES.get(family_of(fit.layout.model).link.name)
    if not fit.HasField("random_std_dev") or within is None:
        return None
    between = fit.random_std_dev * fit.random_std_dev
    return finite(between / (between + within)) if between + within else None


def median_ratio(fit: FitResult) -> float | None:
    """The median odds or rate ratio, higher to lower, between like people of two clusters."""
    if not fit.HasField("random_std_dev") or not ratio_name(fit):
        return None
    return ratio(math.sqrt(2) * fit.random_std_dev * NormalDist().inv_cdf(0.75))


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
    """How well the sites agree on each coefficient that any of them has estimated."""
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
