"""Joint scoring, at the coordinator: it adds up masked parts that only the recipient can open."""

import numpy as np

from fedglm.common.errors import FedglmError
from fedglm.common.names import listed
from fedglm.common.protocol.link import Link
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.linking import link_records
from fedglm.protos.result_pb2 import Scored


async def score(session: Session) -> Scored:
    sites, recipient = session.sites, session.job.score.recipient
    if not session.vertical:
        raise FedglmError(
            "unsupported", "Each site holds all the columns here, so use `fedglm predict` there."
        )
    if recipient not in sites.names:
        raise FedglmError("not_found", f"The recipient must be one of {listed(sites.names)}.")
    await session.start_sites()
    people = (await link_records(session))[0].matched
    total = np.zeros(people, np.uint64)

    async def add(name: str, link: Link) -> None:
        if name != recipient:  # without whose masks the total is noise
            np.add(total, await link.receive_array("scores", np.uint64, people), out=total)

    await sites.each(add)
    await sites.links[recipient].send("scores", total)
    return Scored(recipient=recipient, n=people, file=f"scores/{session.job.id}.csv")
