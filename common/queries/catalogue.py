"""Every query that a site answers: what it is given, when it is refused, and what it adds up.

Coefficients, gradients and matrices are those of the standardised columns.
"""

from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

import msgspec
import numpy as np

from fedglm.common import totals
from fedglm.common.arrays import Floats
from fedglm.common.disclosure.flow import STEPS, allowed
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods import adjusted, cox, variance_ratio
from fedglm.common.likelihoods.likelihood import NO_EXTRA
from fedglm.common.queries import clustered, risks, row_sums
from fedglm.common.queries.shard import ALL, Setup, Shard
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset

Answer = TypeVar("Answer", bound=tuple[Any, ...])
Ratio = Annotated[float, msgspec.Meta(ge=0)]  # of the intercepts' variance to the residuals'


class Query(msgspec.Struct, Generic[Answer], tag=True, kw_only=True):
    release: ClassVar[Release]
    answer: ClassVar[Any]
    takes_parts: ClassVar[bool] = False  # whether it may be asked of a fold or the subsample
    part: Subset = ALL

    def length(self, setup: Setup) -> int:
        """The length of each vector in the answer, and of each side of a matrix."""
        return setup.columns

    def blank(self, setup: Setup) -> Answer:
        """An answer of zeros, which take no memory."""
        shapes = ([self.length(setup)] * np.ndim(field) for field in self.answer())
        return cast(Answer, self.answer(*(np.broadcast_to(0.0, shape) for shape in shapes)))

    def over(self, shard: Shard) -> Answer:
        raise NotImplementedError


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise FedglmError("protocol", f"It was {otherwise}.")


class ColumnSums(Query[totals.Totals]):
    release, answer, takes_parts = Release.MOMENTS, totals.Totals, True

    def over(self, shard: Shard) -> totals.Totals:
        return shard.unshifted(shard.total(row_sums.column_sums, part=self.part))


class CrossProducts(Query[totals.Products]):
    release, answer, takes_parts = Release.CROSS_PRODUCTS, totals.Products, True

    def over(self, shard: Shard) -> totals.Products:
        return shard.standardised(row_sums.products, part=self.part)


class RefinedProducts(CrossProducts):
    """The same sums after a change of columns. They say nothing new, so they cost no allowance."""

    release, takes_parts = Release.REFINED, False


class Gradient(Query[totals.Derivatives]):
    release, answer, takes_parts = Release.GRADIENT, totals.Derivatives, True
    beta: Floats
    extra: Floats = NO_EXTRA

    def length(self, setup: Setup) -> int:
        return setup.columns + len(self.extra)

    def blank(self, setup: Setup) -> totals.Derivatives:
        zeros = super().blank(setup)
        return zeros if self.release == Release.HESSIAN else zeros._replace(hessian=totals.MATRIX)

    def over(self, shard: Shard) -> totals.Derivatives:
        # Most rows lie outside a fold, so weighting by 0 or 1 is quicker than copying them.
        fold, part = (self.part, ALL) if self.part.kind == Subset.FOLD else (ALL, self.part)
        at, hessian = shard.parameters(self.beta, self.extra), self.release == Release.HESSIAN
        model = shard.setup.likelihood
        return shard.standardised(row_sums.derivatives, model, at, fold, hessian, part=part)


class Hessian(Gradient):
    release = Release.HESSIAN


class GradientWithout(Gradient):
    site: str = ""  # the one whose rows do not count

    def over(self, shard: Shard) -> totals.Derivatives:
        return self.blank(shard.setup) if self.site == shard.site else super().over(shard)


class FirthGradient(Query[totals.Derivatives]):
    release, answer = Release.FIRTH_GRADIENT, totals.Derivatives
    beta: Floats
    anchor: Floats  # the coefficients at which the leverages are taken
    root: Floats  # R, row by row, where R'R is the inverse of the pooled Hessian at the anchor

    def blank(self, setup: Setup) -> totals.Derivatives:
        return super().blank(setup)._replace(hessian=totals.MATRIX)

    def over(self, shard: Shard) -> totals.Derivatives:
        _require(shard.setup.layout.model.firth, "sent leverages that do not fit the model")
        leverages = shard.stored(self.anchor), shard.stored_rows(self.root)
        at = shard.parameters(self.beta)
        return shard.standardised(adjusted.firth, shard.setup.likelihood, at, *leverages)


class BarrierHessian(Query[totals.Derivatives]):
    release, answer = Release.HESSIAN, totals.Derivatives
    beta: Floats
    shift: float  # of the outcomes inwards, which keeps every mean off the edge of its range
    final: bool = False  # the information for standard errors, in which the barrier has no part

    def over(self, shard: Shard) -> totals.Derivatives:
        family, beta = shard.setup.family, shard.stored(self.beta)
        _require(family.has_barrier and self.shift > 0, "sent a barrier that the model lacks")
        sums = shard.standardised(adjusted.barrier, family, beta, self.shift, self.final)
        if sums.loss >= adjusted.OUTSIDE:  # some mean is impossible, and how many is not told
            return self.blank(shard.setup)._replace(loss=adjusted.OUTSIDE)
        return sums


class RowSandwich(Query[totals.Products]):
    release, answer = Release.SANDWICH, totals.Products
    beta: Floats
    extra: Floats = NO_EXTRA

    def over(self, shard: Shard) -> totals.Products:
        at = shard.parameters(self.beta, self.extra)
        return shard.standardised(row_sums.squared_scores, shard.setup.likelihood, at)


class ClusterSandwich(Query[totals.ClusterScores]):
    release, answer = Release.CLUSTER_SANDWICH, totals.ClusterScores
    beta: Floats
    extra: Floats = NO_EXTRA

    def over(self, shard: Shard) -> totals.ClusterScores:
        _require(shard.setup.layout.model.HasField("cluster"), "asked about clusters it lacks")
        return clustered.squared_scores(shard, shard.parameters(self.beta, self.extra))


class TimeSums(Query[totals.Times]):
    release, answer = Release.MOMENTS, totals.Times

    def over(self, shard: Shard) -> totals.Times:
        _require(isinstance(shard.setup.likelihood, cox.Cox), "asked about times that it lacks")
        total, squares, fractional = shard.total(cox.time_sums)
        return totals.Times(total, squares, fractional > 0)


class HazardTrend(Query[totals.Trend]):
    release, answer = Release.HAZARD_TREND, totals.Trend
    beta: Floats
    centre: float  # of the time, and its scale
    scale: float

    def over(self, shard: Shard) -> totals.Trend:
        _require(isinstance(shard.setup.likelihood, cox.Cox), "asked about times that it lacks")
        return shard.standardised(cox.trend, shard.stored(self.beta), self.centre, self.scale)


class NormalEquations(Query[totals.Normal]):
    release, answer = Release.HESSIAN, totals.Normal
    beta: Floats
    ratio: Ratio

    def over(self, shard: Shard) -> totals.Normal:
        beta = shard.stored(self.beta)
        return shard.standardised(variance_ratio.normal_equations, beta, self.ratio)


class RemlCriterion(Query[totals.Criterion]):
    release, answer = Release.GRADIENT, totals.Criterion
    beta: Floats
    ratio: Ratio
    root: Floats  # R, row by row, where R'R is the inverse of X'V^-1 X

    def over(self, shard: Shard) -> totals.Criterion:
        beta, root = shard.stored(self.beta), shard.stored_rows(self.root)
        return shard.total(variance_ratio.criterion, beta, self.ratio, root)


class HeldOut(Query[totals.FoldLoss]):
    release, answer, takes_parts = Release.HELD_OUT, totals.FoldLoss, True
    beta: Floats

    def over(self, shard: Shard) -> totals.FoldLoss:
        at = shard.parameters(self.beta)
        return shard.total(row_sums.loss, shard.setup.likelihood, at, part=self.part)


class Summary(Query[totals.Statistics]):
    release, answer = Release.SUMMARY, totals.Statistics
    beta: Floats
    null_intercept: float
    extra: Floats = NO_EXTRA
    last_step: Floats = NO_EXTRA

    def over(self, shard: Shard) -> totals.Statistics:
        step = shard.stored(self.last_step) if len(self.last_step) else None
        at = shard.parameters(self.beta, self.extra)._replace(last_step=step)
        sums = shard.total(shard.setup.likelihood.statistics, at, self.null_intercept)
        sums = sums._replace(incomplete=shard.left_out, outside=shard.outside)
        sums = sums._replace(at_edge=sums.at_edge > 0, null_at_edge=sums.null_at_edge > 0)
        return sums._replace(moved_far=sums.moved_far > 0, rows_digest=shard.digest)


class Flow(Query[totals.People]):
    """By site and step: one more than a rounded count, or 0 if it is withheld."""

    release, answer = Release.FLOW, totals.People

    def length(self, setup: Setup) -> int:
        return len(setup.sites) * len(STEPS)

    def over(self, shard: Shard) -> totals.People:
        layout, cohort = shard.setup.layout, shard.size + shard.left_out
        has_events = layout.HasField("event") and not layout.model.weights
        events = round(shard.total(row_sums.outcome_sums).outcome) if has_events else None
        exact = [cohort + shard.outside, cohort, shard.size, events]
        own = allowed(exact, shard.setup.rules, layout.model)
        return totals.People(shard.in_own_place([0 if n is None else n + 1 for n in own]))


class ScoreCounts(Query[totals.People]):
    """In each cell of predicted risk, and by site where the rules apply to each site."""

    release, answer = Release.SCORE_COUNTS, totals.People
    grid: risks.ScoreGrid

    def length(self, setup: Setup) -> int:
        return self.grid.cells * (1 if setup.pooled else len(setup.sites))

    def over(self, shard: Shard) -> totals.People:
        people = risks.cells(shard, self.grid)[0]  # so the bins' edges cannot depend on outcomes
        return totals.People(people if shard.setup.pooled else shard.in_own_place(people))


class ScoreBins(Query[totals.Bins]):
    release, answer = Release.SCORE_BINS, totals.Bins
    grid: risks.ScoreGrid
    starts: list[int]  # the first cell of each bin

    def length(self, setup: Setup) -> int:
        return len(self.starts)

    def over(self, shard: Shard) -> totals.Bins:
        widths = np.diff([*self.starts, self.grid.cells])
        _require(self.starts[:1] == [0] and min(widths) > 0, "sent bins that miss some scores")
        people, *sums = np.add.reduceat(risks.cells(shard, self.grid), self.starts, axis=1)
        if not shard.setup.pooled and shard.setup.rules.is_small(people).any():
            raise FedglmError("policy", "It was asked for a score bin that holds too few people.")
        return totals.Bins(*sums)


class RankSum(Query[totals.RankTotal]):
    release, answer = Release.RANK_SUM, totals.RankTotal
    grid: risks.ScoreGrid
    ranks: Floats  # of each cell, among all sites' people

    def over(self, shard: Shard) -> totals.RankTotal:
        fits = len(self.ranks) == self.grid.cells and np.all(np.diff(self.ranks) >= 0)
        _require(fits, "sent ranks that do not fit the scores")
        _, _, events, *_ = risks.cells(shard, self.grid)
        return totals.RankTotal(float(events @ self.ranks))


class Calibration(Query[totals.CalibrationSums]):
    release, answer = Release.CALIBRATION, totals.CalibrationSums
    beta: Floats
    intercept: float  # of the logistic regression of the outcome on the model's log odds
    slope: float
    site: str = ""  # the only one whose rows count

    def length(self, setup: Setup) -> int:
        return 2

    def over(self, shard: Shard) -> totals.CalibrationSums:
        if self.site not in ("", shard.site):
            return self.blank(shard.setup)
        beta = shard.stored(self.beta)
        return shard.total(risks.calibration, shard.setup.family, beta, self.intercept, self.slope)


class SiteArea(Query[totals.Area]):
    release, answer = Release.SITE_AUC, totals.Area
    beta: Floats
    site: str  # the only one whose rows count

    def over(self, shard: Shard) -> totals.Area:
        return risks.exact_area(shard, self.beta) if self.site == shard.site else totals.Area()
