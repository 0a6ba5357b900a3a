"""`share`, `grant`, `withdraw` and `repin`: a site's operator sets its policy."""

import argparse
from pathlib import Path

from fedglm.cli import consent
from fedglm.common.errors import bad_settings
from fedglm.common.expressions.sql import parse
from fedglm.common.expressions.writing import to_sql
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.database import SQLITE_URL, is_postgres
from fedglm.common.tables.readers import check_source
from fedglm.common.tables.source import Source
from fedglm.display.text import joined, printable
from fedglm.operations import permissions
from fedglm.site_agent.control import policy
from fedglm.site_agent.rows.offering import left_out_note
from fedglm.site_agent.service.site import Site


def share(args: argparse.Namespace) -> None:
    site = Site.load(args.dir)
    path = policy.study_path(args.dir, args.study)
    for option in ("analysts", "id", "columns", "where", "definition", "mapping"):
        # An empty shell variable must not share more than was meant.
        if (value := getattr(args, option)) is not None and not "".join(value).strip():
            raise bad_settings(f"--{option} is empty.")
    study, table = permissions.propose_study(
        site,
        args.study,
        _source(args),
        sites=args.sites,
        analysts=args.analysts or [],
        id_column=args.id,
        columns=args.columns,
        where=args.where,
        release=args.release,
        rules={rule: getattr(args, rule, None) for rule in Rules.__struct_fields__},
        definition_file=args.definition,
        mapping_file=args.mapping,
    )
    definition = study.definition
    kind = "different people" if args.id is None else "different columns of the same people"
    print(f"Study '{study.name}', whose sites hold {kind}.")
    if path.exists():
        print("This replaces every term of the study as it is shared now.")
    print(printable(f"Table: {study.data.location}"))
    if definition is not None:
        print(printable(f"Definition: '{definition.name}', with the digest {definition.digest}"))
        print(printable(f"Cohort: everyone{_filter_as_read(definition.where)}"))
    print(printable(f"Rows: {table.rows:,}{_filter_as_read(study.where)}"))
    columns = list(table.kinds)
    if study.id_column:
        print(printable(f"People are linked by: {columns.pop(0)}"))
    print(printable(f"Columns that jobs may use: {joined(columns, 200)}"))
    if study.identifiers:
        print(printable(left_out_note(study)))
    print("A column that the table gains later stays out until you share the study again.")
    for note in table.notes:
        print(printable(note))
    for column in table.faults.keys() & table.kinds.keys():
        fault = table.faults[column]
        print(printable(f"A job that uses '{column}' will fail: {fault.message} {fault.private}"))
    consent.show_pins("Sites:", study.sites)
    consent.show_pins("Analysts:", study.analysts)
    consent.show_insiders(study.insiders)
    if not study.analysts:
        print("\nNo analyst may run jobs, until you add one with `fedglm grant`.")
    consent.show_rules(study.rules)
    consent.show_what_leaves(study)
    consent.confirm(args.yes)
    permissions.put_in_force(site, study)
    print(f"Shared. The policy is in {path}, and jobs run while `fedglm site` does.")


def grant(args: argparse.Namespace) -> None:
    site = Site.load(args.dir)
    addition = permissions.propose_grant(site, args.study, args.analysts or [], args.release)
    consent.show_pins(f"Analysts to add to '{args.study}':", addition.analysts)
    consent.show_insiders(addition.insiders)
    consent.show_releases(addition.release)
    consent.confirm(args.yes)
    permissions.grant(site, args.study, addition)
    print("Granted.")


def withdraw(args: argparse.Namespace) -> None:
    permissions.withdraw(Site.load(args.dir), args.study, args.analysts, args.release)
    print("Withdrawn. Running jobs that rested on it stop now.")


def repin(args: argparse.Namespace) -> None:
    studies = permissions.repin(args.dir, args.name, args.fingerprint)
    print(f"Pinned the key of '{args.name}' in {joined(studies)}.")


def _filter_as_read(where: str | None) -> str:
    return "" if where is None else f" where {to_sql(parse(where))}"


def _source(args: argparse.Namespace) -> Source:
    location = args.data
    if not is_postgres(location):  # the agent may run in another folder
        location = str(Path(location.removeprefix(SQLITE_URL)).expanduser().absolute())
    source = Source(location, args.query, args.sheet, args.encoding, args.decimal)
    check_source(source)
    return source
