"""From the products of the sites' words to those of the model's standardised columns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers, unpack
from fedglm.common.crypto.shares.columns import Arrangement, Scales
from fedglm.common.disclosure.linked_rules import Marks
from fedglm.common.fitting.aliasing import decorrelate
from fedglm.common.fitting.estimation import Moments
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.model.coding import column_names
from fedglm.common.model.ownership import Product
from fedglm.common.protocol.sealed_queries import folds_in
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.vertical.steps import LinkedLayout
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.model_pb2 import Layout

_SIDES = 3  # the outcome, the offset, and minus a row's loss in the saturated model


@dataclass(frozen=True)
class WordScales:
    """Each column of the model, and then each side, is `centre` plus `factor` times the words."""

    centre: Floats
    factor: Floats
    ones: Floats  # the combination of the words that is 1 in every row
    rounded: Floats  # each word's greatest error, in halves
    peaks: Floats  # bounds on the words of the products
    lopsided: Flags  # of the columns and sides: whether one row has nearly all the variance
    weight_scale: float  # what the weights were divided by

    @classmethod
    async def receive(
        cls, linked: LinkedLayout, at: Arrangement, marks: Marks, products: list[Product]
    ) -> Self:
        model, owners, scales = linked.layout.model, linked.owners, Scales(linked.rows)
        size = len(column_names(linked.layout))
        centre, factor = np.zeros(size + _SIDES), np.zeros((size + _SIDES, at.width))
        centre[0], lopsided = model.intercept, np.zeros(size + _SIDES, bool)
        saturated = owners.outcome if model.weights and model.family == "binomial" else None
        of_factors, weight_scale, count = dict[str, Floats](), 1.0, 3 * len(products)
        links = linked.kept.dealing.links
        for (name, columns), link, own in zip(linked.places.items(), links, at.owned, strict=True):
            sides = np.flatnonzero([name == s for s in (owners.outcome, owners.offset, saturated)])
            places, words = np.append(size + sides, columns), own[own >= at.first_side]
            told = await link.receive_array(
                Release.SEALED_FACTOR, np.float64, len(places), 1 + len(words)
            )
            centre[places], factor[np.ix_(places, words)] = told[:, 0], told[:, 1:] / scales.unit
            size_told = count + 1 + len(columns)
            told = await link.receive_array(Release.COLUMN_MOMENTS, np.float64, size_told)
            of_factors[name], lopsided[columns] = told[:count].reshape(3, -1), told[count + 1 :]
            weight_scale *= told[count]
        _, *sizes = np.prod(list(of_factors.values()), axis=0)
        steps, shared = sizes[0] / 2**scales.residual_bits, at.shared[at.products :]
        for index, product in enumerate(products):
            # ab = (a - c)(b - d) + cb + da - cd
            taken = np.array([of_factors[site][0, index] for site in product.partners])
            partners = list(product.partners.values())
            factor[product.place] = taken @ factor[partners]
            factor[product.place, shared[index]] = steps[index]
            centre[product.place] = taken @ centre[partners] - (len(taken) == 2) * taken.prod()
        ones, rounded = np.zeros(at.width), np.ones(at.width)
        ones[marks.ones] = 1 / scales.unit
        rounded[[marks.ones, *marks.places]], rounded[shared] = 0, 2
        used = slice(at.first_side, None)
        peaks = sizes[1] / steps
        return cls(
            centre, factor[:, used], ones[used], rounded[used], peaks, lopsided, float(weight_scale)
        )

    def of_columns(self, places: Integers) -> Self:
        places = np.append(places, np.arange(-_SIDES, 0))
        return replace(
            self,
            centre=self.centre[places],
            factor=self.factor[places],
            lopsided=self.lopsided[places],
        )


class StandardisedWords:
    """The model's columns and sides as combinations of words, and their sums over rows."""

    def __init__(self, words: WordScales, by_fold: Floats, rows: Integers, intercept: bool) -> None:
        """`by_fold` has the packed, weighted products of the words, and `rows` their numbers."""
        self.words, self._by_fold, self._rows = words, by_fold, rows
        products, ones = self.products(Subset()), words.ones
        weight = ones @ products @ ones
        shift = words.factor @ (products @ ones) / weight
        means, centred = words.centre + shift, words.factor - np.outer(shift, ones)
        variances = np.sum(centred @ products * centred, axis=1) / weight
        # What varies no more than its words' rounding is the same in all rows that count.
        of_floats = 1e-14 * centred**2 @ np.diag(products) / weight + 1e-24 * means**2
        constant = variances <= words.factor**2 @ words.rounded**2 + of_floats
        centred[constant], variances[constant] = 0.0, 0.0
        whole = centred + np.outer(means, ones)
        self.outcome, self.offset, self.saturated = whole[-_SIDES:]
        self._outcome_spread = float(np.sqrt(variances[-_SIDES]))

        centre = means[:-_SIDES] * intercept
        squares = (variances + means**2 * (1e-14 if intercept else 1))[:-_SIDES]
        scale = np.sqrt(np.where(squares > 0, squares, 1.0))
        self.factor = (centred if intercept else whole)[:-_SIDES] / scale[:, None]
        if intercept:
            centre[0], scale[0], self.factor[0] = 0.0, 1.0, ones
        self.scaling = Scaling(centre, scale)
        self._unaliased = np.ones(len(scale), bool)

    def products(self, subset: Subset) -> Floats:
        total = self._by_fold[folds_in(subset, len(self._rows))].sum(axis=0)
        return unpack(total) * self.words.weight_scale

    def moments(self, subset: Subset) -> Moments:
        products, ones = self.products(subset), self.words.ones
        weight = float(ones @ products @ ones)
        outcome, offset = np.array([self.outcome, self.offset]) @ products @ ones / weight
        kept = self.factor * self._unaliased[:, None]
        return Moments(
            int(self._rows[folds_in(subset, len(self._rows))].sum()),
            weight,
            self.scaling,
            kept @ products @ kept.T / weight,
            round(float(outcome), 13) if not self._outcome_spread else float(outcome),
            self._outcome_spread,
            float(offset),
        )

    async def decorrelate(self) -> None:
        """Drops aliases, and goes over to any mix of the columns that the fit needs.

        Each site decorrelated its columns before it rounded them, so this needs no further pass.
        """
        factor, moments = self.factor, self.moments(Subset())
        of_words = self.products(Subset()) / moments.weight

        async def products(mix: Floats) -> Floats:
            return (mix.T @ factor) @ of_words @ (factor.T @ mix)

        def blur(direction: Floats) -> float:
            combined = direction @ factor
            of_floats = 1e-13 * float(combined**2 @ np.diag(of_words))
            return max(4 * float(combined**2 @ self.words.rounded**2), of_floats)

        found = await decorrelate(moments.gram, self.scaling.lengths, products, blur)
        self._unaliased = np.diag(found.gram) > 0
        if found.mix is not None:
            self.factor, self.scaling = found.mix.T @ factor, replace(self.scaling, mix=found.mix)

    @property
    def alias_tolerance(self) -> float:
        """Well above the share of its variance that rounding to words leaves to an exact alias."""
        if self.scaling.mix is not None:  # mixed columns have no aliases left
            return 1e-13
        return max(1e-13, 4 * float((self.factor**2 @ self.words.rounded**2).max()))

    def rounding(self, basis: Floats) -> float:
        """The greatest error that words leave in a row of one of these combinations of columns."""
        return float(np.linalg.norm(basis.T @ self.factor * self.words.rounded, axis=1).max()) / 2


def without_empty_levels(layout: Layout, marks: Marks, sizes: Integers) -> tuple[Layout, Integers]:
    """As in R, a level goes if no row that counts has it. Returns which columns are left, too."""
    pruned = Layout()
    pruned.CopyFrom(layout)
    for mark, size in zip(marks.marks, sizes[1:], strict=True):
        if mark.HasField("level") and not (size or mark.listed):
            levels = pruned.levels[mark.term].names
            if len(levels) > 2 and mark.level in levels:
                levels.remove(mark.level)
    places = {name: place for place, name in enumerate(column_names(layout))}
    return pruned, np.array([places[name] for name in column_names(pruned)])
