"""What the pages of every role share."""

import io
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from flask import Response, current_app, redirect, request, send_file, url_for
from werkzeug import Response as AnyResponse

from fedglm.common.errors import FedglmError

T = TypeVar("T")
PAGE_SIZE = 50
_LAST_PAGE = 1_000_000
_STATUS = {"not_found": 404, "coordinator_unavailable": 503, "internal": 500}
# A URL holds only the key of a notice, so that no link can put its own words on a page.
_NOTICES = {
    "approved": "Approved. The job runs once no site holds it.",
    "denied": "Denied. The job fails, and the analyst is not told which site denied it.",
    "resumed": "The analyst may run jobs again. Held requests stay held.",
    "withdrawn": "Withdrawn. Running jobs that rested on it stop now.",
    "revoked": "Revoked. Its connections and jobs end within seconds.",
}


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    number: int  # from 1
    has_more: bool


def directory() -> Path:
    return Path(current_app.config["DIRECTORY"])


def skipped() -> int:
    """How many items of a list come before the page that is asked for."""
    return (min(max(request.args.get("page", 1, int), 1), _LAST_PAGE) - 1) * PAGE_SIZE


def page_from(rest: Sequence[T]) -> Page[T]:
    """The page that is asked for, from a list that already lacks its `skipped` items."""
    return Page(rest[:PAGE_SIZE], skipped() // PAGE_SIZE + 1, len(rest) > PAGE_SIZE)


def page_of(items: Sequence[T]) -> Page[T]:
    return page_from(items[skipped() :])


def done(what: str, endpoint: str) -> AnyResponse:
    return redirect(url_for(endpoint, done=what), 303)


def notice() -> str | None:
    return _NOTICES.get(request.args.get("done", ""))


def status_of(error: FedglmError) -> int:
    return _STATUS.get(error.reason, 400)


def minute(time: datetime | str) -> str:
    moment = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def report_style() -> Response:
    """The console's own styles build on those of the reports."""
    return Response(files("fedglm.report").joinpath("report.css").read_bytes(), mimetype="text/css")


def document(content: bytes, name: str) -> Response:
    """A file to show, or with ?download to save. It is sandboxed, and has its own styles."""
    response = send_file(
        io.BytesIO(content), as_attachment="download" in request.args, download_name=name
    )
    response.headers["Cache-Control"] = "no-store"
    response.headers["Content-Security-Policy"] = (
        "sandbox allow-downloads; default-src 'none'; style-src 'unsafe-inline'; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )
    return response
