"""The people whom a table of cases does not list."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from fedglm.common.arrays import Integers
from fedglm.common.tables.records import Records
from fedglm.site_agent.rows.reading import StudyTable


def absent_row(table: StudyTable, like: Records) -> Records:
    """It has each column's `absent` value, or else a gap. Its position in the table is -1."""
    declared = {column.name: table.declared(column.name) for column in like.frame}
    absent = {name: each.absent for name, each in declared.items() if each}
    cells = [pl.Series(each.name, [absent.get(each.name)]).cast(each.dtype) for each in like.frame]
    lots = np.zeros(1, np.uint16)
    return replace(like, frame=pl.DataFrame(cells), positions=np.array([-1]), lots=lots)


def with_absent(table: StudyTable, listed: Records, places: Integers, people: int) -> Records:
    """All the linked people, of whom this site has only those `listed`, at these `places`."""
    index = np.full(people, len(places))
    index[places] = np.arange(len(places))
    return joined([listed, absent_row(table, listed)]).take(index)


def joined(chunks: Sequence[Records]) -> Records:
    """Their rows, one after another. A chunk has gaps in any column that it lacks."""
    return Records(
        pl.concat((chunk.frame for chunk in chunks), how="diagonal"),
        np.concatenate([chunk.positions for chunk in chunks]),
        np.concatenate([chunk.lots for chunk in chunks]),
        codings=chunks[0].codings,
        kinds=chunks[0].kinds,
    )
