"""A conversation that can also send. At a site, only the gate may hold one."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn

from fedglm.common.protocol.inbox import Inbox, Payload, Tally, as_bytes, count
from fedglm.protos.frame_pb2 import Frame

CHUNK_BYTES = 1 << 20


class Link(Inbox):
    """One task may send while another receives."""

    def __init__(
        self,
        partner: str,
        read: Callable[[], Awaitable[Frame]],
        write: Callable[[Frame], Awaitable[None]],
    ) -> None:
        super().__init__(partner, read)
        self.sent: Tally = {}
        self._write = write

    async def send(self, label: str, payload: Payload = b"") -> None:
        data = memoryview(as_bytes(payload))
        count(self.sent, label, len(data))
        for start in range(0, max(len(data), 1), CHUNK_BYTES):
            end = start + CHUNK_BYTES
            await self._write(Frame(label=label, data=bytes(data[start:end]), more=end < len(data)))

    def queued(self) -> tuple["Link", Callable[[], Coroutine[Any, Any, NoReturn]]]:
        """A link on which sending never waits, and the task that delivers what was sent."""
        outbox: asyncio.Queue[Frame] = asyncio.Queue()

        async def deliver() -> NoReturn:
            while True:
                await self._write(await outbox.get())

        return Link(self.partner, self.next_frame, outbox.put), deliver

    def reading(self, inbox: Inbox) -> "Link":
        return Link(self.partner, inbox.next_frame, self._write)


def linked_in_memory(one: str, other: str) -> tuple[Link, Link]:
    """The end that `one` holds and the end that `other` holds, with a stream's back-pressure."""
    forth: asyncio.Queue[Frame] = asyncio.Queue(4)
    back: asyncio.Queue[Frame] = asyncio.Queue(4)
    return Link(other, back.get, forth.put), Link(one, forth.get, back.put)
