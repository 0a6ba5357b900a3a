"""The site's append-only audit log: JSON lines, each holding the hash of what came before it.

A line ends with the SHA-256 of its own text. Its `previous` is the SHA-256 of every byte from the
start of the entry before it, so a fragment left by a crash stays in the file and in the chain.
"""

import json
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import sha256
from fedglm.common.errors import bad_data, bad_settings
from fedglm.common.files import check_version, syncing

AUDIT_FILE = "audit.jsonl"
_VERSION = 1
_SEAL_BYTES = len(', "hash": ""}\n') + 64
Entry = dict[str, Any]


class Audit:
    """Several processes may append at once."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / AUDIT_FILE
        self._lock = FileLock(directory / "audit.lock", poll_interval=0.001)

    def record(self, event: str, durable: bool = True, **details: object) -> None:
        """The entry outlives this process, and if `durable` a power cut. If not, this raises."""
        try:
            with self._lock, open(self.path, "a+b", opener=partial(os.open, mode=0o600)) as file:
                tail, closing = self._tail(file.fileno())
                entry = {
                    "version": _VERSION,
                    "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                    "event": event,
                    **details,
                    "previous": sha256(tail).hex(),
                }
                file.write(closing + _sealed(json.dumps(entry)[:-1].encode()))
                file.flush()
                if durable and syncing.get():
                    os.fsync(file.fileno())
        except OSError as error:
            raise bad_settings(
                f"The audit log cannot be written ({error.strerror}), so nothing may leave the "
                "site. Its operator should check the disk."
            ).leaving_as(Cause.NO_AUDIT) from None

    def entries(self) -> Iterator[Entry]:
        """Each entry, verified. A fragment left by a crash appears as the event "torn"."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            left = self.path.stat().st_size
            with suppress(OSError), self._lock:  # a read-only copy has no lock, and no writer
                left = self.path.stat().st_size  # which is now at the end of a line
            tail, number = b"", 0
            while line := file.readline(left):
                left, number = left - len(line), number + 1
                entry = self._parse(line)
                if entry is None:
                    tail += line
                    yield {"event": "torn", "line": number}
                elif _is_sealed(line) and entry.get("previous") == sha256(tail).hex():
                    tail = line
                    yield entry
                else:
                    raise bad_data(
                        f"{self.path} was altered at or just before line {number}. "
                        "Compare it with a backup."
                    )

    def decisions(self) -> Iterator[Entry]:
        """The entries other than `sent`, which are most. They are not verified, for speed."""
        if self.path.exists():
            with self.path.open("rb") as file:
                lines = (line for line in file if b'"event": "sent"' not in line[:80])
                yield from filter(None, map(self._parse, lines))

    def latest(self, event: str) -> Entry | None:
        """It is not verified, for speed."""
        if not (self.path.exists() and self.path.stat().st_size):
            return None
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log,
        ):
            end = len(log)
            while (end := log.rfind(b'"event": "%s"' % event.encode(), 0, end)) >= 0:
                log.seek(log.rfind(b"\n", 0, end) + 1)
                if (entry := self._parse(log.readline())) and entry.get("event") == event:
                    return entry
        return None

    def _tail(self, descriptor: int) -> tuple[bytes, bytes]:
        """What the next entry chains to, and the line ending that a torn last line needs."""
        if not os.fstat(descriptor).st_size:
            return b"", b""
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as log:
            closing = b"" if log[-1:] == b"\n" else b"\n"
            end = len(log)
            while True:
                start = log.rfind(b"\n", 0, end - 1) + 1
                if self._parse(log[start:end]) is not None or start == 0:
                    return log[start:] + closing, closing
                end = start

    def _parse(self, line: bytes) -> Entry | None:
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            return None
        if not isinstance(entry, dict):
            return None
        check_version(entry.get("version"), _VERSION, self.path)
        return entry


def _sealed(unclosed: bytes) -> bytes:
    return unclosed + b', "hash": "%s"}\n' % sha256(unclosed).hex().encode()


def _is_sealed(line: bytes) -> bool:
    whole = line.removesuffix(b"\n") + b"\n"
    return whole == _sealed(whole[:-_SEAL_BYTES])
