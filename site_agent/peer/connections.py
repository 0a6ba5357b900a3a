"""`fedglm peer`: a stream to each neighbour, over gRPC with mutual TLS and pinned keys.

Of two neighbours, the one whose name sorts first dials.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import grpc

from fedglm.common.causes import Cause
from fedglm.common.concurrency import first_of
from fedglm.common.crypto.signing import decoded, sign, verify
from fedglm.common.errors import FedglmError, bad_settings, unsupported
from fedglm.common.horizontal.fit import Progress
from fedglm.common.names import listed
from fedglm.common.releases import Release
from fedglm.common.service.credentials import site_host_name
from fedglm.common.service.settings import SETTINGS_FILE, PeerSettings
from fedglm.common.service.transport import (
    Context,
    caller,
    certified,
    channel_arguments,
    new_server,
    refusals,
)
from fedglm.common.service.versions import PROTOCOL, check_protocol
from fedglm.protos.job_pb2 import Failure, Fit, Signed
from fedglm.protos.peer_pb2 import Challenge, Proof
from fedglm.protos.peer_pb2_grpc import PeersStub, add_PeersServicer_to_server
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.control.policy import Study, load_study
from fedglm.site_agent.gate import Gate, leaving
from fedglm.site_agent.peer.meeting import one_sided
from fedglm.site_agent.peer.node import Node
from fedglm.site_agent.peer.run import Run
from fedglm.site_agent.service.pinning import pin_columns
from fedglm.site_agent.service.site import Site

log = logging.getLogger(__name__)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0  # seconds between tries to connect
_LONGEST_REST = 120.0  # of a link that keeps breaking
_GREETING_SECONDS, _GREETING_BYTES = 30, 1024


async def take_part(
    directory: Path,
    study_name: str,
    request: Fit,
    timeout: float,
    on_end: Callable[[FitResult | FedglmError], None],
    progress: Progress = lambda text: None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Calls `on_end` as soon as the fit is over, and returns once no other site needs this one."""
    site = Site.load(directory)
    site.credentials.check_unexpired()
    study = load_study(directory, study_name)
    settings = _checked_settings(site, study)
    study = await asyncio.to_thread(pin_columns, site, study)
    server = new_server(settings.listen, lambda: site.credentials)
    node = Node(Run(site.context(study), request, timeout), list(settings.neighbours), progress)
    connections: Any = _Connections(site, node)
    add_PeersServicer_to_server(connections, server)

    async def fit() -> None:
        on_end(await node.fit())
        unheard, _ = await asyncio.gather(node.hand_over(), connections.await_calls())
        if unheard:
            log.info("Not heard to know how the fit ended: %s", listed(unheard))

    await server.start()
    try:
        on_ready()
        await first_of(fit(), *(connections.dial(*each) for each in settings.neighbours.items()))
    finally:
        await server.stop(None)


def _checked_settings(site: Site, study: Study) -> PeerSettings:
    settings, path = site.settings.peer, site.directory / SETTINGS_FILE
    if study.id_column is not None:
        raise unsupported(
            "The method peer is for sites that hold different rows, and this study is linked with "
            "--id. Fit it through a coordinator."
        )
    if settings is None:
        raise bad_settings(f"Fill in [peer] in {path}: the address to listen on, and neighbours.")
    if odd := sorted(settings.neighbours.keys() - (study.sites.keys() - {site.name})):
        raise bad_settings(
            f"A neighbour must be another site of the study '{study.name}', and {path} lists "
            f"{listed(odd)}. The study's sites are {listed(sorted(study.sites))}."
        )
    return settings


class _Connections:
    def __init__(self, site: Site, node: Node) -> None:
        self._site, self._node, self._run = site, node, node.run
        self._pins = node.run.study.sites
        self._has_called = {name: asyncio.Event() for name in node.neighbours}
        self._to_call: list[str] = []  # neighbours that run, but with which no link can be made

    async def await_calls(self) -> None:
        """Waits for the neighbours in `_to_call`, which learn the cause only by calling here."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_GREETING_SECONDS):
                for name in self._to_call:
                    await self._has_called[name].wait()
                    await asyncio.sleep(_LONGEST_PAUSE)  # for the answer to reach it

    async def Talk(self, _: object, context: Context) -> None:
        """A caller that is refused cannot end the fit here."""
        async with refusals(context, partial(self._refusal, context)):
            identity = certified(context)
            name = identity.name
            if name in self._has_called:
                self._has_called[name].set()
            with self._comparing_versions(name):
                caller(context, repr(self._site.name))
            gate = self._gate(context, name)
            async with asyncio.timeout(_GREETING_SECONDS):
                greeting = decoded(
                    await gate.receive_bytes(Release.GREETING, _GREETING_BYTES), Challenge
                )
            if greeting.study != self._run.study.name:
                raise FedglmError.of(Cause.OTHER_STUDY)
            if identity.role != "site" or identity.fingerprint != self._pins.get(name):
                log.warning("Refused %s, whose key %s is not pinned", name, identity.fingerprint)
                raise FedglmError.of(Cause.NOT_PINNED, name)
            if name not in self._node.neighbours:
                raise one_sided(name, self._site.name)
            proof = Proof(challenge=greeting.nonce, caller=name, protocol=PROTOCOL)
            await gate.release(Release.PROOF, sign(proof, self._site.credentials.key))
            if name < self._site.name:
                await self._node.attend(gate)

    def _refusal(self, context: Context, error: FedglmError) -> Failure:
        failure = leaving(error, [self._site.name, certified(context).name])
        if error.cause == Cause.OTHER_VERSION:  # whose table may lack the sentence
            failure.message = FedglmError.from_failure(failure).message
        return failure

    @contextmanager
    def _comparing_versions(self, name: str) -> Iterator[None]:
        try:
            yield
        except FedglmError as error:
            raise error.leaving_as(Cause.OTHER_VERSION, name, self._site.name) from None

    async def dial(self, name: str, address: str) -> NoReturn:
        """The later name calls only while there is no link, to learn what stands in its way."""
        node, first = self._node, self._site.name < name
        pause = rest = _SHORTEST_PAUSE
        while True:
            if not first:
                await asyncio.sleep(_LONGEST_PAUSE)
                if node.is_linked(name):
                    continue
            try:
                await self._call(name, address, first)
                # Each return of a link begins the fit again, so one that flaps stays out longer.
                await asyncio.sleep(rest)
                pause, rest = _SHORTEST_PAUSE, min(3 * rest, _LONGEST_REST)
            except FedglmError as error:
                if error.reason != "site_unavailable":
                    error.site = error.site or name
                    if error.cause != Cause.ONE_SIDED:  # such a neighbour will never call
                        self._to_call.append(name)
                    node.fail(error)
                    await asyncio.Future()
                node.troubles[name] = error.message
                await asyncio.sleep(pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE)

    async def _call(self, name: str, address: str, stay: bool) -> None:
        site = self._site
        arguments = channel_arguments(
            address, site.credentials, site.settings.proxy, site_host_name(name)
        )
        async with grpc.aio.secure_channel(*arguments) as channel:
            stub: Any = PeersStub(channel)
            gate = self._gate(stub.Talk(), name)
            expected = Proof(challenge=secrets.token_bytes(32), caller=site.name, protocol=PROTOCOL)
            greeting = Challenge(study=self._run.study.name, nonce=expected.challenge)
            await gate.release(Release.GREETING, greeting)
            signed = decoded(await gate.receive_bytes(Release.PROOF, _GREETING_BYTES), Signed)
            try:
                proof = verify(signed, Proof, name, self._pins)
                with self._comparing_versions(name):
                    check_protocol(proof.protocol, repr(name), repr(site.name))
                if proof != expected:
                    raise FedglmError.of(Cause.FORGED, name)
            except FedglmError as error:
                error.site = site.name
                raise
            if stay:
                await self._node.attend(gate)

    def _gate(self, stream: Any, name: str) -> Gate:
        lost = FedglmError(
            "site_unavailable",
            "Check that `fedglm peer` runs there, at the address that its neighbours have, with "
            "a certificate of this consortium.",
        )
        return Gate.over(stream, name, lost, self._run.between_attempts)
