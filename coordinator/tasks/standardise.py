"""After a fit: means standardised over the cohort, with their covariance by the delta method."""

import numpy as np

from fedglm.common.disclosure.rounding import round_together, step_for
from fedglm.common.model.terms import label
from fedglm.common.protocol.validating import exposure_in
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.session import Session
from fedglm.protos.result_pb2 import FitResult, Standardised


async def standardise(session: Session, fit: FitResult) -> Standardised:
    """The cohort's other columns are taken as given, so only the coefficients are uncertain."""
    exposure = label(exposure_in(fit.layout.model, session.job.fit.exposure, linked=False))
    levels, width = fit.layout.levels[exposure].names, 2 + len(fit.coefficients)
    sums = (await session.sites.total(Release.STANDARDISED, len(levels) * width)).reshape(-1, width)
    known = np.array([each.HasField("estimate") for each in fit.coefficients])
    means, gradient = sums[:, 1] / sums[:, 0], sums[:, 2:][:, known] / sums[:, :1]
    covariance = gradient @ np.reshape(fit.covariance, (known.sum(), -1)) @ gradient.T
    if session.rules.round_results:
        means, covariance = round_together(means, covariance, step_for(session.smallest_group))
    return Standardised(
        fit=fit, exposure=exposure, levels=levels, means=means, covariance=covariance.ravel()
    )
