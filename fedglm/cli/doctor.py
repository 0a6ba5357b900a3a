"""`doctor`, `status` and `health`, for whichever party a directory belongs to."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedglm.cli import options

if TYPE_CHECKING:
    from fedglm.common.service.diagnosis import Finding


def register(commands: options.Commands) -> None:
    for run, summary in (
        (doctor, "check the network, certificate, clock, disk, data and policy"),
        (status, "show who this party is, its connection and its studies"),
        (health, "exit with 0 if the coordinator serves, or the agent is connected"),
    ):
        parser = commands.add_parser(run.__name__, help=summary)
        options.add_directory(parser)
        options.add_json(parser)
        parser.set_defaults(run=run)


def doctor(args: argparse.Namespace) -> int:
    from fedglm.cli.output import show_json
    from fedglm.display.text import printable

    findings = []
    for found in _examine(args.dir):
        findings.append(found)
        if not args.json:
            mark = "ok  " if found.passed else "FAIL"
            print(printable(f"{mark}  {found.check}: {found.text}"), flush=True)
    if args.json:
        show_json({"checks": [found._asdict() for found in findings]})
    return 0 if all(found.passed for found in findings) else 1


def status(args: argparse.Namespace) -> None:
    from fedglm.cli.output import show_json
    from fedglm.display.text import printable

    facts = _coordinator_facts(args.dir) if _is_coordinator(args.dir) else _member_facts(args.dir)
    if args.json:
        show_json(facts)
        return
    for key, value in facts.items():
        if isinstance(value, dict) and value:
            print(f"{key}:", *(printable(f"{k}: {v}") for k, v in value.items()), sep="\n  ")
        else:
            print(printable(f"{key}: {value or 'none'}"))


def health(args: argparse.Namespace) -> None:
    from fedglm.common.errors import FedglmError

    if _is_coordinator(args.dir):
        from fedglm.coordinator.service.probe import probe

        probe(args.dir)
    elif trouble := _agent_trouble(args.dir):
        raise FedglmError("site_unavailable", f"The agent takes no jobs. {trouble}")
    print('{"healthy": true}' if args.json else "Healthy.")


def _is_coordinator(directory: Path) -> bool:
    return (directory / "coordinator.toml").exists()


def _agent_trouble(directory: Path) -> str | None:
    from fedglm.common.service.daemon import is_running
    from fedglm.common.service.heartbeat import agent_trouble
    from fedglm.common.service.settings import load_settings

    load_settings(directory)  # a mistyped folder must not pass for a stopped agent
    return agent_trouble(directory) if is_running(directory) else "It is not running."


def _examine(directory: Path) -> Iterator[Finding]:
    from fedglm.common.service.credentials import Credentials
    from fedglm.common.service.diagnosis import check_connection
    from fedglm.common.service.settings import load_settings

    if _is_coordinator(directory):
        yield from _examine_coordinator(directory)
        return
    settings, credentials = load_settings(directory), Credentials.load(directory)
    online = False
    for found in check_connection(directory, settings, credentials):
        online |= found.check == "membership" and found.passed
        yield found
    if credentials.identity.role == "site":
        from fedglm.site_agent.service.checks import check_site
        from fedglm.site_agent.service.site import Site

        yield from check_site(Site.load(directory), online)


def _examine_coordinator(directory: Path) -> Iterator[Finding]:
    from fedglm.common.service.diagnosis import check_private, finding
    from fedglm.common.service.disk import check_room
    from fedglm.coordinator.service.probe import probe
    from fedglm.coordinator.storage.authority import AUTHORITY_KEY_FILE
    from fedglm.coordinator.storage.database import check_database

    yield finding("disk", lambda: check_room(directory))
    yield finding("database", lambda: check_database(directory))
    yield finding("key", lambda: check_private(directory / AUTHORITY_KEY_FILE))
    yield finding("service", lambda: probe(directory))
    yield finding("address", lambda: probe(directory, from_outside=True))


def _coordinator_facts(directory: Path) -> dict[str, Any]:
    from fedglm.common.service.daemon import is_running
    from fedglm.coordinator.storage.state import State

    with State(directory) as state:
        running = is_running(directory)
        return {
            "role": "coordinator",
            "address": state.settings.address,
            "state": "running" if running else "It is not running.",
            "sites": {
                member.name: "connected" if running and member.connected else "offline"
                for member in state.members.everyone()
                if member.role == "site" and not member.revoked
            },
            "jobs": state.jobs.counts(),
        }


def _member_facts(directory: Path) -> dict[str, Any]:
    from fedglm.common.service.credentials import Credentials, format_time
    from fedglm.common.service.settings import load_settings

    settings, identity = load_settings(directory), Credentials.load(directory).identity
    return {
        "role": identity.role,
        "name": identity.name,
        "fingerprint": identity.fingerprint,
        "expires": format_time(identity.expires),
        "coordinator": settings.coordinator,
        **(_site_facts if identity.role == "site" else _analyst_facts)(directory),
    }


def _site_facts(directory: Path) -> dict[str, Any]:
    from fedglm.site_agent.control.policy import load_studies

    studies, faults = load_studies(directory)
    terms = {
        name: f"{study.partition}; sites {', '.join(study.sites)}; "
        f"analysts {', '.join(study.analysts) or 'none'}; "
        f"release {', '.join(study.release) or 'none'}"
        for name, study in studies.items()
    }
    terms |= {name: fault.message for name, fault in faults.items()}
    return {"state": _agent_trouble(directory) or "connected", "studies": terms}


def _analyst_facts(directory: Path) -> dict[str, Any]:
    from fedglm.client import Client
    from fedglm.common.errors import FedglmError

    try:
        with Client(directory, patient=False) as client:
            studies = client.studies()
    except FedglmError as error:
        return {"state": error.message}
    terms = {}
    for study in studies:
        groups = {"sites": study.sites, "offline": study.offline, "not shared by": study.unapproved}
        parts = [f"{what} {', '.join(sites)}" for what, sites in groups.items() if sites]
        terms[study.name] = "; ".join([study.partition, *parts])
    return {"state": "connected", "studies": terms}
