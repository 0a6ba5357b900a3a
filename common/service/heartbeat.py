"""How a site's agent, which has no port, tells `fedglm status` and a health check how it is."""

import json
import time
from contextlib import suppress
from pathlib import Path

from fedglm.common.errors import FedglmError
from fedglm.common.files import check_version
from fedglm.common.service.disk import check_room

_FILE = "agent.json"
_BEAT_SECONDS, _STALE_SECONDS = 10, 60


class Heartbeat:
    def __init__(self, directory: Path) -> None:
        self._path = directory / _FILE
        self._trouble: str | None = "It is connecting."
        self._write()

    def note(self, trouble: str | None) -> bool:
        """Whether that is news. None means connected."""
        changed, self._trouble = trouble != self._trouble, trouble
        if changed:
            self._write()
        return changed

    def beat(self) -> None:
        if time.monotonic() - self._written > _BEAT_SECONDS:
            self._write()

    def _write(self) -> None:
        self._written = time.monotonic()
        trouble = _disk_trouble(self._path.parent) or self._trouble
        state = {"version": 1, "time": time.time(), "trouble": trouble}
        with suppress(OSError):  # it then goes stale, which says as much
            fresh = self._path.with_suffix(".part")
            fresh.write_text(json.dumps(state))
            fresh.replace(self._path)


def agent_trouble(directory: Path) -> str | None:
    """Why a running agent cannot take jobs, or None if it can."""
    if trouble := _disk_trouble(directory):  # of which the agent may be unable to leave word
        return trouble
    try:
        state = json.loads((directory / _FILE).read_text())
    except (OSError, ValueError):
        return "It has not reported yet."
    check_version(state["version"], 1, directory / _FILE)
    if time.time() - state["time"] > _STALE_SECONDS:
        return "It has stopped reporting. Check its log and its disk."
    return None if state["trouble"] is None else str(state["trouble"])


def _disk_trouble(directory: Path) -> str | None:
    try:
        check_room(directory)
    except FedglmError as error:
        return error.message
    return None
