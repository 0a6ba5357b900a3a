"""The sums that only a Cox model needs. Each is over a whole site, and names no event time."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.chunk import prior_weights
from fedglm.common.likelihoods.cox import Cox, Hazards
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class Times(NamedTuple):
    total: float = 0  # of the stop times of all rows, whether or not they end in an event
    squares: float = 0
    fractional_weights: float = 0  # 1 if any weight is not a whole number


class TimeSums(Query[Times]):
    release = Release.MOMENTS

    def blank(self, setup: Setup) -> Times:
        return Times()

    def over(self, shard: Shard) -> Times:
        _require_cox(shard)
        total, squares, fractional = shard.total(_time_sums)
        return Times(total, squares, fractional > 0)


class Trend(NamedTuple):
    """Derivatives in further coefficients, of each column times the standardised time."""

    gradient: Floats
    crossed: Floats  # with the model's own coefficients
    hessian: Floats


class HazardTrend(Query[Trend]):
    """For the score test of proportional hazards."""

    release = Release.HAZARD_TREND
    beta: Floats
    centre: float
    scale: float

    def blank(self, setup: Setup) -> Trend:
        return Trend(np.zeros(setup.columns), square(setup.columns), square(setup.columns))

    def over(self, shard: Shard) -> Trend:
        _require_cox(shard)
        sums = shard.total(partial(_trend, shard.stored(self.beta), self.centre, self.scale))
        return Trend(*map(shard.standardised, (sums[0], *np.split(sums[1:], 2))))


def _require_cox(shard: Shard) -> None:
    if not isinstance(shard.setup.likelihood, Cox):
        raise FedglmError("protocol", "It was asked about times, and the model has none.")


def _time_sums(rows: Rows) -> Floats:
    assert rows.time is not None
    return np.array([rows.time.sum(), rows.time @ rows.time, np.any(prior_weights(rows) % 1)])


def _trend(coefficients: Floats, centre: float, scale: float, rows: Rows) -> Floats:
    hazards = Hazards(rows, coefficients)
    time = (hazards.sets.times[hazards.sets.event_time] - centre) / scale
    late, early = (hazards.information(np.maximum(side, 0)) for side in (time, -time))
    return np.vstack([hazards.gradient(time), late - early, hazards.information(time**2)])
