"""Standardised columns inside, original units outside."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.penalty import Penalty
from fedglm.protos.model_pb2 import Model


@dataclass(frozen=True)
class Scaling:
    """A standardised column is (column - centre) / scale. Any intercept comes first, as it is.

    Where columns nearly repeat each other, the fit uses the standardised ones times `mix`.
    """

    centre: Floats
    scale: Floats
    mix: Floats | None = None  # upper triangular

    @classmethod
    def from_moments(cls, means: Floats, mean_squares: Floats, intercept: bool) -> Self:
        """Without an intercept nothing could absorb a shift, so columns are not centred."""
        centre = means.copy() if intercept else np.zeros(len(means))
        # The floor is above the rounding of this difference, so a constant column stays zero.
        variance = np.maximum(mean_squares - centre**2, 1e-14 * mean_squares)
        scale = np.sqrt(np.where(variance > 0, variance, 1.0))
        if intercept:
            centre[0], scale[0] = 0.0, 1.0
        return cls(centre, scale)

    @property
    def lengths(self) -> Floats:
        """The root mean square of each column before it is centred, in standardised units."""
        return np.asarray(np.hypot(self.centre / self.scale, 1.0))

    def apply(self, columns: Floats, shift: Floats | float = 0.0) -> Floats:
        """The columns of the fit, from the original ones less `shift`. Each is an array's row."""
        standardised: Floats = (columns + (shift - self.centre)[:, None]) / self.scale[:, None]
        if self.mix is not None:
            changed = (self.mix != np.eye(len(self.mix))).any(axis=0)
            standardised[changed] = self.mix[:, changed].T @ standardised
        return standardised

    def unmixed(self, coefficients: Floats) -> Floats:
        return coefficients if self.mix is None else self.mix @ coefficients

    def restore(self, standardised: Floats) -> Floats:
        """Coefficients in original units. Each column of a matrix is restored in turn."""
        original: Floats = (self.unmixed(standardised).T / self.scale).T
        original[0] -= self.centre @ original
        return original

    def penalty(self, model: Model) -> Penalty:
        """The model's penalty, which is stated for original units."""
        penalised = np.ones(len(self.scale))
        penalised[0] = not model.intercept
        return Penalty(model.l2 * penalised / self.scale**2, model.l1 * penalised / self.scale)
