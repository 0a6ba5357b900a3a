"""What every family has in common: derivatives under any link, and the edges of its domain."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import unsupported
from fedglm.common.model.links import LINKS, LinkFunction

# Each row's half deviance, its derivative in eta, and the expected value of its second derivative.
RowDerivatives = tuple[Floats, Floats, Floats]
MARGIN = 1e-7  # how near a mean may come to the edge of its range
_WIDEST_RANGE = 1e-4  # of the outcomes, for that margin. Skewed ones can be all but 0


class Family(ABC):
    name: ClassVar[str]
    outcomes: ClassVar[str]  # what `accepts` allows, in words
    # The links that it takes, the default first, and what exp(coefficient) is called under each.
    links: ClassVar[dict[str, str | None]]
    canonical_link = ""  # under which the expected and the observed information are the same
    means = (0.0, math.inf)  # the range of its mean
    binary = False
    has_dispersion = False  # which is estimated from the residuals

    def __init__(self, link: str = "") -> None:
        link = link or next(iter(self.links))
        if link not in self.links:
            raise unsupported(
                f"The {self.name} family has no link {link[:40]!r}. Use one of "
                f"{', '.join(self.links)}."
            )
        self.link: LinkFunction = LINKS[link]
        self.ratio_name = self.links[link]

    @abstractmethod
    def accepts(self, y: Floats) -> bool: ...

    @abstractmethod
    def variance(self, eta: Floats, mean: Floats) -> Floats: ...

    @abstractmethod
    def variance_slope(self, mean: Floats) -> Floats:
        """The derivative of the variance in the mean."""

    @abstractmethod
    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats: ...

    @abstractmethod
    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        """The sum over rows that R's AIC needs besides the deviance."""

    def aic(self, aic_sum: float, deviance: float, rows: int, weight: float) -> float:
        """Without the penalty for the coefficients."""
        return aic_sum + deviance

    def can_vary(self, mean: float) -> bool:
        """Whether outcomes with this mean need not all be the same."""
        return mean > 0

    @property
    def has_canonical_link(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def offset_is_exposure(self) -> bool:
        """Whether exp(offset) weighs a row."""
        return self.link.name in ("log", "cloglog") and not self.constant_curvature

    @property
    def constant_curvature(self) -> bool:
        return False

    @property
    def has_edge(self) -> bool:
        """Whether the link can give means that the family cannot have, such as a risk above 1."""
        return self.link.means[0] < self.means[0] or self.link.means[1] > self.means[1]

    @property
    def has_barrier(self) -> bool:
        """Whether a search can follow a barrier to that edge."""
        return self.has_edge

    def within(self, y: Floats, eta: Floats, margin: float = MARGIN) -> Floats:
        """The nearest predictors at which the formulas hold."""
        low, high = self.link.span
        if self.has_edge:
            # An infinite mean counts as an edge under the inverse link, which passes through it.
            size = 1.0 if self.binary else float(y.max(initial=0)) or 1.0
            smallest = max(float(y.min(initial=size)), _WIDEST_RANGE * size)
            least = margin * (smallest if self.has_dispersion else 1.0)
            edges = [self.link(least), self.link(1 - margin if self.binary else size / margin)]
            low, high = min(edges) if self.link.means[0] < 0 else low, max(edges)
        return np.clip(eta, low, high)

    def at_edge(self, y: Floats, eta: Floats) -> bool:
        if not self.has_edge:
            return False
        return bool(np.any(self.within(y, eta, 10 * MARGIN) != np.maximum(eta, self.link.span[0])))

    def curvature(self, mean: float) -> float:
        """That of a row of weight 1 which has this mean."""
        return float(self.derivatives(np.array([mean]), np.array([self.link(mean)]))[2][0])

    def pull(self, mean: float) -> float:
        """How much the loss's slope changes with the outcome. It is 1 under a canonical link."""
        at = np.array([self.link(mean)]), np.array([mean])
        return abs(float((self.link.slope(*at) / self.variance(*at))[0]))

    def derivatives(self, y: Floats, eta: Floats) -> RowDerivatives:
        """Past `within` the loss goes on as a straight line, so no trial step overflows.

        Past an edge it curves upwards too. It then has a minimum, which lies past the edge only
        if the best valid fit lies on it.
        """
        within = self.within(y, eta)
        mean = self.link.mean(within)
        rise = self.link.slope(within, mean)
        pull = rise / self.variance(within, mean)
        slope = self._residual(y, within, mean) * pull
        loss, curvature = self.half_deviance(y, within, mean) + slope * (eta - within), rise * pull
        if self.has_edge and (past := np.maximum(eta, self.link.span[0]) - within).any():
            size = float(y.max()) or 1.0
            stiffness = self.link.unit(size, size) ** -2
            loss, slope = loss + stiffness * past**2 / 2, slope + stiffness * past
            curvature = np.where(past == 0, curvature, stiffness)
        return loss, slope, curvature

    def _residual(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return mean - y
