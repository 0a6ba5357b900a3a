"""The `fedglm` command.

`commands` and `options` declare the arguments. The module that carries out a command is imported
only when it runs, so help needs no numpy, polars or gRPC, and is instant.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import resolve_name

from fedglm.cli.commands import build_parser
from fedglm.cli.output import show_error
from fedglm.common.errors import FedglmError, bad_settings

INTERRUPTED = 130  # 128 + SIGINT, as shells report it


def main(argv: Sequence[str] | None = None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes again on exit, which would complain about the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _run(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.arguments_from_stdin:
        args = parser.parse_args(_arguments_from_stdin(parser))
    if args.version:
        print(f"fedglm {import_module('fedglm').__version__}")
        return 0
    if not hasattr(args, "handler"):
        parser.print_help(sys.stderr)
        return 2
    try:
        return resolve_name(args.handler)(args) or 0
    except FedglmError as error:
        failure = error
    except BrokenPipeError:
        raise
    except OSError as error:  # a full disk, or a folder without permission
        failure = bad_settings(str(error))
    show_error(failure, as_json=getattr(args, "json", False))
    return 1


def _arguments_from_stdin(parser: argparse.ArgumentParser) -> list[str]:
    import msgspec

    try:
        return msgspec.json.decode(sys.stdin.buffer.read(), type=list[str])
    except (ValueError, msgspec.DecodeError):
        parser.error("standard input must be a JSON list of strings")
