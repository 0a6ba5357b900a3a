"""A site's part in finding whether anyone stands out among the rows that all sites keep.

Neither it nor the coordinator learns who does, or how many.
"""

import asyncio
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers, Words
from fedglm.common.causes import Cause
from fedglm.common.crypto.shares.arithmetic import Masked
from fedglm.common.crypto.shares.bits import blinded_differences
from fedglm.common.crypto.shares.columns import cross_products
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.disclosure.linked_leverage import Leverage
from fedglm.common.errors import FedglmError
from fedglm.common.model.transforms import term_of
from fedglm.common.names import fold
from fedglm.common.releases import Release
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.linked_pb2 import JointQuestion, JointQuestions, LinkedJobs
from fedglm.protos.model_pb2 import Variable
from fedglm.site_agent.disclosure.review import limits
from fedglm.site_agent.disclosure.summed import Summed
from fedglm.site_agent.disclosure.together import LinkedJudgement
from fedglm.site_agent.disclosure.vectors import ROWS
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.joint import Joint, LinkedSpace, OwnPart, joint_vectors
from fedglm.site_agent.tasks.vertical.keeping import Kept
from fedglm.site_agent.tasks.vertical.linked_job import LinkedJob

Listed = tuple[str, LinkedJob | None]  # a set of rows, and a job on them that every site knows
# Is the signed total of those who stand out in each above 0?
Question = list[tuple[int, LinkedSpace]]


async def find_standing_out(
    session: SiteSession, judgement: LinkedJudgement, kept: Kept, positions: Integers
) -> None:
    """The coordinator gets the verdict. `positions` are the linked rows' in this site's table."""
    leverage = JointLeverage(session, judgement, kept, positions)
    if await leverage.agree():
        await leverage.judge()


class JointLeverage:
    def __init__(
        self, session: SiteSession, judgement: LinkedJudgement, kept: Kept, positions: Integers
    ) -> None:
        self._session, self._kept, self._judgement = session, kept, judgement
        self._gate, self._sharing = session.gate, kept.sharing

        def jobs(every: Sequence[Summed]) -> list[LinkedJob]:
            linked = (each for each in every if each.use.held is not None and not each.use.marginal)
            return [LinkedJob(each, session.table, positions) for each in linked]

        self._new = jobs(judgement.new)  # the job, and then any rows that its cohort chose from
        self._earlier = {job.name: job for job in jobs(judgement.earlier)}
        self._by_rule = {job.rule: job for job in [*self._earlier.values(), *self._new]}
        self._seats = {fold(each.name): each.holders for each in session.plan.columns}
        self._agreed = LinkedJobs()

    async def agree(self) -> bool:
        """Agrees on the earlier jobs. Returns whether there are enough rows to go on."""
        await self._gate.release(Release.ROW_SETS, await asyncio.to_thread(self._row_sets))
        agreed = self._agreed = await self._gate.receive("linked_jobs", LinkedJobs)
        if not ({*agreed.jobs} <= self._earlier.keys() and self._by_rule.keys() <= {*agreed.rules}):
            raise self._gate.malformed("its jobs are not those of this site's ledger")
        about = self._new[0].whole.about
        distinct = {(job.rows_name, *sorted(job.whole.about & about)): job for job in self._common}
        self._judgement.unlinked = await asyncio.to_thread(
            lambda: [each for job in distinct.values() for each in job.unlinked(about)]
        )
        return agreed.enough_rows

    async def judge(self) -> None:
        """The first question is the verdict. The others only find the cause."""
        questions = await asyncio.to_thread(self._questions)
        told = (JointQuestion(cause=c, spaces=[s.shape for _, s in q]) for c, q in questions)
        await self._gate.release(Release.JOINT_VECTORS, JointQuestions(questions=told))
        for _, question in questions:
            counts = [(sign, await self._count(space)) for sign, space in question]
            signed = [count if sign > 0 else -count for sign, count in counts if count is not None]
            if not signed or await self._is_zero(np.sum(signed, axis=0)):
                return

    def _row_sets(self) -> LinkedJobs:
        return LinkedJobs(
            rules={rule: job.rows_name for rule, job in self._by_rule.items()},
            jobs=self._earlier,
            approved=[n for n in self._earlier if self._judgement.was_approved(n)],
        )

    @cached_property
    def _common(self) -> list[LinkedJob]:
        return [self._earlier[name] for name in self._agreed.jobs]

    def _questions(self) -> list[tuple[Concern.Kind.ValueType, Question]]:
        sets, this = self._agreed.rules, self._new[0]
        others = sorted({*sets} - {job.rule for job in self._new})
        new: list[Listed] = [(sets[job.rule], job) for job in self._new]
        earlier: list[Listed] = [(sets[job.rule], job) for job in self._common]
        earlier += [(sets[rule], None) for rule in others]
        if earlier and self._vectors([*new, *earlier]).keys() <= self._vectors(earlier).keys():
            return []
        whole = self._spaces([*new, *earlier], 1)
        # Whom a steward has let be exposed always stands out. So the job must add nobody, and each
        # column that was in no approved job is judged by the jobs that used it.
        if approved := [job for job in self._common if job.name in self._agreed.approved]:
            fresh = this.whole.about.difference(*(job.whole.about for job in approved))
            using = [
                (r, j) for r, j in earlier if j and j.whole.variables and j.whole.about & fresh
            ]
            whole += self._spaces(earlier, -1)
            whole += self._spaces([new[0], *using], 1) if fresh else []
        questions = [(Concern.DIFFERENCE, whole)] if earlier else []
        if len(new) > 1:
            questions.append((Concern.FEW_LEFT_OUT, self._spaces(new, 1) if earlier else whole))
        questions.append((Concern.STANDS_OUT, self._spaces(new[:1], 1) if questions else whole))
        return [each for each in questions if each[1]]

    def _spaces(self, jobs: Sequence[Listed], sign: int) -> Question:
        everyone = self._agreed.rules[self._new[0].rule] if self._kept.bit is None else None
        spaces, sites = [], self._sharing.seat.sites
        for yes_no, limit in zip((False, True), limits(self._session.rules), strict=True):
            if np.isfinite(limit):
                vectors = self._vectors(jobs, yes_no).values()
                spaces.append(LinkedSpace.of(vectors, yes_no, limit, sites, everyone))
        return [(sign, each) for each in spaces if len(each.vectors) > 1]

    def _vectors(
        self, jobs: Sequence[Listed], yes_no: bool = False
    ) -> dict[tuple[str, str], Joint]:
        aims = {job.whole.aim for _, job in jobs if job}
        return joint_vectors(jobs, aims, yes_no, self._seat_of)

    def _seat_of(self, variable: Variable) -> int | None:
        holding = ({*self._seats.get(fold(name), ())} for name in term_of(variable).sources)
        return min(set(range(len(self._session.sites))).intersection(*holding), default=None)

    def _keeps(self, rule: str) -> Flags:
        if job := self._by_rule.get(rule):
            return np.asarray(job.values(job.whole, [ROWS])[0] > 0)
        return np.ones(len(self._kept.own), bool)  # it took no part, so it ruled nobody out

    async def _count(self, space: LinkedSpace) -> Words | None:
        """Shares of a multiple of how many stand out, or None if a bound shows that nobody does.

        A sample's V'V is at most the whole's, and as a rule is enough for that bound.
        """
        sharing, seat = self._sharing, self._sharing.seat
        steps = Leverage(space.shape, len(self._kept.own), seat.sites)
        own = await asyncio.to_thread(
            lambda: OwnPart(space, seat.index, {name: self._keeps(name) for name in space.row_sets})
        )
        gram, masked = np.zeros(1, np.uint64), dict[int, Masked]()

        def mask(fine: bool, holder: Holder, rows: slice) -> Steps[None]:
            masked[rows.start] = yield from steps.mask(holder, own.rows(rows), fine)

        def products(holder: Holder, rows: slice) -> Steps[Words]:
            return steps.products(holder, masked[rows.start])

        def refine(holder: Holder, rows: slice) -> Steps[Words]:
            masked[rows.start] = yield from steps.whiten(holder, masked[rows.start], whitening)
            return (yield from cross_products(holder, masked[rows.start], None, 0))

        def count(holder: Holder, rows: slice) -> Steps[Words]:
            return steps.count(holder, masked.pop(rows.start), whitening)

        for sample in steps.samples():
            if 24 * len(space.vectors) * sample.stop > self._session.context.memory_limit:
                raise FedglmError.of(Cause.MEMORY)
            await sharing.run(steps.blocks(sample), partial(mask, False))
            gram = gram + await sharing.run(steps.blocks(sample), products)
            filler = own.unused * float(sample.stop)  # or the eigenvalues would show their number
            if steps.is_worth_bounding:
                await self._scramble(steps, gram, filler - steps.needed(own.bounds))
                if await self._passes():
                    return None
        turn = await self._scramble(steps, gram, filler)
        if not await self._passes():
            await sharing.run(steps.every_block, partial(mask, True))
            whitening = await sharing.once(lambda holder: steps.whitening(holder, turn))
            gram = await sharing.run(steps.every_block, refine)
            turn = await self._scramble(steps, gram, 0 * filler)
        whitening = await sharing.once(lambda holder: steps.whitening(holder, turn))
        return await sharing.run(steps.every_block, count)

    async def _scramble(self, steps: Leverage, gram: Words, diagonal: Floats) -> Words:
        turn, share = await self._sharing.once(
            lambda holder: steps.scramble(holder, gram, diagonal)
        )
        await self._gate.release(Release.JOINT_PRODUCTS, share)
        return turn

    async def _is_zero(self, count: Words) -> bool:
        blinded = await self._sharing.once(
            lambda holder: blinded_differences(holder, count[None], range(1))
        )
        await self._gate.release(Release.SEALED_TESTS, blinded)
        return await self._passes()

    async def _passes(self) -> bool:
        return bool((await self._gate.receive_array("passes", np.uint8, 1))[0])
