"""Words for each linked row, whose sums over the kept rows are digests of those rows."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from fedglm.common.arrays import Integers, Words
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.crypto.signing import derive, sha256
from fedglm.common.names import level_text
from fedglm.common.tables.records import Records


def of_column(records: Records, name: str, group_key: bytes) -> Words:
    """Of its values, and of their labels. Under the group key, two sites' digests are equal if
    their values agree, and tell nothing more."""
    column, coding = records.cells(name), records.codings.get(name)
    labels = coding.labels if coding else {}
    if column.dtype == pl.Boolean or column.dtype.is_numeric():
        values = (column.cast(pl.Float64).fill_null(0).to_numpy() + 0.0).view(np.uint64)
    else:
        values = _hashed_text(column, {})
    labelled = labels or column.dtype == pl.Boolean
    forms = np.stack([values, _hashed_text(column, labels) if labelled else values])
    # By halves, since a product modulo 2^64 would lose a change in the highest bits.
    low, high, pad = RandomStream(derive(group_key, f"digest of {name}")).words(3, len(column))
    digests: Words = low * (forms & 0xFFFFFFFF) + high * (forms >> 32) + pad
    return digests


def of_rows(positions: Integers, secret: int) -> Words:
    """Equal sums mean the same rows of this site's table."""
    stream = RandomStream(derive(secret.to_bytes(32), "linked rows"))
    return stream.words(int(positions.max()) + 2)[None, positions]


def _hashed_text(column: pl.Series, labels: Mapping[str, str]) -> Words:
    distinct = column.drop_nulls().unique()
    texts = (labels.get(text, text).lower() for text in map(level_text, distinct))
    hashes = pl.Series(
        [int.from_bytes(sha256(text.encode())[:8]) for text in texts], dtype=pl.UInt64
    )
    return column.replace_strict(distinct, hashes, default=0, return_dtype=pl.UInt64).to_numpy()
