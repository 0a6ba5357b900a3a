"""`share`, `grant`, `withdraw` and `repin`: a site's operator sets its policy."""

import argparse
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fedglm.cli import consent
from fedglm.cli.steward import operator
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.writing import to_sql
from fedglm.common.identifiers import check_name
from fedglm.common.limits import MOST_STUDIES
from fedglm.common.protocol.rules import Rules, strictest
from fedglm.common.service.membership import dial, look_up
from fedglm.common.study.definition import Definition
from fedglm.common.study.files import load_definition, load_mapping
from fedglm.common.tables.database import SQLITE_URL, is_postgres
from fedglm.common.tables.readers import check_source
from fedglm.common.tables.source import Source
from fedglm.display.text import joined, printable
from fedglm.protos.site_pb2_grpc import SitesStub
from fedglm.site_agent.control import policy
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.gate import ControlGate
from fedglm.site_agent.rows.offering import checked, left_out_note
from fedglm.site_agent.service.site import Site


def share(args: argparse.Namespace) -> None:
    site = Site.load(args.dir)
    path = policy.study_path(args.dir, args.study)
    _check_share(site, args)
    definition = None if args.definition is None else load_definition(args.definition)
    analysts, insiders = _analysts(args.analysts or [], args.sites)
    study = Study(
        name=args.study,
        data=_source(args),
        id_column=args.id,
        columns=None if args.columns is None else tuple(args.columns),
        where=args.where,
        release=tuple(sorted(set(args.release))),
        sites=_pins(site, args.sites, "site"),
        analysts=_pins(site, analysts, "analyst"),
        insiders=insiders,
        rules=_rules(args, definition),
        definition=definition,
        mapping=None if args.mapping is None else load_mapping(args.mapping, definition),
    )
    study, table = checked(study)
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
    consent.show_insiders(insiders)
    if not study.analysts:
        print("\nNo analyst may run jobs, until you add one with `fedglm grant`.")
    consent.show_rules(study.rules)
    consent.show_what_leaves(study)
    consent.confirm(args.yes)
    _widen(site, study)
    print(f"Shared. The policy is in {path}, and jobs run while `fedglm site` does.")


def grant(args: argparse.Namespace) -> None:
    site, study = Site.load(args.dir), _shared(args.dir, args.study)
    if not args.analysts and not args.release:
        raise FedglmError("bad_settings", "Say what to grant, with --analysts or --release.")
    _check_release(args.release, study.id_column)
    names, insiders = _analysts(args.analysts or [], study.sites)
    analysts = _pins(site, names, "analyst")
    consent.show_pins(f"Analysts to add to '{study.name}':", analysts)
    consent.show_insiders(insiders)
    consent.show_releases(args.release)
    consent.confirm(args.yes)
    study = _shared(args.dir, args.study)  # it may have changed while the question stood
    release = tuple(sorted({*study.release, *args.release}))
    study = replace(study, analysts=study.analysts | analysts, insiders=study.insiders | insiders)
    _widen(site, replace(study, release=release))
    print("Granted.")


def withdraw(args: argparse.Namespace) -> None:
    """Takes effect first, so that neither a full disk nor the coordinator can delay it."""
    site = Site.load(args.dir)
    narrowed = None
    with policy.changing(args.dir):
        if args.analysts is None and not args.release:
            _existing_path(args.dir, args.study).unlink()
        else:
            study = _shared(args.dir, args.study)
            narrowed = _without(study, _analysts(args.analysts or [], study.sites)[0], args.release)
            policy.save_study(args.dir, narrowed)
    print("Withdrawn. Running jobs that rested on it stop now.", flush=True)
    site.record_policy(args.study, narrowed, operator())
    _announce(site)


def repin(args: argparse.Namespace) -> None:
    site, name = Site.load(args.dir), args.name
    new = "sha256:" + args.fingerprint.strip().lower().removeprefix("sha256:")
    studies = policy.load_studies(args.dir)[0].values()
    pinning = [study for study in studies if name in study.sites | study.analysts]
    if not pinning:
        raise FedglmError("not_found", f"No study here has a member {name!r}.")
    role = "site" if name in pinning[0].sites else "analyst"
    if _look_up(site, [name], role)[name] != new:
        raise FedglmError(
            "policy",
            f"That is not the key with which '{name}' has enrolled. Check the fingerprint with "
            "its owner: if it is right, somebody else has joined under that name.",
        )

    def updated(pins: dict[str, str]) -> dict[str, str]:
        return {member: new if member == name else pin for member, pin in pins.items()}

    for study in pinning:
        _widen(site, replace(study, sites=updated(study.sites), analysts=updated(study.analysts)))
    print(f"Pinned the key of '{name}' in {joined([study.name for study in pinning])}.")


def _filter_as_read(where: str | None) -> str:
    if where is None:
        return ""
    from fedglm.common.expressions.sql import parse

    return f" where {to_sql(parse(where))}"


def _analysts(given: Iterable[str], sites: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """Their names, and the site of each NAME@SITE. Any other @ is part of a name."""
    names, insiders = [], {}
    for text in given:
        site = next((each for each in sites if text.endswith(f"@{each}")), None)
        names.append(text.removesuffix(f"@{site}") if site else text)
        if site:
            insiders[names[-1]] = site
    return names, insiders


def _without(study: Study, analysts: Collection[str], release: Collection[str]) -> Study:
    if unknown := [name for name in analysts if name not in study.analysts]:
        raise FedglmError(
            "not_found",
            f"The study has no analyst {joined(unknown)}. It has {joined([*study.analysts])}.",
        )
    return replace(
        study,
        version=policy.VERSION,
        analysts={name: pin for name, pin in study.analysts.items() if name not in analysts},
        insiders={name: at for name, at in study.insiders.items() if name not in analysts},
        release=tuple(each for each in study.release if each not in release),
    )


def _check_share(site: Site, args: argparse.Namespace) -> None:
    if site.name not in args.sites:
        raise FedglmError("bad_settings", f"--sites must include this site, '{site.name}'.")
    for option in ("analysts", "id", "columns", "where", "definition", "mapping"):
        # An empty shell variable must not share more than was meant.
        if (value := getattr(args, option)) is not None and not "".join(value).strip():
            raise FedglmError("bad_settings", f"--{option} is empty.")
    _check_release(args.release, args.id)
    others = set(policy.study_names(site.directory)) - {args.study}
    if args.study.casefold() in map(str.casefold, others):
        raise FedglmError("bad_settings", "Another study's name differs from this only in case.")
    if len(others) >= MOST_STUDIES:
        raise FedglmError("too_large", f"A site may share at most {MOST_STUDIES} studies.")


def _check_release(release: Collection[str], id_column: str | None) -> None:
    if release and id_column is None:
        raise FedglmError("bad_settings", "--release is only for a study shared with --id.")


def _source(args: argparse.Namespace) -> Source:
    location = args.data
    if not is_postgres(location):  # the agent may run in another folder
        location = str(Path(location.removeprefix(SQLITE_URL)).expanduser().absolute())
    source = Source(location, args.query, args.sheet, args.encoding, args.decimal)
    check_source(source)
    return source


def _rules(args: argparse.Namespace, definition: Definition | None) -> Rules:
    """A site may make the rules of a definition stricter, and not looser."""
    given = {rule: getattr(args, rule, None) for rule in Rules.__struct_fields__}
    agreed = definition.rules if definition else {}
    try:
        rules = msgspec.convert(agreed | {k: v for k, v in given.items() if v is not None}, Rules)
    except msgspec.ValidationError as error:
        raise FedglmError("bad_settings", f"A disclosure rule is not valid: {error}.") from None
    both = strictest([rules, msgspec.convert(agreed, Rules)])
    if looser := [rule for rule in agreed if getattr(rules, rule) != getattr(both, rule)]:
        raise FedglmError(
            "bad_settings",
            f"The definition sets {joined(looser)} more strictly. Leave out the option, or have "
            "the consortium change the definition.",
        )
    return rules


def _pins(site: Site, names: Iterable[str], role: str) -> dict[str, str]:
    """A key that differs from an earlier pin is never taken in passing."""
    pins = _look_up(site, sorted({check_name(name, role) for name in names}), role)
    for study in policy.load_studies(site.directory)[0].values():
        for name, pinned in (study.sites | study.analysts).items():
            if pins.get(name, pinned) != pinned:
                raise FedglmError(
                    "policy",
                    f"The key of '{name}' is not the one pinned for '{study.name}'. If it was "
                    "replaced, get the new fingerprint from its owner and run `fedglm repin`.",
                )
    return pins


def _look_up(site: Site, names: list[str], role: str) -> dict[str, str]:
    members = look_up(site.settings, site.credentials, names) if names else []
    found = {member.name: member.fingerprint for member in members if member.role == role}
    if missing := [name for name in names if name not in found]:
        raise FedglmError(
            "not_found",
            f"No {role} has joined as {joined(missing)}. Check the spelling with the "
            "coordinator's operator, or wait until they have run `fedglm join`.",
        )
    found[site.name] = site.credentials.identity.fingerprint
    return {name: printable(found[name]) for name in names}


def _widen(site: Site, study: Study) -> None:
    """Recorded before it takes effect."""
    study = replace(study, version=policy.VERSION)
    with policy.changing(site.directory):
        site.record_policy(study.name, study, operator())
        policy.save_study(site.directory, study)
    _announce(site)


def _announce(site: Site) -> None:
    """Only so that analysts need not wait for the agent, which offers the same."""
    offer = policy.offer_of(site.name, policy.load_studies(site.directory)[0])
    with suppress(FedglmError), dial(site.settings, site.credentials) as channel:
        ControlGate(site.audit).announce(offer, partial(SitesStub(channel).Announce, timeout=3))


def _existing_path(directory: Path, name: str) -> Path:
    path = policy.study_path(directory, name)
    if not path.exists():
        shared = joined(policy.study_names(directory)) or "none"
        raise FedglmError("not_found", f"No study '{name}' is shared here. Shared: {shared}.")
    return path


def _shared(directory: Path, name: str) -> Study:
    _existing_path(directory, name)
    return policy.load_study(directory, name)
