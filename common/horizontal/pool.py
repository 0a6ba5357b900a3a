"""The pooled rows of a horizontal study, seen through the sums that its sites will give.

site_agent/horizontal/answers.py answers each of these questions.
"""

import math
from typing import Protocol

import numpy as np

from fedglm.common.arrays import Floats, packed_size, unpack
from fedglm.common.crypto.masks import STANDARD, WIDE, Ring
from fedglm.common.fitting.estimation import Moments
from fedglm.common.fitting.objective import Evaluation, Noise
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.model.coding import column_names
from fedglm.common.model.families import Family, family_named
from fedglm.common.protocol.census import Census, counted_with, pooled_rules
from fedglm.common.protocol.rules import Rules
from fedglm.protos.attempt_pb2 import Question, Subset, Verdict
from fedglm.protos.model_pb2 import Layout

ALL = Subset()
SAMPLE = Subset(kind=Subset.SAMPLE)
_SMALLEST_SAMPLE_GROUP = 40  # a rarer level or event would make the subsample a poor guide


def ring_for(label: str) -> Ring:
    return WIDE if label in ("counts", "moments") else STANDARD


def rounding_noise(family: Family, moments: Moments) -> Noise:
    """Rounding grows with the size of the outcome, and curvature with its variance."""
    size = math.hypot(moments.outcome_mean, moments.outcome_spread)
    loss = size * (moments.outcome_spread if family.has_dispersion else 1.0)
    return Noise(1e-13 * loss, 1e-13 * size, 1e-13 * family.variance(moments.outcome_mean))


class Adder(Protocol):
    """Puts a question to every site, and adds up the answers."""

    @property
    def names(self) -> list[str]: ...

    async def ask(self, label: str, question: Question, size: int) -> Floats: ...

    async def announce(self, verdict: Verdict) -> None: ...


class Pool:
    def __init__(self, sites: Adder, layout: Layout, rules: Rules, masked: bool = True) -> None:
        """Where sums are not `masked`, the rules apply to each site."""
        self.sites, self.layout, self.rules, self.masked = sites, layout, rules, masked
        self.family = family_named(layout.model.family)
        self.columns = len(column_names(layout))
        self.pooled = masked and pooled_rules(layout.model, len(sites.names))
        self.hessians = 0  # how many more may be opened
        self.sample_weight = 0.0  # until `moments` has found a subsample that can be used
        self._has_sample = False
        self._census = Census(layout, rules)
        self._scaling = Scaling(np.zeros(self.columns), np.ones(self.columns))

    async def clear(self, folds: int, want_sample: bool) -> None:
        """Counts first and then the verdict. No site gives a moment before it."""
        rows, smallest = await self._smallest_group(ALL)
        if folds:
            await self._smallest_group(Subset(kind=Subset.FOLD, folds=folds))
        if want_sample and rows >= 32 * max(2000, 50 * self.columns):
            _, in_sample = await self._smallest_group(SAMPLE)
            self._has_sample = min(in_sample, smallest) >= _SMALLEST_SAMPLE_GROUP
            smallest = min(in_sample, smallest) if self._has_sample else smallest
        self.hessians = self._census.hessians(smallest)
        verdict = Verdict(hessians=self.hessians, sample=self._has_sample, folds=folds)
        await self.sites.announce(verdict)

    async def moments(self, cross_products: bool = True) -> Moments:
        """Cross-products come from the subsample, if there is one and it resembles the whole."""
        question = Question(subset=SAMPLE if self._has_sample else ALL)
        sums = await self.sites.ask("moments", question, 6 + 2 * self.columns)
        rows, weight, outcome, outcome_squared, offset, part = map(float, sums[:6])
        means, mean_squares = sums[6:].reshape(2, -1) / weight
        self._scaling = Scaling.from_moments(means, mean_squares, self.layout.model.intercept)
        gram = np.eye(self.columns)
        if self._has_sample:
            gram = await self.matrix("cross_products", self.question(subset=SAMPLE)) / part
            self.sample_weight = part if _is_representative(gram) else 0.0
        if cross_products and not self.sample_weight:
            gram = await self.matrix("cross_products", self.question()) / weight
        mean = outcome / weight
        spread = math.sqrt(max(outcome_squared / weight - mean**2, 1e-14 * mean**2))
        return Moments(round(rows), weight, self._scaling, gram, mean, spread, offset / weight)

    def question(self, beta: Floats | None = None, subset: Subset = ALL) -> Question:
        return Question(
            subset=subset,
            centre=self._scaling.centre.astype("<f8").tobytes(),
            scale=self._scaling.scale.astype("<f8").tobytes(),
            beta=b"" if beta is None else beta.astype("<f8").tobytes(),
        )

    async def matrix(self, label: str, question: Question) -> Floats:
        self.hessians -= 1
        return unpack(await self.sites.ask(label, question, packed_size(self.columns)))

    async def evaluate(self, beta: Floats, hessian: bool, subset: Subset) -> Evaluation:
        self.hessians -= hessian
        end = 1 + self.columns
        size = end + hessian * packed_size(self.columns)
        label = "hessian" if hessian else "gradient"
        sums = await self.sites.ask(label, self.question(beta, subset), size)
        return Evaluation(float(sums[0]), sums[1:end], unpack(sums[end:]) if hessian else None)

    async def _smallest_group(self, subset: Subset) -> tuple[float, int]:
        """The number of rows, and the size of the smallest group."""
        census, question = self._census, Question(subset=subset)
        if self.pooled:
            size = census.size * len(counted_with(subset))
            counts = await self.sites.ask("counts", question, size)
            return counts[0], census.smallest(counts, True, subset)
        # Each site has judged its own rows, and puts a 1 in the place of its smallest group.
        answer = await self.sites.ask("counts", question, census.cap + 2)
        return answer[-1], int(np.flatnonzero(answer)[0])


class PooledLoss:
    """The objective over a part of the rows, scaled by `factor`."""

    def __init__(self, pool: Pool, noise: Noise, subset: Subset = ALL, factor: float = 1.0) -> None:
        self.noise = noise
        self._pool, self._subset, self._factor = pool, subset, factor
        self._last: tuple[Floats, Evaluation] | None = None

    async def evaluate(self, beta: Floats, hessian: bool) -> Evaluation:
        # The search often starts where the null model ended, but for rounding.
        if self._last and not hessian and np.allclose(beta, self._last[0], rtol=1e-15, atol=0):
            return self._last[1]
        sums, factor = await self._pool.evaluate(beta, hessian, self._subset), self._factor
        point = Evaluation(factor * sums.loss, factor * sums.gradient)
        self._last = beta, point
        if sums.hessian is None:
            return point
        return Evaluation(point.loss, point.gradient, factor * sums.hessian)


def _is_representative(gram: Floats) -> bool:
    """Each column has a variance of 1 in all rows, so a stray huge value shows here.

    Columns that are independent in the subsample are so in all rows, but not the reverse.
    """
    alike = np.all((np.diag(gram) > 1 / 3) & (np.diag(gram) < 3))
    return bool(alike and np.linalg.eigvalsh(gram)[0] > 1e-8)
