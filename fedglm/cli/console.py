"""`fedglm console`: a web page for whichever party a directory belongs to."""

import argparse
import signal
from importlib.util import find_spec

from fedglm.cli.output import say
from fedglm.common.errors import unsupported
from fedglm.common.service.daemon import log_to_standard_error


def console(args: argparse.Namespace) -> None:
    if not 0 <= args.port < 65536:
        args.usage_error("--port must be from 1 to 65535")
    if args.all_interfaces and not args.port:
        args.usage_error("--all-interfaces needs the --port that the container publishes")
    if not (find_spec("flask") and find_spec("waitress")):
        raise unsupported("The console needs `pip install 'fedglm[console]'`.")
    from fedglm.console.app import serve

    def show(link: str) -> None:
        say("Open this link. Whoever has it can act for you until the console stops (Ctrl-C).")
        print(link, flush=True)

    log_to_standard_error()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serve(args.dir, args.port, args.all_interfaces, show)
