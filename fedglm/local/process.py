"""The life of one party's process, whether it was forked or started afresh."""

import json
import logging
import multiprocessing
import os
import runpy
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from fedglm.common.errors import FedglmError
from fedglm.common.files import syncing
from fedglm.common.identifiers import is_id
from fedglm.common.service.daemon import log_to_standard_error, run_until_stopped
from fedglm.local.processes import LOG_FILE, ROLES, private_file


def run_party(role: str, directory: Path, ready: Connection, scripts: Sequence[str]) -> None:
    def on_ready() -> None:
        with suppress(OSError):  # only the first time is awaited
            ready.send_bytes(b"")

    log = os.open(directory / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    syncing.set(False)
    for script in scripts:
        runpy.run_path(script)
    log_to_standard_error()
    logging.getLogger().addHandler(_KeepPrivate(directory))
    try:
        run_until_stopped(import_module(ROLES[role]).serve(directory, on_ready))
    except FedglmError as error:
        sys.exit(str(error))


def _end_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher is not None
    launcher.join()
    os._exit(1)


class _KeepPrivate(logging.Handler):
    """Writes a job's full error to a file in this party's directory, for `OwnersClient`."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    def emit(self, record: logging.LogRecord) -> None:
        job, private = getattr(record, "job", ""), getattr(record, "private", "")
        said = getattr(record, "said", {})  # a site's own message, under the sentence that left
        if (private or said) and is_id(job):
            private_file(self._directory, job).write_text(json.dumps([said, private]))
