"""The coordinator's `memory_limit`, shared among the attempts that are running."""

import asyncio
from collections.abc import Callable

from fedglm.common.errors import FedglmError


class Memory:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: dict[str, int] = {}  # bytes, by attempt
        self._waiting: dict[str, int] = {}  # the earliest first
        self._changed = asyncio.Event()

    async def reserve(self, attempt: str, size: int, progress: Callable[[str], None]) -> None:
        """Waits until `size` bytes are free. They are held until `release`."""
        if size > self._limit:
            raise FedglmError(
                "too_large",
                f"The job needs about {size / 1e6:,.0f} MB at the coordinator, which allows "
                f"{self._limit / 1e6:,.0f} MB. Use fewer terms, or ask its operator to raise "
                "memory_limit.",
            )
        self.release(attempt)  # an earlier item of the same plan may still hold memory
        self._waiting[attempt] = size
        try:
            if not self._has_room(attempt):
                progress("Waiting for earlier jobs to free the coordinator's memory")
            while not self._has_room(attempt):
                await self._changed.wait()
            self._held[attempt] = size
        finally:
            del self._waiting[attempt]
            self._announce_change()

    def release(self, attempt: str) -> None:
        self._held.pop(attempt, None)
        self._announce_change()

    def _has_room(self, attempt: str) -> bool:
        """A small job may pass the first in line, if it would also fit beside that one."""
        size, first = self._waiting[attempt], next(iter(self._waiting))
        in_the_way = attempt != first and size + self._waiting[first] > self._limit
        return not in_the_way and size + sum(self._held.values()) <= self._limit

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
