"""A whole sealed job with chosen secrets and a wire tap, stopped once the columns are masked."""

import hashlib
import tempfile
from dataclasses import dataclass, field, replace

import inmemory
import msgspec
import numpy as np
import pytest
from links import linked_in_memory

from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.shares.parties import Seat
from fedglm.common.protocol.inbox import as_bytes
from fedglm.common.protocol.rules import NO_RULES
from fedglm.coordinator.tasks.sealed import fit as at_coordinator
from fedglm.coordinator.tasks.vertical import sharing as dealing
from fedglm.site_agent.tasks.vertical import linking
from fedglm.site_agent.tasks.vertical import sharing as holding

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


class Answered(Exception):
    pass


@dataclass
class Wired:
    tables: list
    formula: str = "y ~ ."
    options: dict = field(default_factory=dict)
    rules: object = NO_RULES
    definition: object = None
    secrets: Secrets = field(default_factory=Secrets)
    messages: list = field(default_factory=list)  # (sender, receiver, label, bytes)

    def run(self, ask):
        """The result of `await ask(loss)` at the coordinator, in place of the search."""

        async def asked(session, estimation, loss, columns, hessians):
            raise Answered(await ask(loss))

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Answered) as answer:
            patch.setattr(at_coordinator, "solve_checked", asked)
            self.play(inmemory.fit_job(self.formula, "sealed", **self.options))
        return answer.value.args[0]

    def play(self, job, sites=None):
        with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
            self._choose_secrets(patch)
            sites = sites or linked_sites(folder, self.tables, self.rules, self.definition)
            return inmemory.run_job(job, sites, self._connect)

    def _choose_secrets(self, patch):
        secrets, sites = self.secrets, len(self.tables)
        send_seeds = dealing.Dealing.send_seeds

        async def send_chosen_seeds(sharing):
            sharing._seeds = [secrets.seed(k) for k in range(sites)]
            await send_seeds(sharing)

        async def same_order_in_every_run(session):
            k = session.sites.index(session.name)
            pairs = {str(j): secrets.pair(j, k) for j in range(sites) if j != k}
            session.gate.permit.masks = PairMasks(str(k), pairs)
            await agree(session)
            return bytes(32)

        agree, generator = linking.agree_group_key, np.random.default_rng
        patch.setattr(dealing.Dealing, "send_seeds", send_chosen_seeds)
        patch.setattr(linking, "agree_group_key", same_order_in_every_run)
        patch.setattr(holding, "Seat", lambda *seat: Seat(*seat[:3], secrets.group(sites)))
        patch.setattr(np.random, "default_rng", lambda seed=0: generator(seed))

    def _connect(self, site, coordinator):
        up, down = linked_in_memory(site, coordinator)
        seat = int(site.removeprefix("site"))
        return self._tap(up, seat, COORDINATOR), self._tap(down, COORDINATOR, seat)

    def _tap(self, link, sender, receiver):
        send = link.send

        async def tapped(label, payload=b""):
            self.messages.append((sender, receiver, str(label), bytes(as_bytes(payload))))
            await send(label, payload)

        link.send = tapped
        return link


def linked_sites(folder, tables, rules=inmemory.DEFAULT_RULES, definition=None):
    sites = inmemory.contexts(folder, tables, "id", rules, secret_rows_digest=False)
    if definition is None:
        return sites
    defined = {
        name: msgspec.structs.replace(each.study, definition=definition)
        for name, each in sites.items()
    }
    return {name: replace(each, study=defined[name]) for name, each in sites.items()}
