"""The ridge and lasso penalties, as the solver uses them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.lasso import minimise_quadratic


@dataclass(frozen=True)
class Penalty:
    """l2' b^2 / 2 + l1' |b|."""

    l2: Floats
    l1: Floats

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.zeros(size), np.zeros(size))

    def value(self, beta: Floats) -> float:
        return float(self.l2 @ beta**2 / 2 + self.l1 @ np.abs(beta))

    def minimise(self, curvature: Floats, gradient: Floats, at: Floats) -> Floats:
        """The minimum of a quadratic model of the loss plus this penalty."""
        return minimise_quadratic(
            curvature + np.diag(self.l2), gradient + self.l2 * at, at, self.l1
        )

    def violation(self, gradient: Floats, beta: Floats) -> float:
        """The length of the shortest subgradient, which is zero at the minimum only."""
        pull = gradient + self.l2 * beta + self.l1 * np.sign(beta)
        return float(np.linalg.norm(np.maximum(np.abs(pull) - self.l1 * (beta == 0), 0)))
