"""Running several steps at the same time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def all_of(steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Their results, in order. The first failure ends them all, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(step) for step in steps]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


@asynccontextmanager
async def holding(acquire: Callable[[], bool], release: Callable[[], None]) -> AsyncIterator[None]:
    """A lock that other threads or processes share. Asking again and again can be cancelled."""
    while not acquire():
        await asyncio.sleep(0.002)
    try:
        yield
    finally:
        release()


async def first_of(*work: Coroutine[Any, Any, T]) -> T:
    """The result or error of whichever ends first. The others are cancelled and awaited."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
