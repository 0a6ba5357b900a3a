"""What the long-running parties share: logs, a clean stop, and one process to a directory."""

import asyncio
import logging
import os
import signal
import threading
import time
import traceback
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.identifiers import printable

_LOCK_FILE = "running.lock"
_STOP_SECONDS = 5  # a thread in the midst of arithmetic cannot be cancelled, only left


class _LogLines(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        private = getattr(record, "private", "").splitlines()
        return "\n    ".join(map(printable, [super().formatMessage(record), *private]))


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogLines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.getLogger("grpc").setLevel(logging.CRITICAL)


def run_until_stopped(service: Coroutine[Any, Any, None]) -> None:
    """Run `service`, and cancel it on SIGTERM or Ctrl-C."""

    async def main() -> None:
        task = asyncio.create_task(service)

        def stop() -> None:
            if not task.cancelling():
                task.cancel()
                leave = threading.Timer(_STOP_SECONDS, os._exit, [0])
                leave.daemon = True
                leave.start()

        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            try:
                loop.add_signal_handler(number, stop)
            except NotImplementedError:  # on Windows
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
        with suppress(asyncio.CancelledError):
            await task
        # gRPC's tasks end a moment after their server, and print a traceback if they are cancelled.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=1)

    asyncio.run(main())


def as_failure(error: BaseException, party: str) -> FedglmError:
    """An unexpected exception's text may quote cells, so it is kept private."""
    if isinstance(error, BaseExceptionGroup):
        return as_failure(error.exceptions[0], party)
    if isinstance(error, FedglmError):
        return error
    if isinstance(error, MemoryError):
        return FedglmError(
            "too_large", f"The {party} ran out of memory. Try fewer columns."
        ).leaving_as(Cause.MEMORY)
    return FedglmError(
        "internal",
        f"The {party} failed unexpectedly. Its operator will find the cause in its log.",
        private="".join(traceback.format_exception(error)),
    )


@contextmanager
def sole_process(directory: Path) -> Iterator[None]:
    try:
        held = FileLock(directory / _LOCK_FILE).acquire(1)  # `is_running` holds it for an instant
    except Timeout:
        raise bad_settings(f"fedglm is already running from {directory}.") from None
    with held:
        yield


def is_running(directory: Path) -> bool:
    try:
        with FileLock(directory / _LOCK_FILE, timeout=0.1):  # another may be looking too
            return False
    except Timeout:
        return True
