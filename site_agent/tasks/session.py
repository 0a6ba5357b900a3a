"""One attempt at a site: who takes part, and the keys that this site shares with them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedglm.common.causes import Cause
from fedglm.common.crypto.masks import PairMasks
from fedglm.common.crypto.signing import derive, sha256, sign, unverified, verify
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.handshake import is_vertical, strictest_rules
from fedglm.common.protocol.plans import Rendezvous
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.common.study.pinned import agreed_definition, encoded
from fedglm.protos.attempt_pb2 import Hello, Plan
from fedglm.protos.job_pb2 import Job, Signed
from fedglm.protos.model_pb2 import Layout
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.rows.reading import StudyTable


@dataclass
class SiteSession:
    context: Context
    job: Job
    gate: Gate
    table: StudyTable
    plan: Plan
    hellos: list[Hello]
    rules: Rules  # the strictest of all sites'
    pair_secrets: Mapping[str, bytes]
    signed: Job  # the job itself, or the plan of which it is an item
    item: str = ""  # its name in that plan
    meeting: Rendezvous | None = None  # of the items that run side by side
    cleared_layout: Layout | None = None

    @classmethod
    async def open(cls, job: Job, gate: Gate, context: Context) -> Self:
        """Exchanges fresh keys with exactly the sites that the operator has pinned."""
        table = await asyncio.to_thread(StudyTable, context.study, room=context.room_for_table)
        table.require_rows()
        exchange_key = X25519PrivateKey.generate()
        digest = sha256(job.SerializeToString(deterministic=True))
        own = hello(context, digest, exchange_key.public_key().public_bytes_raw(), table)
        if job.analyst in context.study.insiders:
            own.insiders.append(context.study.insiders[job.analyst])
        await gate.release(Release.HELLO, sign(own, context.key))
        await gate.release(Release.COLUMN_NAMES, table.header())

        plan = await gate.receive("plan", Plan)
        hellos = check_hellos(plan.hellos, own, context.study.sites)
        secrets = {
            other.site: exchange_key.exchange(X25519PublicKey.from_public_bytes(other.exchange_key))
            for other in hellos
            if other.site != context.name
        }
        gate.permit.introduce(pair_masks(context.name, secrets))
        return cls(context, job, gate, table, plan, hellos, strictest_rules(hellos), secrets, job)

    @property
    def name(self) -> str:
        return self.context.name

    @property
    def sites(self) -> list[str]:
        return [each.site for each in self.hellos]

    @property
    def vertical(self) -> bool:
        return is_vertical(self.hellos)


def pair_masks(site: str, secrets: Mapping[str, bytes]) -> PairMasks:
    return PairMasks(site, {other: derive(secret, "masks") for other, secret in secrets.items()})


def hello(
    context: Context, job_digest: bytes, exchange_key: bytes = b"", table: StudyTable | None = None
) -> Hello:
    return Hello(
        site=context.name,
        job_digest=job_digest,
        exchange_key=exchange_key,
        rules=msgspec.json.encode(context.study.rules),
        vertical=context.study.id_column is not None,
        grants=context.study.release,
        definition=encoded(context.study.definition),
        filters=context.study.where is not None,
        cohort_left=table.cohort_left if table else (),
    )


def check_hellos(signed: Sequence[Signed], own: Hello, pins: Mapping[str, str]) -> list[Hello]:
    """A job runs on the whole study, so that nobody can isolate a site by leaving it out."""
    roster = [unverified(each, Hello).site for each in signed]
    if roster != sorted(pins):
        raise FedglmError.of(Cause.OTHER_SITES, *sorted(pins))
    hellos = [verify(each, Hello, site, pins) for each, site in zip(signed, roster, strict=True)]
    if own not in hellos or any(each.job_digest != own.job_digest for each in hellos):
        raise FedglmError.of(Cause.OTHER_JOB)
    is_vertical(hellos)
    agreed_definition(hellos)
    return hellos
