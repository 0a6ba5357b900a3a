"""The groups of people that a site's columns can select, as columns of 0 and 1 for the rules."""

import itertools
from collections.abc import Mapping

import numpy as np

from fedglm.common.arrays import Flags, Floats
from fedglm.common.model.terms import label
from fedglm.protos.sealed_pb2 import Mark
from fedglm.site_agent.tasks.vertical.steps import LinkedDesign

Pair = tuple[float, float] | None
Column = tuple[int, Floats, Pair]  # its place among the site's words, its values, and which two
_USUAL_SHARE = 0.1  # of the rows. Only so common a value is likely to fill the rows that count


def two_values(values: Floats, min_group: int) -> Pair:
    """The two that a yes/no column has. Unless they are 0 and 1, each is common enough to name."""
    if np.all((values == 0) | (values == 1)):
        return 0.0, 1.0
    low, high = values.min(), values.max()
    counts = np.count_nonzero(values == low), np.count_nonzero(values == high)
    return (low, high) if sum(counts) == len(values) and min(counts) >= min_group else None


def selects_by_zero(values: Floats) -> bool:
    """Whether a product's factor picks out a group. A measurement that is 0 by chance does not."""
    zeros = values == 0
    return bool(zeros.sum() > _USUAL_SHARE * len(values) or np.all(zeros | (values == 1)))


def marks_of(
    linked: LinkedDesign, columns: Mapping[str, Column], min_group: int
) -> tuple[list[Mark], Flags]:
    """The marks, and the flags that go before the site's other columns."""
    rows, layout, columns = linked.rows, linked.layout, dict(columns)
    flagged: list[tuple[Mark, Flags]] = []
    marked: list[Mark] = []
    variables = [*linked.design.sides, *(c.variable for t in linked.design.terms for c in t)]
    for name, variable in {label(each): each for each in variables}.items():
        levels = layout.levels[name].names if name in rows.codes else []
        for code, level in enumerate(levels):
            mark = Mark(term=name, level=level, listed=bool(variable.levels or variable.cuts))
            spellings = f"{name}[T.{level}]", f"{name}[{level}]", *[name] * code
            if known := next((each for each in spellings if each in columns), None):
                mark.column = columns.pop(known)[0]
                marked.append(mark)
            elif code or len(levels) > 2:
                flagged.append((mark, rows.codes[name] == code))

    # The tests of pairs cover the cells of two factors.
    groups = {tuple(label(c.variable) for c in term if c.levels) for term in linked.design.terms}
    for group in sorted(group for group in groups if len(group) > 2):
        for cell in itertools.product(*(range(len(layout.levels[each].names)) for each in group)):
            within = [rows.codes[name] == code for name, code in zip(group, cell, strict=True)]
            flagged.append((Mark(kind=Mark.CELL, term=":".join(group)), np.all(within, axis=0)))

    marked += [Mark(column=place, term=name) for name, (place, _, two) in columns.items() if two]
    numbers = {name: values for name, (_, values, two) in columns.items() if not two}
    if rows.weights is not None:
        numbers[layout.model.weights] = rows.weights
    for name, values in numbers.items():
        distinct, counts = np.unique(values, return_counts=True)
        if min_group > 1 and counts.max(initial=0) > max(_USUAL_SHARE * len(values), 1):
            unusual = values != distinct[counts.argmax()]
            flagged.append((Mark(kind=Mark.UNUSUAL, term=name), unusual))

    for mark in marked:
        mark.column += len(flagged)
    for column, (mark, _) in enumerate(flagged):
        mark.column = column
    flags = np.array([flags for _, flags in flagged], bool).reshape(len(flagged), len(rows.lots))
    return [*marked, *(mark for mark, _ in flagged)], flags
