"""Sums over clusters of rows. A cluster lies within one site, and its id never leaves it."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.likelihood import NO_EXTRA, Likelihood, Parameters
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class ClusterScores(NamedTuple):
    clusters: float
    matrix: Floats


class ClusterSandwich(Query[ClusterScores]):
    """The sum of each cluster's score times itself."""

    release = Release.CLUSTER_SANDWICH
    beta: Floats
    extra: Floats = NO_EXTRA

    def blank(self, setup: Setup) -> ClusterScores:
        return ClusterScores(0, square(setup.columns))

    def over(self, shard: Shard) -> ClusterScores:
        """Clusters may span chunks. If their scores outgrow the memory, they take turns."""
        if not shard.setup.layout.model.HasField("cluster"):
            raise FedglmError("protocol", "It was asked about clusters, and the model has none.")
        at = shard.parameters(self.beta, self.extra)
        ids = distinct(np.concatenate(list(shard.rows.map(_own_clusters))))
        matrix = np.zeros((len(at.coefficients),) * 2)
        for turn in np.array_split(ids, max(math.ceil(len(ids) / shard.rows_that_fit), 1)):
            if not len(turn):
                continue
            totals = np.zeros((len(turn), len(matrix)))
            of_rows = partial(_cluster_scores, shard.setup.likelihood, at, turn[0], turn[-1])
            for own, scores in shard.each(of_rows):
                totals[np.searchsorted(turn, own)] += scores.T
            matrix += totals.T @ totals
        return ClusterScores(len(ids), shard.standardised(matrix))


def clusters_of(rows: Rows) -> Words:
    assert rows.clusters is not None
    return rows.clusters


def distinct(ids: Words) -> Words:
    """In order. Sorting is several times quicker than the hashing that `np.unique` would choose."""
    ordered = np.sort(ids)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _own_clusters(rows: Rows) -> Words:
    return distinct(clusters_of(rows))


def _cluster_scores(
    likelihood: Likelihood, at: Parameters, first: int, last: int, rows: Rows
) -> tuple[Words, Floats]:
    """This chunk's clusters with ids from `first` to `last`, and a column of scores for each."""
    ids, index = np.unique(clusters_of(rows), return_inverse=True)
    sums = [np.bincount(index, row, len(ids)) for row in likelihood.scores(rows, at)]
    wanted = slice(np.searchsorted(ids, first), np.searchsorted(ids, last, side="right"))
    return ids[wanted], np.array(sums, np.float64)[:, wanted]
