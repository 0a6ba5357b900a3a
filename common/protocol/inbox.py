"""The receiving half of a conversation. Methods are written over this, and never see gRPC."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from fedglm.common.arrays import Scalar
from fedglm.common.errors import FedglmError
from fedglm.protos.frame_pb2 import Frame

LARGEST_MESSAGE = 256 << 20  # a typed message; an array's size is known before it arrives
_FRESH_MEMORY = 32 << 20  # bytes. Its first use is slow, so other sites' arrays fill meanwhile

M = TypeVar("M", bound=Message)
Payload = Message | NDArray[Any] | bytes | memoryview
Tally = dict[str, tuple[int, int]]  # for each label, the number of messages and their bytes


class Inbox:
    """Labelled messages from `partner`, in order. `read` raises once the connection is lost."""

    def __init__(self, partner: str, read: Callable[[], Awaitable[Frame]]) -> None:
        self.partner = partner
        self.received: Tally = {}
        self._read = read
        self._peeked: Frame | None = None

    async def next_label(self) -> str:
        """The label of the message that comes next, for steps at which the partner chooses."""
        self._peeked = await self.next_frame()
        return self._peeked.label

    async def receive_bytes(self, label: str, limit: int = LARGEST_MESSAGE) -> bytes:
        return b"".join([piece async for piece in self._pieces(label, limit)])

    async def receive(self, label: str, kind: type[M]) -> M:
        try:
            return kind.FromString(await self.receive_bytes(label))
        except DecodeError:
            raise self.malformed(f"its '{label}' message cannot be decoded") from None

    async def receive_array(self, label: str, dtype: type[Scalar], *shape: int) -> NDArray[Scalar]:
        array = np.empty(math.prod(shape), np.dtype(dtype).newbyteorder("<"))
        buffer, filled = array.view(np.uint8), 0
        async for piece in self._pieces(label, array.nbytes):
            copying = buffer[filled : filled + len(piece)], np.frombuffer(piece, np.uint8)
            if array.nbytes < _FRESH_MEMORY:
                np.copyto(*copying)
            else:
                await asyncio.to_thread(np.copyto, *copying)
            filled += len(piece)
        if filled != array.nbytes:
            raise self.malformed(f"its '{label}' message is too short")
        return array.reshape(shape)

    def malformed(self, cause: str) -> FedglmError:
        return FedglmError(
            "protocol",
            f"'{self.partner}' broke the protocol: {cause}. "
            "Check that every party runs the same version of fedglm.",
        )

    async def next_frame(self) -> Frame:
        frame = await self._read() if self._peeked is None else self._peeked
        self._peeked = None
        if frame.HasField("failure"):
            raise FedglmError.from_failure(frame.failure)
        return frame

    async def _pieces(self, label: str, limit: int) -> AsyncIterator[bytes]:
        size, more = 0, True
        while more:
            frame = await self.next_frame()
            if frame.label != label:
                raise self.malformed(f"it sent {frame.label[:40]!r} where '{label}' was due")
            piece, more = frame.data, frame.more
            size += len(piece)
            if size > limit or (more and not piece):
                raise self.malformed(f"its '{label}' message is too long")
            yield piece
        count(self.received, label, size)


class Mailbox(Inbox):
    """Messages that have been received already, and put aside."""

    def __init__(self, partner: str) -> None:
        self._waiting: asyncio.Queue[Frame] = asyncio.Queue()
        super().__init__(partner, self._waiting.get)

    def put(self, label: str, data: bytes) -> None:
        self._waiting.put_nowait(Frame(label=label, data=data))


def as_bytes(payload: Payload) -> bytes | memoryview:
    if isinstance(payload, Message):
        return payload.SerializeToString(deterministic=True)
    if isinstance(payload, np.ndarray):
        little_endian = np.ascontiguousarray(payload, payload.dtype.newbyteorder("<"))
        return little_endian.reshape(-1).view(np.uint8).data
    return payload


def count(tally: Tally, label: str, size: int) -> None:
    messages, total = tally.get(label, (0, 0))
    tally[label] = (messages + 1, total + size)
