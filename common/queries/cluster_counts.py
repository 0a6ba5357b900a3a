"""The census in clusters, since a cluster may be one person with many rows."""

import math
from functools import partial

import numpy as np
import polars as pl

from fedglm.common.arrays import Floats, Integers, Words
from fedglm.common.model.design import Rows
from fedglm.common.protocol.census import Census
from fedglm.common.queries.clusters import clusters_of, distinct
from fedglm.common.tables.chunks import Chunks
from fedglm.protos.attempt_pb2 import Subset

_GLANCE = 1024  # rows that settle most counts


def count_clusters(rows: Chunks[Rows], census: Census, subset: Subset) -> tuple[int, list[int]]:
    """The number of clusters, and how many have a row in each cell or differ in each column."""
    most = 2 * census.cap + 1
    ids, sampled, values = zip(*rows.map(partial(_one_row_each, subset, most)), strict=True)
    # A value that all but a few clusters have throughout is the commonest in one row of each.
    firsts = np.unique(np.concatenate(sampled), return_index=True)[1]
    usual = [_commonest(column) for column in np.hstack(values)[:, firsts]]
    members = zip(*rows.map(partial(_members, census, subset, usual)), strict=True)
    sizes = [len(distinct(np.concatenate(parts))) for parts in members]
    return len(distinct(np.concatenate(ids))), sizes


def _columns(rows: Rows) -> list[Floats]:
    return [*rows.x[1:], *rows.measures]


def _chosen(rows: Rows, subset: Subset) -> Integers:
    flags = rows.within(subset)
    return np.arange(len(rows.lots)) if flags is None else np.flatnonzero(flags)


def _one_row_each(subset: Subset, most: int, rows: Rows) -> tuple[Words, Words, Floats]:
    """The chunk's clusters, the first `most` of them, and one row of each of those."""
    ids, chosen = clusters_of(rows), _chosen(rows, subset)
    firsts = chosen[pl.Series(ids[chosen]).arg_unique().to_numpy()]
    values = np.array([column[firsts[:most]] for column in _columns(rows)])
    return ids[firsts], ids[firsts[:most]], values


def _commonest(values: Floats) -> float:
    found, times = np.unique(values, return_counts=True)
    return float(found[times.argmax()]) if len(found) else 0.0


def _members(census: Census, subset: Subset, usual: list[float], rows: Rows) -> list[Words]:
    """For each cell and then each column, its clusters, up to the census's cap."""
    chosen = _chosen(rows, subset)
    ids, glance = clusters_of(rows), chosen[:_GLANCE]
    members: list[Words] = []

    def some(index: Integers) -> Words:
        found = distinct(ids[index[:_GLANCE]])
        return (found if len(found) >= census.cap else distinct(ids[index]))[: census.cap]

    for group, shape in census.groups.items():
        cells = np.ravel_multi_index([rows.codes[name][chosen] for name in group], shape)
        ends = np.cumsum(np.bincount(cells, minlength=math.prod(shape)))
        members += map(some, np.split(chosen[np.argsort(cells, kind="stable")], ends[:-1]))
    for column, value in zip(_columns(rows), usual, strict=True):
        found = some(glance[column[glance] != value])
        members.append(found if len(found) == census.cap else some(chosen[column[chosen] != value]))
    return members
