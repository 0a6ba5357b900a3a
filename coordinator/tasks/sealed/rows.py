"""Masked rows, which the coordinator cannot see, and the passes over them that it can ask for."""

import functools

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.crypto.shares.arithmetic import deal_mask_shared, deal_scale_rows, to_floats
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.columns import Arrangement, Masking, Scales
from fedglm.common.crypto.shares.owned import OwnedProducts
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.crypto.shares.rough import rough_error
from fedglm.common.crypto.shares.series import (
    LARGEST_BOUND,
    SATURATED,
    SIZES,
    power_of_two_above,
    to_angle,
)
from fedglm.common.crypto.shares.sums import can_drop_bits, deal_weighted_products
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.sealed_queries import blocks_of, pass_for, release_of
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.vertical.steps import LinkedLayout
from fedglm.protos.sealed_pb2 import SealedQuery, SealedRange


class OutOfRange(FedglmError):
    """A point whose linear predictor is past the range of the series."""


class SealedRows:
    """`leaders` are the seats of the sites that are told the coefficient of each product."""

    def __init__(self, linked: LinkedLayout, arrangement: Arrangement, leaders: list[int]) -> None:
        kept = linked.kept
        self._kept, self._dealing, self._arrangement = kept, kept.dealing, arrangement
        self._folds, self._leaders = linked.folds, np.array(leaders)
        self._logistic = linked.layout.model.family == "binomial"
        self.scales = Scales(kept.linked)
        self.weighted, self.design_width = False, arrangement.width - arrangement.first_design
        self.peaks = np.zeros(arrangement.products)  # bounds on the products, as words
        self._masks = np.empty((arrangement.width, kept.linked), np.uint64)
        self._weight = kept.mask

    async def mask(self) -> Words:
        """Returns shares of the products of every two columns over the kept rows of each fold."""
        masks, keep, at = self._masks, self._kept.mask, self._arrangement
        masking = Masking(at, self.scales)

        def products(dealer: Dealer, rows: slice) -> None:
            of_keep = None if keep is None else keep[:, rows]
            OwnedProducts(at).deal(dealer, masks[:, rows], of_keep)

        await self._dealing.run(
            blocks(slice(0, self.scales.rows), masking.words_per_row),
            lambda dealer, rows: masking.deal(dealer, masks[:, rows]),
        )
        return np.array(
            [await self._dealing.run(blocks(fold, 3 * at.width), products) for fold in self._folds]
        )

    async def weigh(self) -> Words:
        """Returns what `mask` did, but weighted and without the flags."""
        keep, masks = self._kept.mask, self._masks[self._arrangement.first_side :]
        weight = np.empty((1, self.scales.rows), np.uint64)
        self._weight, self.weighted = weight, True

        def deal(dealer: Dealer, rows: slice) -> None:
            mask = deal_mask_shared(dealer, *weight[:, rows].shape)
            if keep is not None:
                deal_scale_rows(dealer, keep[:, rows], mask)
                mask = deal_mask_shared(dealer, *mask.shape)
            weight[:, rows] = mask
            deal_weighted_products(dealer, masks[:, rows], mask)

        size = 4 * len(masks)
        return np.array([await self._dealing.run(blocks(fold, size), deal) for fold in self._folds])

    @functools.cached_property
    def allows_quick_hessian(self) -> bool:
        return not (self.weighted or self._arrangement.products) and can_drop_bits(self._masks)

    @property
    def rough_error(self) -> float:
        """The error of each sum of a rough Hessian, in the units of a word."""
        return rough_error(self.scales.rows, len(self._dealing.links) + 1)

    async def ask(
        self, query: SealedQuery, coefficients: Floats, length: float
    ) -> tuple[Floats, SealedRange]:
        """`coefficients` are those of the words of the sides and the design, and `length` is a
        bound on the linear predictor of every row that counts."""
        dealing, at = self._dealing, self._arrangement
        of_products = coefficients[at.shared[at.products :] - at.first_side]
        for seat, (link, own) in enumerate(zip(dealing.links, at.owned, strict=True)):
            query.coefficients[:] = coefficients[own[own >= at.first_side] - at.first_side]
            query.of_products[:] = np.where(self._leaders == seat, of_products, 0.0)
            await link.send("sealed_query", query)
        limits = await self._agree_range(float(np.abs(of_products) @ self.peaks), length)

        step, period = pass_for(query, limits, at, self.scales, self._logistic, self.weighted)
        design = self._masks[at.first_design :]
        as_angles = to_angle(of_products / period)

        def deal(dealer: Dealer, rows: slice) -> None:
            weight = None if self._weight is None else self._weight[:, rows]
            step.deal(dealer, design[:, rows], weight, as_angles @ design[: at.products, rows])

        chosen = blocks_of(query.rows, self._folds, step.words_per_row(len(design)))
        share = await dealing.run(chosen, deal)
        return to_floats(await dealing.reveal(release_of(query), share)), limits

    async def _agree_range(self, of_products: float, length: float) -> SealedRange:
        """A bound on |eta|. Beyond it the series would repeat, and be wrong."""
        blank = np.zeros(len(SIZES), np.uint64)
        sites_by_size = await self._dealing.reveal(Release.SEALED_BOUND, blank)
        if sites_by_size.sum() != len(self._dealing.links) or sites_by_size.max() > 1 << 32:
            raise FedglmError("protocol", "The sites' bounds on their scores do not add up.")
        *others, largest = np.repeat(SIZES, sites_by_size.view(np.int64))
        rest = sum(others) + (power_of_two_above(max(of_products, 1)) if of_products else 0)
        # Where one site's part is far past all the others, it alone settles a row's probability.
        clip = rest + SATURATED if self._logistic and rest + SATURATED < largest < SIZES[-1] else 0
        bound = rest + (clip or largest)
        # Where sites' columns are collinear their parts cancel, and eta's length is far smaller.
        if (of_whole := power_of_two_above(max(length, 1))) < bound:
            bound, clip = of_whole, 0
        if bound > LARGEST_BOUND:
            raise OutOfRange(
                "too_large",
                f"Someone's linear predictor may pass {LARGEST_BOUND:,}, the most that the sealed "
                "method can compute with. Look for a column with an extreme value, and correct "
                "it or take its log(). A larger ridge penalty, --l2, may also do.",
            )
        limits = SealedRange(bound=int(bound), clip=int(clip), largest=largest if clip else 0)
        for link in self._dealing.links:
            await link.send("sealed_range", limits)
        return limits
