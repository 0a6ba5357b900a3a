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
_MARGIN = 1e-7  # how near a mean may come to the edge of its range


class Family(ABC):
    name: ClassVar[str]
    outcomes: ClassVar[str]  # what `accepts` allows, in words
    # The links that it takes, the default first, and what exp(coefficient) is called under each.
    links: ClassVar[dict[str, str | None]]
    means = (0.0, math.inf)  # the range of its mean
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
        return self.link.name in ("log", "cloglog") and not self.constant_curvature

    @property
    def constant_curvature(self) -> bool:
        return False

    @property
    def has_edge(self) -> bool:
        """Whether the link can give means that the family cannot have, such as a risk above 1."""
        return self.link.means[0] < self.means[0] or self.link.means[1] > self.means[1]

    def within(self, y: Floats, eta: Floats, margin: float = _MARGIN) -> Floats:
        """The nearest predictors at which the formulas hold."""
        low, high = self.link.span
        if self.has_edge:
            # An infinite mean counts as an edge under the inverse link, which passes through it.
            size = 1.0 if self.binary else float(y.max(initial=0)) or 1.0
            least = margin * (float(y.min(initial=size)) if self.has_dispersion else 1.0)
            edges = [self.link(least), self.link(1 - margin if self.binary else size / margin)]
            low, high = min(edges) if self.link.means[0] < 0 else low, max(edges)
        return np.clip(eta, low, high)

    def at_edge(self, y: Floats, eta: Floats) -> bool:
        if not self.has_edge:
            return False
        return bool(np.any(self.within(y, eta, 10 * _MARGIN) != np.maximum(eta, self.link.span[0])))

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


class Binomial(Family):
    name = "binomial"
    outcomes = "two values, or proportions with the numbers of trials as weights"
    links: ClassVar[dict[str, str | None]] = {
        "logit": "odds ratio",
        "probit": None,
        "cloglog": "hazard ratio",
        "log": "risk ratio",
        "identity": None,
    }
    means = (0.0, 1.0)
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
    links: ClassVar[dict[str, str | None]] = {"log": "rate ratio", "identity": None}

    def accepts(self, y: Floats) -> bool:
        return bool(np.all((y >= 0) & (y < math.exp(LINKS["log"].span[1] - 2))))

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return mean

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return mean - y - y * np.log(mean) + x_log_x(y)

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        mean = self.mean(self.within(y, eta))
        return -2 * float(weights @ (y * np.log(mean) - mean) - log_factorials(y, weights))


class NegativeBinomial(Poisson):
    """Counts whose variance is mean + mean^2 / theta. With an infinite theta, it is Poisson's."""

    name = "negative_binomial"

    def __init__(self, link: str = "", theta: float = math.inf) -> None:
        super().__init__(link)
        self.theta = theta

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return mean * (1 + mean / self.theta)

    def half_deviance(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        if self.theta == math.inf:
            return super().half_deviance(y, eta, mean)
        log_ratio = np.log1p(y / self.theta) - np.log1p(mean / self.theta)
        return np.asarray(x_log_x(y) - y * np.log(mean) - (y + self.theta) * log_ratio)

    def log_rising(self, y: Floats) -> Floats:
        """The log of gamma(y + theta) / gamma(theta)."""
        from scipy.special import gammaln

        return np.asarray(gammaln(y + self.theta) - gammaln(self.theta))

    def aic_sum(self, y: Floats, eta: Floats, weights: Floats) -> float:
        if self.theta == math.inf:
            return super().aic_sum(y, eta, weights)
        odds, (counts, times) = self.mean(self.within(y, eta)) / self.theta, tallied(y, weights)
        ways = times @ self.log_rising(counts) - log_factorials(counts, times)
        return -2 * float(ways + weights @ (y * np.log(odds) - (y + self.theta) * np.log1p(odds)))

    def aic(self, aic_sum: float, deviance: float, rows: int, weight: float) -> float:
        return aic_sum + 2


class Gamma(Family):
    name = "gamma"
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

    def within(self, y: Floats, eta: Floats, margin: float = _MARGIN) -> Floats:
        if self.has_edge:
            return super().within(y, eta, margin)
        return np.clip(eta, np.log(margin * y), -self.link.span[0])  # the loss grows as y / mean

    def variance(self, eta: Floats, mean: Floats) -> Floats:
        return mean * mean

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


class Gaussian(Family):
    name = "gaussian"
    outcomes = "numbers"
    links: ClassVar[dict[str, str | None]] = {"identity": None, "log": "mean ratio"}
    means = (-math.inf, math.inf)
    has_dispersion = True

    def accepts(self, y: Floats) -> bool:
        return True

    def can_vary(self, mean: float) -> bool:
        if mean <= self.link.means[0]:
            raise FedglmError(
                "bad_data", "The log link needs an outcome whose mean is positive. Leave it out."
            )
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


class Hazard(Poisson):
    """The status of a Cox model. Its "mean" is a hazard, relative to the baseline's."""

    name = "cox"
    outcomes = "two values, for censoring and the event"
    links: ClassVar[dict[str, str | None]] = {"log": "hazard ratio"}
    binary = True

    def accepts(self, y: Floats) -> bool:
        return bool(np.all((y == 0) | (y == 1)))


FAMILIES: dict[str, Family] = {
    each.name: each
    for each in (Binomial(), Poisson(), Gaussian(), Gamma(), NegativeBinomial(), Hazard())
}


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


def tallied(counts: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The different counts, and the total weight of each."""
    whole = counts.astype(np.int64)
    if whole.max(initial=0) < len(counts) and np.array_equal(whole, counts):
        distinct, index = np.arange(whole.max() + 1.0), whole  # which spares a sort
    else:
        distinct, index = np.unique(counts, return_inverse=True)
    times = np.bincount(index, weights).astype(np.float64)
    return distinct[times > 0], times[times > 0]


def log_factorials(counts: Floats, weights: Floats | None = None) -> float:
    distinct, times = tallied(counts, weights)
    return float(times @ [math.lgamma(count + 1) for count in distinct])


def _saturated(y: Floats) -> Floats | float:
    """The log likelihood of a perfect fit, which is 0 unless there are proportions."""
    return 0.0 if y @ y == y.sum() else x_log_x(y) + x_log_x(1 - y)
