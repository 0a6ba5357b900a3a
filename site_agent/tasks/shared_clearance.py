"""One clearance for all the items of a plan. coordinator/tasks/shared_judge.py is its partner."""

from collections.abc import Sequence

from fedglm.common.arrays import Integers
from fedglm.common.model.coding import column_names
from fedglm.common.protocol.plans import Rendezvous
from fedglm.protos.disclosure_pb2 import Ruling
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.disclosure.vectors import Uses
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.session import SiteSession


def clearance_of(session: SiteSession) -> Clearance:
    return _ItemClearance(session, session.meeting) if session.meeting else Clearance(session)


async def clear_together(session: SiteSession, meeting: Rendezvous) -> None:
    """Takes each step once, with what all the items have brought to it."""
    clearance = Clearance(session)
    models = await meeting.gathered("begin")
    items = [item for item, own in models.items() for _ in own]
    await clearance.begin([model for own in models.values() for model in own], items)
    meeting.dismiss(models, clearance.judgement)

    uses = await meeting.gathered("glance")
    await clearance.glance([use for own in uses.values() for use in own])
    meeting.dismiss(uses)

    met = await meeting.gathered("meet")
    await clearance.meet()
    meeting.dismiss(met)

    uses = await meeting.gathered("seek")
    ruling = await clearance.seek([use for own in uses.values() for use in own]) if uses else None
    needs = dict.fromkeys(uses, 0)
    for counting in clearance.judgement.countings:
        columns = len(column_names(counting.use.layout)) + 4
        needs[counting.use.item] += 8 * columns * (session.table.table.rows + 4 * columns)
    # The other half is for the records from which the designs are made.
    await meeting.admit(dict.fromkeys(uses, ruling), needs, session.context.memory_limit // 2)


class _ItemClearance(Clearance):
    """One item's part. Its gate opens only once the whole plan is clear."""

    def __init__(self, session: SiteSession, meeting: Rendezvous) -> None:
        super().__init__(session)
        self._meeting, self._item = meeting, session.item

    async def begin(self, models: Sequence[Model], items: Sequence[str] = ()) -> None:
        self.judgement = await self._meeting.attend(self._item, "begin", models)

    async def glance(self, uses: Uses, linked: Integers | None = None) -> None:
        await self._meeting.attend(self._item, "glance", self._marked(uses))

    async def meet(self) -> None:
        await self._meeting.attend(self._item, "meet")

    async def seek(self, uses: Uses, find_hidden: object = None) -> Ruling:
        """Only linked sites have hidden tests, and their items are not cleared together."""
        ruling: Ruling = await self._meeting.attend(self._item, "seek", self._marked(uses))
        self._gate.permit.clear()
        return ruling
