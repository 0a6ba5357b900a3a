"""A table in pieces: held in memory, read afresh for each pass, or spread over a Dask cluster.

The same functions run on each piece in all three cases.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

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
        pieces: list[T] = self.cluster.gather(self._submit())
        return iter(pieces)

    def _submit(self) -> Any:
        return self.cluster.map(partial(_run, self.steps), self.sources, pure=False)


def _run(steps: Steps, piece: Any) -> Any:
    for step in steps:
        piece = step(piece)
    return piece
