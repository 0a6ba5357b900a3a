"""How well given coefficients fit."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import prior_weights
from fedglm.common.likelihoods.likelihood import NO_EXTRA, Likelihood, Parameters, Statistics
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class FoldLoss(NamedTuple):
    loss: float = 0
    weight: float = 0


class HeldOut(Query[FoldLoss]):
    release, takes_parts = Release.HELD_OUT, True
    beta: Floats

    def blank(self, setup: Setup) -> FoldLoss:
        return FoldLoss()

    def over(self, shard: Shard) -> FoldLoss:
        of_rows = partial(_loss, shard.setup.likelihood, shard.parameters(self.beta))
        return FoldLoss(*shard.total(of_rows, self.part))


class Summary(Query[Statistics]):
    release = Release.SUMMARY
    beta: Floats
    null_intercept: float
    extra: Floats = NO_EXTRA

    def blank(self, setup: Setup) -> Statistics:
        return Statistics()

    def over(self, shard: Shard) -> Statistics:
        model = shard.setup.likelihood, shard.parameters(self.beta, self.extra), self.null_intercept
        sums = Statistics(*shard.total(partial(_statistics, *model)))
        sums = sums._replace(at_edge=sums.at_edge > 0, null_at_edge=sums.null_at_edge > 0)
        return sums._replace(
            incomplete=shard.left_out, outside=shard.outside, rows_digest=shard.digest
        )


def _loss(likelihood: Likelihood, at: Parameters, rows: Rows) -> Floats:
    loss = likelihood.derivatives(rows, at, hessian=False).loss
    return np.array(FoldLoss(loss, prior_weights(rows).sum()))


def _statistics(
    likelihood: Likelihood, at: Parameters, null_intercept: float, rows: Rows
) -> Floats:
    return np.array(likelihood.statistics(rows, at, null_intercept))
