"""`fedglm simulate`: the real service on this machine, with a site for each file."""

import argparse

from fedglm.cli import defining, options, output


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("simulate", help="fit local files as if each were a site")
    parser.set_defaults(run=run)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a site's table, named by its stem"
    )
    parser.add_argument(
        "--name", action="append", metavar="SITE", help="name the sites instead: once for each FILE"
    )
    options.add_local_study(parser)
    defining.add_definition(parser)
    options.add_model(parser)
    options.add_output(parser)
    options.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    from fedglm.local.simulation import simulate

    terms = [args.definition, *(args.mapping or {}).values()]
    output.refuse_overwriting([*args.files, *map(str, filter(None, terms))], args.save, args.report)
    sources = [options.source(file, args) for file in args.files]
    if args.name and not len(set(args.name)) == len(args.name) == len(sources):
        args.usage_error("give each site a name of its own, or name none")
    with output.progress_line() as progress:
        result = simulate(
            dict(zip(args.name, sources, strict=True)) if args.name else sources,
            args.formula,
            id=args.id,
            rules=args.rules != "off",
            definition=args.definition,
            mapping=args.mapping,
            topology=args.topology,
            progress=progress,
            **options.fit_options(args),
        )
    return output.show_result(result, args)
