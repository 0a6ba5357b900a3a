"""Sums over rows of products of columns, exact modulo 2^64.

Take masked columns X = D + A and shared columns Y. The sites know D, so each has its share of D'Y.
They hand the dealer Y + R, for a pad R. Then A'Y is the dealer's A'(Y + R) less their shares of
A'R. The true sum over all blocks must be under 2^63 in size; partial sums may wrap.
"""

import numpy as np

from fedglm.common.arrays import Floats, Integers, Words, pack
from fedglm.common.crypto.shares.arithmetic import Masked
from fedglm.common.crypto.shares.blocks import tiles

Bands = list[tuple[slice, int]]  # some rows of a product, and how many columns they need

WIDE = 200  # columns, from which BLAS on limbs is faster than einsum on words
BAND = 128
_LIMB_BITS = 22
_LIMB_ROWS = 512  # so that a sum of products of limbs is exact in 53 bits


def inner_products(columns: Masked, share: Words, pad: Words) -> Words:
    """A site's share of X'Y. The dealer's is `dot(mask, padded)`."""
    products = dot(columns.opened, share)
    products[columns.own] -= dot(columns.mask, pad)
    return products


def lower_products(columns: Masked, share: Words, pad: Words, of: Integers | None = None) -> Words:
    """As `inner_products`, but only the packed lower triangle. The dealer's is `lower_dot`.

    If given, `of` says which columns of Y `share` holds; the site's share of the others is zero.
    """
    every = np.arange(len(columns.opened))
    square = np.zeros((len(every), len(every)), np.uint64)
    right = every if of is None else of
    square[:, right] = lower_part(columns.opened, every, share, right)
    square[columns.own] -= lower_part(columns.mask, columns.own, pad, every)
    return pack(square)


def lower_dot(left: Words, right: Words, norm_bits: int | None = None) -> Words:
    every = np.arange(len(left))
    return pack(lower_part(left, every, right, every, norm_bits))


def entries(triangle: Words, rows: Integers, columns: Integers) -> Words:
    """Those of packed symmetric matrices, which lie along the last axis."""
    later, earlier = np.maximum(rows, columns), np.minimum(rows, columns)
    return np.asarray(np.take(triangle, later * (later + 1) // 2 + earlier, axis=-1))


def dot(left: Words, right: Words, norm_bits: int | None = None) -> Words:
    """left @ right.T"""
    rows = np.full(len(left), len(right))
    return lower_part(left, rows, right, np.arange(len(right)), norm_bits)


def lower_part(
    left: Words, rows: Integers, right: Words, columns: Integers, norm_bits: int | None = None
) -> Words:
    """left @ right.T, at least where the rising labels have rows[i] >= columns[j].

    It takes less work if the norm of each of `left` is known to be at most 2^`norm_bits`.
    """
    total = np.zeros((len(left), len(right)), np.uint64)
    ends = np.searchsorted(columns, rows + 1)
    right = right[: ends.max(initial=0)]
    if min(len(left), len(right)) < WIDE:
        bands = bands_of(ends, 7)
        for tile in tiles(left.shape[1], len(right), least=256):
            for band, end in bands:
                total[band, :end] += np.einsum("ir,jr->ij", left[band, tile], right[:end, tile])
    elif norm_bits is None:
        _add_by_limbs(total, left, right, bands_of(ends, BAND))
    else:
        _add_narrow(total, left, right, bands_of(ends, BAND), norm_bits)
    return total


def bands_of(ends: Integers, height: int) -> Bands:
    bands = (slice(start, start + height) for start in range(0, len(ends), height))
    return [(band, int(ends[band][-1])) for band in bands]


def _add_narrow(total: Words, left: Words, right: Words, bands: Bands, norm_bits: int) -> None:
    """Only `right` is cut up. By Cauchy-Schwarz, sums over 2^10 rows are exact in 53 bits."""
    bits = 53 - 5 - norm_bits
    for start in range(0, left.shape[1], 1 << 10):
        whole, words = (each[:, start : start + (1 << 10)].view(np.int64) for each in (left, right))
        floats, limb = whole.astype(np.float64), np.empty(words.shape)
        for shift in range(0, 64, bits):
            for tile in tiles(*words.shape):
                limb[tile] = words[tile] >> shift & (1 << bits) - 1
            for band, end in bands:
                total[band, :end] += _shifted(floats[band] @ limb[:end].T, shift)


def _add_by_limbs(total: Words, left: Words, right: Words, bands: Bands) -> None:
    for_left, for_right = (np.empty((4, size, _LIMB_ROWS)) for size in (BAND, len(right)))
    for start in range(0, left.shape[1], _LIMB_ROWS):
        tile = slice(start, start + _LIMB_ROWS)
        limbs = _limbs(right[:, tile], for_right)
        for band, end in bands:
            total[band, :end] += _dot_of_limbs(_limbs(left[band, tile], for_left), limbs[:, :end])


def _limbs(words: Words, room: Floats) -> Floats:
    """Signed limbs a, b, c with words = a + 2^22 b + 2^44 c, and then a + b."""
    limbs, half = room[:, : len(words), : words.shape[1]], 1 << (_LIMB_BITS - 1)
    for tile in tiles(len(words), 4 * _LIMB_ROWS):
        lifted = (words[tile] + np.uint64(half + (half << _LIMB_BITS))).view(np.int64)
        limbs[0, tile] = (lifted & (2 * half - 1)) - half
        limbs[1, tile] = (lifted >> _LIMB_BITS & (2 * half - 1)) - half
        limbs[2, tile] = lifted >> 2 * _LIMB_BITS
        np.add(limbs[0, tile], limbs[1, tile], out=limbs[3, tile])
    return limbs


def _dot_of_limbs(left: Floats, right: Floats) -> Words:
    low, high, middle = (left[i] @ right[i].T for i in (0, 1, 3))
    middle -= low  # Karatsuba
    middle -= high
    high += left[0] @ right[2].T
    high += left[2] @ right[0].T
    words = _shifted(high, 2 * _LIMB_BITS)
    words += _shifted(middle, _LIMB_BITS)
    words += _shifted(low, 0)
    return words


def _shifted(whole_numbers: Floats, bits: int) -> Words:
    words = whole_numbers.astype(np.int64).view(np.uint64)
    words <<= np.uint64(bits)
    return words
