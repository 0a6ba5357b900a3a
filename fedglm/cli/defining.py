"""A study's definition on the command line: the options for local files."""

import argparse
from pathlib import Path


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
