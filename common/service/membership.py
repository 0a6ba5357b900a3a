"""A member's blocking calls to the coordinator, and joining with an invitation."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import grpc
import msgspec

from fedglm.common.crypto.signing import new_key, sign
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import parse_toml, read_bytes, write_private
from fedglm.common.service.credentials import (
    AUTHORITY_FILE,
    CERTIFICATE_FILE,
    KEY_FILE,
    Credentials,
    identity_in,
    key_fingerprint,
    key_pem,
    load_key,
    parse_key,
)
from fedglm.common.service.settings import (
    SETTINGS_FILE,
    MemberSettings,
    load_settings,
    save_settings,
)
from fedglm.common.service.transport import channel_arguments, error_from, unreachable
from fedglm.common.service.versions import check_protocol
from fedglm.protos.enrolment_pb2 import (
    Application,
    Greeting,
    GreetRequest,
    Member,
    Names,
    RenewRequest,
)
from fedglm.protos.enrolment_pb2_grpc import EnrolmentStub

CALL_SECONDS = 30


class Invitation(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A certificate that is good for one enrolment and nothing else, with its key."""

    version: Literal[1] = 1
    name: str
    role: Literal["site", "analyst"]
    coordinator: str
    authority: str
    certificate: str
    key: str


@contextmanager
def dial(settings: MemberSettings, credentials: Credentials) -> Iterator[grpc.Channel]:
    """A channel on which a failed call raises `FedglmError`."""
    credentials.check_unexpired()
    arguments = channel_arguments(settings.coordinator, credentials, settings.proxy)
    try:
        with grpc.secure_channel(*arguments) as channel:
            yield channel
    except grpc.RpcError as error:
        raise error_from(error, unreachable(settings.coordinator)) from None


def greet(channel: grpc.Channel) -> Greeting:
    greeting = EnrolmentStub(channel).Greet(GreetRequest(), timeout=CALL_SECONDS)
    check_protocol(greeting.protocol, "the coordinator", "this member")
    return greeting


def renew_if_due(directory: Path, credentials: Credentials, channel: grpc.Channel) -> Credentials:
    if time.time() < credentials.identity.renewal_time:
        return credentials
    reply = EnrolmentStub(channel).Renew(RenewRequest(), timeout=CALL_SECONDS)
    return credentials.renewed(directory, reply.pem)


def look_up(
    settings: MemberSettings, credentials: Credentials, names: Iterable[str]
) -> list[Member]:
    """The keys that the coordinator says these members hold."""
    with dial(settings, credentials) as channel:
        reply = EnrolmentStub(channel).LookUp(Names(names=names), timeout=CALL_SECONDS)
    return list(reply.members)


def join(
    directory: Path, file: Path, proxy: str | None = None, replace_key: bool = False
) -> Credentials:
    """Enrol with a key made here. A directory that has joined before keeps its key."""
    invitation = parse_toml(read_bytes(file), Invitation, file)
    one_time = Credentials(
        parse_key(invitation.key.encode(), file),
        invitation.certificate.encode(),
        invitation.authority.encode(),
    )
    _check_same_member(directory, invitation)
    has_settings = (directory / SETTINGS_FILE).exists()
    old = (
        load_settings(directory)
        if has_settings
        else MemberSettings(coordinator=invitation.coordinator)
    )
    settings = msgspec.structs.replace(
        old, coordinator=invitation.coordinator, proxy=old.proxy if proxy is None else proxy
    )

    # The key is stored first, so that a join whose answer was lost can be run again.
    pending = directory / f"{KEY_FILE}.new"
    keeps_key = (directory / KEY_FILE).exists() and not replace_key
    if not keeps_key and not pending.exists():
        write_private(pending, key_pem(new_key()))
    key = load_key(directory / KEY_FILE if keeps_key else pending)
    with dial(settings, one_time) as channel:
        application = sign(Application(name=invitation.name), key)
        reply = EnrolmentStub(channel).Enrol(application, timeout=CALL_SECONDS)
    credentials = replace(one_time, key=key, certificate=reply.pem)
    if credentials.identity.fingerprint != key_fingerprint(key):
        raise FedglmError("protocol", "The coordinator certified another key.")
    credentials.save(directory)
    if not has_settings or settings != old:
        save_settings(directory, settings, for_site=invitation.role == "site")
    pending.unlink(missing_ok=True)
    return credentials


def _check_same_member(directory: Path, invitation: Invitation) -> None:
    if (directory / CERTIFICATE_FILE).exists():
        holder = identity_in(read_bytes(directory / CERTIFICATE_FILE))
        authority = read_bytes(directory / AUTHORITY_FILE)
        invited = (invitation.role, invitation.name, invitation.authority.encode())
        if (holder.role, holder.name, authority) == invited:
            return
    elif not (directory / "authority.key").exists():
        return
    raise bad_settings(f"{directory} belongs to another party. Give a new directory with --dir.")
