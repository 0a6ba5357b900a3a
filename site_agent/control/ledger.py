"""The ledger's files: how the vectors of every cleared job were made, and which rows they had.

It holds no value from any row. An entry is a file that never changes, named after its number and
its own digest, and the audit log says how many there must be. So loss and damage both show.
"""

import functools
import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from fedglm.common.arrays import Words
from fedglm.common.crypto.signing import file_sha256, sha256
from fedglm.common.errors import bad_settings
from fedglm.common.files import check_version, write_private
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.policy import Study

VERSION = 1
_ENTRY_NAME = re.compile(r"(\d+)-.*\.json")
_DRAFT_NAME = re.compile(r"draft-.*\.json")


class StoredUse(msgspec.Struct, frozen=True):
    layout: dict[str, Any]  # a Layout, in protobuf's JSON mapping
    flags: dict[str, float]
    marginal: bool
    held: list[str] | None
    rule: str  # a digest of how its rows were chosen, which is the same at every site
    rows: str  # a digest of the rows that this gave here
    by_site: list[str] = []
    supplied: list[float] = []


class Entry(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    version: Literal[1] = 1
    job: str
    study: Study  # as it was shared then
    uses: list[StoredUse]
    smallest_group: int
    seed: int  # the key of the rows' hashes
    hashed: list[str]  # the columns that went into them
    snapshot: str  # names the file of those hashes
    linked: bool  # whether it has only the rows that were linked to other sites'
    file: str  # a digest of the table's files' sizes and times


class Ledger:
    def __init__(self, directory: Path) -> None:
        self._folder, self._audit = directory / "ledger", Audit(directory)
        self._lock = FileLock(directory / "ledger.lock", thread_local=False)
        self._count, self._entries = 0, list[Entry]()
        self._names: list[str] | None = None  # of the folder's files when it was read

    def try_lock(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        return True

    def unlock(self) -> None:
        self._lock.release()

    def read(self) -> tuple[list[Entry], list[int]]:
        """The entries, and the numbers of those that are lost or damaged."""
        found, folder = dict[int, Entry](), f"{self._folder}{os.sep}"
        self._count = (self._audit.latest("ledger") or {}).get("entries", 0)
        has_rows = functools.cache(self._has_rows)  # which many entries share
        self._names = self._listed()
        for named in filter(None, map(_ENTRY_NAME.fullmatch, self._names)):
            self._count = max(self._count, number := int(named[1]))
            entry = _entry(path := folder + named[0], _stamp(path))
            if entry and has_rows(entry.snapshot):
                found[number] = entry
        self._entries = [found[number] for number in sorted(found)]
        return self._entries, [n for n in range(1, self._count + 1) if n not in found]

    def current(self) -> list[Entry]:
        """The entries, with any that other jobs have added since `read`."""
        return self._entries if self._listed() == self._names else self.read()[0]

    def add(self, entry: Entry, snapshot: Words) -> None:
        """Under the lock, after `current`. It is on disk when this returns."""
        self._count += 1
        self._write(f"{self._count:06}", entry, snapshot)
        self._audit.record("ledger", True, job=entry.job, entries=self._count)
        self._drop_draft()

    def keep_draft(self, entry: Entry, snapshot: Words) -> None:
        """Kept while a job is judged, in case it is cut off after other sites have entered it."""
        self._drop_draft()
        self._write("draft", entry, snapshot)

    def draft(self) -> Entry | None:
        found = (_entry(path, _stamp(path)) for path in self._drafts())
        return next((each for each in found if each and self._has_rows(each.snapshot)), None)

    def _drop_draft(self) -> None:
        for path in self._drafts():
            path.unlink()

    def _drafts(self) -> list[Path]:
        return [self._folder / name for name in self._listed() if _DRAFT_NAME.fullmatch(name)]

    def _listed(self) -> list[str]:
        """Every job lists every entry, and a `Path` for each would take longer than all else."""
        return os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208

    def _write(self, prefix: str, entry: Entry, snapshot: Words) -> None:
        data = msgspec.json.encode(entry)
        try:
            if not self._has_rows(entry.snapshot):
                rows = snapshot.astype("<u8", copy=False).view(np.uint8)
                write_private(self._rows_file(entry.snapshot), rows.data)
            write_private(self._folder / f"{prefix}-{_short(sha256(data))}.json", data)
        except OSError as error:
            raise bad_settings(
                f"The ledger cannot be written ({error.strerror}), so no sum may leave the site. "
                "Its operator should check the disk."
            ) from None

    def snapshot(self, name: str) -> Words:
        return np.fromfile(self._rows_file(name), "<u8")

    def _has_rows(self, name: str) -> bool:
        return _is_whole(rows := self._rows_file(name), _stamp(rows))

    def _rows_file(self, name: str) -> Path:
        return self._folder / f"rows-{name}.bin"


def _stamp(path: Path | str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns


@functools.lru_cache(maxsize=1 << 16)
def _is_whole(path: Path, stamp: tuple[int, int] | None) -> bool:
    return stamp is not None and path.stem.endswith(_short(file_sha256(path)))


@functools.lru_cache(maxsize=1 << 16)
def _entry(file: Path | str, stamp: tuple[int, int] | None) -> Entry | None:
    if not _is_whole(path := Path(file), stamp):
        return None
    fields = msgspec.json.decode(path.read_bytes())
    check_version(fields["version"], VERSION, path)
    return msgspec.convert(fields, Entry)


def _short(digest: bytes) -> str:
    return digest.hex()[:24]
