"""The standard gRPC health service, and asking it from the coordinator's own directory."""

from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import COORDINATOR
from fedglm.common.service.disk import check_room
from fedglm.common.service.settings import split_address
from fedglm.common.service.transport import Context, channel_arguments, error_from, refusals
from fedglm.coordinator.storage.authority import Authority
from fedglm.coordinator.storage.settings import load_settings


class HealthService(health.aio.HealthServicer):
    """A coordinator that answers but can store nothing is not healthy."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    async def Check(self, request: HealthCheckRequest, context: Context) -> HealthCheckResponse:
        async with refusals(context):
            check_room(self._directory)
        return await super().Check(request, context)


def probe(directory: Path, from_outside: bool = False) -> str:
    """At the port that it listens on, or at the address that members dial."""
    settings = load_settings(directory)
    host, port = split_address(settings.listen)
    local = f"127.0.0.1:{port}" if host in ("::", "0.0.0.0") else settings.listen
    address, proxy = (settings.address, None) if from_outside else (local, "")
    credentials = Authority.load(directory).issue("coordinator", COORDINATOR, days=0.01)
    down = FedglmError("coordinator_unavailable", f"The coordinator does not answer at {address}.")
    arguments = channel_arguments(address, credentials, proxy, settings.hosts[0])
    try:
        with grpc.secure_channel(*arguments) as channel:
            stub: Any = HealthStub(channel)  # its published types leave out the methods
            reply = stub.Check(HealthCheckRequest(), timeout=5)
    except grpc.RpcError as error:
        raise error_from(error, down) from None
    if reply.status != HealthCheckResponse.SERVING:
        raise down
    return f"It answers at {address}."
