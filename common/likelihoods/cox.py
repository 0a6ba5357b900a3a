"""Cox's partial likelihood, with Efron's ties. Each stratum lies within one site."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import cross_products, outcome, prior_weights
from fedglm.common.likelihoods.likelihood import Likelihood, Parameters
from fedglm.common.likelihoods.risk_sets import RiskSets
from fedglm.common.model.design import Rows, joined
from fedglm.common.model.families import family_of
from fedglm.common.model.terms import is_penalised, label, strata_columns
from fedglm.common.tables.chunks import Chunks
from fedglm.common.totals import Derivatives, Statistics, Times, Trend
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import FitResult

_LEAST_LOG_HAZARD = -600.0  # relative to the greatest. Any lower, and its reciprocal overflows
_SUBTRACTION_ERROR = 1e-9  # relative, in the worst risk set


@dataclass(frozen=True, kw_only=True)
class Stratum(Rows):
    risk_sets: RiskSets


class Hazards:
    """One stratum at given coefficients. A `tilt` is a further weight for each event."""

    def __init__(self, rows: Rows, coefficients: Floats) -> None:
        assert isinstance(rows, Stratum)
        self._rows, self.sets = rows, rows.risk_sets
        sets, weights = self.sets, prior_weights(rows)
        eta = np.where(sets.is_ever_at_risk, rows.predictor(coefficients), -np.inf)
        eta -= eta.max() if len(sets.events) else 0.0
        self._risk = weights * np.exp(np.maximum(eta, _LEAST_LOG_HAZARD))
        self._own_weight = weights[sets.events]
        self._shared_weight = (sets.over_ties(self._own_weight) / sets.ties)[sets.event_time]
        self._at_risk = sets.met(self._risk)
        self._jump = self._shared_weight / self._at_risk  # of the baseline hazard
        logs = np.log(self._at_risk)
        self.loss = float(self._shared_weight @ logs - self._own_weight @ eta[sets.events])
        self.underflows = bool(np.any(logs < _LEAST_LOG_HAZARD + 60))

    def gradient(self, tilt: Floats | float = 1.0) -> Floats:
        excess = self._expected(tilt)
        excess[self.sets.events] -= self._own_weight * tilt
        gradient: Floats = self._rows.x @ excess
        gradient[0] = 0.0  # the baseline hazard absorbs the row of ones, but for rounding
        return gradient

    def information(self, tilt: Floats | float = 1.0) -> Floats:
        """The sum over events of the covariance in the risk set. `tilt` may not be negative."""
        means = self._means * np.sqrt(self._shared_weight * tilt)
        squares = cross_products(self._rows, np.maximum(self._expected(tilt), 0))
        matrix: Floats = squares - means @ means.T
        matrix[0] = matrix[:, 0] = 0.0
        return matrix

    def scores(self) -> Floats:
        """Minus the weighted score residuals."""
        sets, x = self.sets, self._rows.x
        scores = x * self._expected(1.0)
        for own, column, means in zip(scores, x, self._means, strict=True):
            own -= self._risk * sets.meeting(self._jump * means)
            centres = (sets.over_ties(means) / sets.ties)[sets.event_time]
            own[sets.events] -= self._own_weight * (column[sets.events] - centres)
        scores[0] = 0.0
        return scores

    def _expected(self, tilt: Floats | float) -> Floats:
        """Each row's expected number of events."""
        return self._risk * self.sets.meeting(self._jump * tilt)

    @cached_property
    def _means(self) -> Floats:
        """Of each column, in the risk set that each event meets."""
        sets, risk = self.sets, self._risk
        subtract = sets.has_late_entry and np.allclose(
            sets.met(risk, subtract=True), self._at_risk, rtol=_SUBTRACTION_ERROR, atol=0
        )
        sums = np.array([sets.met(risk * column, subtract) for column in self._rows.x])
        return sums / self._at_risk


class Cox(Likelihood):
    regroups = True

    def __init__(self, model: Model) -> None:
        super().__init__(family_of(model))
        self._strata = [label(each) for each in strata_columns(model)]

    def arranged(self, chunks: Chunks[Rows]) -> Chunks[Rows]:
        """One chunk for each stratum."""
        rows = joined(chunks)
        if not self._strata or not len(rows.lots):
            return Chunks([_stratum(rows)])
        codes = np.array([rows.codes[name] for name in self._strata])
        order = np.lexsort(codes)
        edges = np.flatnonzero(np.diff(codes[:, order]).any(axis=0)) + 1
        return Chunks([_stratum(rows.take(index)) for index in np.split(order, edges)])

    def derivatives(self, rows: Rows, at: Parameters, hessian: bool) -> Derivatives:
        hazards = Hazards(rows, at.coefficients)
        matrix = hazards.information() if hessian else np.empty((0, 0))
        return Derivatives(hazards.loss, hazards.gradient(), matrix)

    def scores(self, rows: Rows, at: Parameters) -> Floats:
        return Hazards(rows, at.coefficients).scores()

    def statistics(self, rows: Rows, at: Parameters, null_intercept: float) -> Statistics:
        fitted, null = Hazards(rows, at.coefficients), Hazards(rows, 0 * at.coefficients)
        return Statistics(fitted.loss, null.loss, at_edge=fitted.underflows)

    def summarise(self, result: FitResult, sums: Statistics, weight: float, extra: Floats) -> None:
        result.deviance, result.null_deviance = 2 * sums.loss, 2 * sums.null_loss
        if not is_penalised(result.layout.model):
            rank = sum(each.HasField("estimate") for each in result.coefficients)
            result.aic = result.deviance + 2 * rank


def time_sums(rows: Rows) -> Times:
    assert rows.time is not None
    fractional = np.any(prior_weights(rows) % 1)
    return Times(rows.time.sum(), float(rows.time @ rows.time), float(fractional))


def trend(rows: Rows, coefficients: Floats, centre: float, scale: float) -> Trend:
    """For the score test of proportional hazards."""
    hazards = Hazards(rows, coefficients)
    time = (hazards.sets.times[hazards.sets.event_time] - centre) / scale
    late, early = (hazards.information(np.maximum(side, 0)) for side in (time, -time))
    return Trend(hazards.gradient(time), late - early, hazards.information(time**2))


def _stratum(rows: Rows) -> Stratum:
    assert rows.time is not None
    return Stratum(**vars(rows), risk_sets=RiskSets(rows.start, rows.time, outcome(rows) > 0))
