"""Independent rows, each with a mean that a link gives and a variance that a family gives."""

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import BLOCK, blocks, outcome, prior_weights, weighted_square
from fedglm.common.likelihoods.likelihood import Likelihood, Parameters
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.model.terms import is_penalised
from fedglm.common.totals import Derivatives, Statistics
from fedglm.protos.result_pb2 import FitResult

_WIDEST_SCORE = 8.0  # keeps a few extreme rows from stretching the grid of scores
_ROWS_IN_CACHE = 16_000  # where each has a few numbers, and not the whole design


class Glm(Likelihood):
    def family_at(self, extra: Floats) -> Family:
        return self.family

    def derivatives(self, rows: Rows, at: Parameters, hessian: bool) -> Derivatives:
        family, size = self.family_at(at.extra), len(rows.x)
        total, gradient, matrix = 0.0, np.zeros(size), np.zeros((size * hessian,) * 2)
        scratch = np.empty((size, BLOCK * hessian))
        for block in blocks(rows):
            x = rows.x[:, block]
            eta = at.coefficients @ x
            if rows.offset is not None:
                eta += rows.offset[block]
            loss, slope, curvature = family.derivatives(outcome(rows)[block], eta)
            if rows.weights is not None:
                loss, slope, curvature = (v * rows.weights[block] for v in (loss, slope, curvature))
            total += float(loss.sum())
            gradient += x @ slope
            if hessian:
                matrix += weighted_square(x, curvature, scratch)
        return Derivatives(total, gradient, matrix)

    def scores(self, rows: Rows, at: Parameters) -> Floats:
        eta = rows.predictor(at.coefficients)
        slope = self.family_at(at.extra).derivatives(outcome(rows), eta)[1]
        return rows.x * (slope * prior_weights(rows))

    def statistics(self, rows: Rows, at: Parameters, null_intercept: float) -> Statistics:
        family, y, weights = self.family_at(at.extra), outcome(rows), prior_weights(rows)
        eta, moved_far = np.empty(len(y)), False
        for block in blocks(rows):
            np.matmul(at.coefficients, rows.x[:, block], out=eta[block])
            if at.last_step is not None:
                moved_far |= np.abs(at.last_step @ rows.x[:, block]).max() > 1
        null_eta = np.full(1, null_intercept)
        if rows.offset is not None:
            eta, null_eta = eta + rows.offset, null_eta + rows.offset
        total = np.array(Statistics(), np.float64)
        for start in range(0, len(y), _ROWS_IN_CACHE):
            part = slice(start, start + _ROWS_IN_CACHE)
            null_part = null_eta if rows.offset is None else null_eta[part]
            total += _statistics(family, y[part], weights[part], eta[part], null_part)
        return Statistics(*total)._replace(
            at_edge=family.at_edge(y, eta),
            null_at_edge=family.at_edge(y, null_eta),
            moved_far=moved_far,
        )

    def summarise(self, result: FitResult, sums: Statistics, weight: float, extra: Floats) -> None:
        result.deviance = max(2 * sums.loss, 0.0)
        if not sums.null_at_edge:
            result.null_deviance = 2 * sums.null_loss
        if not is_penalised(result.layout.model):
            rank = sum(each.HasField("estimate") for each in result.coefficients)
            aic = self.family_at(extra).aic(sums.aic_sum, result.deviance, result.n, weight)
            result.aic = aic + 2 * rank
        if self.family.binary:
            result.validation.brier = sums.squared_error / weight


def _statistics(
    family: Family, y: Floats, weights: Floats, eta: Floats, null_eta: Floats
) -> Statistics:
    loss, slope, curvature = family.derivatives(y, eta)
    null_loss = family.derivatives(y, null_eta)[0]
    aic_sum = family.aic_sum(y, eta, weights)
    sums = Statistics(float(weights @ loss), float(weights @ null_loss), aic_sum)
    if family.has_dispersion:
        sums = sums._replace(pearson=float(weights @ (slope**2 / curvature)))
    if family.binary:
        scores = np.clip(eta, -_WIDEST_SCORE, _WIDEST_SCORE)
        risk = family.link.mean(family.within(y, eta))
        sums = sums._replace(
            squared_error=float(weights @ ((risk - y) ** 2 + y * (1 - y))),
            scores=scores.sum(),
            squared_scores=float(scores @ scores),
        )
    return sums
