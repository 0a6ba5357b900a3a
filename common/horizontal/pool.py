"""The pooled rows of a horizontal study, seen through the sums that its sites will give.

common/queries/catalogue.py has each sum.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.agreed import Sizes
from fedglm.common.disclosure.concerns import JobHeld
from fedglm.common.fitting.aliasing import decorrelate
from fedglm.common.fitting.estimation import Moments
from fedglm.common.fitting.objective import Evaluation, Noise, Objective, Remembered
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.likelihoods.likelihood import NO_EXTRA
from fedglm.common.limits import MOST_ROUNDS
from fedglm.common.model.families import Family
from fedglm.common.protocol.rules import Rules
from fedglm.common.queries.catalogue import (
    ColumnSums,
    CrossProducts,
    Gradient,
    Hessian,
    Query,
    RefinedProducts,
)
from fedglm.common.queries.packing import flat_size, unflatten
from fedglm.common.queries.shard import ALL, SAMPLE, Setup
from fedglm.common.totals import Derivatives
from fedglm.protos.attempt_pb2 import Subset, Verdict
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.model_pb2 import Layout

A = TypeVar("A", bound=tuple[Any, ...])
B = TypeVar("B", bound=tuple[Any, ...])
Point = tuple[Floats, Evaluation]
_SMALLEST_SAMPLE_GROUP = 40  # a rarer level or event would make the subsample a poor guide
# Sums of a size outside this range lose digits, or may not fit, in the standard masks.
_SMALL_SUM, _LARGE_SUM = 1e-6, 1e16


def rounding_noise(family: Family, outcome_mean: float, outcome_spread: float) -> Noise:
    """Rounding grows with the size of the outcome, and curvature with its variance."""
    slope = math.hypot(outcome_mean, outcome_spread) * family.pull(outcome_mean)
    loss = slope * family.link.unit(outcome_mean, outcome_spread)
    return Noise(1e-13 * loss, 1e-13 * slope, 1e-13 * family.curvature(outcome_mean))


class Adder(Protocol):
    """Reaches every site, through a coordinator or over the peers' tree."""

    names: list[str]
    takes_overlapping_queries: bool  # peers do not, since all must take their steps in one order

    async def add_up(self, queries: Sequence[Query[Any]], sizes: Sequence[int]) -> list[Floats]:
        """For each query, the total of the sites' flattened answers. It takes one round trip."""

    async def announce(self, verdict: Verdict) -> None: ...

    async def extend(self, concern: Concern) -> Mapping[str, Concerns]:
        """Asks for the allowance to be lifted, and gives what each site holds the job for."""

    async def rescale(self, scaling: Scaling) -> None: ...

    async def widen(self) -> None:
        """Masks every later sum with more digits."""


class Pool(Setup):
    def __init__(
        self, adder: Adder, layout: Layout, rules: Rules, sizes: Sizes, masked: bool = True
    ) -> None:
        """The job has been cleared."""
        super().__init__(layout, rules, adder.names, masked)
        self.hessians = 0  # how many more the sites' gates will let through
        self.sample_weight = 0.0  # until `moments` has found a subsample that can be used
        self.held: list[Concern] = []  # what real sites would hold the job for, if these hold none
        self.takes_overlapping_queries = adder.takes_overlapping_queries
        self._adder, self._sizes = adder, sizes
        self._has_sample = False
        # For a search that starts at the null model, whose gradient can then come a round early.
        self.starts_at_null = False
        self.null_point: Point | None = None
        self.sample_null_point: Point | None = None

    @overload
    async def ask(self, query: Query[A], /) -> tuple[A]: ...
    @overload
    async def ask(self, first: Query[A], second: Query[B], /) -> tuple[A, B]: ...
    @overload
    async def ask(self, *queries: Query[Any]) -> tuple[Any, ...]: ...
    async def ask(self, *queries: Query[Any]) -> tuple[Any, ...]:
        """The answers over all sites' rows, in one round trip."""
        self.hessians -= sum(query.release.terms.cost for query in queries)
        blanks = [query.blank(self) for query in queries]
        totals = await self._adder.add_up(queries, [flat_size(blank) for blank in blanks])
        return tuple(map(unflatten, blanks, totals))

    async def allow(self, request: Fit, want_sample: bool) -> None:
        """Tells the sites how many matrices may leave, and whether the subsample may be used."""
        sizes = self._sizes
        if want_sample and sizes.rows >= 32 * max(2000, 50 * self.columns):
            self._has_sample = sizes.in_sample >= max(_SMALLEST_SAMPLE_GROUP, self.rules.min_group)
            sizes = sizes._replace(smallest=sizes.in_sample) if self._has_sample else sizes
        self.hessians = sizes.matrices(self.rules, request)
        await self._adder.announce(Verdict(hessians=self.hessians, sample=self._has_sample))

    async def extend(self, kind: Concern.Kind.ValueType = Concern.MATRICES) -> None:
        """Lifts the allowance. Raises `JobHeld` if a steward has yet to approve that."""
        if self.rules.limit_hessians:
            heard = await self._adder.extend(Concern(kind=kind))
            if holders := [site for site, each in heard.items() if each.concerns]:
                raise JobHeld([Concern(kind=kind)], holders)
            self.held += [] if self.rules.hold_jobs else [Concern(kind=kind)]
        self.hessians = MOST_ROUNDS

    async def may_go_on(self, close_enough: bool) -> bool:
        """Whether a search gets another Hessian. One that is close enough troubles no steward."""
        if self.hessians <= 0:
            if close_enough and self.rules.hold_jobs:
                return False
            await self.extend()
            self.held = [] if close_enough else self.held
        return True

    async def moments(self, cross_products: bool = True, find_aliases: bool = True) -> Moments:
        """Cross-products come from the subsample, if there is one and it resembles the whole."""
        (sums,) = await self.ask(ColumnSums())
        weight, intercept = sums.weight, self.layout.model.intercept
        mean = sums.outcome / weight
        scaling = Scaling.from_moments(
            sums.columns / weight, sums.column_squares / weight, intercept
        )
        loss = sums.outcome_squares if self.family.has_dispersion else weight
        # A Gamma loss grows without bound as a trial step nears the edge of its link's domain.
        if not _SMALL_SUM < loss < _LARGE_SUM or (self.family.has_edge and not self.family.binary):
            await self._adder.widen()
        await self._adder.rescale(scaling)
        gram = np.eye(self.columns)
        if self._has_sample:
            queries = ColumnSums(part=SAMPLE), CrossProducts(part=SAMPLE)
            (sample, products), self.sample_null_point = await self._with_null(queries, mean)
            gram = products.matrix / sample.weight
            self.sample_weight = sample.weight if _is_representative(gram) else 0.0
            if intercept:
                gram[0, 1:] = gram[1:, 0] = 0  # as in all rows, on whose means they are centred
        if cross_products and not self.sample_weight:
            (products,), self.null_point = await self._with_null([CrossProducts()], mean)
            gram = products.matrix / weight
            if find_aliases:
                scaling, gram = await self._decorrelated(scaling, gram, weight)
            if scaling.mix is not None:
                self.null_point = None  # its gradient is of other columns
        spread = math.sqrt(max(sums.outcome_squares / weight - mean**2, 1e-14 * mean**2))
        return Moments(round(sums.rows), weight, scaling, gram, mean, spread, sums.offset / weight)

    async def _with_null(
        self, queries: Sequence[Query[Any]], outcome_mean: float
    ) -> tuple[Sequence[Any], Point | None]:
        """Their answers, and the gradient over the same rows where the search will start."""
        model = self.layout.model
        is_known = model.intercept and not model.HasField("offset")
        if not (self.starts_at_null and is_known and self.family.can_vary(outcome_mean)):
            return await self.ask(*queries), None
        beta = np.zeros(self.columns)
        beta[0] = self.family.link(outcome_mean)
        *answers, at_null = await self.ask(*queries, Gradient(beta, part=queries[0].part))
        return answers, (beta, Evaluation(at_null.loss, at_null.gradient))

    async def rescale(self, scaling: Scaling) -> None:
        """Changes the columns, and widens the masks so that the new ones may have any size."""
        self.null_point = None
        await self._adder.widen()
        await self._adder.rescale(scaling)

    async def _decorrelated(
        self, scaling: Scaling, gram: Floats, weight: float
    ) -> tuple[Scaling, Floats]:
        """Asks nothing of the sites unless `gram` leaves a column in doubt."""

        async def products(mix: Floats) -> Floats:
            await self._adder.rescale(replace(scaling, mix=mix))
            return (await self.ask(RefinedProducts()))[0].matrix / weight

        found = await decorrelate(gram, scaling.lengths, products)
        scaling = replace(scaling, mix=found.mix)
        if found.gram is not gram:
            await self._adder.rescale(scaling)
        return scaling, found.gram


class PooledLoss:
    """The objective over a part of the rows, scaled by `factor`."""

    def __init__(
        self,
        pool: Pool,
        noise: Noise,
        subset: Subset = ALL,
        factor: float = 1.0,
        extra: Floats = NO_EXTRA,
    ) -> None:
        """Any `extra` parameters stay fixed."""
        self.noise = noise
        self._pool, self._subset, self._factor, self._extra = pool, subset, factor, extra

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        query = (Hessian if hessian else Gradient)(beta, self._extra, part=self._subset)
        (sums,) = await self._pool.ask(query)
        factor, own = self._factor, slice(len(beta))
        curvature = factor * sums.hessian[own, own] if hessian else None
        return Evaluation(factor * sums.loss, factor * sums.gradient[own], curvature)


@dataclass
class GradientLoss:
    """An objective for quasi-Newton steps, from a query that gives no Hessian."""

    pool: Pool
    noise: Noise
    query_at: Callable[[Floats], Query[Derivatives]]

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        (sums,) = await self.pool.ask(self.query_at(beta))
        return Evaluation(sums.loss, sums.gradient)


class WholeLoss:
    """The objective over all rows. It keeps `reserved` matrices of the allowance back."""

    def __init__(self, pool: Pool, noise: Noise, reserved: int, extra: Floats = NO_EXTRA) -> None:
        self.noise, self.extra = noise, extra
        self.latest = np.zeros(pool.columns)  # the last point asked about
        self._pool, self.reserved = pool, reserved
        known = None if len(extra) else pool.null_point
        self._loss: Objective = Remembered(PooledLoss(pool, noise, extra=extra), known)

    @property
    def hessians(self) -> int:
        return self._pool.hessians - self.reserved

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        self.latest = beta
        return await self._loss.evaluate(beta, hessian)

    async def rescale(self, scaling: Scaling) -> None:
        # In columns of any size, no two points are close enough to pass for the same.
        self._loss = PooledLoss(self._pool, self.noise, extra=self.extra)
        await self._pool.rescale(scaling)


def _is_representative(gram: Floats) -> bool:
    """Each column has a variance of 1 in all rows, so a stray huge value shows here.

    Columns that are independent in the subsample are so in all rows, but not the reverse.
    """
    alike = np.all((np.diag(gram) > 1 / 3) & (np.diag(gram) < 3))
    return bool(alike and np.linalg.eigvalsh(gram)[0] > 1e-8)
