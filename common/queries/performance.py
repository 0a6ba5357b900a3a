"""How well given coefficients predict a binary outcome, over all rows or over one site's."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.validation import area_under_curve, auc_variance
from fedglm.common.likelihoods.chunk import outcome
from fedglm.common.likelihoods.likelihood import Derivatives
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.model.families.binomial import Binomial
from fedglm.common.model.scoring import log_odds
from fedglm.common.queries.derivatives import Gradient
from fedglm.common.queries.query import Query
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class CalibrationSums(NamedTuple):
    rows: float
    events: float
    errors: float  # the sum of (risk - outcome)^2
    squared_errors: float  # and of its square
    loss: float  # of the logistic line, and then its derivatives in the intercept and the slope
    gradient: Floats
    hessian: Floats


class Area(NamedTuple):
    auc: float = 0
    variance: float = 0


class Calibration(Query[CalibrationSums]):
    """Of the logistic regression of the outcome on the model's log odds."""

    release = Release.CALIBRATION
    beta: Floats
    intercept: float
    slope: float
    site: str = ""  # the only one whose rows count

    def blank(self, setup: Setup) -> CalibrationSums:
        return CalibrationSums(0, 0, 0, 0, 0, np.zeros(2), np.zeros((2, 2)))

    def over(self, shard: Shard) -> CalibrationSums:
        if self.site not in ("", shard.site):
            return self.blank(shard.setup)
        sums = shard.total(partial(_calibration, shard.setup.family, shard.stored(self.beta), self))
        rows, events, errors, squared_errors, loss = sums[:5]
        derivatives = sums[5:7], sums[7:].reshape(2, 2)
        return CalibrationSums(rows, events, errors, squared_errors, loss, *derivatives)


class SiteArea(Query[Area]):
    """One site's exact AUC, and its variance."""

    release = Release.SITE_AUC
    beta: Floats
    site: str

    def blank(self, setup: Setup) -> Area:
        return Area()

    def over(self, shard: Shard) -> Area:
        if self.site != shard.site:
            return Area()
        eta, y = np.hstack(list(shard.each(partial(_scores, shard.stored(self.beta)))))
        if min(y.sum(), (1 - y).sum()) < 2:
            raise FedglmError("protocol", "It was asked for an AUC that its rows do not have.")
        group = np.unique(eta.round(10), return_inverse=True)[1]  # equal rows tie exactly
        totals, events = np.bincount(group).astype(float), np.bincount(group, y).astype(float)
        return Area(area_under_curve(totals, events), auc_variance(totals, events))


class GradientWithout(Gradient):
    """Over the rows of all sites but one."""

    site: str = ""

    def over(self, shard: Shard) -> Derivatives:
        return self.blank(shard.setup) if self.site == shard.site else super().over(shard)


def _scores(coefficients: Floats, rows: Rows) -> Floats:
    return np.array([rows.predictor(coefficients), outcome(rows)])


def _calibration(family: Family, coefficients: Floats, line: Calibration, rows: Rows) -> Floats:
    logistic, y = Binomial(), outcome(rows)
    score = log_odds(family, rows.predictor(coefficients))
    errors = (logistic.mean(score) - y) ** 2
    loss, slope, curvature = logistic.derivatives(y, line.intercept + line.slope * score)
    x = np.array([np.ones_like(score), score])
    totals = [len(y), y.sum(), errors.sum(), errors @ errors, loss.sum()]
    return np.concatenate([totals, x @ slope, np.ravel(x * curvature @ x.T)])
