"""Running a job from the command line, on a study or on local files."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from fedglm.analyst.request import FitOptions, build_fit
from fedglm.cli import output
from fedglm.common.errors import FedglmError
from fedglm.common.tables.source import Source
from fedglm.display.notes import pointing_into
from fedglm.protos.job_pb2 import Fit, Job

if TYPE_CHECKING:
    from fedglm.analyst.connection import Connection


def fit_options(args: argparse.Namespace) -> FitOptions:
    return cast(FitOptions, {name: getattr(args, name) for name in FitOptions.__annotations__})


def fit(args: argparse.Namespace) -> Fit:
    return build_fit(args.formula, **fit_options(args))


def source(location: str, args: argparse.Namespace) -> Source:
    return Source(location, encoding=args.encoding, decimal=args.decimal, sheet=args.sheet)


def names_a_study(args: argparse.Namespace) -> bool:
    """Whether `names` is a study of the consortium, and not local files."""
    is_one = len(args.names) == 1
    if args.dir is None or not is_one or Path(args.names[0]).is_file():
        if is_one and not Path(args.names[0]).exists():
            args.usage_error(f"there is no file {args.names[0]!r}. For a study, give --dir")
        return False
    local = [args.id, args.rules, args.definition, args.mapping]
    if any([*local, args.encoding, args.decimal, args.sheet]):
        args.usage_error(
            "--id, --rules, --definition, --mapping and the reading options apply only to local "
            "files"
        )
    return True


def local_terms(args: argparse.Namespace, *inputs: str | Path) -> dict[str, Any]:
    """Refuses to write over any file that the command reads."""
    files = filter(None, [*inputs, args.definition, *(args.mapping or {}).values()])
    output.refuse_overwriting(files, args.save, args.report)
    given = {name: getattr(args, name) for name in ("id", "definition", "mapping")}
    return given | {"rules": args.rules != "off"}


def perform(job: Job, args: argparse.Namespace, *inputs: Path) -> int:
    terms, is_study = local_terms(args, *args.names, *inputs), names_a_study(args)
    refuse_topology(args)
    if args.detach and (args.save or args.report or args.tables or not is_study):
        args.usage_error("--detach is for a study. Give files to write to `fedglm watch` later")
    if is_study:
        return submit(args.names[0], job, args)
    from fedglm.local import simulation

    tables = [source(name, args) for name in args.names]
    with output.progress_line() as progress:
        answer = simulation.perform(tables, job, args.formula, progress=progress, **terms)
    return _show(answer, args)


def refuse_topology(args: argparse.Namespace) -> None:
    if args.topology:
        args.usage_error("--topology applies only to peers, which fit without a coordinator")


def submit(study: str, job: Job, args: argparse.Namespace) -> int:
    with connect(args) as connection, pointing_into(args.formula):
        job_id = connection.submit_job(study, job, args.timeout)
        if not args.detach:
            return follow(connection, job_id, args)
    output.show(args, {"job_id": job_id}, job_id)
    return 0


def connect(args: argparse.Namespace) -> Connection:
    from fedglm.analyst import connection

    return connection.connect(args.dir)


def follow(connection: Connection, job_id: str, args: argparse.Namespace) -> int:
    try:
        with output.progress_line() as progress:
            answer = connection.result(job_id, progress)
    except FedglmError as error:
        if error.reason == "held":
            error.add_note(f"Once approved it runs by itself: see `fedglm watch {job_id}`.")
        raise
    except KeyboardInterrupt:
        output.say(f"The job goes on. Use `fedglm watch {job_id}` or `fedglm cancel {job_id}`.")
        raise
    return _show(answer, args)


def _show(answer: Any, args: argparse.Namespace) -> int:
    from fedglm.results.exhibited import Exhibited
    from fedglm.results.result import Result

    if isinstance(answer, Result):
        if args.tables:
            args.usage_error("for the tables of one fit, use `fedglm effects`")
        return output.show_result(answer, args)
    if isinstance(answer, Exhibited):
        return output.show_exhibited(answer, args)
    if args.save or args.report or args.tables:
        args.usage_error("this job has nothing to write with --save, --report or --tables")
    output.show_answer(answer, args)
    return 0
