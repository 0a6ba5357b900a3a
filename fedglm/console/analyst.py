"""An analyst's pages."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from flask import (
    Blueprint,
    Response,
    abort,
    current_app,
    make_response,
    redirect,
    render_template,
    request,
    url_for,
)
from markupsafe import Markup
from werkzeug import Response as AnyResponse

from fedglm.analyst.connection import Connection
from fedglm.analyst.tabulation import build_describe
from fedglm.client import Client
from fedglm.common.errors import FedglmError
from fedglm.common.model.families import FAMILIES
from fedglm.common.model.links import LINKS
from fedglm.common.protocol.methods import METHODS
from fedglm.console import submitted
from fedglm.console.pages import directory, document, page_of, status_of
from fedglm.report.definition import column_grid, from_dict

ROLE = "Analyst"
MENU = {"Studies": "home", "Jobs": "jobs"}
views = Blueprint("views", __name__)
_REFRESH_SECONDS = {"waiting": 2, "running": 2, "held": 5}
_RECENT_JOBS = 5
_KEPT_FORMS = 50


@views.get("/")
def home() -> str:
    with _connect() as connection:
        studies, recent = connection.studies(), connection.jobs()[:_RECENT_JOBS]
    return render_template("analyst/home.html", studies=studies, jobs=recent)


@views.get("/studies/<name>")
def study(name: str, error: FedglmError | None = None) -> str:
    with _connect() as connection:
        found = next((each for each in connection.studies() if each.name == name), None)
    if found is None:
        raise FedglmError("not_found", f"No study {name!r} is shared with you.")
    definition = from_dict(found.definition) if found.definition else None
    return render_template(
        "analyst/study.html",
        study=found,
        definition=definition,
        columns=column_grid(definition, definition.columns) if definition else None,
        choices={"family": FAMILIES, "link": LINKS, "method": METHODS, "cv": ["l2", "l1"]},
        error=error,
        form=request.form or _sent_forms().get(request.args.get("again", ""), {}),
    )


@views.post("/studies/<name>/describe")
def describe(name: str) -> AnyResponse | tuple[str, int]:
    return _start(name, lambda connection: connection.submit_job(name, build_describe(None)))


@views.post("/studies/<name>/fit")
def fit(name: str) -> AnyResponse | tuple[str, int]:
    formula = request.form["formula"]
    return _start(
        name, lambda connection: connection.submit(name, formula, **submitted.fit_options())
    )


@views.post("/studies/<name>/plan")
def plan(name: str) -> AnyResponse | tuple[str, int]:
    with tempfile.TemporaryDirectory(prefix="fedglm-") as folder:
        return _start(
            name, lambda connection: connection.submit_plan(name, submitted.plan(Path(folder)))
        )


@views.get("/jobs")
def jobs() -> str:
    with _connect() as connection:
        return render_template("analyst/jobs.html", jobs=page_of(connection.jobs()))


@views.get("/jobs/<job_id>")
def job(job_id: str) -> Response:
    try:
        with _connect() as connection:
            found = connection.job(job_id)
            answer = connection.result(found.id) if found.state == "done" else None
    except FedglmError as error:
        if error.reason != "coordinator_unavailable":
            raise
        error.add_note("The job is kept, and this page tries again by itself.")
        page = render_template("error.html", error=error)
        return make_response(page, status_of(error), {"Refresh": _REFRESH_SECONDS["held"]})
    # An outcome is shown with its charts, or as a notebook shows it, or as the command prints it.
    as_html = getattr(answer, "sections", None) or getattr(answer, "_repr_html_", None)
    page = render_template(
        "analyst/job.html", job=found, answer=answer, html=Markup(as_html()) if as_html else None
    )
    seconds = _REFRESH_SECONDS.get(found.state)
    return make_response(page, {"Refresh": seconds} if seconds else {})


@views.post("/jobs/<job_id>/cancel")
def cancel(job_id: str) -> AnyResponse:
    with _connect() as connection:
        return redirect(url_for(".job", job_id=connection.cancel(job_id).id), 303)


@views.get("/jobs/<job_id>/report")
def report(job_id: str) -> Response:
    return _written(job_id, "report", "report-{}.html")


@views.get("/jobs/<job_id>/model")
def model(job_id: str) -> Response:
    return _written(job_id, "save", "model-{}.json")


def _connect() -> Connection:
    """A page says at once that the coordinator is away, where a command would wait."""
    return Connection(Client(directory(), patient=False))


def _start(name: str, submit: Callable[[Connection], str]) -> AnyResponse | tuple[str, int]:
    """Submits a job and opens its page. If it is refused, shows the form as it was filled in."""
    try:
        with _connect() as connection:
            job_id = submit(connection)
    except FedglmError as error:
        return study(name, error), status_of(error)
    forms = _sent_forms()
    forms[job_id] = request.form
    for oldest in list(forms)[:-_KEPT_FORMS]:
        forms.pop(oldest, None)
    return redirect(url_for(".job", job_id=job_id), 303)


def _sent_forms() -> dict[str, Mapping[str, str]]:
    """Each recent job's form, to show again if the job fails later. Kept only in memory."""
    forms: dict[str, Mapping[str, str]] = current_app.extensions.setdefault("sent_forms", {})
    return forms


def _written(job_id: str, method: str, name: str) -> Response:
    """The file that this method of the job's outcome writes."""
    with _connect() as connection:
        found = connection.job(job_id)
        answer = connection.result(found.id) if found.state == "done" else None
    write = getattr(answer, method, None) or abort(404)
    with tempfile.TemporaryDirectory(prefix="fedglm-") as folder:
        write(path := Path(folder) / "file")
        if path.is_dir():  # a plan's models
            path, name = Path(shutil.make_archive(str(path), "zip", path)), "models-{}.zip"
        return document(path.read_bytes(), name.format(found.id[:8]))
