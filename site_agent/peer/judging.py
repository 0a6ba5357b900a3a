"""The disclosure rules among peers. Sums are not masked, so each site judges its own rows."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import replace

from fedglm.common.disclosure.agreed import Sizes, agree, is_uneven, size_parts
from fedglm.common.disclosure.concerns import JobHeld, distinct, merged
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.protos.disclosure_pb2 import Common, Concern, Concerns, Ruling
from fedglm.protos.job_pb2 import Job
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.disclosure.judgement import Judgement
from fedglm.site_agent.disclosure.summed import Summed
from fedglm.site_agent.disclosure.vectors import Use, UsedRows
from fedglm.site_agent.gate import Permit
from fedglm.site_agent.peer.network import Network
from fedglm.site_agent.peer.run import Run
from fedglm.site_agent.rows.reading import StudyTable


class _JudgementAmongPeers(Judgement):
    """On a site's own rows, vectors that are split by site only repeat the whole ones."""

    def _review(self, every: Sequence[Summed], earlier: Sequence[Summed]) -> None:
        super()._review(*([replace(s, use=_whole(s.use)) for s in own] for own in (every, earlier)))


@functools.lru_cache(maxsize=1 << 14)
def _whole(use: Use) -> Use:
    return replace(use, by_site=())


class PeerClearance:
    """The same steps as under a coordinator, with no cover from other sites."""

    def __init__(self, run: Run, network: Network, table: StudyTable, rules: Rules) -> None:
        job = Job(study=run.study.name, fit=run.request)
        self.judgement = _JudgementAmongPeers(run.context, table, job, rules)
        self.held: list[Concern] = []  # where the rules hold no job
        self.smallest_group = 0
        self._network, self._common = network, Common()

    async def begin(self, model: Model) -> None:
        await self._share(await asyncio.to_thread(self.judgement.first_findings, [model]))

    async def glance(self, use: tuple[Use, UsedRows]) -> None:
        glance = await asyncio.to_thread(self.judgement.glance, [use])
        self._common = agree(await self._network.gather(Release.GLANCE, glance))

    async def seek(self, use: tuple[Use, UsedRows], permit: Permit) -> None:
        """Returns only if no site holds the job."""
        async with self.judgement.locked():
            found = await asyncio.to_thread(self._examine, use)
            await self._share(found, self.judgement.smallest_group())
            await asyncio.to_thread(self.judgement.record, self.smallest_group)
        permit.clear()

    def own_sizes(self) -> Sizes:
        return Sizes.of(size_parts(self.judgement.countings[0].cells.sizes, False), False)

    async def sizes(self) -> Sizes:
        """Peers use no subsample, so only the smallest group matters."""
        own = self.own_sizes()
        heard = await self._network.gather(Release.SIZES, Ruling(smallest_group=own.smallest))
        return own._replace(smallest=min(each.smallest_group for each in heard.values()))

    def _examine(self, use: tuple[Use, UsedRows]) -> list[Finding]:
        judgement = self.judgement
        # Each site's own sums show, which no earlier job vouches for and later ones must meet.
        by_site = replace(use[0], by_site=self._network.graph.sites)
        judgement.examine([(by_site, use[1])], self._common, pooled=False, insiders=())
        (counting,) = judgement.countings
        uneven = is_uneven(counting.weights, judgement.rules)
        return judgement.findings([counting.failed_alone()], [uneven])

    async def _share(self, found: Sequence[Finding], smallest_group: int = 0) -> None:
        concerns = distinct(each.concern for each in found)
        own = Concerns(concerns=concerns, smallest_group=smallest_group)
        heard = (await self._network.gather(Release.CONCERNS, own)).values()
        concerns = [concern for each in heard for concern in each.concerns]
        self.smallest_group = min(each.smallest_group for each in heard)
        if concerns and self.judgement.rules.hold_jobs:
            raise JobHeld(concerns)
        self.held = merged([*self.held, *concerns])
