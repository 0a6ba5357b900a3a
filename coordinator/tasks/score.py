"""Joint scoring, at the coordinator: it adds up masked parts that only the recipient can open."""

import numpy as np

from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.crypto.shares.scores import deal_scores, score_words
from fedglm.common.errors import FedglmError, unsupported
from fedglm.common.limits import MOST_COLUMNS
from fedglm.common.names import listed
from fedglm.common.protocol.link import Link
from fedglm.common.protocol.offered import cohort_model
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.keeping import KeepMask
from fedglm.coordinator.tasks.vertical.linking import link_records, no_overlap
from fedglm.coordinator.tasks.vertical.sharing import Dealing
from fedglm.protos.result_pb2 import Scored


async def score(session: Session) -> Scored:
    sites, recipient = session.sites, session.job.score.recipient
    if not session.vertical:
        raise unsupported("Each site holds all the columns here, so use `fedglm predict` there.")
    if recipient not in sites.names:
        raise FedglmError("not_found", f"The recipient must be one of {listed(sites.names)}.")
    where = session.job.score.where if session.job.score.HasField("where") else None
    if where is not None:
        cohort_model(where, session.plan.columns, sites.names, at=[recipient])
    await session.start_sites()
    people = (await link_records(session)).people
    dealing = Dealing(list(sites.links.values()))
    await dealing.send_seeds()
    kept = await KeepMask.share(dealing, people)
    await kept.check_usable()
    await _deal(session, kept)
    if not (scored := int((await kept.sums(Release.SCORED, 1))[0])):
        raise no_overlap()
    total = np.zeros((1 if kept.mask is None else 2, people), np.uint64)

    async def add(name: str, link: Link) -> None:
        if name != recipient:  # the total is noise until the recipient adds its own masks
            part = await link.receive_array(Release.SCORES, np.uint64, *total.shape)
            np.add(total, part, out=total)

    await sites.each(add)
    await sites.links[recipient].send("scores", total)
    return Scored(recipient=recipient, n=scored, file=f"scores/{session.job.id}.csv", where=where)


async def _deal(session: Session, kept: KeepMask) -> None:
    shapes = await session.sites.gather_arrays(Release.SCORE_SHAPE, np.int64, 2)
    (products, depth), *others = {tuple(shape.tolist()) for shape in shapes}
    if others or not (0 <= products <= MOST_COLUMNS and 0 <= depth <= len(shapes)):
        raise FedglmError("protocol", "The sites' shares are not of the same model.")

    def deal(dealer: Dealer, rows: slice) -> None:
        keep = None if kept.mask is None else kept.mask[:, rows]
        deal_scores(dealer, products, depth, rows.stop - rows.start, keep)

    await kept.dealing.once(lambda dealer: dealer.open(products))
    await kept.dealing.run(blocks(slice(0, kept.linked), score_words(products, depth)), deal)
