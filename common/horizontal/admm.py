"""ADMM's step at a site, and what the two halves of `admm` must agree on.

Site k holds a vector v_k, which is its estimate plus its scaled multiplier. Its penalty coefficient
P_k is its curvature H_k plus a cushion. Given the consensus z, a round is

    x_k  = argmin loss_k(x) + (x - (2 z - v_k))' P_k (x - (2 z - v_k)) / 2
    v_k += (I + inverse(P_k) H_k) (x_k - z)
    z    = argmin penalty(z) + sum over k of (z - v_k)' P_k (z - v_k) / 2

so the coordinator needs only the sums of P_k and of P_k v_k.

The second line over-relaxes by nearly 2 where the site has curvature, and not at all where it has
none. If the loss is quadratic with Hessian H_k, the new v_k then does not depend on the old.
"""

import numpy as np

from fedglm.common.arrays import Floats, pack, unpack

MEMORY = 8  # of Anderson acceleration, which mixes the latest rounds' v_k
STALE = 0.05  # a change in a typical linear predictor after which curvature is matched afresh
_POOLED_SHARE = 2e-4


class Tie:
    """What binds one site to a consensus. `match` comes before the first round."""

    def __init__(self, start: Floats, cushion: Floats) -> None:
        self.v, self.coefficient = start, cushion
        self._cushion, self._relaxation = cushion, np.empty(0)

    def match(self, curvature: Floats, z: Floats) -> None:
        """Sets the penalty coefficient from a new curvature, and keeps the multiplier as it is."""
        multiplier = self.coefficient @ (self.v - z)
        self.coefficient = curvature + self._cushion
        self._relaxation = np.eye(len(z)) + np.linalg.solve(self.coefficient, curvature)
        self.v = z + np.linalg.solve(self.coefficient, multiplier)

    def restrain(self, gradient: Floats, z: Floats, move: Floats) -> None:
        """Keeps v within twice the consensus's `move` of the v that would leave x at z.

        Where a site's curvature has all but vanished, as with few events, a small error in its
        multiplier would throw its estimate far out, and the rounds would swing.
        """
        at_rest = z - np.linalg.solve(self.coefficient, gradient)
        away = self.v - at_rest
        distance, most = (float(each @ self._cushion @ each) for each in (away, 2 * move))
        if distance > most:
            self.v = at_rest + away * (most / distance) ** 0.5

    def anchor(self, z: Floats) -> Floats:
        return 2 * z - self.v

    def advance(self, residual: Floats) -> None:
        """`residual` is the site's new estimate less the consensus."""
        self.v = self.v + self._relaxation @ residual


def cushion(pooled: Floats) -> Floats:
    """What the sites add to their curvature between them, so that a tiny site's has full rank."""
    floor = 1e-9 * float(np.trace(pooled)) / len(pooled)
    return _POOLED_SHARE * pooled + floor * np.eye(len(pooled))


def to_wire(curvature: Floats, diagonal: bool) -> Floats:
    return np.diag(curvature).copy() if diagonal else pack(curvature)


def from_wire(values: Floats, diagonal: bool) -> Floats:
    return np.diag(values) if diagonal else unpack(values)
