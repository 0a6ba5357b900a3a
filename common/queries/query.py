"""What every query has in common, and the form in which its answer travels."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import numpy as np

from fedglm.common.arrays import Floats, pack, packed_size, unpack
from fedglm.common.queries.shard import ALL, Setup, Shard
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset

# A named tuple of numbers, vectors and symmetric matrices. The sites' answers are added up.
Answer = TypeVar("Answer", bound=tuple[Any, ...])


class Query(msgspec.Struct, Generic[Answer], tag=True, kw_only=True):
    """Coefficients, gradients and matrices are those of the standardised columns."""

    release: ClassVar[Release]
    takes_parts: ClassVar[bool] = False  # whether it may be asked of a fold or the subsample

    part: Subset = ALL

    def blank(self, setup: Setup) -> Answer:
        """An answer of the right shape."""
        raise NotImplementedError

    def over(self, shard: Shard) -> Answer:
        raise NotImplementedError


def square(size: int) -> Floats:
    """The shape of a matrix, without its memory."""
    return np.broadcast_to(0.0, (size, size))


def flatten(answer: tuple[Any, ...]) -> Floats:
    return np.concatenate(
        [pack(f) if np.ndim(f) == 2 else np.ravel(f) for f in answer], dtype=float
    )


def flat_size(blank: tuple[Any, ...]) -> int:
    return sum(map(_size, blank))


def unflatten(blank: Answer, values: Floats) -> Answer:
    pieces = np.split(values, np.cumsum([_size(field) for field in blank])[:-1])
    readers = (lambda piece: float(piece[0]), np.asarray, unpack)  # by number of dimensions
    named_tuple: Callable[..., Answer] = type(blank)
    return named_tuple(
        *(readers[np.ndim(f)](piece) for f, piece in zip(blank, pieces, strict=True))
    )


def _size(field: Any) -> int:
    return packed_size(len(field)) if np.ndim(field) == 2 else int(np.size(field))
