"""What the two halves of `describe` must agree on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.protos.attempt_pb2 import HeldColumn, Values


class ColumnCounts(NamedTuple):
    """Each field has one entry for each column, but `levels` for each level of each in turn."""

    present: Floats
    missing: Floats
    differing: Floats  # rows without the commonest value, up to the smallest group
    up_to_minimum: Floats  # present, up to the fewest rows of a fit
    has_values: Floats  # 1 or 0, so that the sum is a number of sites
    has_small_group: Floats  # likewise
    levels: Floats

    @classmethod
    def blank(cls, agreed: Sequence[Values]) -> "ColumnCounts":
        sizes = dict.fromkeys(cls._fields, len(agreed))
        sizes["levels"] = sum(len(each.levels) for each in agreed)
        return cls(**{name: np.zeros(size) for name, size in sizes.items()})

    def by_column(self, agreed: Sequence[Values]) -> list[Floats]:
        """The counts of each column's levels, as views into `levels`."""
        ends = np.cumsum([len(each.levels) for each in agreed], dtype=int)
        return np.split(self.levels, ends)[:-1]


def described(columns: Sequence[HeldColumn], vertical: bool) -> list[HeldColumn]:
    """Vertical sites hold the same people, so a column that two of them have is not pooled."""
    columns = [column for column in columns if not column.identifies]
    if not vertical:
        return list(columns)
    sites = sorted({site for column in columns for site in column.holders})
    return [
        HeldColumn(name=column.name, holders=[site])
        for site in sites
        for column in columns
        if site in column.holders
    ]
