"""A loopback TCP relay that stands in for one site's network."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

_READ_BYTES = 1 << 16
_IN_FLIGHT = 256  # reads, so 16 MiB: enough to fill 1 Gbit/s at 100 ms


class Relay:
    """`latency` is seconds added to a round trip; `bandwidth` is bits a second each way."""

    def __init__(self, port: int, latency: float = 0, bandwidth: float | None = None) -> None:
        self.latency = latency
        self.bandwidth = bandwidth
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._refusing = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._writers: set[asyncio.StreamWriter] = set()
        self._closed = asyncio.Event()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def cut(self, silently: bool = False) -> None:
        """Reset every connection and refuse new ones, or if `silently` just pass nothing on."""
        self._do(self._flowing.clear if silently else self._refuse)

    def mend(self) -> None:
        self._refusing = False
        self._do(self._flowing.set)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def _do(self, action: Callable[[], None]) -> None:
        async def act() -> None:
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    def _refuse(self) -> None:
        self._refusing = True
        for writer in self._writers:
            writer.transport.abort()

    def _run(self) -> None:
        async def serve() -> None:
            server = await asyncio.start_server(self._connect, sock=self._listener)
            await self._closed.wait()
            server.close()
            self._refuse()

        with self._runner:
            self._runner.run(serve())

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers = {writer}
        with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
            writers.add(far_writer)
            self._writers |= writers
            if not self._refusing:
                async with asyncio.TaskGroup() as group:
                    for source, sink in (reader, far_writer), (far_reader, writer):
                        # asyncio sets this only on sockets that it made itself.
                        plain = sink.get_extra_info("socket")
                        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        wire: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_IN_FLIGHT)
                        group.create_task(self._take(source, wire))
                        group.create_task(self._deliver(wire, sink))
        self._writers -= writers
        for each in writers:
            each.close()

    async def _take(
        self, source: asyncio.StreamReader, wire: asyncio.Queue[tuple[float, bytes]]
    ) -> None:
        sent, data = 0.0, b"start"
        while data:
            data = await source.read(_READ_BYTES)
            sent = max(sent, self._loop.time())
            if self.bandwidth:
                sent += 8 * len(data) / self.bandwidth
            await wire.put((sent + self.latency / 2, data))

    async def _deliver(
        self, wire: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter
    ) -> None:
        while True:
            due, data = await wire.get()
            await asyncio.sleep(due - self._loop.time())
            await self._flowing.wait()
            if not data:
                raise ConnectionResetError  # ends both directions
            sink.write(data)
            await sink.drain()
