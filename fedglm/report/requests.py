"""A held request, in words that a data steward can decide on."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from google.protobuf.json_format import MessageToDict

from fedglm.common.disclosure.concerns import kind_name, merged, words
from fedglm.common.model.terms import label
from fedglm.common.names import listed
from fedglm.common.protocol.validating import model_in
from fedglm.display.text import counted, joined
from fedglm.formula.parser import write_formula
from fedglm.protos.job_pb2 import Job, Table1
from fedglm.protos.model_pb2 import Model
from fedglm.report.cohort import cohort_text, complete_in
from fedglm.site_agent.control.finding import people_in
from fedglm.site_agent.control.requests import Request

_MOST_NAMES = 100
LASTING = (
    "An approval lasts: what it exposes will not hold a later job, in any study or by any analyst."
)


def account(request: Request) -> dict[str, Any]:
    """The request as `fedglm requests --json` prints it."""
    job, findings = request.job, request.findings
    return {
        "request": request.key,
        "state": request.state,
        "since": datetime.fromtimestamp(request.since, UTC).isoformat(timespec="seconds"),
        "analyst": job.analyst,
        "study": job.study,
        "asked": asked(job),
        "items": _items(job),
        "task": MessageToDict(job, preserving_proto_field_name=True).get(_task(job), {}),
        "people": people_in(findings),
        "columns": columns_named(name for each in findings for name in each.columns),
        "reasons": [
            {"kind": kind_name(each), "terms": list(each.terms), "risk": words(each).risk}
            | ({"items": list(each.items)} if each.items else {})
            for each in merged(finding.concern for finding in findings)
        ],
    }


def sentences(told: dict[str, Any]) -> list[str]:
    """An `account` in words: who asks for what, each item of a plan, and what it could show."""
    people, columns = told["people"], joined(told["columns"], _MOST_NAMES)
    exposed = (
        f"It could expose {people:,} {'person' if people == 1 else 'people'} at this site."
        if people
        else "No particular person here is known to be exposed. If you approve, and the checks "
        "then find one, you are asked again."
    )
    items = told["items"]
    what = f"{_running(items)}:" if items else f"{told['asked']}."
    return [
        f"{told['analyst'] or 'This site'} asks, in the study {told['study']}, to {what}",
        *(f"{each}." for each in items),
        exposed,
        f"Columns concerned: {columns}." if columns else "It concerns only who is counted at all.",
        *(
            f"Why: {each['risk']}"
            + (f" ({joined(each['terms'], _MOST_NAMES)})" if each["terms"] else "")
            + (f" In the plan: {listed(each['items'], _MOST_NAMES)}." if "items" in each else "")
            for each in told["reasons"]
        ),
    ]


def asked(job: Job) -> str:
    """What the job does, in words that can follow "The analyst asks to"."""
    if job.HasField("score"):
        return f"score people with fit {job.score.fit_id}, for {job.score.recipient}"
    if where := cohort_text(job.describe):
        return f"summarise each column, for people with {where}"
    if job.HasField("plan"):
        items = _items(job)
        return f"{_running(items)}: {'; '.join(items)}"
    if job.HasField("table1"):
        return _table_asked(job.table1)
    if (model := job.survival.model if job.HasField("survival") else model_in(job)) is None:
        return {"describe": "summarise each column"}.get(_task(job), f"run the task {_task(job)}")
    formula = write_formula(model)
    if job.HasField("evaluate"):
        parts = [f"test how well {formula} predicts, with coefficients that the analyst supplies"]
    elif job.HasField("survival"):
        parts = [f"count events and censored people in intervals of time, for {formula}"]
    elif job.HasField("leave_site_out"):
        parts = [f"fit {formula} without each site in turn, and show how well it predicts there"]
    else:
        parts = [f"fit {formula} (method {job.fit.method or 'auto'})"]
    if job.fit.by_site:
        parts.append("and show each site's own estimates")
    if job.fit.exposure:
        parts.append(f"and average its predictions at each level of {job.fit.exposure}")
    parts += _whom(model)
    if model.HasField("cluster"):
        parts.append(f"with errors clustered by {label(model.cluster)}")
    if model.weights:
        parts.append(f"weighted by {model.weights}")
    if model.HasField("offset"):
        parts.append(f"with the offset {label(model.offset)}")
    if job.fit.HasField("tuning"):
        parts.append(f"trying it on {counted(job.fit.tuning.folds, 'part')} of the table")
    return ", ".join(parts)


def _items(job: Job) -> list[str]:
    return [f"{each.name!r}, to {asked(each.task)}" for each in job.plan.items]


def _running(items: list[str]) -> str:
    return f"run a plan of {counted(len(items), 'item')}"


def _table_asked(table: Table1) -> str:
    parts = [f"summarise {joined(table.columns, _MOST_NAMES) if table.columns else 'each column'}"]
    if table.by or table.by_site:
        parts.append(f"by {table.by or 'site'}")
    return ", ".join([*parts, *_whom(table)])


def _whom(task: Model | Table1) -> list[str]:
    said = [f"for people with {where}"] if (where := cohort_text(task)) else []
    if complete := complete_in(task):
        said.append(f"only for those with a value in {joined(complete, _MOST_NAMES)}")
    return said


def _task(job: Job) -> str:
    return job.WhichOneof("task") or "none"


def columns_named(names: Iterable[str]) -> list[str]:
    """Findings mark a pair of columns by a leading space, and mere membership by an empty name."""
    return sorted({name.strip() for name in names if name})
