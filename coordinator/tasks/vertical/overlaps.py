"""The coordinator's side of setting a table beside other jobs. It learns only which tests fail."""

from fedglm.common.releases import Release
from fedglm.common.tabulation.linked import overlap_tests, seats_of
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.groups import GroupMasks
from fedglm.coordinator.tasks.vertical.keeping import KeepMask
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.sealed_pb2 import Overlaps


async def find_overlaps(
    session: Session, kept: KeepMask, groups: int, found: list[Concern], may_withhold: list[str]
) -> list[str]:
    """Tells the sites of any concerns, with those `found` before. Returns columns to withhold."""
    agreed = Overlaps()
    for own in (await session.sites.gather(Release.ROW_SETS, Overlaps)).values():
        for key, overlap in own.earlier.items():
            agreed.earlier[key].MergeFrom(overlap)
    await session.sites.broadcast("overlaps", agreed)
    failed = set[str]()
    for _, overlap in sorted(agreed.earlier.items()):
        count = (groups + 1) * (overlap.groups + 1) - 1
        shared = await GroupMasks.share(kept.dealing, count, kept.linked)
        sums = await shared.sums(seats_of((each.seat, each.lines) for each in overlap.columns))
        small = await shared.which_are_small(overlap_tests(overlap, sums), session.rules.min_group)
        names = ["", *(each.name for each in overlap.columns)]
        failed.update(name for name, flag in zip(names, small, strict=True) if flag)
    concerns = list(found)
    if held := failed.difference(may_withhold):
        # Which columns a few people have a value in would tell of them.
        concerns.append(Concern(kind=Concern.DIFFERENCE, terms=[] if "" in held else sorted(held)))
    await session.sites.broadcast("overlap_concerns", Concerns(concerns=concerns))
    return sorted(failed - held)
