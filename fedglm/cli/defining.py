"""A study's definition on the command line: `fedglm draft`, and the options for local files."""

import argparse
from pathlib import Path

from fedglm.cli import options
from fedglm.common.errors import FedglmError
from fedglm.display.text import printable


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("draft", help="write a study's definition, to edit and circulate")
    parser.set_defaults(run=draft)
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="a table, in any form that `share` takes")
    add("--out", required=True, type=Path, metavar="FILE.toml", help="a file that does not exist")
    add("--name", help="the study's (default: that of the file)")
    add("--query", metavar="SQL", help="the SELECT statement, if DATA is a database")
    options.add_reading(parser)


def draft(args: argparse.Namespace) -> None:
    from msgspec.structs import replace

    from fedglm.common.study.drafting import draft
    from fedglm.common.tables.readers import read_table

    if args.out.exists():
        raise FedglmError("bad_settings", f"{args.out} exists already. Choose another name.")
    sources = [replace(options.source(each, args), query=args.query) for each in args.data]
    text = draft(args.name or args.out.stem, [read_table(each) for each in sources])
    args.out.write_text(text, "utf-8")
    print(
        printable(
            f"Wrote {args.out}. Read it before it leaves this site, and add the units, "
            "ranges and codes for missing."
        )
    )


def add_definition(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--definition", type=Path, metavar="FILE", help="the study's definition")
    parser.add_argument(
        "--mapping",
        action=_BySite,
        metavar="SITE=FILE",
        help="how one site's table meets the definition; give it once for each such site",
    )


class _BySite(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        site, _, file = str(values).partition("=")
        given = getattr(namespace, self.dest) or {}
        if not file or site in given:
            raise argparse.ArgumentError(self, "takes SITE=FILE, and only one file for a site")
        setattr(namespace, self.dest, {**given, site: Path(file)})
