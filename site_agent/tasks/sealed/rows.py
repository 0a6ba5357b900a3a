"""A site's part of a set of linked rows whose sums the coordinator may ask for."""

import asyncio
from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Floats, Words, pack
from fedglm.common.causes import Cause
from fedglm.common.crypto.shares.arithmetic import Masked, to_floats, to_words
from fedglm.common.crypto.shares.blocks import tiles
from fedglm.common.crypto.shares.logistic import FirstPass, Scales, Sums
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.crypto.shares.series import LARGEST_BOUND, Sigmoid, power_of_two_above
from fedglm.common.errors import FedglmError
from fedglm.common.releases import Release
from fedglm.protos.sealed_pb2 import SealedQuery
from fedglm.site_agent.tasks.sealed.passes import Sharing

_HIDDEN_BOUND = 8  # shared among the sites: parts of eta this small are all reported alike


class SealedRows:
    """`outcome` and `offset` are given at one site each, and are None at the others."""

    def __init__(
        self,
        sharing: Sharing,
        widths: Sequence[int],
        rows: int,
        outcome: Floats | None,
        offset: Floats | None,
    ) -> None:
        if offset is not None and not np.all(np.abs(offset) <= LARGEST_BOUND):
            raise FedglmError(
                "too_large",
                f"The offset passes {LARGEST_BOUND:,} in size. It must be on the log-odds scale.",
            ).leaving_as(Cause.HUGE_OFFSET)
        self._sharing = sharing
        self._widths = widths
        self._scales = Scales(rows)
        self._sign = to_words(np.zeros(rows) if outcome is None else 1 - 2 * outcome)
        self._offset = np.zeros(rows) if offset is None else offset
        start, width = sum(widths[: sharing.seat.index]), widths[sharing.seat.index]
        opened, share = np.empty((sum(widths), rows), np.uint64), np.empty((width, rows), np.uint64)
        self._design = Masked(opened, share, slice(start, start + width), counts=True)
        self._factor = np.eye(width)

    async def mask(self, columns: Floats) -> None:
        """Mask this site's columns, one in each row of the array, and open their moments."""
        self._factor = await asyncio.to_thread(_cholesky_factor, columns)
        await self._sharing.gate.release(Release.SEALED_FACTOR, pack(self._factor))
        whiten = np.linalg.inv(self._factor) * self._scales.unit
        await self._report_bound(self._offset)
        moments = FirstPass(self._widths)

        def work(holder: Holder, rows: slice) -> Steps[Words]:
            words = to_words(whiten @ columns[:, rows])
            offset = to_words(self._offset[rows] * self._scales.offset_unit)
            into = self._design.rows(rows)
            return (yield from moments.run(holder, words, self._sign[rows], offset, into))

        await self._sharing.run(moments.blocks(self._scales.rows), moments.rounds, work)

    async def answer(self, query: SealedQuery) -> None:
        gate, coefficients = self._sharing.gate, np.array(query.coefficients)
        if len(coefficients) != len(self._factor) or not np.all(np.isfinite(coefficients)):
            raise gate.malformed("its coefficients do not fit this site's columns")
        eta = await asyncio.to_thread(self._predictor, coefficients)
        await self._report_bound(eta)
        bound = int((await gate.receive_array("sealed_bound", np.uint64, 1))[0])
        if bound > LARGEST_BOUND:
            raise gate.malformed("its bound on the linear predictor is past the limit")
        sums = Sums(query.want, Sigmoid(bound), self._scales)
        await self._sharing.run(
            sums.blocks(sum(self._widths)),
            sums.rounds,
            lambda holder, rows: sums.run(
                holder, self._design.rows(rows), eta[rows], self._sign[rows]
            ),
            Release.SEALED_HESSIAN if query.want == SealedQuery.HESSIAN else Release.SEALED_SUMS,
        )

    async def _report_bound(self, part: Floats) -> None:
        """Only a power of two, since the largest value is one person's."""
        largest = max(np.abs(part).max(), _HIDDEN_BOUND // self._sharing.seat.sites)
        await self._sharing.gate.release(
            Release.SEALED_BOUND, np.array([power_of_two_above(largest)], "u8")
        )

    def _predictor(self, coefficients: Floats) -> Floats:
        """From the rounded columns, so that the gradient is exactly that of the loss."""
        weights = coefficients @ self._factor / self._scales.unit
        eta = self._offset.copy()
        for tile in tiles(len(eta), len(weights), least=1024):
            eta[tile] += weights @ to_floats(self._design.rows(tile).share)
        return eta


def _cholesky_factor(columns: Floats) -> Floats:
    """L, such that the columns are L times uncorrelated ones of at most unit size.

    Those are what is rounded to words, so collinearity within a site costs no accuracy. L is a
    function of X'X, which the coordinator learns anyway.
    """
    gram = columns @ columns.T / columns.shape[1]
    # Far above the rounding of `gram`, so that an alias becomes a column of zeros.
    floor = 1e-12 * (1 + np.trace(gram))
    factor: Floats = np.linalg.cholesky(gram + floor * np.eye(len(gram)))
    return factor
