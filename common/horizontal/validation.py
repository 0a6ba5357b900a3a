"""Calibration and the AUC of a binary fit, from sums over bins of its scores."""

import math
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.fitting.validation import (
    AUC_TOLERANCE,
    MOST_BINS,
    bin_starts,
    binned_auc,
    from_bins,
    tie_error,
)
from fedglm.common.horizontal.pool import Pool
from fedglm.common.protocol.rules import Rules
from fedglm.common.queries.catalogue import RankSum, ScoreBins, ScoreCounts
from fedglm.common.queries.risks import ScoreGrid
from fedglm.common.totals import Statistics
from fedglm.protos.result_pb2 import Validation

_TIED = 1e-10  # a variance of the risks in a bin, over their mean square, that is only rounding
_CLOSE = 0.05  # share of a grid's width by which its edges may be off
_CROWDED = 8  # times a cell's fair share of the people, at which the AUC would suffer


class Counted(NamedTuple):
    grid: ScoreGrid
    people: Floats  # in each cell, with a row for each site if the rules apply to each

    def bins(self, pool: Pool) -> ScoreBins:
        return ScoreBins(self.grid, bin_starts(self.people, pool.rules.min_group))


def grid_for(beta: Floats, mean: float, mean_square: float, rows: int, rules: Rules) -> ScoreGrid:
    """Its cells are about equally full if the scores are about normal."""
    spread = math.sqrt(max(mean_square - mean**2, 1e-12))
    shares = np.linspace(-1, 1, min(max(rows // 5, 4), MOST_BINS) + 1)[1:-1]
    # By up to a cell, in a way that hangs on digits which no analyst gets. Edges that could be
    # worked out could be moved across a chosen person, by a penalty.
    shift = (math.frexp(spread)[0] * 2**40 % 1 - 0.5) * 4 / (len(shares) + 1) * rules.round_results
    return ScoreGrid(beta, mean + spread * (np.arctanh(shares) + shift) / 0.85)


async def count_scores(
    pool: Pool, beta: Floats, sums: Statistics, rows: int, foreseen: Counted | None = None
) -> Counted:
    """Counts on a foreseen grid serve, unless extreme scores stretched it."""
    grid = grid_for(beta, sums.scores / rows, sums.squared_scores / rows, rows, pool.rules)
    if foreseen and np.abs(foreseen.grid.edges - grid.edges).max() < _CLOSE * np.ptp(grid.edges):
        grid, people = foreseen
    else:
        people = await _count(pool, grid)
    sizes = people.sum(axis=0)
    if sizes.max() > _CROWDED * rows / grid.cells:
        grid = _evened(grid, sizes)
        people = await _count(pool, grid)
    return Counted(grid, people)


async def _count(pool: Pool, grid: ScoreGrid) -> Floats:
    (counts,) = await pool.ask(ScoreCounts(grid))
    return counts.people.reshape(-1, grid.cells)


def _evened(grid: ScoreGrid, sizes: Floats) -> ScoreGrid:
    """Splits the cells in which skewed scores crowd. The two outer cells count as a grid wide."""
    edges, width = grid.edges, np.ptp(grid.edges)
    below = np.append(0, np.cumsum(sizes))
    shares = np.linspace(0, below[-1], grid.cells + 1)[1:-1]
    bounds = [edges[0] - width, *edges, edges[-1] + width]
    return ScoreGrid(grid.beta, np.interp(shares, below, bounds))


async def validate(pool: Pool, counted: Counted, brier: float) -> Validation:
    grid, people = counted
    (bins,) = await pool.ask(counted.bins(pool))
    tied = bins.predicted**2 >= (1 - _TIED) * bins.weight * bins.predicted_squares
    auc = binned_auc(bins.weight, bins.events, tied)
    if auc is None and not pool.pooled and not pool.layout.model.weights:
        auc = await _auc_from_ranks(pool, grid, people.sum(axis=0), float(bins.events.sum()))
    return from_bins(bins.weight, bins.events, bins.predicted, auc, brier)


async def _auc_from_ranks(
    pool: Pool, grid: ScoreGrid, people: Floats, events: float
) -> float | None:
    """Bins that hold enough people of each site are wide. Mann and Whitney's statistic needs only
    the sum of the events' ranks, and those can come from bins of all sites' people together.
    """
    starts = bin_starts(people[None], pool.rules.min_group)
    sizes = np.add.reduceat(people, starts)
    pairs = events * (people.sum() - events)
    if tie_error(sizes**2 // 4, pairs) > AUC_TOLERANCE:  # as if half of each bin were events
        return None
    ranks = np.repeat(np.cumsum(sizes) - sizes / 2, np.diff([*starts, grid.cells]))
    (total,) = await pool.ask(RankSum(grid, ranks))
    return float((total.ranks - events**2 / 2) / pairs)
