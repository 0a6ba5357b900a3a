"""The negative binomial GLM, whose extra parameter is log(theta). Without it, it is Poisson's."""

import math

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import outcome, prior_weights
from fedglm.common.likelihoods.glm import Glm
from fedglm.common.likelihoods.likelihood import Parameters
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family, NegativeBinomial
from fedglm.common.model.families.special import tallied, x_log_x
from fedglm.common.totals import Derivatives, Statistics
from fedglm.protos.result_pb2 import FitResult


class NegativeBinomialGlm(Glm):
    extras = 1

    def family_at(self, extra: Floats) -> Family:
        if not len(extra):
            return self.family
        return NegativeBinomial(self.family.link.name, math.exp(np.clip(extra[0], -50, 50)))

    def derivatives(self, rows: Rows, at: Parameters, hessian: bool) -> Derivatives:
        """The expected information has no cross terms between theta and the coefficients."""
        own = super().derivatives(rows, at, hessian)
        if not len(at.extra):
            return own
        saturated, slope, curvature = self._in_theta(rows, at)
        matrix = own.hessian
        if hessian:
            matrix = np.pad(matrix, (0, 1))
            matrix[-1, -1] = abs(curvature)  # the loss is concave where theta is far too large
        return Derivatives(own.loss + saturated, np.append(own.gradient, slope), matrix)

    def statistics(self, rows: Rows, at: Parameters, null_intercept: float) -> Statistics:
        sums = super().statistics(rows, at, null_intercept)
        return sums._replace(extra_curvature=self._in_theta(rows, at)[2]) if len(at.extra) else sums

    def summarise(self, result: FitResult, sums: Statistics, weight: float, extra: Floats) -> None:
        super().summarise(result, sums, weight, extra)
        if len(extra):
            result.theta = math.exp(extra[0])
        if sums.extra_curvature > 0 and result.covariance:
            result.theta_std_error = result.theta / math.sqrt(sums.extra_curvature)

    def _in_theta(self, rows: Rows, at: Parameters) -> tuple[float, float, float]:
        """The loss of a perfect fit, and the whole loss's two derivatives in log(theta)."""
        from scipy.special import digamma, polygamma

        family, y, weights = self.family_at(at.extra), outcome(rows), prior_weights(rows)
        assert isinstance(family, NegativeBinomial)
        eta = family.within(y, rows.predictor(at.coefficients))
        theta, mean = family.theta, family.link.mean(eta)
        counts, times = tallied(y, weights)  # there are few, and these functions are slow
        saturated = (counts + theta) * np.log1p(counts / theta) - x_log_x(counts)
        saturated -= family.log_rising(counts) - counts * math.log(theta)
        share, residual = mean / (mean + theta), (y - mean) / (mean + theta)
        first = weights @ (np.log1p(mean / theta) + residual)
        first -= times @ (digamma(counts + theta) - digamma(theta))
        second = -weights @ (share / theta + residual / (mean + theta))
        second -= times @ (polygamma(1, counts + theta) - polygamma(1, theta))
        slope = theta * float(first)
        return float(times @ saturated), slope, slope + theta**2 * float(second)
