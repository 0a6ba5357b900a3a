"""What the standard deviation of a random intercept means."""

import math
from statistics import NormalDist

from fedglm.common.model.families import family_of
from fedglm.inference.estimates import finite, ratio, ratio_name
from fedglm.protos.result_pb2 import FitResult

# Of the latent variable whose sign is a binary outcome.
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
