"""`fedglm draft`: a first definition of a study, from its tables."""

import argparse

from msgspec.structs import replace

from fedglm.cli import running
from fedglm.common.errors import bad_settings
from fedglm.common.study import drafting
from fedglm.common.tables.readers import read_table
from fedglm.display.text import printable


def draft(args: argparse.Namespace) -> None:
    if args.out.exists():
        raise bad_settings(f"{args.out} exists already. Choose another name.")
    sources = [replace(running.source(each, args), query=args.query) for each in args.data]
    text = drafting.draft(args.name or args.out.stem, [read_table(each) for each in sources])
    args.out.write_text(text, "utf-8")
    advice = "Read it before it leaves this site, and add the units, ranges and codes for missing."
    print(printable(f"Wrote {args.out}. {advice}"))
