"""Results go to standard output. Progress, and errors unless under --json, go to standard error."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.display.text import printable, printable_lines, shorten

if TYPE_CHECKING:
    from fedglm.analyst.connection import Scores
    from fedglm.results.description import Description
    from fedglm.results.exhibited import Exhibited
    from fedglm.results.result import Result


def show_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False, default=datetime.isoformat))


def show(args: argparse.Namespace, fields: Any, text: object) -> None:
    if args.json:
        show_json(fields)
    else:
        print(text)


def say(message: str) -> None:
    print(printable_lines(message), file=sys.stderr)


def show_error(error: FedglmError, as_json: bool = False) -> None:
    """`private` is only ever set on the machine that holds the data. It stays out of the JSON."""
    private = printable_lines(error.private)
    if as_json:
        show_json({"error": _error_object(error)})
    else:
        notes = [note for note in getattr(error, "__notes__", ()) if note != private]
        say("\n".join([f"Error ({error.reason}): {error}", *notes]))
    if private:
        say(private)


def show_answer(answer: Description | Scores | Exhibited, args: argparse.Namespace) -> None:
    if args.json:
        show_json(answer.to_dict())
    else:
        print(answer.summary())


def show_result(result: Result, args: argparse.Namespace) -> int:
    """Prints the fit even if a file cannot be written, and returns the exit status."""
    failure = _write_files(result, args.save, args.report)
    if args.json:
        show_json(({"error": _error_object(failure)} if failure else {}) | result.to_dict())
    else:
        print(result.summary(), flush=True)
    if failure:
        show_error(failure)
    return 0 if result.converged and not failure else 1


def show_exhibited(answer: Exhibited, args: argparse.Namespace) -> int:
    """Prints even if a file cannot be written. Any failed item of a plan gives 1."""
    status = int(bool(getattr(answer, "failures", ())))
    files = {"report": args.report, "save": args.save, "write_tables": args.tables}
    for method, path in files.items():
        if path and not hasattr(answer, method):
            args.usage_error("--save applies only to a job that fits a model")
        try:
            if path:
                getattr(answer, method)(path)
        except (FedglmError, OSError) as error:
            say(f"Error (bad_settings): {error}")
            status = 1
    show_answer(answer, args)
    return status


def refuse_overwriting(inputs: Iterable[str | Path], *outputs: Path | None) -> None:
    taken = [Path(name).resolve() for name in inputs]
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise bad_settings(f"{output} is already used by this command. Choose another name.")
        taken.append(output.resolve())


@contextmanager
def progress_line() -> Iterator[Callable[[str], None] | None]:
    """One line that rewrites itself on a terminal, and is wiped at the end."""
    if not sys.stderr.isatty():
        yield None
        return

    def rewrite(status: str) -> None:
        line = shorten(printable(status), max(shutil.get_terminal_size().columns - 1, 10))
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    try:
        yield rewrite
    finally:
        rewrite("")


def _write_files(result: Result, model: Path | None, report: Path | None) -> FedglmError | None:
    faults, saved = [], False
    for path, write in (model, result.save), (report, result.report):
        if path is None:
            continue
        try:
            write(path)
            saved = saved or path is model
        except FedglmError as error:
            faults.append(error.message)
    if not faults:
        return None
    return bad_settings(" ".join([*faults, *([] if saved else _rescue(result))]))


def _rescue(result: Result) -> list[str]:
    try:
        path = Path(tempfile.mkdtemp(prefix="fedglm-model-")) / "model.json"
        result.save(path)
    except (OSError, FedglmError):
        return []
    return [f"The model is saved as {path} instead."]


def _error_object(error: FedglmError) -> dict[str, Any]:
    where = {"position": error.position} if error.position else {}
    return {"reason": error.reason, "message": error.message, "site": error.site, **where}
