"""An attempt's computation on a thread of its own, so that the service answers meanwhile."""

import asyncio
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar

from fedglm.common.concurrency import first_of

P = ParamSpec("P")
T = TypeVar("T")


async def on_own_thread(
    work: Callable[[], Coroutine[Any, Any, T]], on_exit: Callable[[], None] = lambda: None
) -> T:
    """Runs `work` under an event loop of its own.

    Cancelling returns at once, though arithmetic cannot be interrupted and the thread stops only
    at its next `await`. `on_exit` is called on the caller's loop once it really has stopped.
    """
    loop = asyncio.get_running_loop()
    result: Future[T] = Future()
    abandoned: Future[Any] = Future()
    result.set_running_or_notify_cancel()

    async def until_abandoned() -> Any:
        return await asyncio.wrap_future(abandoned)

    def run() -> None:
        try:
            result.set_result(asyncio.run(first_of(work(), until_abandoned())))
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they hold the attempt's arrays
            result.set_exception(error)
        with suppress(RuntimeError):  # the service has stopped meanwhile
            loop.call_soon_threadsafe(on_exit)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    finally:
        abandoned.cancel()


def on_this_loop(
    step: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """`step`, for another thread to await. A gRPC stream works only on the loop that made it."""
    loop = asyncio.get_running_loop()

    async def bridged(*arguments: P.args, **options: P.kwargs) -> T:
        running = asyncio.run_coroutine_threadsafe(step(*arguments, **options), loop)
        return await asyncio.wrap_future(running)

    return bridged
