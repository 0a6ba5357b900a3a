"""The two roles in one block of rows: a site that holds shares, and the dealer of random values."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives import hashes, hmac

from fedglm.common.arrays import Words
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.errors import FedglmError

T = TypeVar("T")
# A site's side of an operation yields what it sends, and is resumed with the total of all sites.
Steps = Generator[Words, Words, T]

SEED_BYTES = 32


@dataclass(frozen=True)
class Seat:
    """A site's place among the sites, and its secrets for one attempt."""

    index: int
    sites: int
    seed: bytes  # known to this site and the dealer
    group_key: bytes  # known to every site, and never to the dealer


def recipient(block: int, sites: int) -> int:
    """The site whose shares of dealt values are sent. Taking turns spreads the load."""
    return block % sites


class Holder:
    """A site. `block` never repeats in an attempt, so no mask or pad is used twice."""

    def __init__(self, seat: Seat, block: int, delivery: Words | None) -> None:
        self.first = seat.index == 0  # the one site that adds public constants to its share
        self._seat = seat
        self._block = block
        self._delivery = delivery
        self._stream = _stream(seat.seed, f"shares {block}")
        self._pads: dict[int, RandomStream] = {}

    def random(self, *shape: int) -> Words:
        """A share of a uniform value that only the dealer knows. No rounds, no bytes."""
        return self._stream.words(*shape)

    def dealt(self, *shape: int) -> Words:
        """A share of the next value that the dealer computed. No rounds, 1 word an element."""
        if self._delivery is None:
            return self._stream.words(*shape)
        size = math.prod(shape)
        if size > len(self._delivery):
            raise FedglmError("protocol", "The coordinator dealt too few random values.")
        share, self._delivery = self._delivery[:size], self._delivery[size:]
        return share.reshape(shape)

    def open(self, share: Words) -> Steps[Words]:
        """Show a value to the sites and not to the dealer. 1 round, 2m words an element.

        Site k adds pad k and takes away pad k+1. The messages are then independent and uniform,
        and their total carries pad 0 alone, so the work does not grow with the number of sites.
        """
        index = self._seat.index
        mine = {0, index, index + 1} - {self._seat.sites}
        pads = {number: self._pad(number, share.shape) for number in mine}
        message = share + pads[index]
        if index + 1 in pads:
            message -= pads[index + 1]
        remaining = pads[0]
        del share, pads  # many blocks wait here at once
        return np.subtract((yield message), remaining, out=remaining)

    def _pad(self, number: int, shape: tuple[int, ...]) -> Words:
        if number not in self._pads:
            self._pads[number] = _stream(self._seat.group_key, f"pad {self._block} {number}")
        return self._pads[number].words(*shape)


class Dealer:
    """The coordinator. What it deals depends on shapes and seeds, and never on a site's message."""

    def __init__(self, seeds: Sequence[bytes], block: int) -> None:
        self.recipient = recipient(block, len(seeds))
        self.openings: list[tuple[int, ...]] = []  # the shapes that it will be asked to add up
        self._streams = [_stream(seed, f"shares {block}") for seed in seeds]
        self._parts: list[Words] = [np.empty(0, np.uint64)]

    def random(self, *shape: int) -> Words:
        total = self._streams[0].words(*shape)
        for stream in self._streams[1:]:
            total += stream.words(*shape)
        return total

    def random_by_owner(self, widths: Sequence[int], rows: int) -> Words:
        """Uniform columns, each drawn whole by the site that owns it."""
        pairs = zip(self._streams, widths, strict=True)
        return np.concatenate([stream.words(width, rows) for stream, width in pairs])

    def deal(self, value: Words) -> None:
        for index, stream in enumerate(self._streams):
            if index != self.recipient:
                share = stream.words(*value.shape)
                value = np.subtract(value, share, out=share)
        self._parts.append(value.reshape(-1))

    def open(self, *shape: int) -> None:
        self.openings.append(shape)

    def delivery(self) -> Words:
        """The recipient's shares of everything dealt."""
        return np.concatenate(self._parts)


def _stream(key: bytes, purpose: str) -> RandomStream:
    derivation = hmac.HMAC(key, hashes.SHA256())
    derivation.update(f"fedglm sealed {purpose}".encode())
    return RandomStream(derivation.finalize())
