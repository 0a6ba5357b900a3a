"""What the two halves of a table of linked people must agree on. Every count here is a share."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedglm.common.arrays import Flags, Scalar, Words
from fedglm.common.model.terms import used_columns
from fedglm.common.protocol.rules import Rules
from fedglm.common.tabulation.quantile_search import QUARTILES
from fedglm.common.tabulation.table1 import TableEntry, marks_for
from fedglm.protos.model_pb2 import Model
from fedglm.protos.sealed_pb2 import Overlap

COMMON_VALUES = 2  # of a number. For each, one more line counts the people who lack it
MOST_LIMBS = 8  # enough for the spread of values that lie 1e36 times closer than their largest
WAYS = 4  # of the search for a quartile's rank
TRIED = len(QUARTILES) * (WAYS - 1)  # ranks of one group in each round of it
_CELLS = slice(0), slice(-1, None), slice(None)  # none, the totals, and every one


def lines_of(entry: TableEntry) -> int:
    return entry.lines + COMMON_VALUES * entry.is_number


def seats_of(columns: Iterable[tuple[int, int]]) -> list[int]:
    """Each line's owner, from each column's owner and number of lines. Line 0 counts everyone."""
    return [0, *(seat for seat, lines in columns for _ in range(lines))]


def words_a_row(entries: Sequence[TableEntry], groups: int, has_quartiles: bool) -> int:
    """About what a party holds at once."""
    of_number = 6 + 3 * (groups + 1) * has_quartiles
    return 3 * groups + sum(
        lines_of(each) // 8 + 1 + of_number * each.is_number for each in entries
    )


def copies_of(
    model: Model, entries: Sequence[TableEntry], held: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """The columns on which any sites that hold them must agree."""
    return {name: held[name] for name in [*used_columns(model), *(each.name for each in entries)]}


def with_everyone(by_group: Words, axis: int = -1) -> Words:
    return np.concatenate([by_group, by_group.sum(axis=axis, keepdims=True)], axis=axis)


def by_column(lines: NDArray[Scalar], entries: Sequence[TableEntry]) -> list[NDArray[Scalar]]:
    """Without the first line, which counts everyone."""
    return np.split(lines, np.cumsum([1, *map(lines_of, entries)])[:-1])[1:]


def above_marks(counts: Words, rules: Rules, rows: int, subtracts: bool) -> Words:
    """Each count less each mark, which only one party `subtracts`."""
    marks = np.minimum(marks_for(rules), rows + 1).astype(np.uint64)
    return counts[..., None] - marks * subtracts


def rounds_for(rows: int) -> int:
    return (rows.bit_length() + 1) // 2


def surplus(reached: Words, sizes: Words) -> Words:
    """Four times how far the members up to each rank that is tried pass their quartile."""
    quarters = np.repeat((4 * np.array(QUARTILES)).astype(np.uint64), WAYS - 1)
    return np.asarray(4 * reached - sizes.reshape(-1, 1) * quarters)


def limb_bits(rows: int) -> int:
    """A number with a mean square of at most 1 is summed in limbs, each with so many bits."""
    return 61 - rows.bit_length()


def overlap_tests(overlap: Overlap, sums: Words) -> Words:
    """Counts that must not be small: a row for the cohort, and then one for each shared column.

    `sums` are by line, and by each group of this job, each of the earlier one, and each pair.
    """
    groups = (sums.shape[1] + 1) // (overlap.groups + 1) - 1
    now, then, both = np.split(sums, [groups, groups + overlap.groups], axis=1)
    both = with_everyone(with_everyone(both.reshape(len(sums), groups, -1)), 1)
    now, then = with_everyone(now), with_everyone(then)
    only_one = now[:, :, None] + then[:, None] - 2 * both
    # Within one cohort, everyone less a group is just the other cells, which a table hides itself.
    pairs = np.equal.outer(_is_everyone(groups), _is_everyone(overlap.groups)) | (not overlap.alike)
    tests, start = [only_one[0, pairs]], 1
    for column in overlap.columns:
        own, start = slice(start, start + column.lines), start + column.lines
        small = now[own, _CELLS[column.now]], then[own, _CELLS[column.then]]
        tests.append(np.concatenate([only_one[own, pairs], *small], axis=None))
    return np.array([np.pad(each, (0, max(map(len, tests)) - len(each))) for each in tests])


def _is_everyone(groups: int) -> Flags:
    return np.append(np.full(groups, groups == 1), True)
