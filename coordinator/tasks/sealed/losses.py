"""The loss of rows that the coordinator cannot see, as an objective for the solver."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fedglm.common.arrays import Floats, packed_size, unpack
from fedglm.common.crypto.shares.matrices import WIDE
from fedglm.common.crypto.shares.series import (
    DIGITS,
    SHORT_DIGITS,
    SHORT_ROUNDING,
    Sigmoid,
    series_rounding,
)
from fedglm.common.crypto.shares.sums import BITS, MOST_DROPPED_BITS
from fedglm.common.fitting.objective import Evaluation, Noise
from fedglm.common.horizontal.pool import rounding_noise
from fedglm.common.model.families import FAMILIES
from fedglm.coordinator.tasks.sealed.moments import StandardisedWords
from fedglm.coordinator.tasks.sealed.rows import SealedRows
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.sealed_pb2 import SealedQuery, SealedRange

_FIRST_DIGITS = 3
_MOST_SHORT_PASSES = 12
_SHORT_STEP = 0.2  # of a typical row's predictor, along which two gradients tell the loss
_FASTEST_GAIN = 1 / 7  # the least that a step leaves of an error, over the effect of a row's error
_QUICK_BIAS = 1e-6  # the most that shorter words may add to a variance, as a share of it
_QUICK_CURVATURE = 525  # in steps of its fixed point: a row's least mean weight in any direction
_MOST_ROUGHNESS = 1e-5  # of the least curvature, past which a rough Hessian is taken again
_UNCOMMON, _RARE = 0.1, 0.01  # variances of the outcome


class SealedLoss(ABC):
    def __init__(self, rows: SealedRows, columns: StandardisedWords, subset: Subset) -> None:
        self._rows, self._columns, self._subset = rows, columns, subset
        self._products = columns.products(subset)
        self.moments = columns.moments(subset)

    @property
    @abstractmethod
    def noise(self) -> Noise: ...

    @abstractmethod
    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation: ...

    async def loss(self, beta: Floats) -> float:
        return (await self.evaluate(beta, hessian=False)).loss

    @abstractmethod
    async def meat(self, beta: Floats) -> Floats:
        """The sum of the rows' squared scores."""

    async def _ask(self, query: SealedQuery, of_words: Floats) -> tuple[Floats, SealedRange]:
        query.rows.CopyFrom(self._subset)
        rounding = 1e-14 * 2.0**62 * np.abs(of_words).sum() ** 2
        length = math.sqrt(max(of_words @ self._products @ of_words, 0) + rounding)
        # A row of little weight may lie far out without adding to the length.
        return await self._rows.ask(query, of_words, math.inf if self._rows.weighted else length)

    def _predictor(self, beta: Floats) -> Floats:
        """The linear predictor, as a combination of the words."""
        return np.asarray(beta @ self._columns.factor + self._columns.offset)

    def _square(self, triangle: Floats) -> Floats:
        """From the packed products of the design's words to those of the model's columns."""
        square = unpack(triangle)
        factor = self._columns.factor[:, -len(square) :]
        return factor @ square @ factor.T * self._columns.words.weight_scale


class GaussianLoss(SealedLoss):
    """It follows from the products of the columns, with no further pass."""

    @property
    def noise(self) -> Noise:
        moments = self.moments
        return rounding_noise(FAMILIES["gaussian"], moments.outcome_mean, moments.outcome_spread)

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        residual, moments = self._residual(beta), self.moments
        sums = self._products @ residual
        curvature = moments.gram * moments.weight if hessian else None
        return Evaluation(float(residual @ sums) / 2, self._columns.factor @ sums, curvature)

    async def meat(self, beta: Floats) -> Floats:
        spread = math.sqrt(max(2 * await self.loss(beta), 0) / self.moments.weight)
        spread = max(spread, 1e-3 * self.moments.outcome_spread) or 1.0
        query = SealedQuery(want=SealedQuery.SANDWICH, digits=DIGITS)
        triangle, limits = await self._ask(query, self._residual(beta) / spread)
        unit = (spread * limits.bound) ** 2 * self._columns.words.weight_scale
        return self._square(triangle) * unit

    def _residual(self, beta: Floats) -> Floats:
        return np.asarray(self._predictor(beta) - self._columns.outcome)


class LogisticLoss(SealedLoss):
    """A series in eta plus (1/2 - y)'eta, of which the second follows from the products."""

    def __init__(self, rows: SealedRows, columns: StandardisedWords, subset: Subset) -> None:
        super().__init__(rows, columns, subset)
        ones, outcome, products = columns.words.ones, columns.outcome, self._products
        self._of_sign = (ones / 2 - outcome) @ products
        self._saturated = float(columns.saturated @ products @ ones)
        self._within_rows = float((ones - outcome) @ products @ outcome)  # of proportions
        self.slope = columns.factor @ self._of_sign
        self.best = math.inf, np.zeros(len(self.slope))  # the least loss so far, and where
        self._latest = np.full(len(self.slope), np.nan), math.nan  # a point, and its Brier score
        self._there = Evaluation(math.nan, self._latest[0], None)
        self._take_series(Sigmoid(0), 0.0)
        self._digits, self._short_passes, self._tolerance = DIGITS, 0, 0.0
        self._quick_basis: Floats | None = None
        self._dropped_bits = MOST_DROPPED_BITS
        self._rough_error = 0.0  # of the curvature in any direction, if Hessians are rough

    def economise(self, basis: Floats, tolerance: float) -> bool:
        """From now on, series start short and Hessians are quick where that is accurate enough.

        Returns whether they are. One may then have to be taken again. `basis` is orthonormal,
        and `tolerance` is the search's.
        """
        variance = self.moments.outcome_mean * (1 - self.moments.outcome_mean)
        self._digits = min(_FIRST_DIGITS + int(math.log10(0.25 / variance) + 0.3), DIGITS)
        self._tolerance = tolerance
        in_words = np.sum((basis.T @ self._columns.factor) ** 2, axis=1).max()
        # The columns keep one bit more, unless uncommon events need it for the curvature.
        self._dropped_bits = bits = MOST_DROPPED_BITS - int(variance > _UNCOMMON)
        accurate = in_words * 4**bits / 6 < _QUICK_BIAS and variance > _RARE
        rough = in_words * self._rows.rough_error / 4
        if self._rows.design_width >= WIDE and rough < _QUICK_BIAS * variance * self.moments.weight:
            self._rough_error = rough
        self._quick_basis = basis if accurate and self._rows.allows_quick_hessian else None
        return self._quick_basis is not None

    @property
    def noise(self) -> Noise:
        """At the last point. Rounding is unbiased, so it averages out over the rows."""
        moments, rounded = self.moments, 2.0**-self._rows.scales.residual_bits / 2
        of_a_row = math.hypot(self._series_rounding, rounded / self._mean_weight)
        gradient = of_a_row * (2 + math.sqrt(len(self.slope))) / math.sqrt(moments.rows)
        return Noise(self._loss_error, gradient, curvature=10.0 ** (1 - DIGITS) + gradient)

    @property
    def _mean_weight(self) -> float:
        return self.moments.weight / self._columns.words.weight_scale / self.moments.rows

    @property
    def _series_rounding(self) -> float:
        return math.hypot(series_rounding(self._sigmoid.terms), 2.0**-BITS / 2 / self._mean_weight)

    def _take_series(self, sigmoid: Sigmoid, largest: float) -> None:
        """Notes the error of a loss that it gave, where parts up to `largest` were cut off."""
        self._sigmoid, rows = sigmoid, self.moments.rows
        rounding = self._series_rounding if sigmoid.sizes is None else 2 * SHORT_ROUNDING
        error = sigmoid.tolerance + rounding * sigmoid.loss_scale * (1 + 8 / math.sqrt(rows))
        self._loss_error = error + largest / 2**BITS / self._mean_weight / rows

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        columns = self._columns
        varies = np.abs(beta) * columns.factor[:, columns.words.ones == 0].any(axis=1)
        if columns.offset.any() or np.any(varies > 1e-13):
            point = await self._from_rows(beta, hessian)
        else:
            point = self._from_moments(beta, hessian)
        if point.loss < self.best[0]:
            self.best = point.loss, beta
        return point

    async def loss(self, beta: Floats) -> float:
        return (await self._pass(SealedQuery(want=SealedQuery.LOSS, digits=DIGITS), beta))[0]

    async def meat(self, beta: Floats) -> Floats:
        query = SealedQuery(want=SealedQuery.SANDWICH, digits=DIGITS)
        triangle, _ = await self._ask(query, self._predictor(beta))
        return self._square(triangle) * self._columns.words.weight_scale

    async def brier(self, beta: Floats) -> float:
        """The solver's last step is too short to change it, so as a rule this costs nothing."""
        step = beta - self._latest[0]
        if not step @ self.moments.gram @ step <= 2e-10 or math.isnan(self._latest[1]):
            self._digits = DIGITS
            await self._from_rows(beta, hessian=False)
        return self._latest[1]

    def _from_moments(self, beta: Floats, hessian: bool) -> Evaluation:
        """Every row has the same linear predictor."""
        weight, of_ones = self.moments.weight, self._products @ self._columns.words.ones
        eta = float(self._predictor(beta) @ of_ones) / weight
        mean = float(FAMILIES["binomial"].link.mean(np.array(eta)))
        even = weight * float(np.logaddexp(eta / 2, -eta / 2))
        return Evaluation(
            even + float(self.slope @ beta) + self._saturated,
            self.slope + (mean - 0.5) * self._columns.factor @ of_ones,
            mean * (1 - mean) * weight * self.moments.gram if hessian else None,
        )

    async def _from_rows(self, beta: Floats, hessian: bool) -> Evaluation:
        moved = beta - self._latest[0]
        length = math.sqrt(abs(moved @ self.moments.gram @ moved))
        digits = DIGITS if hessian else self._digits_after(length)
        self._digits, quick = digits, self._quick_basis if hessian else None
        want = SealedQuery.HESSIAN if hessian else SealedQuery.GRADIENT
        if digits < DIGITS and length < _SHORT_STEP:
            want = SealedQuery.SLOPE
        dropped = 0 if quick is None else self._dropped_bits
        rough = quick is not None and self._rough_error > 0
        query = SealedQuery(want=want, digits=digits, dropped_bits=dropped, rough=rough)
        loss, sums = await self._pass(query, beta)
        width, moments = self._rows.design_width, self.moments
        step = 2.0**-self._rows.scales.residual_bits
        scale, triangle = self._columns.words.weight_scale, sums[-packed_size(width) :]
        squares = float(sums[width]) * step**2 * scale if digits == DIGITS else math.nan
        self._latest = beta, (squares + self._within_rows) / moments.weight
        curvature = self._square(triangle) / 4 if hessian else None
        if quick is not None and curvature is not None:
            least = np.linalg.eigvalsh(quick.T @ curvature @ quick)[0]
            too_flat = least < _QUICK_CURVATURE / 4**dropped * moments.weight
            if too_flat or self._rough_error > _MOST_ROUGHNESS * least:
                self._quick_basis = None
                return await self._from_rows(beta, hessian)
        gradient = self._columns.factor[:, -width:] @ sums[:width] * step * scale
        if want == SealedQuery.SLOPE:  # a convex loss lies between its two tangents
            slopes = float(self._there.gradient @ moved), float(gradient @ moved)
            loss = self._there.loss + sum(slopes) / 2
            self._loss_error += abs(slopes[1] - slopes[0]) / 2 / moments.weight
        self._there = Evaluation(loss, gradient, None)
        return Evaluation(loss, gradient, curvature)

    def _digits_after(self, length: float) -> int:
        """Enough that the error is a small part of what is left after the step that follows."""
        moments, digits = self.moments, self._digits
        self._short_passes += 1
        if math.isnan(length) or digits == DIGITS:
            return digits
        if self._short_passes > _MOST_SHORT_PASSES:
            return DIGITS
        # The rows' errors average out, but each coefficient has its own.
        variance = moments.outcome_mean * (1 - moments.outcome_mean)
        effect = max(math.sqrt(len(self.slope) / moments.rows), 0.02) / variance
        # If the final Hessian may come next, too rough a step would waste it.
        may_be_last = length * (effect * _FASTEST_GAIN) ** 2 <= self._tolerance
        allowed = (self._tolerance / 2 if may_be_last else length / 100) / effect
        needed = math.ceil(-math.log10(allowed))
        if allowed < SHORT_ROUNDING:
            needed = max(needed, SHORT_DIGITS + 1)
        return min(max(digits + (length >= _SHORT_STEP), needed), DIGITS)

    async def _pass(self, query: SealedQuery, beta: Floats) -> tuple[float, Floats]:
        """The loss, if it was asked for, and the other sums."""
        of_words, scale = self._predictor(beta), self._columns.words.weight_scale / 2**BITS
        sums, limits = await self._ask(query, of_words)
        if query.want == SealedQuery.SLOPE:
            return math.nan, sums
        self._take_series(Sigmoid(limits.bound, query.digits), limits.largest)
        even = self._sigmoid.log_cosh(sums[0] * scale, self.moments.weight)
        if limits.clip:  # far out, the even part of the loss rises by half of the predictor
            even += sums[1] * scale * limits.largest / 2
        loss = even + float(self._of_sign @ of_words) + self._saturated
        return loss, sums[1 + bool(limits.clip) :]
