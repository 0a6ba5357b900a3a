"""All that queries and a horizontal fit know of the kind of model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.tables.chunks import Chunks
from fedglm.protos.result_pb2 import FitResult

NO_EXTRA: Floats = np.empty(0)


class Parameters(NamedTuple):
    """A likelihood with a parameter of its own, such as theta, is the plain GLM without it."""

    coefficients: Floats  # of the stored columns, whose first is always the row of ones
    extra: Floats = NO_EXTRA


class Derivatives(NamedTuple):
    """In the coefficients, and then in any extra parameters."""

    loss: float  # minus the log likelihood, up to a constant. For a GLM, half the deviance
    gradient: Floats
    hessian: Floats  # empty unless it was asked for. For a GLM, the expected information


class Statistics(NamedTuple):
    loss: float = 0
    null_loss: float = 0
    aic_sum: float = 0  # the part of the AIC that is a sum over rows
    pearson: float = 0  # only if there is a dispersion
    squared_error: float = 0  # this and the next two only for a binary outcome
    scores: float = 0
    squared_scores: float = 0
    extra_curvature: float = 0  # the second derivative in the extra parameter
    at_edge: float = 0  # 1 if some mean is at the edge of its range, and never how many are
    null_at_edge: float = 0
    clusters: float = 0  # only with a random intercept
    incomplete: float = 0  # rows left out for a missing value
    rows_digest: float = 0
    outside: float = 0  # rows that are not in the cohort


class Likelihood(ABC):
    """Sites add up what the methods on `Rows` give for each chunk, and then over all sites."""

    family: Family  # whose null model is the start, and whose link gives predictions
    extras = 0  # how many parameters it has besides the coefficients
    regroups = False  # whether `arranged` gathers the site's rows, as they depend on each other

    def arranged(self, chunks: Chunks[Rows]) -> Chunks[Rows]:
        """A site's rows, regrouped once so that sums over separate chunks add up."""
        return chunks

    def exposure(self, rows: Rows) -> Floats | None:
        """How much each row counts in the sums, for the rules. None if all count alike."""
        return rows.weights

    @abstractmethod
    def derivatives(self, rows: Rows, at: Parameters, hessian: bool) -> Derivatives: ...

    @abstractmethod
    def scores(self, rows: Rows, at: Parameters) -> Floats:
        """Each row's part of the gradient in the coefficients, shaped as `rows.x`."""

    @abstractmethod
    def statistics(self, rows: Rows, at: Parameters, null_intercept: float) -> Statistics: ...

    @abstractmethod
    def dispersion(self, sums: Statistics, freedom: int) -> float | None:
        """What the inverse of the Hessian is multiplied by, if it is estimated."""

    @abstractmethod
    def summarise(self, result: FitResult, sums: Statistics, weight: float, extra: Floats) -> None:
        """Adds the figures of the whole fit to a result that has its coefficients."""
