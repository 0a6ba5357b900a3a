"""The families for measurements, which have a dispersion."""

import math
from typing import ClassVar

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import bad_data
from fedglm.common.model.families.family import MARGIN, Family


class Gaussian(Family):
    name, canonical_link = "gaussian", "identity"
    outcomes = "numbers"
    links: ClassVar[dict[str, str | None]] = {"identity": None, "log": "mean ratio"}
    means = (-math.inf, math.inf)
    has_dispersion = True

    def accepts(self, y: Floats) -> bool:
        return True

    def can_vary(self, mean: float) -> bool:
        if mean <= self.link.means[0]:
            raise bad_data("The log link needs an outcome whose mean is positive. Leave it out.")
        return True

    @property
    def constant_curvature(self) -> bool:
        return self.link.name == "identity"

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return np.zeros_like(mean)

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return (mean - y) ** 2 / 2

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        return -float(np.log(weights).sum())

    def aic(self, aic_sum: float, deviance: float, rows: int, weight: float) -> float:
        if deviance <= 0:
            return -math.inf
        return rows * (math.log(2 * math.pi * deviance / rows) + 1) + aic_sum + 2


class Gamma(Family):
    name, canonical_link = "gamma", "inverse"
    outcomes = "positive numbers"
    links: ClassVar[dict[str, str | None]] = {
        "inverse": None,
        "log": "mean ratio",
        "identity": None,
    }
    has_dispersion = True

    def accepts(self, y: Floats) -> bool:
        return bool(np.all(y > 0))

    @property
    def constant_curvature(self) -> bool:
        return self.link.name == "log"

    @property
    def has_barrier(self) -> bool:
        return self.link.name == "identity"

    def within(self, y: Floats, eta: Floats, margin: float = MARGIN) -> Floats:
        if self.has_edge:
            return super().within(y, eta, margin)
        return np.clip(eta, np.log(margin * y), -self.link.span[0])  # the loss grows as y / mean

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return mean * mean

    def variance_slope(self, mean: Floats) -> Floats:
        return 2 * mean

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return y / mean - 1 - np.log(y / mean)

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        return 2 * float(weights @ np.log(y))

    def aic(self, aic_sum: float, deviance: float, rows: int, weight: float) -> float:
        """As in R, the shape is taken from the deviance here, and not from Pearson's residuals."""
        if deviance <= 0:
            return -math.inf
        shape = weight / deviance
        return aic_sum + weight * (1 + 2 * (math.lgamma(shape) + shape * (1 - math.log(shape)))) + 2
