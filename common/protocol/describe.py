"""What the two halves of `describe` must agree on."""

from collections.abc import Sequence

from fedglm.protos.attempt_pb2 import HeldColumn

# The counts that a site gives for each column, before those of its levels.
PRESENT, MISSING, DIFFERING, UP_TO_MINIMUM, HAS_VALUES, SMALL_GROUP = range(6)
COUNTS = 6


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
