"""People and events by predicted risk, for the AUC and for calibration."""

from functools import partial
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.validation import MOST_BINS
from fedglm.common.likelihoods.chunk import (
    outcome,
    prior_weights,
)
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.queries.query import Query
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class ScoreGrid(msgspec.Struct):
    """Cells of the linear predictor, about equally full if it is about normal."""

    beta: Floats
    centre: float
    spread: float
    cells: Annotated[int, msgspec.Meta(gt=0, le=MOST_BINS)]


class People(NamedTuple):
    people: Floats  # in each cell. Where the rules apply to each site, one site after another


class Bins(NamedTuple):
    weight: Floats
    events: Floats
    predicted: Floats
    predicted_squares: Floats  # which show whether everyone in a bin has the same risk


class Ranks(NamedTuple):
    ranks: float = 0


class ScoreCounts(Query[People]):
    """Outcomes play no part, so the edges of the bins cannot depend on them."""

    release = Release.SCORE_COUNTS
    grid: ScoreGrid

    def blank(self, setup: Setup) -> People:
        return People(np.zeros(self.grid.cells * (1 if setup.pooled else len(setup.sites))))

    def over(self, shard: Shard) -> People:
        people, setup = _cells(shard, self.grid)[0], shard.setup
        own = [True] if setup.pooled else [site == shard.site for site in setup.sites]
        return People(np.outer(own, people).ravel())


class ScoreBins(Query[Bins]):
    release = Release.SCORE_BINS
    grid: ScoreGrid
    starts: list[int]  # the first cell of each bin

    def blank(self, setup: Setup) -> Bins:
        return Bins(*np.zeros((4, len(self.starts))))

    def over(self, shard: Shard) -> Bins:
        if self.starts[:1] != [0] or np.any(np.diff([*self.starts, self.grid.cells]) <= 0):
            raise FedglmError("protocol", "It was sent bins that do not cover the scores.")
        people, *sums = np.add.reduceat(_cells(shard, self.grid), self.starts, axis=1)
        if not shard.setup.pooled and shard.setup.rules.is_small(people).any():
            raise FedglmError("policy", "It was asked for a score bin that holds too few people.")
        return Bins(*sums)


class RankSum(Query[Ranks]):
    """One number: the sum of the ranks of all who had the event."""

    release = Release.RANK_SUM
    grid: ScoreGrid
    ranks: Floats  # of each cell, among all sites' people

    def blank(self, setup: Setup) -> Ranks:
        return Ranks()

    def over(self, shard: Shard) -> Ranks:
        if len(self.ranks) != self.grid.cells or not np.all(np.diff(self.ranks) >= 0):
            raise FedglmError("protocol", "It was sent ranks that do not fit the scores.")
        _, _, events, *_ = _cells(shard, self.grid)
        return Ranks(float(events @ self.ranks))


def _cells(shard: Shard, grid: ScoreGrid) -> Floats:
    """For each cell: people, their weight, their events, and their risks and squared risks."""
    key = grid.beta.tobytes(), grid.centre, grid.spread, grid.cells
    if key not in shard.remembered:
        of_rows = partial(_cells_of, shard.setup.family, shard.stored(grid.beta), grid)
        shard.remembered[key] = shard.total(of_rows)
    return shard.remembered[key]


def _cells_of(family: Family, coefficients: Floats, grid: ScoreGrid, rows: Rows) -> Floats:
    weights, eta = prior_weights(rows), rows.predictor(coefficients)
    quantile = (1 + np.tanh(0.85 * (eta - grid.centre) / grid.spread)) / 2  # nearly the normal's
    cell = np.minimum(quantile * grid.cells, grid.cells - 1).astype(np.int64)
    risk = family.mean(eta)
    values = (None, weights, weights * outcome(rows), weights * risk, weights * risk**2)
    return np.array([np.bincount(cell, each, grid.cells) for each in values], np.float64)
