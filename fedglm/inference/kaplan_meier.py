"""Kaplan-Meier estimates and the log-rank test, from counts in intervals of time.

Every time counts as the end of its interval, where events come before censoring.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.protos.result_pb2 import SurvivalGroup, SurvivalResult

_Z = NormalDist().inv_cdf(0.975)


class Step(NamedTuple):
    """An interval, which ends at `time`. The band is Greenwood's on the log scale, as in R."""

    time: float
    at_risk: int
    events: int
    censored: int
    survival: float
    std_error: float | None
    ci_low: float | None
    ci_high: float | None


class SurvivalCurve(NamedTuple):
    group: str
    n: int
    events: int  # up to the last time
    remaining: int  # still at risk after it
    median: float | None  # None if the curve does not fall to a half
    median_ci_low: float | None
    median_ci_high: float | None
    steps: list[Step]


class LogRank(NamedTuple):
    statistic: float  # chi-squared
    df: int
    p_value: float


def curves(result: SurvivalResult) -> list[SurvivalCurve]:
    return [_curve(each, result.times) for each in result.groups if _at_risk(each)[0]]


def log_rank(result: SurvivalResult) -> LogRank | None:
    from scipy.special import chdtrc

    at_risk = np.array([_at_risk(each) for each in result.groups])
    events = np.array([list(each.events) for each in result.groups])
    everyone, failed = at_risk.sum(axis=0), events.sum(axis=0)
    shares = at_risk / everyone
    spreads = failed * (everyone - failed) / np.maximum(everyone - 1, 1)
    surplus = (events - shares * failed).sum(axis=1)
    covariance = np.diag(shares @ spreads) - (shares * spreads) @ shares.T
    df = int(np.count_nonzero(shares @ spreads)) - 1
    if df < 1:
        return None
    statistic = float(surplus @ np.linalg.pinv(covariance, 1e-12, hermitian=True) @ surplus)
    return LogRank(statistic, df, float(chdtrc(df, statistic)))


def _at_risk(group: SurvivalGroup) -> Floats:
    leaving = np.add(list(group.events), list(group.censored), dtype=float)
    return np.asarray(group.later + leaving[::-1].cumsum()[::-1])


def _curve(group: SurvivalGroup, times: Sequence[float]) -> SurvivalCurve:
    steps, survival, variance = [], 1.0, 0.0
    risks = map(int, _at_risk(group))
    for row in zip(times, risks, group.events, group.censored, strict=True):
        if not (at_risk := row[1]):
            break
        survivors = at_risk - row[2]
        survival *= survivors / at_risk
        if not survivors:
            steps.append(Step(*row, 0.0, None, None, None))
            break
        variance += 1 / survivors - 1 / at_risk
        error = variance**0.5
        low, high = (survival * float(np.exp(side * _Z * error)) for side in (-1, 1))
        steps.append(Step(*row, survival, survival * error, low, min(high, 1.0)))
    median, earliest, latest = (_halved(steps, name) for name in ("survival", "ci_low", "ci_high"))
    size, events = steps[0].at_risk, sum(group.events)
    return SurvivalCurve(group.name, size, events, group.later, median, earliest, latest, steps)


def _halved(steps: Sequence[Step], line: str) -> float | None:
    heights = ((step.time, getattr(step, line)) for step in steps)
    return next((t for t, height in heights if height is not None and height <= 0.5 + 1e-12), None)
