"""Both halves of a set of sealed rows, joined in memory, with chosen secrets and a wire tap."""

import asyncio
import hashlib
from dataclasses import dataclass, field

import numpy as np

from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.shares.parties import Seat
from fedglm.common.protocol.inbox import as_bytes
from fedglm.common.protocol.link import linked_in_memory
from fedglm.common.releases import Setting
from fedglm.coordinator.tasks.sealed import passes as dealing
from fedglm.coordinator.tasks.sealed import rows as at_coordinator
from fedglm.protos.sealed_pb2 import SealedQuery
from fedglm.site_agent.gate import Gate, Permit
from fedglm.site_agent.tasks.sealed import passes as holding
from fedglm.site_agent.tasks.sealed import rows as at_site

COORDINATOR = "coordinator"


@dataclass
class Secrets:
    """Every key of one run. Those that `kept_by` holds are the same whatever `draw` is."""

    draw: int = 0
    kept_by: int | str | None = None

    def key(self, name, holders):
        draw = 0 if self.kept_by in holders else self.draw
        return hashlib.sha256(f"{name} {draw}".encode()).digest()

    def seed(self, site):
        return self.key(f"seed {site}", [site, COORDINATOR])

    def group(self, sites):
        return self.key("group", range(sites))

    def pair(self, *two):
        return self.key(f"pair {sorted(two)}", two)


@dataclass
class Wired:
    """The last site holds the outcome, and the first any offset."""

    columns: np.ndarray
    widths: list
    outcome: np.ndarray
    offset: np.ndarray | None = None
    secrets: Secrets = field(default_factory=Secrets)
    messages: list = field(default_factory=list)  # (sender, receiver, label, bytes)

    def run(self, ask):
        """The result of `await ask(rows)` at the coordinator."""
        return asyncio.run(self._run(ask))

    async def _run(self, ask):
        ends = [linked_in_memory(COORDINATOR, str(k)) for k in range(len(self.widths))]
        for k, (down, up) in enumerate(ends):
            self._tap(down, COORDINATOR, k)
            self._tap(up, k, COORDINATOR)
        sharing = dealing.Sharing([down for down, _ in ends])
        sharing._seeds = [self.secrets.seed(k) for k in range(len(ends))]

        async def coordinator():
            places = np.split(np.arange(sum(self.widths)), np.cumsum(self.widths)[:-1])
            rows = at_coordinator.SealedRows(sharing, places, len(self.outcome))
            return await ask(await rows.mask())

        tasks = [asyncio.create_task(self._site(k, up)) for k, (_, up) in enumerate(ends)]
        tasks.append(asyncio.create_task(coordinator()))
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()

    async def _site(self, k, link):
        sites, secrets = len(self.widths), self.secrets
        masks = PairMasks(str(k), {str(j): secrets.pair(j, k) for j in range(sites) if j != k})
        seat = Seat(k, sites, secrets.seed(k), secrets.group(sites))
        permit = Permit(Setting.LINKED, lambda *sent: None)
        permit.introduce(masks)
        permit.clear(1000)
        link = Gate(link, permit)
        rows = at_site.SealedRows(
            holding.Sharing(link, seat),
            self.widths,
            len(self.outcome),
            self.outcome if k == sites - 1 else None,
            self.offset if k == 0 else None,
        )
        await rows.mask(self.columns[:, sum(self.widths[:k]) : sum(self.widths[: k + 1])].T)
        while True:
            await rows.answer(await link.receive("sealed_query", SealedQuery))

    def _tap(self, link, sender, receiver):
        send = link.send

        async def tapped(label, payload=b""):
            self.messages.append((sender, receiver, label, bytes(as_bytes(payload))))
            await send(label, payload)

        link.send = tapped
