"""Rows that share a normal intercept with the others of their cluster, which lies in one site.

The intercept is std_dev * z for a standard normal z. It is integrated out by adaptive
Gauss-Hermite quadrature, whose nodes follow each cluster's own posterior. Derivatives are
posterior means and covariances of the derivatives given z.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedglm.common.arrays import Floats, Integers
from fedglm.common.likelihoods.chunk import cross_products, outcome, prior_weights
from fedglm.common.likelihoods.glm import Glm
from fedglm.common.likelihoods.likelihood import Parameters
from fedglm.common.model.design import Rows, joined
from fedglm.common.model.families import RowDerivatives
from fedglm.common.tables.chunks import Chunks
from fedglm.common.totals import Derivatives, Statistics
from fedglm.protos.result_pb2 import FitResult

_CHUNK = 8192  # rows, or one cluster if that is more
# The more events a cluster has, the nearer to normal is its posterior, and the fewer nodes do.
_EVENTS, _NODES = (20, 200), (13, 7)
# With few events, the number follows the standard deviation instead.
_STD_DEVS, _NODES_FOR_FEW = (0.5, 1, 2, 3), (13, 19, 31, 51, 101)
_MOST_MODE_STEPS = 200
_NUDGE = 1e-5  # of a central difference in the linear predictor


@dataclass(frozen=True, kw_only=True)
class Clusters(Rows):
    """Whole clusters, one after another."""

    sizes: Integers
    grade: int  # how many of _EVENTS they reach

    def totals(self, values: Floats) -> Floats:
        """For each cluster, along the last axis."""
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=-1)


class RandomIntercept(Glm):
    """The extra parameter is the standard deviation. The loss is an even function of it."""

    extras, regroups = 1, True

    def arranged(self, chunks: Chunks[Rows]) -> Chunks[Rows]:
        rows = joined(chunks)
        assert rows.clusters is not None
        _, cluster, sizes = np.unique(rows.clusters, return_inverse=True, return_counts=True)
        weights, y = prior_weights(rows), outcome(rows)
        events = np.bincount(cluster, weights * y)
        if self.family.binary:
            events = np.minimum(events, np.bincount(cluster, weights) - events)
        grades = np.searchsorted(_EVENTS, events, side="right")
        order = np.argsort(grades[cluster] * len(sizes) + cluster, kind="stable")
        sizes, grades = sizes[np.argsort(grades, kind="stable")], np.sort(grades)
        starts = np.cumsum(sizes) - sizes
        edges = np.flatnonzero(np.diff(starts // _CHUNK) | np.diff(grades)) + 1
        pieces = np.split(order, starts[edges]), np.split(sizes, edges), np.split(grades, edges)
        whole_clusters: list[Rows] = [
            Clusters(**vars(rows.take(index)), sizes=own, grade=int(grade.max(initial=0)))
            for index, own, grade in zip(*pieces, strict=True)
        ]
        return Chunks(whole_clusters)

    def derivatives(self, rows: Rows, at: Parameters, hessian: bool) -> Derivatives:
        if not len(at.extra):
            return super().derivatives(rows, at, hessian)
        assert isinstance(rows, Clusters)
        std_dev, eta = float(at.extra[0]), rows.predictor(at.coefficients)
        mode, spread = self._posterior_peak(rows, eta, std_dev)
        nodes, log_weights = _rule(_node_count(rows.grade, abs(std_dev)))
        z = mode + spread * nodes[:, None]  # by node and cluster
        logs = log_weights[:, None] + np.log(spread) - z**2 / 2
        slopes, curvatures = np.empty((2, len(nodes), len(eta)))
        for node, own in enumerate(z):
            given = eta + np.repeat(std_dev * own, rows.sizes)
            losses, slopes[node], curvatures[node] = self._given(rows, given, hessian)
            logs[node] -= rows.totals(losses)
        peak = logs.max(axis=0)
        shares = np.exp(logs - peak)
        loss = -float(np.sum(peak + np.log(shares.sum(axis=0))))
        shares /= shares.sum(axis=0)

        def mean(values: Floats, weights: Floats) -> Floats:
            return np.asarray(np.einsum("qi,qi->i", values, np.repeat(weights, rows.sizes, axis=1)))

        slope, pulls = mean(slopes, shares), z * rows.totals(slopes)
        pull = np.sum(shares * pulls, axis=0)  # each cluster's slope in the standard deviation
        gradient = np.append(rows.x @ slope, pull.sum())
        if not hessian:
            return Derivatives(loss, gradient, np.empty((0, 0)))
        matrix = np.pad(cross_products(rows, mean(curvatures, shares)), (0, 1))
        matrix[-1, :-1] = matrix[:-1, -1] = rows.x @ mean(curvatures, shares * z)
        matrix[-1, -1] = np.sum(shares * z**2 * rows.totals(curvatures))
        for node, share in enumerate(shares):
            scores = np.vstack([rows.totals(rows.x * (slopes[node] - slope)), pulls[node] - pull])
            scores *= np.sqrt(share)
            matrix -= scores @ scores.T
        return Derivatives(loss, gradient, matrix)

    def statistics(self, rows: Rows, at: Parameters, null_intercept: float) -> Statistics:
        """Half a deviance lacks a constant, which is the same with and without the intercepts."""
        assert isinstance(rows, Clusters)
        plain = super().statistics(rows, Parameters(0 * at.coefficients), 0.0)
        loss = self.derivatives(rows, at, hessian=False).loss
        return Statistics(loss, aic_sum=plain.aic_sum + 2 * loss, clusters=len(rows.sizes))

    def summarise(self, result: FitResult, sums: Statistics, weight: float, extra: Floats) -> None:
        rank = sum(each.HasField("estimate") for each in result.coefficients)
        variances = 1 + self.family.has_dispersion
        result.deviance, result.aic = sums.aic_sum, sums.aic_sum + 2 * (rank + variances)
        result.random_std_dev, result.clusters = abs(extra[0]), round(sums.clusters)

    def _given(self, rows: Rows, eta: Floats, observed: bool = False) -> RowDerivatives:
        """Each row's weighted loss and derivatives, given its cluster's intercept."""
        y = outcome(rows)
        loss, slope, curvature = self.family.derivatives(y, eta)
        if observed and self.family.link.name in ("probit", "cloglog"):
            above, below = (self.family.derivatives(y, eta + h)[1] for h in (_NUDGE, -_NUDGE))
            curvature = np.maximum(above - below, 0) / (2 * _NUDGE)
        if rows.weights is None:
            return loss, slope, curvature
        return loss * rows.weights, slope * rows.weights, curvature * rows.weights

    def _posterior_peak(self, rows: Clusters, eta: Floats, std_dev: float) -> tuple[Floats, Floats]:
        """The mode of each cluster's z, and the standard deviation of a normal curve there."""
        mode = np.zeros(len(rows.sizes))
        longest = 1 / max(abs(std_dev), 1e-9)  # moves the predictor by 1, which cannot overshoot
        for _ in range(_MOST_MODE_STEPS):
            given = eta + np.repeat(std_dev * mode, rows.sizes)
            _, slope, curvature = self._given(rows, given, observed=True)
            precision = 1 + std_dev**2 * rows.totals(curvature)
            step = (mode + std_dev * rows.totals(slope)) / precision
            mode -= np.clip(step, -longest, longest)
            if np.all(step**2 * precision < 1e-6):
                break
        return mode, 1 / np.sqrt(precision)


def _node_count(grade: int, std_dev: float) -> int:
    return _NODES[grade - 1] if grade else _NODES_FOR_FEW[np.searchsorted(_STD_DEVS, std_dev)]


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """Nodes and log weights that integrate f(t) / sqrt(2 pi) over t."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights) + nodes**2 / 2 - math.log(2 * math.pi) / 2
