"""`fedglm audit`: the site's log, verified and gathered by job."""

import argparse
from dataclasses import asdict

from fedglm.cli.output import refuse_overwriting, show_json
from fedglm.common.errors import FedglmError
from fedglm.common.service.credentials import Credentials
from fedglm.common.service.settings import load_settings
from fedglm.display.text import printable
from fedglm.report.audit import page, summarise, timeline, verification
from fedglm.results.model_file import write_whole
from fedglm.site_agent.control.audit import Audit


def audit(args: argparse.Namespace) -> None:
    load_settings(args.dir)
    log = Audit(args.dir)
    summary = summarise(log.entries())
    if args.job:
        summary.policy = []
        summary.jobs = [record for record in summary.jobs if record.job.startswith(args.job)]
        summary.decisions = [e for e in summary.decisions if e.get("job", "").startswith(args.job)]
        if not summary.jobs:
            raise FedglmError("not_found", f"The audit log has no job {args.job!r}.")
    if report := args.report:
        refuse_overwriting([log.path], report)
        write_whole(report, page(summary, Credentials.load(args.dir).identity.name).encode())
    if args.verify:
        summary.policy, summary.jobs, summary.decisions = [], [], []
    if args.json:
        show_json({"verified": True, **asdict(summary)})
        return
    for time, (first, *rest) in timeline(summary):
        print(*map(printable, [f"{time[:19]}Z  {first}", *rest]), sep="\n    ")
    print(*verification(summary), sep="\n")
