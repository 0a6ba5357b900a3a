"""The outcome's distribution, with any link that suits it. A new family is one more class here."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.model.links import LINKS, LinkFunction
from fedglm.protos.model_pb2 import Model

# Each row's half deviance, its derivative in eta, and the expected value of its second derivative.
RowDerivatives = tuple[Floats, Floats, Floats]


class Family(ABC):
    name: ClassVar[str]
    outcomes: ClassVar[str]  # what `accepts` allows, in words
    # The links that it takes, the default first, and what exp(coefficient) is called under each.
    links: ClassVar[dict[str, str | None]]
    binary = False
    has_dispersion = False  # which is estimated from the residuals

    def __init__(self, link: str = "") -> None:
        link = link or next(iter(self.links))
        if link not in self.links:
            raise FedglmError(
                "unsupported",
                f"The {self.name} family has no link {link[:40]!r}. Use one of "
                f"{', '.join(self.links)}.",
            )
        self.link: LinkFunction = LINKS[link]
        self.ratio_name = self.links[link]

    @abstractmethod
    def accepts(self, y: Floats) -> bool: ...

    @abstractmethod
    def variance(self, eta: Floats, mean: Floats) -> Floats: ...

    @abstractmethod
    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats: ...

    @abstractmethod
    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        """The part of R's AIC that is a sum over rows."""

    def aic(self, aic_sum: float, deviance: float, rows: int, weight: float) -> float:
        """Without the penalty for the coefficients."""
        return aic_sum

    def can_vary(self, mean: float) -> bool:
        """Whether outcomes with this mean need not all be the same."""
        return mean > 0

    @property
    def offset_is_exposure(self) -> bool:
        """Whether exp(offset) weighs a row."""
        return self.link.name == "log"

    @property
    def constant_curvature(self) -> bool:
        return False

    def mean(self, eta: Floats) -> Floats:
        return self.link.mean(eta)

    def curvature(self, mean: float) -> float:
        """That of a row of weight 1 which has this mean."""
        return float(self.derivatives(np.array([mean]), np.array([self.link(mean)]))[2][0])

    def pull(self, mean: float) -> float:
        """How much the loss's slope changes with the outcome. It is 1 under a canonical link."""
        at = np.array([self.link(mean)]), np.array([mean])
        return abs(float((self.link.slope(*at) / self.variance(*at))[0]))

    def derivatives(self, y: Floats, eta: Floats) -> RowDerivatives:
        """Outside the link's span the loss is a straight line, so no trial step overflows."""
        within = np.clip(eta, *self.link.span)
        mean = self.link.mean(within)
        rise = self.link.slope(within, mean)
        pull = rise / self.variance(within, mean)
        slope = self._residual(y, within, mean) * pull
        return self.half_deviance(y, within, mean) + slope * (eta - within), slope, rise * pull

    def _residual(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return mean - y


class Binomial(Family):
    name = "binomial"
    outcomes = "two values, or proportions with the numbers of trials as weights"
    links: ClassVar[dict[str, str | None]] = {"logit": "odds ratio", "probit": None}
    binary = True

    def accepts(self, y: Floats) -> bool:
        return bool(np.all((y >= 0) & (y <= 1)))

    def can_vary(self, mean: float) -> bool:
        return 0 < mean < 1

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return mean * self.link.complement(eta, mean)

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        loss = -y * np.log(mean) - (1 - y) * np.log(self.link.complement(eta, mean))
        return loss + _saturated(y)

    def derivatives(self, y: Floats, eta: Floats) -> RowDerivatives:
        if self.link.name != "logit":
            return super().derivatives(y, eta)
        # Written in the smaller of p and 1 - p, which keeps its digits in both tails.
        tail = np.exp(-np.abs(eta))
        smaller = tail / (1 + tail)
        wrong_side = ~np.signbit(eta) - y
        loss = np.log1p(tail) + wrong_side * eta
        loss += _saturated(y)
        return loss, wrong_side - np.copysign(smaller, eta), smaller * (1 - smaller)

    def _residual(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return (1 - y) * mean - y * self.link.complement(eta, mean)

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        trials, events = np.rint(weights), np.rint(weights * y)  # R rounds them too
        shares = events / np.maximum(trials, 1)
        log_likelihood = trials @ (_saturated(shares) - self.derivatives(shares, eta)[0])
        some = (events > 0) & (events < trials)
        trials, events = trials[some], events[some]
        ways = log_factorials(trials) - log_factorials(events) - log_factorials(trials - events)
        return -2 * float(log_likelihood + ways)


class Poisson(Family):
    name = "poisson"
    outcomes = "counts, which are not negative"
    links: ClassVar[dict[str, str | None]] = {"log": "rate ratio"}

    def accepts(self, y: Floats) -> bool:
        return bool(np.all((y >= 0) & (y < math.exp(LINKS["log"].span[1] - 2))))

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return mean

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return mean - y - y * np.log(mean) + x_log_x(y)

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        mean = self.mean(np.clip(eta, *self.link.span))
        return -2 * float(weights @ (y * np.log(mean) - mean) - log_factorials(y, weights))


class Gaussian(Family):
    name = "gaussian"
    outcomes = "numbers"
    links: ClassVar[dict[str, str | None]] = {"identity": None}
    has_dispersion = True

    def accepts(self, y: Floats) -> bool:
        return True

    def can_vary(self, mean: float) -> bool:
        return True

    @property
    def constant_curvature(self) -> bool:
        return self.link.name == "identity"

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return (mean - y) ** 2 / 2

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        return -float(np.log(weights).sum())

    def aic(self, aic_sum: float, deviance: float, rows: int, weight: float) -> float:
        if deviance <= 0:
            return -math.inf
        return rows * (math.log(2 * math.pi * deviance / rows) + 1) + aic_sum + 2


FAMILIES: dict[str, Family] = {each.name: each for each in (Binomial(), Poisson(), Gaussian())}


def family_named(name: str, link: str = "") -> Family:
    if name not in FAMILIES:
        raise FedglmError(
            "unsupported", f"There is no family {name[:40]!r}. Use one of {', '.join(FAMILIES)}."
        )
    return type(FAMILIES[name])(link)


def family_of(model: Model) -> Family:
    return family_named(model.family, model.link)


def x_log_x(x: Floats) -> Floats:
    return x * np.log(np.where(x > 0, x, 1.0))


def log_factorials(counts: Floats, weights: Floats | None = None) -> float:
    distinct, index = np.unique(counts, return_inverse=True)
    return float(np.bincount(index, weights) @ [math.lgamma(count + 1) for count in distinct])


def _saturated(y: Floats) -> Floats | float:
    """The log likelihood of a perfect fit, which is 0 unless there are proportions."""
    return 0.0 if y @ y == y.sum() else x_log_x(y) + x_log_x(1 - y)
