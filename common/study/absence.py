"""Linked sites whose tables list only cases, such as a registry of deaths."""

from collections.abc import Sequence

from fedglm.common.study.definition import Definition
from fedglm.protos.attempt_pb2 import HeldColumn


def case_lists(
    definition: Definition | None, columns: Sequence[HeldColumn], sites: Sequence[str]
) -> list[str]:
    """Those that offer a column which declares a value for the `absent`."""
    declared = ((each, definition and definition.column(each.name)) for each in columns)
    listing = (each for each, column in declared if column and column.absent is not None)
    return sorted({sites[holder] for each in listing for holder in each.holders})
