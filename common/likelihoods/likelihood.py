"""All that queries and a horizontal fit know of the kind of model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import bad_data
from fedglm.common.likelihoods.chunk import prior_weights
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.tables.chunks import Chunks
from fedglm.common.totals import Derivatives, Statistics
from fedglm.protos.result_pb2 import FitResult

NO_EXTRA: Floats = np.empty(0)


class Parameters(NamedTuple):
    """A likelihood with a parameter of its own, such as theta, is the plain GLM without it."""

    coefficients: Floats  # of the stored columns, whose first is always the row of ones
    extra: Floats = NO_EXTRA
    last_step: Floats | None = None  # that led to the coefficients, in units of a far move


class Likelihood(ABC):
    """Sites add up what the methods on `Rows` give for each chunk, and then over all sites."""

    extras = 0  # how many parameters it has besides the coefficients
    regroups = False  # whether `arranged` gathers the site's rows, as they depend on each other

    def __init__(self, family: Family) -> None:
        self.family = family  # whose null model is the start, and whose link gives predictions

    def arranged(self, chunks: Chunks[Rows]) -> Chunks[Rows]:
        """A site's rows, regrouped once so that sums over separate chunks add up."""
        return chunks

    def exposure(self, rows: Rows) -> Floats | None:
        """How much each row counts in the sums, for the rules. None if all count alike."""
        if rows.offset is None or not self.family.offset_is_exposure:
            return rows.weights
        return np.exp(np.minimum(rows.offset, 60)) * prior_weights(rows)

    @abstractmethod
    def derivatives(self, rows: Rows, at: Parameters, hessian: bool) -> Derivatives: ...

    @abstractmethod
    def scores(self, rows: Rows, at: Parameters) -> Floats:
        """Each row's part of the gradient in the coefficients, shaped as `rows.x`."""

    @abstractmethod
    def statistics(self, rows: Rows, at: Parameters, null_intercept: float) -> Statistics: ...

    def dispersion(self, sums: Statistics, freedom: int) -> float | None:
        """What the inverse of the Hessian is multiplied by, if it is estimated."""
        if not self.family.has_dispersion:
            return None
        if freedom <= 0:
            raise bad_data("There are no more rows than parameters. Use fewer terms.")
        return max(sums.pearson, 0.0) / freedom

    @abstractmethod
    def summarise(self, result: FitResult, sums: Statistics, weight: float, extra: Floats) -> None:
        """Adds the figures of the whole fit to a result that has its coefficients."""
