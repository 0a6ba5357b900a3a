"""`fedglm audit`: the site's log, verified and gathered by job."""

import argparse
from dataclasses import asdict

from fedglm.cli.output import refuse_overwriting, show_json
from fedglm.common.service.credentials import Credentials
from fedglm.display.text import printable
from fedglm.operations.auditing import audited
from fedglm.report.audit import page, timeline, verification
from fedglm.results.model_file import write_whole
from fedglm.site_agent.control.audit import Audit


def audit(args: argparse.Namespace) -> None:
    summary = audited(args.dir, args.job)
    if report := args.report:
        refuse_overwriting([Audit(args.dir).path], report)
        write_whole(report, page(summary, Credentials.load(args.dir).identity.name).encode())
    if args.verify:
        summary.policy, summary.jobs, summary.decisions = [], [], []
    if args.json:
        show_json({"verified": True, **asdict(summary)})
        return
    for time, (first, *rest) in timeline(summary):
        print(*map(printable, [f"{time[:19]}Z  {first}", *rest]), sep="\n    ")
    print(*verification(summary), sep="\n")
