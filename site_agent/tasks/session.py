"""One attempt at a site: who takes part, and the keys that this site shares with them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedglm.common.arrays import Floats
from fedglm.common.crypto.masks import STANDARD, PairMasks, Ring
from fedglm.common.crypto.signing import derive, sha256, sign, unverified, verify
from fedglm.common.errors import FedglmError
from fedglm.common.names import listed
from fedglm.common.protocol.handshake import is_vertical, strictest_rules
from fedglm.common.protocol.link import Link
from fedglm.common.protocol.rules import Rules
from fedglm.protos.attempt_pb2 import Header, Hello, Plan
from fedglm.protos.job_pb2 import Job, Signed
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.policy import Grant
from fedglm.site_agent.rows.reading import StudyTable


@dataclass
class Session:
    context: Context
    job: Job
    link: Link
    table: StudyTable
    plan: Plan
    hellos: list[Hello]
    rules: Rules  # the strictest of all sites'
    masks: PairMasks
    pair_secrets: Mapping[str, bytes]

    @classmethod
    async def open(cls, job: Job, link: Link, context: Context) -> Self:
        """Exchanges fresh keys with exactly the sites that the operator has pinned."""
        table = await asyncio.to_thread(StudyTable, context.study)
        exchange_key = X25519PrivateKey.generate()
        digest = sha256(job.SerializeToString(deterministic=True))
        own = hello(context, digest, exchange_key.public_key().public_bytes_raw())
        await link.send("hello", sign(own, context.key))
        await link.send("column_names", Header(columns=table.columns))

        plan = await link.receive("plan", Plan)
        hellos = check_hellos(plan.hellos, own, context.study.sites)
        secrets = {
            other.site: exchange_key.exchange(X25519PublicKey.from_public_bytes(other.exchange_key))
            for other in hellos
            if other.site != context.name
        }
        keys = {site: derive(secret, "masks") for site, secret in secrets.items()}
        masks = PairMasks(context.name, keys)
        return cls(context, job, link, table, plan, hellos, strictest_rules(hellos), masks, secrets)

    @property
    def name(self) -> str:
        return self.context.name

    @property
    def sites(self) -> list[str]:
        return [each.site for each in self.hellos]

    async def send_masked(self, label: str, values: Floats, ring: Ring = STANDARD) -> None:
        await self.link.send(label, await asyncio.to_thread(self.masks.hide, values, ring))


def hello(context: Context, job_digest: bytes, exchange_key: bytes = b"") -> Hello:
    return Hello(
        site=context.name,
        job_digest=job_digest,
        exchange_key=exchange_key,
        rules=msgspec.json.encode(context.study.rules),
        vertical=context.study.id_column is not None,
        grants=context.study.release,
    )


def check_hellos(signed: Sequence[Signed], own: Hello, pins: Mapping[str, str]) -> list[Hello]:
    """A job runs on the whole study, so that nobody can isolate a site by leaving it out."""
    roster = [unverified(each, Hello).site for each in signed]
    if roster != sorted(pins):
        raise FedglmError(
            "policy",
            f"It approved this study for the sites {listed(sorted(pins))}, and the job has "
            f"{listed(roster)}. Every site must share the study with the same --sites.",
        )
    hellos = [verify(each, Hello, site, pins) for each, site in zip(signed, roster, strict=True)]
    if own not in hellos or any(each.job_digest != own.job_digest for each in hellos):
        raise FedglmError("policy", "The sites were not all given the same job.")
    is_vertical(hellos)
    return hellos


def require_grant(context: Context, grant: Grant) -> None:
    if grant not in context.study.release:
        other_way = ", or use --method sealed, which needs no grant" if grant == "gram" else ""
        raise FedglmError(
            "policy",
            f"It has not granted `{grant}` for this study. Ask its operator{other_way}.",
        )
