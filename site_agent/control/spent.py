"""The matrices of second moments that a job has let out, so that a restart renews no allowance."""

from pathlib import Path

import msgspec

from fedglm.common.errors import bad_settings
from fedglm.common.files import check_version, read_bytes, write_private

_VERSION = 1


class _Stored(msgspec.Struct):
    version: int
    digests: set[str]


class Matrices:
    def __init__(self, directory: Path, job_id: str) -> None:
        self._path = directory / "matrices" / f"{job_id}.json"

    def count(self, digest: str) -> int:
        """How many different ones there are with this one, which is on disk before it leaves.

        In a plan, the item's number and a space come first, and each item is counted by itself.
        An empty digest is not a matrix, and only asks how many there are.
        """
        digests, (item, _, bare) = self._load(), digest.rpartition(" ")
        if bare and digest not in digests:
            digests.add(digest)
            write_private(self._path, msgspec.json.encode(_Stored(_VERSION, digests)))
        return sum(each.rpartition(" ")[0] == item for each in digests)

    def forget(self) -> None:
        """Once the job is done, since a site runs no job twice."""
        self._path.unlink(missing_ok=True)

    def _load(self) -> set[str]:
        if not self._path.exists():
            return set()
        try:
            stored = msgspec.json.decode(read_bytes(self._path), type=_Stored)
        except msgspec.DecodeError:
            raise bad_settings(f"{self._path} is damaged. Remove it.") from None
        check_version(stored.version, _VERSION, self._path)
        return stored.digests
