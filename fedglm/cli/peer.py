"""`fedglm peer`: this site's part in a fit among neighbours, with no coordinator."""

import argparse

from fedglm.cli import output, running
from fedglm.common.errors import FedglmError
from fedglm.common.service.daemon import log_to_standard_error, run_until_stopped
from fedglm.display.notes import pointing_into
from fedglm.protos.result_pb2 import FitResult
from fedglm.results.result import Result
from fedglm.site_agent.peer.connections import take_part


def peer(args: argparse.Namespace) -> int:
    if args.method not in (None, "auto", "peer"):
        args.usage_error(f"--method {args.method} needs a coordinator: use `fedglm fit`")
    if args.topology:
        args.usage_error("--topology is for `simulate`; list neighbours in settings.toml")
    output.refuse_overwriting([], args.save, args.report)
    request = running.fit(args)
    request.method = "peer"
    ending: int | FedglmError  # an exit status, once a result has been shown
    ending = FedglmError("cancelled", "Stopped. Run the same command again to rejoin the fit.")
    log_to_standard_error()
    with output.progress_line() as line:
        progress = line or (lambda text: None)

        def on_end(end: FitResult | FedglmError) -> None:
            """A result is shown at once, though a neighbour may keep this site a while longer."""
            nonlocal ending
            progress("")
            ending = output.show_result(Result(end), args) if isinstance(end, FitResult) else end

        run_until_stopped(take_part(args.dir, args.study, request, args.timeout, on_end, progress))
    if isinstance(ending, int):
        return ending
    with pointing_into(args.formula):
        raise ending
