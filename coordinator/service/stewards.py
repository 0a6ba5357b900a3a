"""Waiting for the sites' stewards to decide on a held job."""

from collections.abc import Sequence

from fedglm.coordinator.service.attempts import Lobby, Presence
from fedglm.protos.job_pb2 import Signed
from fedglm.protos.site_pb2 import Order


async def is_released(lobby: Lobby, job_id: str, signed: Signed, sites: Sequence[str]) -> bool:
    """True once no site holds the job, and False once one has denied it.

    Every site is asked alike, so none can tell which holds it. Each new connection is asked again,
    so a decision that was made while either side was down is not lost.
    """
    asked: dict[str, Presence] = {}
    try:
        while True:
            for presence in filter(None, map(lobby.present.get, sites)):
                if asked.get(presence.site) is not presence:
                    asked[presence.site], presence.releases[job_id] = presence, None
                    presence.orders.put_nowait(Order(held=signed))
            answers = [presence.releases[job_id] for presence in asked.values()]
            if False in answers or answers.count(True) == len(sites):
                return False not in answers
            await lobby.change()
    finally:
        for presence in asked.values():
            del presence.releases[job_id]
