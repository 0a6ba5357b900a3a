"""Leverage among linked rows, where no party may see the vectors V, their products or a row.

The coordinator gets only T'V'VT, for a secret T that rescales each vector and then rotates them
all. Leverage is the same for VT as for V. Each step has the site's half and then the dealer's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedglm.common.arrays import Flags, Floats, Words, unpack
from fedglm.common.crypto.shares.arithmetic import (
    Masked,
    deal_mask_shared,
    deal_multiply,
    deal_scale_rows,
    deal_scale_shared,
    deal_truncate,
    mask_shared,
    multiply,
    scale_rows,
    scale_shared,
    to_floats,
    to_words,
    truncate,
)
from fedglm.common.crypto.shares.bits import all_say, deal_all_say, deal_round_down, round_down
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.columns import (
    Arrangement,
    Scales,
    cross_products,
    deal_cross_products,
)
from fedglm.common.crypto.shares.matrices import dot, entries, lower_dot
from fedglm.common.crypto.shares.owned import OwnedProducts
from fedglm.common.crypto.shares.parties import Dealer, Holder, Steps
from fedglm.protos.linked_pb2 import JointSpace
from fedglm.protos.sealed_pb2 import SealedColumns

_FIRST_SAMPLE = 2048
_T_BITS = 14
_WHITE_BITS = 29  # of a whitened row, whose squared length is its leverage
_COMPARED_BITS = 18  # of a leverage, three of them before the point
_RESOLVED = 1000  # times the rounding of an eigenvalue
_MARGIN = 0.998  # of a limit, so that rounding does not pass a group of exactly 4
Stage = Literal["only", "first", "second"]  # of the whitening


@dataclass(frozen=True)
class Own:
    """A site's part in some rows of the vectors. A vector's root mean square is at most 1."""

    keeps: Flags  # for each set of rows
    factors: Floats  # by turn, product and row; 0 in other sites' turns
    columns: Floats  # the vectors after the products; 0 in other sites'


@dataclass(frozen=True)
class Leverage:
    """The steps for one space of vectors, over all the linked `rows`."""

    space: JointSpace
    rows: int
    sites: int

    def samples(self) -> Iterator[slice]:
        """Further rows to add to V'V. Linked rows are in random order."""
        start, stop = 0, max(_FIRST_SAMPLE, 6 * self.space.vectors)
        while 2 * stop < self.rows:
            yield slice(start, stop)
            start, stop = stop, 4 * stop
        yield slice(start, self.rows)

    @property
    def is_worth_bounding(self) -> bool:
        return self.rows > _FIRST_SAMPLE

    def blocks(self, rows: slice) -> list[slice]:
        space = self.space
        return blocks(rows, 6 * space.vectors + 12 * space.products * space.depth + 64)

    @property
    def every_block(self) -> list[slice]:
        return [each for sample in self.samples() for each in self.blocks(sample)]

    def mask(self, holder: Holder, own: Own, fine: bool) -> Steps[Masked]:
        """Each vector times its rows' keep-bit. A `fine` one has too many bits to be squared."""
        space, kept_bits = self.space, self._fine_bits if fine else self._bits
        parts = [to_words(own.columns * 2.0**kept_bits)]
        if owned := self._owned:
            places = owned.owned[holder.index]
            pad = yield from holder.hand_over_own(parts[0][places], places, space.vectors)
            return Masked(-pad, parts[0][places] + pad[places], places, np.ones(len(places), bool))
        if space.products:
            bits = Scales(self.rows).factor_bits
            factors = to_words(own.factors * 2.0**bits)
            parts.insert(0, (yield from multiply(holder, factors, bits, kept_bits)))
        vectors = np.concatenate(parts)
        if sets := [*space.row_sets]:
            keeps = yield from mask_shared(holder, (yield from all_say(holder, own.keeps)))
            keep = Masked.shared(keeps.opened[sets], keeps.mask[sets], holder.first)
            vectors = yield from scale_shared(holder, keep, vectors)
        # As for a site's own column, the dealer's mask is the vectors plus their pad.
        pad = yield from holder.hand_over(vectors)
        return Masked.shared(-pad, vectors + pad if holder.first else vectors, holder.first)

    def deal_mask(self, dealer: Dealer, rows: int, fine: bool) -> Words:
        space, sets = self.space, len(set(self.space.row_sets))
        kept_bits = self._fine_bits if fine else self._bits
        mask = np.zeros((space.vectors, rows), np.uint64)
        if owned := self._owned:
            dealer.take_over_own(owned.owned, mask, lambda _: None)
            return mask
        if space.products:
            bits = Scales(self.rows).factor_bits
            deal_multiply(dealer, space.depth, space.products, rows, bits, kept_bits)
        if sets:
            deal_all_say(dealer, sets, rows)
            of_keep = deal_mask_shared(dealer, sets, rows)[[*space.row_sets]]
            deal_scale_shared(dealer, of_keep, space.vectors)
        dealer.take_over_own([np.arange(space.vectors)] * self.sites, mask, lambda _: None)
        return mask

    def products(self, holder: Holder, vectors: Masked) -> Steps[Words]:
        """Shares of V'V, packed. The dealer has its mask only once `mask` has finished."""
        if owned := self._owned:
            return OwnedProducts(owned).run(holder, vectors, None)
        return cross_products(holder, vectors, None, 0)

    def deal_products(self, dealer: Dealer, mask: Words) -> None:
        if owned := self._owned:
            OwnedProducts(owned).deal(dealer, mask, None)
        else:
            deal_cross_products(dealer, mask, None, 0)

    def scramble(self, holder: Holder, gram: Words, diagonal: Floats) -> Steps[tuple[Words, Words]]:
        """T', and shares of T'GT. G is `gram` plus every site's `diagonal`, of at most `rows`.

        Each product is rounded at random, since exact integers could be factorised.
        """
        size = self.space.vectors
        turn = _secret_turn(holder, size)
        gram = yield from truncate(holder, gram + holder.dealt(len(gram)), self._gram_shift)
        square = entries(gram, *np.indices((size, size)))
        square += np.diag(to_words(diagonal * self._gram_unit))
        half = yield from truncate(holder, dot(turn, square, _T_BITS + 1), _T_BITS)
        return turn, (yield from truncate(holder, lower_dot(turn, half, _T_BITS + 1), _T_BITS))

    def deal_scramble(self, dealer: Dealer, gram: Words) -> None:
        size = self.space.vectors
        dealer.deal(gram)
        deal_truncate(dealer, self._gram_shift, len(gram))
        deal_truncate(dealer, _T_BITS, size, size)
        deal_truncate(dealer, _T_BITS, len(gram))

    def is_positive(self, scrambled: Words) -> bool:
        """T'GT is positive definite just if G is."""
        return bool(np.linalg.eigvalsh(unpack(to_floats(scrambled)))[0] > self._noise)

    def is_resolved(self, scrambled: Words) -> bool:
        """Whether no combination of the vectors is so small that V'V has lost its digits.

        A column that copies another site's but for a millionth of one person's value would be.
        """
        least = np.linalg.eigvalsh(unpack(to_floats(scrambled)))[0]
        return self.space.yes_no or bool(least > _RESOLVED * self._noise)

    def whitening(self, holder: Holder, turn: Words) -> Steps[Masked]:
        """(TW)', where W is the dealer's whitening of VT."""
        return (yield from mask_shared(holder, dot(holder.dealt(*turn.shape), turn.T)))

    def deal_whitening(self, dealer: Dealer, scrambled: Words, stage: Stage) -> Words:
        values, axes = np.linalg.eigh(unpack(to_floats(scrambled)))
        floor = self._second_floor if stage == "second" else self._noise
        lengths = np.sqrt(np.maximum(values, floor) * 2.0**self._gram_shift)
        bits = 60 - _T_BITS - (self._fine_bits - self._bits) * (stage == "first")
        dealer.deal(to_words(axes.T / lengths[:, None] * 2.0**bits))
        return deal_mask_shared(dealer, *axes.shape)

    def whiten(self, holder: Holder, vectors: Masked, whitening: Masked) -> Steps[Masked]:
        white = dot(whitening.opened[:, vectors.own], vectors.share.T)
        white += dot(whitening.mask, vectors.opened.T)
        white = yield from truncate(holder, white + holder.dealt(*white.shape), 60 - _WHITE_BITS)
        return (yield from mask_shared(holder, white))

    def deal_whiten(self, dealer: Dealer, mask: Words, whitening: Words) -> Words:
        dealer.deal(dot(whitening, mask.T))
        deal_truncate(dealer, 60 - _WHITE_BITS, *mask.shape)
        return deal_mask_shared(dealer, *mask.shape)

    def count(self, holder: Holder, vectors: Masked, whitening: Masked) -> Steps[Words]:
        """Shares of a multiple of the number of these rows whose leverage reaches the limit."""
        masked = yield from self.whiten(holder, vectors, whitening)
        excess = scale_rows(holder, masked, masked).sum(axis=0)
        if holder.first:
            excess += np.uint64((8 - _MARGIN * self.space.limit) * 4.0**_WHITE_BITS)
        excess = yield from truncate(holder, excess, 2 * _WHITE_BITS + 3 - _COMPARED_BITS)
        total: Words = (yield from round_down(holder, excess, _COMPARED_BITS)).sum(keepdims=True)
        return total

    def deal_count(self, dealer: Dealer, mask: Words, whitening: Words) -> None:
        white = self.deal_whiten(dealer, mask, whitening)
        deal_scale_rows(dealer, white, white)
        deal_truncate(dealer, 2 * _WHITE_BITS + 3 - _COMPARED_BITS, mask.shape[1])
        deal_round_down(dealer, _COMPARED_BITS, mask.shape[1])

    def needed(self, bounds: Floats) -> Floats:
        """If V'V less this diagonal is positive definite, no row within the bounds stands out."""
        return np.minimum(bounds / (_MARGIN * self.space.limit), self.rows)

    @property
    def _owned(self) -> Arrangement | None:
        """If one site has the whole of each vector, it can mask that alone, for fewer words."""
        if self.space.products or self.space.row_sets:
            return None
        return Arrangement([SealedColumns(design=each) for each in self.space.owned], [])

    @property
    def _bits(self) -> int:
        """A vector's bits after the point, chosen so that no sum of products passes 2^61."""
        return (61 - self.rows.bit_length()) // 2

    @property
    def _fine_bits(self) -> int:
        return Scales(self.rows).factor_bits + 4

    @property
    def _second_floor(self) -> float:
        """Above what is left of the fine vectors' rounding, once they have been whitened."""
        step = 2.0 ** -(Scales(self.rows).factor_bits if self.space.products else self._fine_bits)
        whitened = self.rows * step**2 * self._gram_unit / self._noise
        return max(float(whitened * 2.0 ** (2 * _WHITE_BITS - self._gram_shift)), self._noise)

    @property
    def _gram_shift(self) -> int:
        """Leaves room for T, and for the largest eigenvalue."""
        return _T_BITS + (self.space.vectors + self.sites).bit_length()

    @property
    def _gram_unit(self) -> float:
        return float(2.0 ** (2 * self._bits - self._gram_shift))

    @property
    def _noise(self) -> float:
        """Above what the three roundings can add to an eigenvalue."""
        return float(2 * self.space.vectors**0.5 + 2)


def _secret_turn(holder: Holder, size: int) -> Words:
    """Factors from 1/3 to 1, and then many rotations of random pairs.

    Every site must get the same words, so there is no sum or library call to round differently.
    """

    def uniform(*shape: int) -> Floats:
        return to_floats(holder.common(*shape)) / 2.0**63

    turn = np.diag((2 + uniform(size)) / 3)
    for _ in range(3 * size.bit_length()):
        one, other = holder.common(size).argsort()[: size // 2 * 2].reshape(2, -1)
        slope = uniform(len(one), 1)
        cos, sin = (1 - slope * slope) / (1 + slope * slope), 2 * slope / (1 + slope * slope)
        first, second = turn[one], turn[other]
        turn[one], turn[other] = cos * first + sin * second, cos * second - sin * first
    return to_words(turn * 2**_T_BITS)
