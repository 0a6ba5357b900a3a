"""The census in clusters, since a cluster may be one person with many rows."""

import math
from functools import partial

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.model.design import Rows
from fedglm.common.protocol.census import Census
from fedglm.common.queries.clusters import clusters_of, distinct
from fedglm.common.tables.chunks import Chunks
from fedglm.protos.attempt_pb2 import Subset

_GLANCE = 4096  # rows that settle most counts


def count_clusters(rows: Chunks[Rows], census: Census, subset: Subset) -> tuple[int, list[int]]:
    """The number of clusters, and how many have a row in each cell or differ in each column."""
    chosen, cap = rows.map(partial(Rows.only, subset=subset)), census.cap
    ids, sampled, values = zip(*chosen.map(partial(_one_row_each, 2 * cap + 1)), strict=True)
    # A value that all but a few clusters have throughout is the commonest in one row of each.
    firsts = np.unique(np.concatenate(sampled), return_index=True)[1]
    usual = [_commonest(column) for column in np.hstack(values)[:, firsts]]
    members = zip(*chosen.map(partial(_members, census, usual)), strict=True)
    sizes = [len(np.unique(np.concatenate(parts))) for parts in members]
    return len(distinct(np.concatenate(ids))), sizes


def _columns(rows: Rows) -> list[Floats]:
    return [*rows.x[1:], *(s for s in (rows.y, rows.offset, rows.weights) if s is not None)]


def _one_row_each(most: int, rows: Rows) -> tuple[Words, Words, Floats]:
    """The chunk's clusters, the first `most` of them, and one row of each of those."""
    ids, firsts = np.unique(clusters_of(rows), return_index=True)
    return ids, ids[:most], np.array([column[firsts[:most]] for column in _columns(rows)])


def _commonest(values: Floats) -> float:
    found, times = np.unique(values, return_counts=True)
    return float(found[times.argmax()]) if len(found) else 0.0


def _members(census: Census, usual: list[float], rows: Rows) -> list[Words]:
    """For each cell and then each column, its clusters, up to the census's cap."""
    ids, cap = clusters_of(rows), census.cap
    members: list[Words] = []

    def some(own: Words) -> Words:
        glance = np.unique(own[:_GLANCE])
        return glance[:cap] if len(glance) >= cap else np.unique(own)[:cap]

    for group, shape in census.groups.items():
        cells = np.ravel_multi_index([rows.codes[name] for name in group], shape)
        ends = np.cumsum(np.bincount(cells, minlength=math.prod(shape)))
        members += map(some, np.split(ids[np.argsort(cells, kind="stable")], ends[:-1]))
    for column, value in zip(_columns(rows), usual, strict=True):
        glance = some(ids[:_GLANCE][column[:_GLANCE] != value])
        members.append(glance if len(glance) == cap else some(ids[column != value]))
    return members
