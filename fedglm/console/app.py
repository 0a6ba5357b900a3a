"""The console of one folder: its role's pages behind the guard, and the server for them."""

import logging
import socket
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from flask import Flask, render_template
from jinja2 import StrictUndefined
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from fedglm.common.errors import bad_settings
from fedglm.common.identifiers import COORDINATOR
from fedglm.common.limits import LARGEST_JOB
from fedglm.common.service.credentials import Credentials
from fedglm.common.service.daemon import as_failure
from fedglm.common.service.settings import load_settings
from fedglm.console import pages
from fedglm.console.guard import LOOPBACK_NAMES, Guard
from fedglm.display import text
from fedglm.display.markup import table
from fedglm.operations.party import is_coordinator
from fedglm.report.summary import SPLITS

log = logging.getLogger(__name__)
LARGEST_FORM = LARGEST_JOB  # bytes
_PAGES = {"site": "steward", "analyst": "analyst", "coordinator": "operator"}


def serve(directory: Path, port: int, all_interfaces: bool, ready: Callable[[str], None]) -> None:
    """Serves until Ctrl-C. `ready` is called with the link. Port 0 means any free port."""
    try:
        listener = socket.create_server(("" if all_interfaces else LOOPBACK_NAMES[0], port))
    except OSError as error:
        raise bad_settings(
            f"Port {port} cannot be used: {error.strerror}. Give another --port."
        ) from None
    with listener:
        guard = Guard(listener.getsockname()[1])
        server = create_server(
            create_app(directory, guard),
            sockets=[listener],
            threads=8,
            ident="fedglm",
            max_request_body_size=2 * LARGEST_FORM,  # up to this size, our own page refuses it
        )
        logging.getLogger("waitress").setLevel(logging.ERROR)  # its other lines quote addresses
        ready(guard.link)
        server.run()


def create_app(directory: Path, guard: Guard) -> Flask:
    role, name = _owner(directory)
    own = import_module(f"fedglm.console.{_PAGES[role]}")
    app = Flask(__name__, static_url_path=f"{guard.root}static")
    app.config.update(
        DIRECTORY=directory, MAX_CONTENT_LENGTH=LARGEST_FORM, MAX_FORM_MEMORY_SIZE=LARGEST_FORM
    )
    app.jinja_options = {
        "undefined": StrictUndefined,
        "finalize": _inert,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.globals.update(party=name, role=own.ROLE, menu=own.MENU, SPLITS=SPLITS)
    app.jinja_env.globals.update(notice=pages.notice)
    app.jinja_env.filters.update(
        joined=text.joined, counted=text.counted, size=text.size, minute=pages.minute, table=table
    )
    app.register_blueprint(own.views, url_prefix=guard.root)
    app.add_url_rule(f"{guard.root}report.css", view_func=pages.report_style)
    app.register_error_handler(Exception, _failure)
    guard.protect(app)
    return app


def _owner(directory: Path) -> tuple[str, str]:
    if is_coordinator(directory):
        from fedglm.coordinator.storage import settings

        return COORDINATOR, settings.load_settings(directory).address
    load_settings(directory)
    identity = Credentials.load(directory).identity
    return identity.role, identity.name


def _inert(value: object) -> object:
    """Besides being escaped, a name must not hide characters or reorder the text around it."""
    return text.printable_lines(value) if type(value) is str else value


def _failure(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status = error.code or 500
        said = {404: "There is no such page.", 413: "The form holds more than 2 MiB."}
        failure = bad_settings(said.get(status, "The request is not valid."))
    elif isinstance(error, OSError):  # a full disk, or a folder without permission
        status, failure = 500, bad_settings(str(error))
    else:
        failure = as_failure(error, "console")
        status = pages.status_of(failure)
        if failure is not error:
            log.error(failure.message, extra={"private": failure.private})
            failure.private = ""
    return render_template("error.html", error=failure), status
