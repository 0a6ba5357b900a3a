"""The caller's end of the launcher."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedglm.common.errors import FedglmError

LOG_FILE = "log.txt"
# Each module has `async serve(directory, on_ready)`.
ROLES = {
    "coordinator": "fedglm.coordinator.service.server",
    "site": "fedglm.site_agent.service.agent",
    "peer": "fedglm.local.peer_process",
}
_ONE_THREAD = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def private_file(directory: Path, job_id: str) -> Path:
    return directory / f"private-{job_id}.txt"


class Processes:
    def __init__(self, root: Path, scripts: Sequence[str | os.PathLike[str]]) -> None:
        self._log = root / LOG_FILE
        self._lock = threading.Lock()
        environment = {
            **os.environ,
            **dict.fromkeys(_ONE_THREAD, "1"),
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        with self._log.open("wb") as log:
            self._launcher = subprocess.Popen(
                [sys.executable, "-P", "-m", "fedglm.local", root, *scripts],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C reaches the caller alone, which then cleans up
            )
        self._errors = self._log.open("rb")  # readable after the launcher has deleted it

    def ask(self, action: str, *arguments: object) -> Any:
        assert self._launcher.stdin and self._launcher.stdout
        with self._lock:
            with suppress(BrokenPipeError):
                self._launcher.stdin.write(json.dumps([action, *arguments]).encode() + b"\n")
                self._launcher.stdin.flush()
            line = self._launcher.stdout.readline()
        if not line:
            cause = self._errors.read().decode(errors="replace")
            raise FedglmError("internal", "The local processes have gone.", private=cause)
        reply = json.loads(line)
        if "error" in reply:
            raise FedglmError(*reply["error"])
        return reply["result"]

    def close(self) -> None:
        """An empty line ends the launcher. Closing the pipe would not, if a fork holds it open."""
        self._errors.close()
        try:
            self._launcher.communicate(b"\n", timeout=10)
        except subprocess.TimeoutExpired:
            self._launcher.kill()  # and each party ends with it
            self._launcher.communicate()
