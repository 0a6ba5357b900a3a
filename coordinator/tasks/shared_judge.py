"""One judgement of all the items of a plan. site_agent/tasks/shared_clearance.py is the sites'."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from fedglm.common.protocol.plans import Rendezvous
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.protos.disclosure_pb2 import Ruling

_SIDE_BY_SIDE = 64 << 20  # bytes within which items run at once, unless one alone needs more


def judge_of(session: Session) -> Judge:
    return _ItemJudge(session, session.meeting) if session.meeting else Judge(session)


async def judge_together(session: Session, meeting: Rendezvous, needs: Mapping[str, int]) -> None:
    """`needs` has the bytes that each item has asked for by the time that it wants its turn."""
    judge = Judge(session)
    for step in judge.begin, judge.hear_glances, judge.meet:
        items = await meeting.gathered(step.__name__)
        await step()
        meeting.dismiss(items)
    items = await meeting.gathered("turn")
    room = max([*needs.values(), min(sum(needs.values()), _SIDE_BY_SIDE)])
    await session.reserve(room)
    async with judge.turn():
        meeting.dismiss(items)
        items = await meeting.gathered("rule")
        ruling = await judge.rule() if items else None
    await meeting.admit({item: (ruling, judge.sizes_of(item)) for item in items}, needs, room)


class _ItemJudge(Judge):
    def __init__(self, session: Session, meeting: Rendezvous) -> None:
        super().__init__(session)
        self._meeting, self._item = meeting, session.item

    async def begin(self) -> None:
        await self._meeting.attend(self._item, "begin")

    async def hear_glances(self) -> None:
        await self._meeting.attend(self._item, "hear_glances")

    async def meet(self) -> None:
        await self._meeting.attend(self._item, "meet")

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._meeting.attend(self._item, "turn")
        yield

    async def rule(self, withheld: Sequence[str] = ()) -> Ruling:
        return await self._hear_standings()

    async def _hear_standings(self) -> Ruling:
        answer: tuple[Ruling, list[int]] = await self._meeting.attend(self._item, "rule")
        ruling, self._sizes = answer
        self._session.smallest_group = ruling.item_groups.get(self._item, ruling.smallest_group)
        return ruling
