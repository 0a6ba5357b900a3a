"""The logistic loss of rows that the coordinator cannot see, as an objective for the solver."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from fedglm.common.arrays import Floats, Integers, packed_size, unpack
from fedglm.common.crypto.shares.arithmetic import to_floats
from fedglm.common.crypto.shares.logistic import FirstPass, Scales, Sums
from fedglm.common.crypto.shares.series import (
    LARGEST_BOUND,
    TOLERANCE,
    Sigmoid,
    power_of_two_above,
    series_rounding,
)
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.aliasing import decorrelate
from fedglm.common.fitting.objective import Evaluation, Noise
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.sealed.passes import Sharing
from fedglm.protos.sealed_pb2 import SealedQuery


class SealedRows:
    """`places` says where each site's columns stand among the coefficients."""

    def __init__(
        self, sharing: Sharing, places: Sequence[Integers], count: int, held_out: bool = False
    ) -> None:
        width = sum(map(len, places))
        self.count = count
        self.gram = np.zeros((width, width))
        # The loss is a series in eta plus (1/2 - y)'eta, which is slope'beta plus a constant.
        self.slope, self._constant = np.zeros(width), 0.0
        self._sharing = sharing
        self._places = places
        self._held_out = held_out
        self._scales = Scales(count)
        self._mask = np.empty((width, count), np.uint64)
        self._factor = np.zeros((width, width))  # from the masked words to the model's columns
        self._word_products = np.zeros((width, width))
        self._mix: Floats | None = None  # from the standardised columns to the model's
        self._offset_bound = 0
        self._sigmoid = Sigmoid(0)
        self._latest = np.full(width, np.nan), math.nan  # a point, and its Brier score

    async def mask(self) -> Self:
        """Opens the moments of the columns."""
        sharing, start = self._sharing, 0
        for link, own in zip(sharing.links, self._places, strict=True):
            factor = await link.receive_array("sealed_factor", np.float64, packed_size(len(own)))
            self._factor[own, start : start + len(own)] = np.tril(unpack(factor))
            start += len(own)
        self._factor /= self._scales.unit
        self._offset_bound = int((await sharing.add_up("sealed_bound", 1))[0])
        moments = FirstPass([len(own) for own in self._places])
        sums = await sharing.run(
            moments.blocks(self.count),
            moments.rounds,
            lambda dealer, rows: moments.deal(dealer, self._mask[:, rows]),
        )
        gram, of_columns, of_offset = np.split(to_floats(sums), [-1 - len(self._mask), -1])
        self._word_products = unpack(gram)
        self.gram = self._factor @ self._word_products @ self._factor.T
        self.slope = self._factor @ of_columns / 2
        self._constant = float(of_offset[0]) / self._scales.offset_unit / 2
        return self

    async def decorrelate(self, lengths: Floats) -> Floats | None:
        """Drops aliases, and returns any mix of the columns that the fit must use from now on.

        Each site decorrelated its columns before it rounded them, so this needs no further pass.
        """
        factor, unit = self._factor, self._scales.unit

        async def products(mix: Floats) -> Floats:
            return (mix.T @ factor) @ self._word_products @ (factor.T @ mix) / self.count

        def blur(direction: Floats) -> float:
            return self.alias_tolerance * float(np.sum((direction @ factor * unit) ** 2))

        found = await decorrelate(self.gram / self.count, lengths, products, blur)
        self.gram, self._mix = found.gram * self.count, found.mix
        if found.mix is not None:
            self._factor, self.slope = found.mix.T @ factor, self.slope @ found.mix
        return found.mix

    def rounding(self, basis: Floats) -> float:
        """The greatest error that words leave in a row of one of these combinations of columns."""
        return float(np.linalg.norm(basis.T @ self._factor, axis=1).max()) / 2

    @property
    def noise(self) -> Noise:
        """At the last point. Rounding is unbiased, so it averages out over the rows."""
        series = series_rounding(self._sigmoid.terms)
        loss = TOLERANCE + series * self._sigmoid.loss_scale * (1 + 8 / math.sqrt(self.count))
        of_a_row = math.hypot(series, 2.0**-self._scales.residual_bits / 2)
        gradient = of_a_row * (2 + math.sqrt(len(self._mask))) / math.sqrt(self.count)
        return Noise(loss, gradient, curvature=10 * TOLERANCE + gradient)

    @property
    def alias_tolerance(self) -> float:
        """Well above the share of its variance that rounding to words leaves to an exact alias."""
        return max(1e-13, 4 / self._scales.unit**2)

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        want = SealedQuery.HESSIAN if hessian else SealedQuery.GRADIENT
        loss, sums = await self._ask(want, beta)
        squares, of_columns, triangle = np.split(sums, [1, 1 + len(beta)])
        unit = 2**self._scales.residual_bits
        brier = float(squares[0]) / unit**2 / self.count
        self._latest = beta, brier
        curvature = self._factor @ unpack(triangle) @ self._factor.T / 4 if hessian else None
        return Evaluation(loss, self._factor @ of_columns / unit, curvature)

    async def loss(self, beta: Floats) -> float:
        return (await self._ask(SealedQuery.LOSS, beta))[0]

    async def brier(self, beta: Floats) -> float:
        """The solver's last step is too short to change it, so as a rule this costs nothing."""
        step = beta - self._latest[0]
        if not step @ self.gram @ step <= 1e-11 * self.count:
            await self.evaluate(beta, hessian=False)
        return self._latest[1]

    async def _ask(self, want: SealedQuery.Want.ValueType, beta: Floats) -> tuple[float, Floats]:
        sharing, unmixed = self._sharing, beta if self._mix is None else self._mix @ beta
        for link, own in zip(sharing.links, self._places, strict=True):
            query = SealedQuery(want=want, coefficients=unmixed[own], held_out=self._held_out)
            await link.send("sealed_query", query)
        self._sigmoid = Sigmoid(await self._agree_bound(beta))
        sums = Sums(want, self._sigmoid, self._scales)
        words = await sharing.run(
            sums.blocks(len(beta)),
            sums.rounds,
            lambda dealer, rows: sums.deal(dealer, self._mask[:, rows]),
            Release.SEALED_HESSIAN if want == SealedQuery.HESSIAN else Release.SEALED_SUMS,
        )
        totals = to_floats(words)
        even = self._sigmoid.log_cosh(totals[0] / 2**self._scales.loss_bits, self.count)
        return even + float(self.slope @ beta) + self._constant, totals[1:]

    async def _agree_bound(self, beta: Floats) -> int:
        """A bound on every row's |eta|. Beyond it the series would repeat, and be wrong."""
        of_parts = int((await self._sharing.add_up("sealed_bound", 1))[0])
        # Where sites' columns are collinear their parts cancel, and eta's length is far smaller.
        rounding = 1e-14 * self.count * np.abs(beta).sum() ** 2
        length = math.sqrt(beta @ self.gram @ beta + rounding)
        bound = min(of_parts, power_of_two_above(length) + self._offset_bound)
        if bound > LARGEST_BOUND:
            raise OutOfRange(
                "too_large",
                f"Someone's linear predictor may pass {LARGEST_BOUND:,}, the most that the sealed "
                "method can compute with. Look for a column with an extreme value, and correct "
                "it or take its log(). A larger ridge penalty, --l2, may also do.",
            )
        for link in self._sharing.links:
            await link.send("sealed_bound", np.array([bound], np.uint64))
        return bound


class OutOfRange(FedglmError):
    """A point whose linear predictor is past the range of the series."""
