"""A site's audit log, verified and gathered by job."""

from pathlib import Path

from fedglm.common.errors import FedglmError
from fedglm.common.service.settings import load_settings
from fedglm.report.audit import AuditedLog, summarise
from fedglm.site_agent.control.audit import Audit


def audited(directory: Path, job: str | None = None) -> AuditedLog:
    """The verified log, or its part about the jobs whose id begins with `job`."""
    load_settings(directory)  # a mistyped folder must not pass for an empty log
    summary = summarise(Audit(directory).entries())
    if job:
        summary.policy = []
        summary.jobs = [record for record in summary.jobs if record.job.startswith(job)]
        summary.decisions = [e for e in summary.decisions if e.get("job", "").startswith(job)]
        if not summary.jobs:
            raise FedglmError("not_found", f"The audit log has no job {job!r}.")
    return summary
