"""Imports everything once, then forks each party on request. Without fork, each starts afresh.

It never makes a gRPC object or runs a polars query, since their thread pools would not survive a
fork. Importing polars starts only housekeeping threads, which a party does without.

Requests and replies are JSON lines. When its standard input closes, for whatever reason, it kills
every party and deletes the consortium's directory.
"""

import gc
import itertools
import json
import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import msgspec

from fedglm.common.errors import FedglmError
from fedglm.common.files import syncing
from fedglm.common.protocol.methods import METHODS
from fedglm.local.process import run_party
from fedglm.local.processes import ROLES
from fedglm.site_agent.control.policy import Study, save_study


class Launcher:
    def __init__(self, scripts: Sequence[str]) -> None:
        forks = hasattr(os, "fork")
        self._context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        self._scripts = () if forks else scripts  # a fork inherits what they did
        self._children: dict[int, BaseProcess] = {}

    def share(self, studies: dict[str, Any]) -> None:
        """Saves each site's policy. Done here, the caller need not import the table readers."""
        for directory, study in studies.items():
            save_study(Path(directory), msgspec.convert(study, Study))

    def start(self, parties: list[tuple[str, str]]) -> list[int | None]:
        """Takes roles and directories. Returns ids once all are ready; None if one ended first."""
        started = []
        for role, directory in parties:
            import_module(ROLES[role])
            hears, tells = self._context.Pipe(duplex=False)
            arguments = (role, Path(directory), tells, self._scripts)
            child = self._context.Process(target=run_party, args=arguments)
            child.start()
            tells.close()
            self._children[child.pid] = child
            started.append((child.pid, hears))
        return [pid if _is_ready(hears) else None for pid, hears in started]

    def end(self, pid: int, gently: bool) -> int | None:
        """Its exit status, which is negative if a signal killed it."""
        child = self._children.pop(pid)
        (child.terminate if gently else child.kill)()
        if hasattr(signal, "SIGCONT") and child.is_alive():
            os.kill(pid, signal.SIGCONT)  # a test may have suspended it
        child.join()
        return child.exitcode

    def ended(self) -> list[int]:
        """The parties that have ended without being asked to."""
        return [pid for pid, child in self._children.items() if not child.is_alive()]

    def end_all(self) -> None:
        for child in self._children.values():
            child.kill()
        for child in self._children.values():
            child.join()


def _is_ready(party: Connection) -> bool:
    with party, suppress(EOFError):
        party.recv_bytes()
        return True
    return False


def _import_everything() -> None:
    """Includes what a first job would import, which each party would otherwise import itself."""
    for name in (ROLES["coordinator"], ROLES["site"], "numpy.random", "numpy.ma", "ftfy"):
        import_module(name)
    for side, method in itertools.product(("coordinator", "site_agent"), METHODS):
        import_module(f"fedglm.{side}.tasks.{method}.fit")


def main(*scripts: str) -> None:
    syncing.set(False)
    launcher = Launcher(scripts)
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
