"""The form in which queries and their answers travel."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError, Message

from fedglm.common.arrays import Floats, pack, packed_size, unpack
from fedglm.common.errors import FedglmError
from fedglm.common.queries import catalogue
from fedglm.common.queries.catalogue import Answer, Query

# A site decodes only the catalogue's own queries, so that file is the closed list.
_QUERIES = [each for each in vars(catalogue).values() if hasattr(each, "release")]
_KNOWN: Any = functools.reduce(operator.or_, _QUERIES)


def encode(queries: Sequence[Query[Any]]) -> bytes:
    def as_bytes(value: Any) -> Any:
        if isinstance(value, Message):
            return value.SerializeToString()
        return value.item() if np.isscalar(value) else value.astype("<f8").tobytes()  # type: ignore[union-attr]

    return msgspec.msgpack.encode(queries, enc_hook=as_bytes)


def decode(data: bytes) -> Sequence[Query[Any]]:
    def from_bytes(kind: Any, value: bytes) -> Any:
        is_message = hasattr(kind, "FromString")
        return kind.FromString(value) if is_message else np.frombuffer(value, "<f8")

    try:
        return msgspec.msgpack.decode(data, type=list[_KNOWN], dec_hook=from_bytes)
    except (msgspec.DecodeError, DecodeError):
        raise FedglmError("protocol", "It was sent a query that it does not know.") from None


def flatten(answer: tuple[Any, ...]) -> Floats:
    pieces = [pack(field) if np.ndim(field) == 2 else np.ravel(field) for field in answer]
    return np.concatenate(pieces, dtype=float)


def flat_size(blank: tuple[Any, ...]) -> int:
    return sum(map(_size, blank))


def unflatten(blank: Answer, values: Floats) -> Answer:
    pieces = np.split(values, np.cumsum([_size(field) for field in blank])[:-1])
    readers = (lambda piece: float(piece[0]), np.asarray, unpack)  # by number of dimensions
    named_tuple: Callable[..., Answer] = type(blank)
    fields = (readers[np.ndim(field)](piece) for field, piece in zip(blank, pieces, strict=True))
    return named_tuple(*fields)


def _size(field: Any) -> int:
    return packed_size(len(field)) if np.ndim(field) == 2 else int(np.size(field))
