"""People and events by predicted risk, for the AUC and for calibration."""

import msgspec
import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.validation import MOST_BINS, area_under_curve, auc_variance
from fedglm.common.likelihoods.chunk import outcome, prior_weights
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.model.families.binomial import Binomial
from fedglm.common.model.scoring import log_odds
from fedglm.common.queries.shard import Shard
from fedglm.common.totals import Area, CalibrationSums


class ScoreGrid(msgspec.Struct):
    """Cells of the linear predictor."""

    beta: Floats
    edges: Floats  # between the cells

    def __post_init__(self) -> None:
        if self.cells > MOST_BINS or not np.all(np.diff(self.edges) >= 0):
            raise ValueError("too many edges, or out of order")

    @property
    def cells(self) -> int:
        return len(self.edges) + 1


def cells(shard: Shard, grid: ScoreGrid) -> Floats:
    """For each cell: people, their weight, their events, and their risks and squared risks."""
    key = grid.beta.tobytes(), grid.edges.tobytes()
    if key not in shard.remembered:
        chunks = shard.each(_cells, shard.setup.family, shard.stored(grid.beta), grid)
        shard.remembered[key] = np.asarray(sum(chunks))
    return shard.remembered[key]


def _cells(rows: Rows, family: Family, coefficients: Floats, grid: ScoreGrid) -> Floats:
    weights, eta = prior_weights(rows), rows.predictor(coefficients)
    cell, risk = np.searchsorted(grid.edges, eta), family.link.mean(eta)
    values = (None, weights, weights * outcome(rows), weights * risk, weights * risk**2)
    return np.array([np.bincount(cell, each, grid.cells) for each in values], np.float64)


def exact_area(shard: Shard, beta: Floats) -> Area:
    eta, y = np.hstack(list(shard.each(_scores, shard.stored(beta))))
    if min(y.sum(), (1 - y).sum()) < 2:
        raise FedglmError("protocol", "It was asked for an AUC that its rows do not have.")
    group = np.unique(eta.round(10), return_inverse=True)[1]  # equal rows tie exactly
    totals, events = np.bincount(group).astype(float), np.bincount(group, y).astype(float)
    return Area(area_under_curve(totals, events), auc_variance(totals, events))


def _scores(rows: Rows, coefficients: Floats) -> Floats:
    return np.array([rows.predictor(coefficients), outcome(rows)])


def calibration(
    rows: Rows, family: Family, coefficients: Floats, intercept: float, slope: float
) -> CalibrationSums:
    logistic, y = Binomial(), outcome(rows)
    score = log_odds(family, rows.predictor(coefficients))
    errors = (logistic.link.mean(score) - y) ** 2
    loss, rise, curvature = logistic.derivatives(y, intercept + slope * score)
    x = np.array([np.ones_like(score), score])
    sums = len(y), y.sum(), errors.sum(), float(errors @ errors), loss.sum()
    return CalibrationSums(*sums, x @ rise, x * curvature @ x.T)
