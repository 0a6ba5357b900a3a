"""What the launcher runs for a peer. It takes its order from a file, and reports in others."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from fedglm.common.errors import FedglmError
from fedglm.common.files import write_private
from fedglm.local.peers import ENDING_FILE, ORDER_FILE, PROGRESS_FILE, Ending, Order
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.peer.connections import take_part


async def serve(directory: Path, on_ready: Callable[[], None]) -> None:
    def on_end(end: FitResult | FedglmError) -> None:
        if isinstance(end, FitResult):
            ending = Ending(result=end.SerializeToString())
        else:
            ending = Ending(
                b"", end.to_failure().SerializeToString(), end.private, not end.is_heard
            )
        write_private(directory / ENDING_FILE, msgspec.json.encode(ending))

    def progress(text: str) -> None:
        with (directory / PROGRESS_FILE).open("a", encoding="utf-8") as file:
            print(text, file=file)

    order = msgspec.json.decode((directory / ORDER_FILE).read_bytes(), type=Order)
    request = Fit.FromString(order.request)
    await take_part(directory, order.study, request, order.timeout, on_end, progress, on_ready)
