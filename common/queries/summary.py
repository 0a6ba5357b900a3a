"""How well given coefficients fit."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.horizontal.shard import Setup, Shard
from fedglm.common.model.design import Rows
from fedglm.common.model.families import Family
from fedglm.common.queries.chunk import (
    outcome,
    prior_weights,
)
from fedglm.common.queries.query import Query
from fedglm.common.releases import Release

_WIDEST_SCORE = 8.0  # keeps a few extreme rows from stretching the grid of scores


class FoldLoss(NamedTuple):
    loss: float = 0
    weight: float = 0


class Statistics(NamedTuple):
    loss: float = 0
    null_loss: float = 0
    aic_sum: float = 0  # the part of the AIC that is a sum over rows
    squared_error: float = 0  # this and the next two only for a binary outcome
    scores: float = 0
    squared_scores: float = 0
    incomplete: float = 0  # rows left out for a missing value
    rows_digest: float = 0


class HeldOut(Query[FoldLoss]):
    release, takes_parts = Release.HELD_OUT, True
    beta: Floats

    def blank(self, setup: Setup) -> FoldLoss:
        return FoldLoss()

    def over(self, shard: Shard) -> FoldLoss:
        of_rows = partial(_loss, shard.setup.family, shard.stored(self.beta))
        return FoldLoss(*shard.total(of_rows, self.part))


class Summary(Query[Statistics]):
    release = Release.SUMMARY
    beta: Floats
    null_intercept: float

    def blank(self, setup: Setup) -> Statistics:
        return Statistics()

    def over(self, shard: Shard) -> Statistics:
        model = shard.setup.family, shard.stored(self.beta), self.null_intercept
        sums = Statistics(*shard.total(partial(_statistics, *model)))
        return sums._replace(incomplete=shard.left_out, rows_digest=shard.digest)


def _loss(family: Family, coefficients: Floats, rows: Rows) -> Floats:
    loss = family.derivatives(outcome(rows), rows.predictor(coefficients))[0]
    return np.array(FoldLoss(float(prior_weights(rows) @ loss), prior_weights(rows).sum()))


def _statistics(family: Family, coefficients: Floats, null_intercept: float, rows: Rows) -> Floats:
    y, weights, eta = outcome(rows), prior_weights(rows), rows.predictor(coefficients)
    loss, slope, _ = family.derivatives(y, eta)
    null_eta = null_intercept + (np.zeros_like(eta) if rows.offset is None else rows.offset)
    null_loss = family.derivatives(y, null_eta)[0]
    aic_sum = family.aic_sum(y, eta, weights)
    sums = Statistics(float(weights @ loss), float(weights @ null_loss), aic_sum)
    if family.binary:
        scores = np.clip(eta, -_WIDEST_SCORE, _WIDEST_SCORE)
        sums = sums._replace(
            squared_error=float(weights @ (slope**2 + y * (1 - y))),
            scores=scores.sum(),
            squared_scores=float(scores @ scores),
        )
    return np.array(sums)
