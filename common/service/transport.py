"""gRPC with mutual TLS: channels, servers, and errors. There is no plaintext."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.service.credentials import Credentials, Identity, identity_in, key_pem
from fedglm.common.service.settings import proxy_for
from fedglm.common.service.versions import USER_AGENT, check_protocol, protocol_in
from fedglm.protos.job_pb2 import Failure

# gRPC's core would write a line to the terminal for every failed handshake.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
ATTEMPT_KEY = "fedglm-attempt"
_FAILURE_KEY = "fedglm-failure-bin"

# A silent link is given up within 30 s, and an idle one is never cut by a load balancer.
_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_metadata_size", 32 << 10),  # room for the longest Failure
]
_SERVER_OPTIONS = [
    *_OPTIONS,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.so_reuseport", 0),  # or two servers could silently share a port
    ("grpc.max_concurrent_streams", 256),
    ("grpc.server_handshake_timeout_ms", 20_000),
]
_STATUS = {
    "unauthorised": grpc.StatusCode.PERMISSION_DENIED,
    "policy": grpc.StatusCode.PERMISSION_DENIED,
    "not_found": grpc.StatusCode.NOT_FOUND,
    "too_large": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "protocol": grpc.StatusCode.INVALID_ARGUMENT,
    "coordinator_unavailable": grpc.StatusCode.UNAVAILABLE,
    "internal": grpc.StatusCode.INTERNAL,
}


def channel_arguments(
    address: str, credentials: Credentials, proxy: str | None, host_name: str | None = None
) -> tuple[str, grpc.ChannelCredentials, list[tuple[str, int | str]]]:
    """For `grpc.secure_channel` or its `aio` twin. `host_name` replaces the address's own."""
    url = proxy_for(address, proxy)
    options = [
        *_OPTIONS,
        ("grpc.http_proxy", url) if url else ("grpc.enable_http_proxy", 0),
        ("grpc.primary_user_agent", USER_AGENT),
        ("grpc.use_local_subchannel_pool", 1),  # a new channel inherits no back-off
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 2_000),
        ("grpc.enable_retries", 0),  # they would keep a copy of what is sent
        ("grpc.service_config_disable_resolution", 1),
    ]
    if host_name:
        options.append(("grpc.ssl_target_name_override", host_name))
    tls = grpc.ssl_channel_credentials(
        credentials.authority, key_pem(credentials.key), credentials.certificate
    )
    return f"dns:///{address}", tls, options


def new_server(listen: str, current: Callable[[], Credentials]) -> grpc.aio.Server:
    """`current` is asked at each new connection, so a renewal needs no restart."""
    in_use = current()

    def configuration() -> grpc.ServerCertificateConfiguration:
        pair = (key_pem(in_use.key), in_use.certificate)
        return grpc.ssl_server_certificate_configuration([pair], in_use.authority)

    def if_changed() -> Any:
        nonlocal in_use
        before, in_use = in_use, current()
        return None if in_use == before else configuration()

    server = grpc.aio.server(options=_SERVER_OPTIONS)
    tls = grpc.dynamic_ssl_server_credentials(configuration(), if_changed, True)
    try:
        server.add_secure_port(listen, tls)
    except RuntimeError:
        raise bad_settings(
            f"Cannot listen on {listen}. Check that no other program has the port, that this "
            "user may open it, and that the address is this machine's."
        ) from None
    return server


def certified(context: Context) -> Identity:
    (certificate,) = context.auth_context()["x509_pem_cert"]
    return identity_in(certificate)


def caller(context: Context, server: str = "the coordinator") -> Identity:
    """Who TLS has proved to be calling. One that speaks another protocol is refused."""
    identity = certified(context)
    user_agent = dict(context.invocation_metadata() or ()).get("user-agent", "")
    check_protocol(protocol_in(str(user_agent)), f"'{identity.name}'", server)
    return identity


@asynccontextmanager
async def refusals(
    context: Context, leaving: Callable[[FedglmError], Failure] = FedglmError.to_failure
) -> AsyncIterator[None]:
    """End a call with the error that its handler raises. No other exception's text is sent."""
    try:
        yield
        return
    except FedglmError as error:
        failure = leaving(error)
    except DecodeError:
        failure = leaving(FedglmError("protocol", "A message cannot be decoded."))
    except grpc.aio.BaseError:
        return  # the caller has gone
    except Exception:
        log.exception("A call failed unexpectedly")
        failure = leaving(FedglmError("internal", "The server failed. Its log has the cause."))
    status = _STATUS.get(failure.reason, grpc.StatusCode.FAILED_PRECONDITION)
    await context.abort(status, failure.reason, ((_FAILURE_KEY, failure.SerializeToString()),))


def error_from(error: grpc.RpcError, lost: FedglmError) -> FedglmError:
    """What the server refused with, or `lost` if the connection failed."""
    metadata: Any = error.trailing_metadata() or ()
    for key, value in metadata:
        if key == _FAILURE_KEY:
            return FedglmError.from_failure(Failure.FromString(value))
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return FedglmError("too_large", "A message is over the limit of 4 MiB.")
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return FedglmError("protocol", "The server runs another version of fedglm. Upgrade both.")
    return FedglmError(lost.reason, lost.message, lost.site, private=error.details() or "")


def unreachable(address: str) -> FedglmError:
    return FedglmError(
        "coordinator_unavailable",
        f"The coordinator at {address} cannot be reached, or does not accept this certificate. "
        "Check that it is running; `fedglm doctor` looks for the cause.",
    )


def site_lost(site: str) -> FedglmError:
    return FedglmError(
        "site_unavailable", "Its connection was lost. Check that its agent is running.", site
    )


class Stream(Protocol):
    """Either end of a bidirectional call."""

    async def read(self) -> Any: ...
    async def write(self, message: Any, /) -> None: ...
