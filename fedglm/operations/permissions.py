"""Changes to a site's policy. One that widens it is proposed, shown, and then put in force."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.identifiers import check_name
from fedglm.common.limits import MOST_STUDIES
from fedglm.common.protocol.rules import Rules, strictest
from fedglm.common.service.membership import dial, look_up
from fedglm.common.study.definition import Definition
from fedglm.common.study.definition_file import load_definition, load_mapping
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Table
from fedglm.display.text import joined, printable
from fedglm.operations.party import operator
from fedglm.protos.site_pb2_grpc import SitesStub
from fedglm.site_agent.control import policy
from fedglm.site_agent.control.policy import Grant, Study
from fedglm.site_agent.gate import ControlGate
from fedglm.site_agent.rows.offering import checked
from fedglm.site_agent.service.site import Site


class Addition(NamedTuple):
    analysts: dict[str, str]  # name to fingerprint
    insiders: dict[str, str]
    release: Sequence[Grant]


def propose_study(
    site: Site,
    name: str,
    data: Source,
    *,
    sites: Sequence[str],
    analysts: Sequence[str],
    id_column: str | None,
    columns: Sequence[str] | None,
    where: str | None,
    release: Sequence[Grant],
    rules: Mapping[str, object],
    definition_file: str | None,
    mapping_file: str | None,
) -> tuple[Study, Table]:
    """The study as it would be shared, and all that its jobs could read. Nothing changes yet."""
    if site.name not in sites:
        raise bad_settings(f"--sites must include this site, '{site.name}'.")
    _check_release(release, id_column)
    _check_room(site, name)
    definition = None if definition_file is None else load_definition(definition_file)
    names, insiders = _analysts(analysts, sites)
    study = Study(
        name=name,
        data=data,
        id_column=id_column,
        columns=None if columns is None else tuple(columns),
        where=where,
        release=tuple(sorted(set(release))),
        sites=_pins(site, sites, "site"),
        analysts=_pins(site, names, "analyst"),
        insiders=insiders,
        rules=_rules(rules, definition),
        definition=definition,
        mapping=None if mapping_file is None else load_mapping(mapping_file, definition),
    )
    return checked(study)


def propose_grant(
    site: Site, name: str, analysts: Sequence[str], release: Sequence[Grant]
) -> Addition:
    study = shared(site.directory, name)
    if not analysts and not release:
        raise bad_settings("Say what to grant, with --analysts or --release.")
    _check_release(release, study.id_column)
    names, insiders = _analysts(analysts, study.sites)
    return Addition(_pins(site, names, "analyst"), insiders, release)


def grant(site: Site, name: str, addition: Addition) -> None:
    study = shared(site.directory, name)  # it may have changed since the proposal
    wider = replace(
        study,
        analysts=study.analysts | addition.analysts,
        insiders=study.insiders | addition.insiders,
        release=tuple(sorted({*study.release, *addition.release})),
    )
    put_in_force(site, wider)


def withdraw(
    site: Site, name: str, analysts: Sequence[str] | None = None, release: Sequence[str] = ()
) -> None:
    """Withdraws the whole study, unless analysts or a release are named.

    It takes effect first, so that neither a full disk nor the coordinator can delay it.
    """
    narrowed = None
    with policy.changing(site.directory):
        if analysts is None and not release:
            _existing_path(site.directory, name).unlink()
        else:
            study = shared(site.directory, name)
            narrowed = _without(study, _analysts(analysts or [], study.sites)[0], release)
            policy.save_study(site.directory, narrowed)
    try:
        site.record_policy(name, narrowed, operator())
    except FedglmError as error:
        error.add_note("The withdrawal has taken effect all the same.")
        raise
    _announce(site)


def repin(directory: Path, name: str, fingerprint: str) -> list[str]:
    """Returns the studies in which the member's key is pinned."""
    site = Site.load(directory)
    new = "sha256:" + fingerprint.strip().lower().removeprefix("sha256:")
    studies = policy.load_studies(directory)[0].values()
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
        put_in_force(
            site, replace(study, sites=updated(study.sites), analysts=updated(study.analysts))
        )
    return [study.name for study in pinning]


def put_in_force(site: Site, study: Study) -> None:
    """Saves the policy. The audit log records it first."""
    study = replace(study, version=policy.VERSION)
    with policy.changing(site.directory):
        site.record_policy(study.name, study, operator())
        policy.save_study(site.directory, study)
    _announce(site)


def shared(directory: Path, name: str) -> Study:
    _existing_path(directory, name)
    return policy.load_study(directory, name)


def _check_room(site: Site, name: str) -> None:
    others = set(policy.study_names(site.directory)) - {check_name(name, "study")}
    if name.casefold() in map(str.casefold, others):
        raise bad_settings("Another study's name differs from this only in case.")
    if len(others) >= MOST_STUDIES:
        raise FedglmError("too_large", f"A site may share at most {MOST_STUDIES} studies.")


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


def _check_release(release: Collection[str], id_column: str | None) -> None:
    if release and id_column is None:
        raise bad_settings("--release is only for a study shared with --id.")


def _rules(given: Mapping[str, object], definition: Definition | None) -> Rules:
    """A site may make the rules of a definition stricter, and not looser."""
    agreed = definition.rules if definition else {}
    try:
        rules = msgspec.convert(agreed | {k: v for k, v in given.items() if v is not None}, Rules)
    except msgspec.ValidationError as error:
        raise bad_settings(f"A disclosure rule is not valid: {error}.") from None
    both = strictest([rules, msgspec.convert(agreed, Rules)])
    if looser := [rule for rule in agreed if getattr(rules, rule) != getattr(both, rule)]:
        raise bad_settings(
            f"The definition sets {joined(looser)} more strictly. Leave out the option, or have "
            "the consortium change the definition."
        )
    return rules


def _pins(site: Site, names: Iterable[str], role: str) -> dict[str, str]:
    """Each member's fingerprint. One that differs from an earlier pin is an error."""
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


def _announce(site: Site) -> None:
    """Tells the coordinator of a change at once. If that fails, the agent tells it later."""
    offer = policy.offer_of(site.name, policy.load_studies(site.directory)[0])
    with suppress(FedglmError), dial(site.settings, site.credentials) as channel:
        ControlGate(site.audit).announce(offer, partial(SitesStub(channel).Announce, timeout=3))


def _existing_path(directory: Path, name: str) -> Path:
    path = policy.study_path(directory, name)
    if not path.exists():
        shared = joined(policy.study_names(directory)) or "none"
        raise FedglmError("not_found", f"No study '{name}' is shared here. Shared: {shared}.")
    return path
