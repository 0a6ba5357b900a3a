"""A site's part of the masked rows, whose sums the coordinator may ask for."""

import asyncio

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.crypto.shares.arithmetic import blank, mask_shared, scale_rows, to_words
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.columns import Arrangement, Masking, Scales
from fedglm.common.crypto.shares.owned import OwnedProducts
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.crypto.shares.series import DIGITS, LARGEST_BOUND, SIZES, to_angle
from fedglm.common.crypto.shares.sums import BITS, MOST_DROPPED_BITS, Part, weighted_products
from fedglm.common.protocol.sealed_queries import blocks_of, pass_for, release_of
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.sealed_pb2 import SealedQuery, SealedRange
from fedglm.site_agent.gate import out_of_turn
from fedglm.site_agent.tasks.sealed.columns import Columns, Factors
from fedglm.site_agent.tasks.vertical.steps import LinkedDesign

_HIDDEN_BOUND = 8  # shared among the sites: parts of eta this small are all reported alike


class MaskedRows:
    def __init__(self, linked: LinkedDesign, arrangement: Arrangement, columns: Columns) -> None:
        kept, y = linked.kept, linked.rows.y  # only the outcome's site has y
        self._kept, self._sharing, self._arrangement = kept, kept.sharing, arrangement
        self._folds, self._columns = linked.folds, columns
        self._logistic = linked.layout.model.family == "binomial"
        self._outcome = linked.padded(y) if self._logistic and y is not None else None
        self.scales = Scales(len(kept.own))
        self._masked = arrangement.blank(kept.sharing.seat.index, len(kept.own))
        self._weight, self._weighted = kept.bit, False
        self.cut_off = np.zeros(len(kept.own), bool)  # in the latest pass

    async def mask(self, factors: Factors) -> Words:
        """Returns shares of the products of every two columns over the kept rows of each fold."""
        columns, keep, at = self._columns, self._kept.bit, self._arrangement
        masking = Masking(at, self.scales)

        def mask(holder: Holder, rows: slice) -> Steps[None]:
            flags = columns.flags[:, rows] * np.uint64(self.scales.unit)
            words = np.concatenate([flags, to_words(columns.words[:, rows])])
            of_products = to_words(factors.words[..., rows]), factors.nonzero[:, rows]
            return masking.run(holder, words, *of_products, self._masked.rows(rows))

        def products(holder: Holder, rows: slice) -> Steps[Words]:
            masked = self._masked.rows(rows)
            return OwnedProducts(at).run(holder, masked, keep and keep.rows(rows))

        await self._sharing.run(blocks(slice(0, self.scales.rows), masking.words_per_row), mask)
        return np.array(
            [await self._sharing.run(blocks(fold, 3 * at.width), products) for fold in self._folds]
        )

    async def weigh(self, weights: Floats) -> Words:
        """From now on rows count by these weights of at most 1, which are 0 at all other sites.

        Returns what `mask` did, so weighted and without the flags.
        """
        keep, columns = self._kept.bit, self._masked.columns(self._arrangement.first_side)
        weight = blank(1, len(weights), self._sharing.seat.index == 0)
        self._weight, self._weighted = weight, True

        def work(holder: Holder, rows: slice) -> Steps[Words]:
            masked = yield from mask_shared(holder, to_words(weights[None, rows] * 2**BITS))
            if keep is not None:
                masked = yield from mask_shared(holder, scale_rows(holder, keep.rows(rows), masked))
            weight.rows(rows).store(masked)
            return (yield from weighted_products(holder, columns.rows(rows), masked))

        size = 4 * len(columns.opened)
        return np.array([await self._sharing.run(blocks(fold, size), work) for fold in self._folds])

    async def answer(self, query: SealedQuery) -> None:
        gate, at = self._sharing.gate, self._arrangement
        kind = release_of(query)
        self._check(query, kind)
        eta = await asyncio.to_thread(np.matmul, np.array(query.coefficients), self._columns.words)
        # Only a round size leaves, since the largest value is one person's.
        largest = max(np.abs(eta).max(), _HIDDEN_BOUND // self._sharing.seat.sites, 1)
        size = SIZES[np.searchsorted(SIZES[:-1], largest)]
        await gate.release(Release.SEALED_BOUND, np.array(size == SIZES, np.uint64))
        limits = await gate.receive("sealed_range", SealedRange)
        if not 0 < limits.bound <= LARGEST_BOUND or (limits.clip and not limits.largest >= size):
            raise gate.malformed("its bound on the linear predictor is out of range")
        inside = np.clip(eta, -float(limits.clip), limits.clip) if limits.clip else eta
        eta, excess = inside, (eta - inside) / (limits.largest or 1.0)
        self.cut_off = excess != 0

        step, period = pass_for(query, limits, at, self.scales, self._logistic, self._weighted)
        design = self._masked.columns(at.first_design)
        of_products = to_angle(np.array(query.of_products) / period)

        def work(holder: Holder, rows: slice) -> Steps[Words]:
            angle = to_angle(eta[rows] / period) + of_products @ design.opened[: at.products, rows]
            outcome = None if self._outcome is None else self._outcome[rows]
            weight = self._weight and self._weight.rows(rows)
            return step.run(holder, design.rows(rows), weight, Part(angle, outcome, excess[rows]))

        chosen = blocks_of(query.rows, self._folds, step.words_per_row(len(design.opened)))
        await gate.release(kind, await self._sharing.run(chosen, work))

    def _check(self, query: SealedQuery, kind: Release) -> None:
        gate, rows = self._sharing.gate, query.rows
        sizes = len(query.coefficients), len(query.of_products)
        finite = np.all(np.isfinite([*query.coefficients, *query.of_products]))
        if sizes != (len(self._columns.words), self._arrangement.products) or not finite:
            raise gate.malformed("its coefficients do not fit this site's columns")
        if not 0 < query.digits <= DIGITS or query.dropped_bits > MOST_DROPPED_BITS:
            raise gate.malformed("it asked for a series that there is not")
        is_fold = rows.kind == Subset.FOLD and rows.fold < rows.folds == len(self._folds) > 1
        if rows.kind != Subset.ALL and (kind.terms.cost or not is_fold):
            raise out_of_turn(kind)
