"""A site's rows in new chunks, for likelihoods whose terms span several rows."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from fedglm.common.arrays import Integers
from fedglm.common.model.design import Rows
from fedglm.common.tables.chunks import Chunks


def joined(chunks: Chunks[Rows]) -> Rows:
    return Rows(**_combined(list(chunks), lambda arrays: np.concatenate(arrays, axis=-1)))


def taken(rows: Rows, index: Integers) -> dict[str, Any]:
    """The fields of `Rows`, for the rows at `index`."""
    return _combined([rows], lambda arrays: arrays[0].take(index, axis=-1))


def _combined(pieces: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> dict[str, Any]:
    def field(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {name: combine([each[name] for each in values]) for name in values[0]}
        return None if values[0] is None else combine(values)

    return {f.name: field([getattr(piece, f.name) for piece in pieces]) for f in fields(Rows)}
