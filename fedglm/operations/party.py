"""Whose folder this is, and how that party stands. Each role imports only what it needs."""

import getpass
import os
from pathlib import Path
from typing import Any


def status(directory: Path) -> dict[str, Any]:
    return (_coordinator_facts if is_coordinator(directory) else _member_facts)(directory)


def operator() -> str:
    """Who is acting, for the audit log."""
    try:
        return f"user {getpass.getuser()}"
    except (ImportError, KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid() if hasattr(os, 'getuid') else 'unknown'}"


def is_coordinator(directory: Path) -> bool:
    return (directory / "coordinator.toml").exists()


def agent_trouble(directory: Path) -> str | None:
    from fedglm.common.service import heartbeat
    from fedglm.common.service.daemon import is_running
    from fedglm.common.service.settings import load_settings

    load_settings(directory)  # a mistyped folder must not pass for a stopped agent
    return heartbeat.agent_trouble(directory) if is_running(directory) else "It is not running."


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
    return {"state": agent_trouble(directory) or "connected", "studies": terms}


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
