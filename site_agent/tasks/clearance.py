"""A site's side of the exchange by which a job is cleared or held.

coordinator/tasks/judge.py has the other side, and common/disclosure/hidden.py the arithmetic.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedglm.common.arrays import Floats, Integers, Words
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.crypto.signing import derive
from fedglm.common.disclosure import hidden
from fedglm.common.disclosure.agreed import (
    Sizes,
    gives_cover,
    has_pool,
    is_uneven,
    shows_each_site,
    size_parts,
)
from fedglm.common.disclosure.concerns import distinct
from fedglm.common.releases import Release
from fedglm.protos.disclosure_pb2 import Common, Concern, Concerns, Inquiry, Ruling, Standing
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.disclosure.alone import JudgementAlone
from fedglm.site_agent.disclosure.counting import FIRST_CELL, ROWS, Counting
from fedglm.site_agent.disclosure.cover import Cover, batches_of
from fedglm.site_agent.disclosure.judgement import Judgement
from fedglm.site_agent.disclosure.together import LinkedJudgement
from fedglm.site_agent.disclosure.vectors import Use, UsedRows, Uses
from fedglm.site_agent.tasks.group_key import agree_group_key
from fedglm.site_agent.tasks.session import SiteSession

HiddenTests = Callable[[LinkedJudgement], Awaitable[Sequence[Concern]]]


class Clearance:
    """`begin` before any row is read, `glance` before the levels leave, and then `seek`."""

    def __init__(self, session: SiteSession) -> None:
        self._session, self._gate, self._rules = session, session.gate, session.rules
        self._insiders = {site for hello in session.hellos for site in hello.insiders}
        self._pooled = not session.vertical and has_pool(session.sites)
        self._pools_counts = self._pooled and gives_cover(session.job, session.sites)
        # The analyst knows the rows of their own site, so those hide nobody.
        self._covers = session.name not in self._insiders
        self._key, self._common = b"", Common()
        self._order: list[tuple[int, int]] = []  # each hidden count's counting, and its place there

    @cached_property
    def judgement(self) -> Judgement:
        """The items of a plan share one, and make none of their own."""
        session = self._session
        kind = LinkedJudgement if session.vertical else Judgement
        return kind(session.context, session.table, session.signed, session.rules)

    async def begin(self, models: Sequence[Model], items: Sequence[str] = ()) -> None:
        """In a plan, `items` names the one that each model belongs to."""
        items = items or [self._session.item] * len(models)
        await self._report(await asyncio.to_thread(self.judgement.first_findings, models, items))

    async def glance(self, uses: Uses, linked: Integers | None = None) -> None:
        glance = await asyncio.to_thread(self.judgement.glance, self._marked(uses), linked)
        await self._gate.release(Release.GLANCE, glance)

    async def meet(self) -> None:
        """After the levels have left, and before the layout comes."""
        if self._pooled:
            self._key = await agree_group_key(self._session)
        self._common = await self._gate.receive("common", Common)

    async def seek(self, uses: Uses, find_hidden: HiddenTests | None = None) -> Ruling:
        """Returns only if the job may go on, and then the ledger has it.

        `find_hidden` runs any tests that linked sites must make together.
        """
        judgement, gate = self.judgement, self._gate
        async with judgement.locked():
            standing, tests = await asyncio.to_thread(self._examine, self._marked(uses))
            if find_hidden and isinstance(judgement, LinkedJudgement):
                judgement.together = await find_hidden(judgement)
                standing.in_doubt |= bool(judgement.together or judgement.unlinked)
            await gate.release(Release.STANDING, standing)
            if standing.tests:
                await gate.release(Release.HIDDEN_COUNTS, tests)
            if standing.in_doubt or await gate.next_label() == "inquiry":
                await self._answer(await gate.receive("inquiry", Inquiry))
            ruling = await gate.receive("ruling", Ruling)
            if self._rules.hold_jobs and not set(judgement.withheld()) <= set(ruling.withheld):
                raise gate.malformed("it would release what this site withholds")
            outcome = ruling.smallest_group, ruling.withheld, ruling.item_groups
            await asyncio.to_thread(judgement.record, *outcome)
        gate.permit.clear()
        return ruling

    def judge_alone(self, use: Use, rows: UsedRows) -> tuple[Use, bool]:
        """The use with its flags, and whether it passes with no cover. It is not recorded.

        If it does not pass, the steward gets a request, and the job goes on.
        """
        session, rules = self._session, self._rules
        alone = JudgementAlone(session.context, session.table, session.job, rules)
        alone.first_findings([])
        alone.examine([(use, rows)], self._common, False, self._insiders)
        (counting,) = alone.countings
        found = alone.findings([counting.failed_alone()], [is_uneven(counting.weights, rules)])
        return counting.use, not (found and rules.hold_jobs)

    async def report_sizes(self) -> None:
        """Sends the sizes of each model's groups. They decide how many matrices may leave."""
        for counting in self._own_countings():
            pooled = self._pools_counts and not counting.use.layout.only_at
            sizes = size_parts(counting.cells.sizes, pooled)
            await self._gate.release(Release.SIZES, sizes)

    def own_sizes(self) -> Sizes | None:
        """None where the other sites' rows count too."""
        sizes = self._own_countings()[0].cells.sizes
        return None if self._pools_counts else Sizes.of(size_parts(sizes, False), False)

    def _own_countings(self) -> list[Counting]:
        return [each for each in self.judgement.countings if each.use.item == self._session.item]

    def _marked(self, uses: Uses) -> Uses:
        """With what the job adds to its models' sums. A plan's items have marked their own."""
        session, job = self._session, self._session.job
        if job.HasField("plan"):
            return uses
        sites = session.sites if shows_each_site(job) else []
        supplied = [*job.evaluate.coefficients]
        return [
            (replace(use, item=session.item, by_site=sites, supplied=supplied), rows)
            for use, rows in uses
        ]

    def _examine(self, uses: Uses) -> tuple[Standing, Words]:
        judgement, rules = self.judgement, self._rules
        judgement.examine(uses, self._common, self._pooled, self._insiders)
        countings = judgement.countings
        standing = Standing(
            ledger=judgement.ledger_digest + bytes([judgement.adds_vectors]),
            sizes=[len(size_parts(each.cells.sizes, each.has_cover)) for each in countings],
            items=[each.use.item for each in countings],
            item_groups=judgement.item_groups(),
            batches=batches_of(judgement.spaces, self._session.name),
            doubts_weights=any(is_uneven(each.weights, rules) for each in countings),
            smallest_group=judgement.smallest_group(),
            in_doubt=judgement.has_own_concerns(),
        )
        standing.in_doubt |= bool(standing.batches) or standing.doubts_weights
        stream, counts, barred = self._stream("counts"), [], []
        for index, counting in enumerate(countings):
            if counting.pooled:
                own, ks = counting.tests()
                cells = stream.words(len(own) - FIRST_CELL).argsort()
                order = np.append(np.arange(FIRST_CELL), FIRST_CELL + cells)
                self._order += [(index, place) for place in order.tolist()]
                counts.append(own[order] * self._covers)
                barred += [*ks[:FIRST_CELL], ks[FIRST_CELL][cells]]
        standing.tests.extend(each.shape[1] for each in barred for _ in each)
        if not counts:
            return standing, np.zeros(0, np.uint64)
        seat, sites = self._session.sites.index(self._session.name), len(self._session.sites)
        return standing, hidden.blind(np.concatenate(counts), barred, stream, seat, sites)

    async def _answer(self, inquiry: Inquiry) -> None:
        judgement, countings = self.judgement, self.judgement.countings
        failed = [[] if each.pooled else each.failed_alone() for each in countings]
        if max(inquiry.failed, default=-1) >= len(self._order):
            raise self._gate.malformed("it judged counts that were not sent")
        for index, place in map(self._order.__getitem__, inquiry.failed if self._covers else ()):
            failed[index].append(place)
        uneven = [is_uneven(each.weights, self._rules) for each in countings]
        if inquiry.weights:
            await self._gate.release(Release.HIDDEN_WEIGHTS, self._blinded_weights(failed))
            flags = await self._gate.receive_array("uneven", np.bool_, len(countings))
            pooled = [each.has_cover for each in countings]
            uneven = np.where(pooled, flags, uneven).tolist()
        smallest = hidden.LARGEST_GROUP
        if inquiry.pooled and self._pooled:
            cover = Cover(self._gate, self._session.name, judgement.spaces, self._covers)
            smallest = await cover.exchange(inquiry.batches, self._stream("scrambling"))
        found = await asyncio.to_thread(judgement.findings, failed, uneven)
        await self._report(found, Concerns(withheld=judgement.withheld(), smallest_group=smallest))

    def _blinded_weights(self, failed: Sequence[list[int]]) -> Floats:
        """Times a secret factor, so that only the effective number of rows shows."""
        sums = np.array([each.weights for each in self.judgement.countings]) * self._covers
        sums[[ROWS in each for each in failed]] = 0  # a few rows' effective number is their count
        factors = 2.0 ** (self._stream("weights").words(*sums.shape[:2], 1) / 2.0**60 - 16)
        return np.ravel(sums * factors ** np.array([1, 2]))

    async def _report(self, found: Sequence[Finding], besides: Concerns | None = None) -> None:
        told = await asyncio.to_thread(self.judgement.told, found) if found else ()
        concerns = Concerns(concerns=distinct(told))
        concerns.MergeFrom(besides or Concerns())
        await self._gate.release(Release.CONCERNS, concerns)
        if found and self._rules.hold_jobs:
            await asyncio.Future()  # until the coordinator ends the attempt

    def _stream(self, purpose: str) -> RandomStream:
        return RandomStream(derive(self._key, purpose))
