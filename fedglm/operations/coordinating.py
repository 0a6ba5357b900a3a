"""What the coordinator's operator sees and does, whether or not the coordinator is running."""

import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomli_w

from fedglm.analyst.connection import JobInfo, StudyInfo, job_info, study_info
from fedglm.common.errors import bad_settings
from fedglm.common.limits import LONGEST_INVITATION
from fedglm.common.service.credentials import format_time
from fedglm.common.service.daemon import is_running
from fedglm.coordinator.storage.members import MemberRole
from fedglm.coordinator.storage.state import State

INVITATION_HEADING = (
    b"# A fedglm invitation. Whoever holds it can join, once, so keep it private.\n"
)


class MemberInfo(NamedTuple):
    name: str
    role: str
    state: str  # "connected", "offline", "enrolled" (an analyst), "invited", "expired" or "revoked"
    expires: str
    fingerprint: str


def members(directory: Path) -> list[MemberInfo]:
    """Every member, and then every open invitation."""
    found = []
    with State(directory) as state:
        running = is_running(directory)
        for member in state.members.everyone():
            if member.revoked or member.expires < time.time():
                standing = "revoked" if member.revoked else "expired"
            elif member.role == "site":
                standing = "connected" if running and member.connected else "offline"
            else:
                standing = "enrolled"
            expires = format_time(member.expires)
            found.append(
                MemberInfo(member.name, member.role, standing, expires, member.fingerprint)
            )
        for name, role, until in state.members.invited():
            found.append(MemberInfo(name, role, "invited", format_time(until), ""))
    return found


def invite(directory: Path, name: str, role: MemberRole, days: float) -> bytes:
    """The content of the invitation's file."""
    if not 0 < days <= LONGEST_INVITATION:
        raise bad_settings(f"An invitation lasts up to {LONGEST_INVITATION} days.")
    with State(directory) as state:
        invitation = state.members.invite(name, role, days)
    text = tomli_w.dumps(msgspec.to_builtins(invitation), multiline_strings=True)
    return INVITATION_HEADING + text.encode()


def revoke(directory: Path, name: str) -> None:
    with State(directory) as state:
        state.members.revoke(name)


def studies(directory: Path) -> list[tuple[StudyInfo, list[str]]]:
    """Each study that a site offers, with the enrolled analysts whom all those sites admit."""
    everyone = members(directory)
    online = {member.name for member in everyone if member.state == "connected"}
    enrolled = {member.name for member in everyone if member.state == "enrolled"}
    with State(directory) as state:
        offered = state.studies.offered()
    for study, _ in offered:
        study.offline.extend(site for site in study.sites if site not in online)
    return [(study_info(study), sorted(enrolled & {*analysts})) for study, analysts in offered]


def jobs(directory: Path, skip: int = 0, most: int | None = None) -> list[tuple[JobInfo, str]]:
    """Each job with its analyst, the newest first."""
    with State(directory) as state:
        return [(job_info(each), each.job.analyst) for each in state.jobs.newest(skip, most)]
