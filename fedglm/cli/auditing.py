"""`fedglm audit`: the site's log, verified and gathered by job."""

import argparse
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from google.protobuf.json_format import ParseDict, ParseError

from fedglm.cli.output import show_json
from fedglm.common.errors import FedglmError
from fedglm.common.service.settings import load_settings
from fedglm.display.text import count, counted, joined, printable, shorten, size
from fedglm.formula.parser import write_formula
from fedglm.protos.job_pb2 import Job
from fedglm.site_agent.control.audit import Audit, Entry


@dataclass
class JobRecord:
    job: str
    time: str
    study: str
    analyst: str
    task: Entry
    attempts: int = 0
    decision: str = "undecided"
    ending: str = "no end recorded"
    sent: dict[str, dict[str, int]] = field(default_factory=dict)  # by label, over all attempts

    def add(self, entry: Entry) -> None:
        event = entry["event"]
        cause = f" ({entry['reason']}): {entry['message']}" if "reason" in entry else ""
        if event == "request":
            self.attempts += 1
            self.decision, self.ending = "undecided", "no end recorded"
        elif event == "approved":
            self.decision = event
        elif event == "sent":
            tally = self.sent.setdefault(entry["label"], {"messages": 0, "bytes": 0})
            tally["messages"] += 1
            tally["bytes"] += entry["bytes"]
        else:
            self.decision = event if event == "refused" else self.decision
            self.ending = event + cause


@dataclass
class AuditedLog:
    entries: int = 0
    last_hash: str | None = None
    torn_lines: list[int] = field(default_factory=list)
    policy: list[Entry] = field(default_factory=list)
    jobs: list[JobRecord] = field(default_factory=list)


def audit(args: argparse.Namespace) -> None:
    load_settings(args.dir)
    summary = summarise(Audit(args.dir).entries())
    if args.job:
        summary.policy = []
        summary.jobs = [record for record in summary.jobs if record.job.startswith(args.job)]
        if not summary.jobs:
            raise FedglmError("not_found", f"The audit log has no job {args.job!r}.")
    if args.verify:
        summary.policy, summary.jobs = [], []
    if args.json:
        show_json({"verified": True, **asdict(summary)})
        return
    blocks = [(entry["time"], [_policy_line(entry)]) for entry in summary.policy]
    blocks += [(record.time, _job_lines(record)) for record in summary.jobs]
    for time, (first, *rest) in sorted(blocks, key=lambda block: block[0]):
        print(*map(printable, [f"{time[:19]}Z  {first}", *rest]), sep="\n    ")
    for line in summary.torn_lines:
        print(f"Line {line} is incomplete, as a crash or a full disk leaves it.")
    print(f"Verified: the chain of {count(summary.entries)} entries is intact.")
    if summary.last_hash:
        print(f"Last hash: {summary.last_hash}")
        print("Keep it elsewhere: a log that no longer holds it was cut short or rewritten.")


def summarise(entries: Iterable[Entry]) -> AuditedLog:
    summary = AuditedLog()
    jobs: dict[tuple[str, str, str, str], JobRecord] = {}
    by_attempt: dict[str, JobRecord] = {}
    in_force: dict[str, str | None] = {}
    for entry in entries:
        if entry["event"] == "torn":
            summary.torn_lines.append(entry["line"])
            continue
        summary.entries += 1
        summary.last_hash = entry["hash"]
        if entry["event"] in ("policy", "withdrawn"):
            # A command logs a change of policy, and the agent logs it again on seeing it. Show one.
            if in_force.get(entry["study"]) != entry.get("policy"):
                summary.policy.append(entry)
            in_force[entry["study"]] = entry.get("policy")
            continue
        if entry["event"] == "request":
            # Grouped by all four, or a request that reused an earlier id would not be shown.
            job, study, analyst, task = (entry[key] for key in ("job", "study", "analyst", "task"))
            record = JobRecord(job, entry["time"], study, analyst, task)
            by_attempt[entry["attempt"]] = jobs.setdefault((job, study, analyst, str(task)), record)
        if entry.get("attempt") in by_attempt:
            by_attempt[entry["attempt"]].add(entry)
    summary.jobs = list(jobs.values())
    return summary


def _policy_line(entry: Entry) -> str:
    by = f"by {entry['by']}" if entry["by"].startswith("user") else "as the agent found"
    if entry["event"] == "withdrawn":
        return f"Study {entry['study']} withdrawn {by}"
    terms = entry["terms"]
    lists = [f"{key} {joined([*terms[key]]) or 'none'}" for key in ("sites", "analysts", "release")]
    return f"Study {entry['study']} set {by}: {'; '.join(lists)}"


def _job_lines(record: JobRecord) -> list[str]:
    again = f", {record.attempts} attempts" if record.attempts > 1 else ""
    approved = "approved, " if record.decision == "approved" else ""
    sent = [
        f"sent {label}: {counted(tally['messages'], 'message')}, {size(tally['bytes'])}"
        for label, tally in record.sent.items()
    ]
    return [
        f"Job {record.job} by {record.analyst} on study {record.study}{again}",
        shorten(_asked(record.task), 400),
        approved + record.ending,
        *(sent or ["sent nothing"]),
    ]


def _asked(task: Entry) -> str:
    try:
        job = ParseDict(task, Job())
        if job.HasField("fit"):
            return f"fit {write_formula(job.fit.model)} (method {job.fit.method or 'auto'})"
        if job.HasField("score"):
            return f"score people with fit {job.score.fit_id}, for {job.score.recipient}"
    except (ParseError, LookupError, ValueError):
        pass  # a refused request need not make sense
    return " ".join(task) or "no task"
