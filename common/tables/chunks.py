"""A table in pieces: held in memory, read afresh for each pass, or spread over a Dask cluster.

The same functions run on each piece in all three cases.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError

_SECONDS_FOR_A_WORKER = 20
T = TypeVar("T")
U = TypeVar("U")
Steps = tuple[Callable[[Any], Any], ...]


@dataclass(frozen=True)
class Chunks(Generic[T]):
    sources: Sequence[Any]
    steps: Steps = ()  # what turns a source into a piece
    cluster: Any = None  # a distributed.Client

    def map(self, step: Callable[[T], U]) -> "Chunks[U]":
        """Nothing runs until the pieces are held or iterated."""
        return Chunks(self.sources, (*self.steps, step), self.cluster)

    def held(self) -> "Chunks[T]":
        """Makes the pieces once and keeps them, here or on the cluster's workers."""
        if self.cluster is None:
            return Chunks(list(self))
        return Chunks(self._submit(), (), self.cluster)

    def __iter__(self) -> Iterator[T]:
        if self.cluster is None:
            return (_run(self.steps, source) for source in self.sources)
        return iter(_gather(self.cluster, self._submit()))

    def _submit(self) -> Any:
        return self.cluster.map(partial(_run, self.steps), self.sources, pure=False)


def _gather(cluster: Any, futures: Any) -> list[Any]:
    """Dask gives a lost worker's tasks to another, and waits for ever if there is none."""
    from distributed import KilledWorker

    try:
        idle = False
        for future in futures:
            while not _ends_soon(future):
                was_idle, idle = idle, not cluster.nthreads()
                if was_idle and idle:
                    raise ConnectionError("No worker is left.")
        return list(cluster.gather(futures))
    except (KilledWorker, CancelledError, ConnectionError) as error:
        raise FedglmError(
            "bad_settings",
            "Its Dask cluster lost its workers during the job. Its operator should see why they "
            "stopped, as for lack of memory, and start them again.",
            private=repr(error),
        ).leaving_as(Cause.DASK) from None


def _ends_soon(future: Any) -> bool:
    with suppress(TimeoutError):
        future.exception(_SECONDS_FOR_A_WORKER / 2)
    return bool(future.done())


def _run(steps: Steps, piece: Any) -> Any:
    for step in steps:
        piece = step(piece)
    return piece
