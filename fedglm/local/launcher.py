"""Imports everything once, then forks each party on request.

It never makes a gRPC object or runs a polars query, since their thread pools would not survive a
fork. Importing polars starts only housekeeping threads, which a party does without.

Requests and replies are JSON lines. When its standard input closes, for whatever reason, it kills
every party and deletes the consortium's directory.
"""

import gc
import itertools
import json
import logging
import os
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from fedglm.common.errors import FedglmError
from fedglm.common.files import syncing
from fedglm.common.identifiers import is_id
from fedglm.common.protocol.methods import METHODS
from fedglm.common.service.daemon import log_to_standard_error, run_until_stopped
from fedglm.local.processes import LOG_FILE, ROLES, private_file
from fedglm.site_agent.control.policy import Study, save_study


class Launcher:
    def __init__(self) -> None:
        self._lifeline = os.pipe()  # never written: a party ends when the launcher's end closes
        self._children: set[int] = set()
        self._ended: dict[int, int] = {}  # exit statuses

    def share(self, studies: dict[str, Any]) -> None:
        """Here, so that the caller need not import the table readers."""
        for directory, study in studies.items():
            save_study(Path(directory), msgspec.convert(study, Study))

    def start(self, parties: list[tuple[str, str]]) -> list[int | None]:
        """Takes roles and directories. Returns ids once all are ready; None if one ended first."""
        started = []
        for role, directory in parties:
            serve = import_module(ROLES[role]).serve
            hears, tells = os.pipe()
            if (pid := os.fork()) == 0:
                self._become(serve, Path(directory), tells)
            os.close(tells)
            self._children.add(pid)
            started.append((pid, hears))
        pids = [pid if os.read(hears, 1) else None for pid, hears in started]
        for _, hears in started:
            os.close(hears)
        return pids

    def end(self, pid: int, number: int) -> int:
        """Its exit status, which is negative if a signal killed it."""
        if pid in self._ended:
            return self._ended.pop(pid)
        self._children.remove(pid)
        os.kill(pid, number)
        os.kill(pid, signal.SIGCONT)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def ended(self) -> list[int]:
        """The parties that have ended without being asked to."""
        for pid in list(self._children):
            found, status = os.waitpid(pid, os.WNOHANG)
            if found:
                self._children.remove(pid)
                self._ended[pid] = os.waitstatus_to_exitcode(status)
        return list(self._ended)

    def end_all(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
        for pid in self._children:
            os.waitpid(pid, 0)

    def _become(self, serve: Callable[..., Any], directory: Path, tells: int) -> NoReturn:
        def on_ready() -> None:
            with suppress(BrokenPipeError):  # only the first time is awaited
                os.write(tells, b"!")

        def end_with_launcher() -> None:
            os.read(self._lifeline[0], 1)
            os._exit(1)

        status = 1
        try:
            os.close(self._lifeline[1])
            log = os.open(directory / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(log, 1)
            os.dup2(log, 2)
            threading.Thread(target=end_with_launcher, daemon=True).start()
            log_to_standard_error()
            logging.getLogger().addHandler(_KeepPrivate(directory))
            run_until_stopped(serve(directory, on_ready))
            status = 0
        except FedglmError as error:
            print(error, file=sys.stderr, flush=True)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)


class _KeepPrivate(logging.Handler):
    """Files what a party logs privately about a job, for the caller, who owns every party."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    def emit(self, record: logging.LogRecord) -> None:
        job, private = getattr(record, "job", ""), getattr(record, "private", "")
        if private and is_id(job):
            private_file(self._directory, job).write_text(private, "utf-8", "backslashreplace")


def _import_everything() -> None:
    """Also what the first job would import, or each party would do that again."""
    for name in (ROLES["coordinator"], ROLES["site"], "numpy.random", "numpy.ma"):
        import_module(name)
    for side, method in itertools.product(("coordinator", "site_agent"), METHODS):
        import_module(f"fedglm.{side}.tasks.{method}.fit")


def main(root: str, *scripts: str) -> None:
    syncing.set(False)
    launcher = Launcher()
    try:
        with redirect_stdout(sys.stderr):  # standard output carries the replies
            for script in scripts:
                runpy.run_path(script)
        _import_everything()
        gc.freeze()  # or each child's collector would copy every page
        gc.enable()
        while (line := sys.stdin.readline()).strip():
            action, *arguments = json.loads(line)
            try:
                reply = {"result": getattr(launcher, action)(*arguments)}
            except FedglmError as error:
                reply = {"error": [error.reason, error.message]}
            print(json.dumps(reply), flush=True)
    finally:
        launcher.end_all()
