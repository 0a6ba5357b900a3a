"""Array types, the packed form in which symmetric matrices travel, and a product in place."""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Words = NDArray[np.uint64]
Flags = NDArray[np.bool_]
Scalar = TypeVar("Scalar", bound=np.generic)
_CELLS_IN_CACHE = 1 << 16


def pack(symmetric: NDArray[Scalar]) -> NDArray[Scalar]:
    """The lower triangle, row by row."""
    lower: Flags = np.tri(len(symmetric), dtype=bool)
    return symmetric[lower]


def unpack(triangle: Floats) -> Floats:
    size = math.isqrt(2 * len(triangle))
    lower = np.tri(size, dtype=bool)
    symmetric = np.empty((size, size))
    symmetric[lower] = triangle
    symmetric.T[lower] = triangle
    return symmetric


def packed_size(size: int) -> int:
    return size * (size + 1) // 2


def mix_in_place(mix: Floats, columns: Floats) -> Floats:
    """mix @ columns, written over `columns`, since new memory costs more than the product."""
    mixed, step = columns[: len(mix)], max(_CELLS_IN_CACHE // max(len(columns), 1), 512)
    for start in range(0, columns.shape[1], step):
        mixed[:, start : start + step] = mix @ columns[:, start : start + step]
    return mixed
