"""What the Newton solver asks of the thing that it minimises."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fedglm.common.arrays import Floats

_SAME_POINT = 1e-14  # relative to the largest coefficient


@dataclass(frozen=True)
class Evaluation:
    """Sums over rows at one point, without any penalty. The loss is half the deviance."""

    loss: float
    gradient: Floats
    hessian: Floats | None = None


@dataclass(frozen=True)
class Noise:
    """The error of an objective's answers, per row, for columns of unit variance."""

    loss: float = 1e-13
    gradient: float = 1e-13
    curvature: float = 1e-13


class Objective(Protocol):
    @property
    def noise(self) -> Noise: ...

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation: ...


class Remembered:
    """An objective that is not asked again for the point at which it was last asked.

    A search often starts where the last step ended, but for a change of coordinates and back.
    """

    def __init__(self, objective: Objective, last: tuple[Floats, Evaluation] | None = None) -> None:
        self._objective, self._last = objective, last

    @property
    def noise(self) -> Noise:
        return self._objective.noise

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        if self._last and not hessian:
            last_beta, point = self._last
            if np.abs(beta - last_beta).max() <= _SAME_POINT * np.abs(beta).max():
                return point
        point = await self._objective.evaluate(beta, hessian)
        self._last = beta, replace(point, hessian=None)
        return point
