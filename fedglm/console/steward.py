"""A site's pages, for its data steward."""

import hashlib
from dataclasses import replace

import msgspec
from flask import Blueprint, Response, abort, render_template, request
from werkzeug import Response as AnyResponse

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.inbox import as_bytes
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import BY_LABEL
from fedglm.console.pages import directory, document, done, page_of
from fedglm.display.text import Grid
from fedglm.operations import party, permissions
from fedglm.operations.auditing import audited
from fedglm.report import audit as audit_report
from fedglm.report import summary
from fedglm.report.definition import column_grid
from fedglm.report.requests import LASTING, account, sentences
from fedglm.site_agent.control import policy, steward
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.models import list_models, load_model
from fedglm.site_agent.control.requests import Request, Requests
from fedglm.site_agent.rows.reading import open_table
from fedglm.site_agent.service.site import Site

ROLE = "Data steward"
MENU = {"Overview": "home", "Requests": "requests", "Audit log": "audit", "Fits": "fits"}
views = Blueprint("views", __name__)


@views.get("/")
def home() -> str:
    studies, faults = policy.load_studies(directory())
    return render_template(
        "steward/home.html",
        status=party.status(directory()),
        studies=studies,
        faults=faults,
        waiting=len(steward.pending(directory())),
        paused=steward.paused(directory()),
    )


@views.get("/studies/<name>")
def study(name: str) -> str:
    shared = permissions.shared(directory(), name)
    table = trouble = None
    try:
        table = open_table(shared)
    except FedglmError as error:
        trouble = error
    defined = shared.definition
    return render_template(
        "steward/study.html",
        study=shared,
        table=table,
        trouble=trouble,
        defined=column_grid(defined, defined.columns) if defined else None,
        rules=_rules(shared.rules),
    )


@views.route("/studies/<name>/withdraw", methods=["GET", "POST"])
def withdraw(name: str) -> str | AnyResponse:
    """The whole study, or the analysts and releases that the URL names."""
    analysts, release = request.args.getlist("analyst"), request.args.getlist("release")
    if request.method == "POST":
        permissions.withdraw(Site.load(directory()), name, analysts or None, release)
        return done("withdrawn", ".home")
    if name not in policy.study_names(directory()):  # one with a damaged file can be withdrawn too
        abort(404)
    return render_template("steward/withdraw.html", name=name, analysts=analysts, release=release)


@views.get("/requests")
def requests() -> str:
    return render_template(
        "steward/requests.html",
        held=[account(each) for each in steward.pending(directory())],
        denied=[account(each) for each in Requests(directory()).listed("denied")],
        paused=steward.paused(directory()),
    )


@views.get("/requests/<key>")
def review(key: str, has_changed: bool = False) -> str:
    found = steward.find(directory(), key)
    told = account(found)
    return render_template(
        "steward/review.html",
        told=told,
        sentences=sentences(told),
        shown=_digest(found),
        lasting=LASTING,
        has_changed=has_changed,
    )


@views.post("/requests/<key>/approve")
def approve(key: str) -> tuple[str, int] | AnyResponse:
    found = steward.find(directory(), key)
    if request.form["shown"] != _digest(found):
        return review(key, has_changed=True), 409
    if "understood" not in request.form:
        raise FedglmError("cancelled", "Nothing was changed. Tick the box to approve the request.")
    steward.approve(directory(), found, party.operator())
    if Requests(directory()).state(found.key) != "approved":  # more was found in this instant
        return review(key, has_changed=True), 409
    return done("approved", ".requests")


@views.post("/requests/<key>/deny")
def deny(key: str) -> AnyResponse:
    Requests(directory()).deny(steward.find(directory(), key), party.operator())
    return done("denied", ".requests")


@views.post("/resume")
def resume() -> AnyResponse:
    steward.resume(directory(), request.form["analyst"], party.operator())
    return done("resumed", ".requests")


@views.get("/audit")
def audit() -> str:
    log = audited(directory())
    return render_template(
        "steward/audit.html",
        verification=audit_report.verification(log),
        jobs=page_of(log.jobs[::-1]),
        events=page_of(audit_report.timeline(replace(log, jobs=[]))[::-1]),
    )


@views.get("/audit/job")
def audit_job() -> str:
    """The id is in the query, since that of a refused job can be any text."""
    log = audited(directory(), request.args.get("id") or abort(404))
    events = audit_report.timeline(replace(log, jobs=[], policy=[]))
    return render_template("steward/job.html", records=log.jobs, events=events, releases=BY_LABEL)


@views.get("/audit/report")
def audit_page() -> Response:
    name = Site.load(directory()).name
    return document(audit_report.page(audited(directory()), name).encode(), f"audit-{name}.html")


@views.get("/fits")
def fits() -> str:
    shares = page_of(list_models(directory())[::-1])
    return render_template("steward/fits.html", fits=shares, summary=summary)


@views.get("/fits/<job_id>")
def fit(job_id: str) -> str:
    share = load_model(directory(), job_id)
    # A plan's fits have ids of their own, and the log has only that of the plan.
    is_job = any(entry.get("job") == job_id for entry in Audit(directory()).decisions())
    return render_template("steward/fit.html", fit=share, is_job=is_job, summary=summary)


def _digest(held: Request) -> str:
    """A hash of all that an approval would waive, to notice if it grows while the page is open."""
    return hashlib.sha256(msgspec.json.encode(held, enc_hook=as_bytes)).hexdigest()


def _rules(rules: Rules) -> Grid:
    own, usual = msgspec.structs.asdict(rules), msgspec.structs.asdict(Rules())
    rows = [[rule, str(own[rule]).lower(), str(usual[rule]).lower()] for rule in own]
    return Grid(["Rule", "Here", "Default"], rows)
