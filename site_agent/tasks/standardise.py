"""After a fit: the sum of everyone's predicted mean, had they all had each level of an exposure."""

import asyncio
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import prior_weights
from fedglm.common.model.coding import coded_terms
from fedglm.common.model.design import Codes, Design
from fedglm.common.model.families import family_of
from fedglm.common.model.selection import select
from fedglm.common.model.terms import label, side_variables, used_columns
from fedglm.common.protocol.validating import exposure_in
from fedglm.common.releases import Release
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Model, Variable
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.tasks.session import SiteSession

_CELLS_A_PIECE = 1 << 21


async def standardise(session: SiteSession, model: Model, fit: FitResult) -> None:
    """`fit` has the coefficients that the analyst gets, of the `model` that was cleared."""
    exposure = label(exposure_in(model, session.job.fit.exposure, linked=False))
    if fit.layout != session.cleared_layout:
        raise session.gate.malformed("its result is not of the model that was cleared")
    sums = await asyncio.to_thread(_sums, session, fit, exposure)
    await session.gate.release(Release.STANDARDISED, sums.ravel())


@dataclass(frozen=True)
class _Exposed(Design):
    """The design in which everyone has one level of the exposure."""

    exposure: str
    level: int

    def codes(self, variable: Variable, records: Records, strict: bool = True) -> Codes:
        if label(variable) == self.exposure:
            return np.full(len(records.positions), self.level, np.int32)
        return super().codes(variable, records, strict)


def _sums(session: SiteSession, fit: FitResult, exposure: str) -> Floats:
    """For each level: the weight, the sum of the means, and its gradient in the coefficients."""
    layout, model = fit.layout, fit.layout.model
    family, first = family_of(model), int(not model.intercept)
    beta = np.array([0.0] * first + [each.estimate for each in fit.coefficients])
    design = partial(_Exposed, layout, coded_terms(layout), side_variables(model), session.name)
    designs = [design(exposure, level) for level in range(len(layout.levels[exposure].names))]
    sums, size = np.zeros((len(designs), 2 + len(fit.coefficients))), _CELLS_A_PIECE // len(beta)
    for chunk in session.table.records(used_columns(model)).map(partial(select, model=model)):
        for start in range(0, len(chunk.positions), size):
            for total, each in zip(sums, designs, strict=True):
                rows = each.rows(chunk.slice(start, start + size))
                weights, eta = prior_weights(rows), rows.predictor(beta)
                mean = family.link.mean(eta)
                gradient = rows.x[first:] @ (weights * family.link.slope(eta, mean))
                total += np.append([weights.sum(), weights @ mean], gradient)
    return sums
