"""Masked sums: the coordinator learns the total of the sites' arrays and nothing else.

Each pair of sites shares a stream of random words. One adds it and the other subtracts it, so the
masks cancel in the total only. Streams never rewind, so no mask is used twice.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedglm.common.arrays import Floats, Integers, Words
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_SITES

Limbs = NDArray[np.uint32]
_ZEROS = memoryview(bytes(1 << 16))
_BLOCK = 1 << 14  # numbers decoded at once, since that takes three copies of their limbs


class RandomStream:
    """AES-CTR output. Holders of one key who draw the same sizes draw the same words."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def words(self, *shape: int) -> Words:
        size = 8 * math.prod(shape)
        output = np.empty(size + 16, np.uint8)  # update_into asks for a block of slack
        for start in range(0, size, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: size - start], output[start:].data)
        return output[:size].view("<u8").reshape(shape)


class PairMasks:
    """One site's masks for one attempt, from the key that it shares with each other site."""

    def __init__(self, name: str, pair_keys: Mapping[str, bytes]) -> None:
        self._streams = [(name < other, RandomStream(key)) for other, key in pair_keys.items()]

    def hide_words(self, words: Words) -> Words:
        """Mask values that are summed modulo 2^64."""
        hidden = words.copy()
        for adds, stream in self._streams:
            (np.add if adds else np.subtract)(hidden, stream.words(*words.shape), out=hidden)
        return hidden

    def hide(self, values: Floats, ring: "Ring") -> Limbs:
        """Mask real numbers, as elements of `ring`."""
        limbs = ring.encode(values)
        for adds, stream in self._streams:
            mask = stream.words(limbs.size // 2).view("<u4").reshape(limbs.shape)
            (np.add if adds else np.subtract)(limbs, mask, out=limbs)
        return _carry(limbs).astype(np.uint32)


@dataclass(frozen=True)
class Ring:
    """Fixed-point numbers modulo 2^(32 limbs), with half of the bits after the point."""

    limbs: int

    @property
    def largest(self) -> float:
        """What one site may add, such that no total can wrap."""
        return 2.0 ** (16 * self.limbs - 1) / MOST_SITES

    def encode(self, values: Floats) -> Integers:
        """Signed limbs, the lowest first."""
        if not np.all(np.abs(values) < self.largest):
            raise FedglmError.of(Cause.HUGE_SUM)
        limbs = np.empty((self.limbs, len(values)), np.int64)
        rest = np.rint(values * 2.0 ** (16 * self.limbs))
        for index in reversed(range(self.limbs)):
            unit = 2.0 ** (32 * index)
            limbs[index] = digit = np.trunc(rest / unit)
            rest -= digit * unit
        return limbs

    def decode(self, summed: Integers) -> Floats:
        """The numbers behind limbs that were added up over all the sites."""
        total = np.empty(summed.shape[1])
        for start in range(0, len(total), _BLOCK):
            total[start : start + _BLOCK] = self._decode_block(summed[:, start : start + _BLOCK])
        return total

    def _decode_block(self, summed: Integers) -> Floats:
        limbs = _carry(summed.copy())
        # Negate negative numbers first: in floats, their leading ones would swamp the rest.
        sign = np.where(limbs[-1] >> 31, -1, 1)
        units = 2.0 ** (32 * np.arange(self.limbs) - 16 * self.limbs)
        total: Floats = sign * (units @ _carry(limbs * sign))
        return total


STANDARD = Ring(6)  # to 1e26, in steps of 1e-29: counts, and sums over standardised columns
WIDE = Ring(16)  # to 1e74, in steps of 1e-77: moments on the columns' own scale


def _carry(limbs: Integers) -> Integers:
    for index in range(len(limbs) - 1):
        limbs[index + 1] += limbs[index] >> 32
    limbs &= 0xFFFFFFFF
    return limbs
