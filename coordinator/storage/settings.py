"""The coordinator's coordinator.toml."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from fedglm.common.errors import bad_settings
from fedglm.common.files import parse_toml, read_bytes, toml_entry, write_private
from fedglm.common.limits import MOST_RUNNING_JOBS
from fedglm.common.service.settings import bytes_in, is_loopback, split_address

SETTINGS_FILE = "coordinator.toml"


class CoordinatorSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    version: Literal[1] = 1
    address: str
    listen: str
    other_hosts: tuple[Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_.:-]+$")], ...] = ()
    running_jobs: Annotated[int, msgspec.Meta(ge=1, le=MOST_RUNNING_JOBS)] = 4
    memory_limit: int | str = "4 GB"
    certificate_days: Annotated[float, msgspec.Meta(gt=0, le=3650)] = 365
    wait_for_sites: bool = True

    def __post_init__(self) -> None:
        split_address(self.address)
        split_address(self.listen)
        bytes_in(self.memory_limit)

    @property
    def memory_bytes(self) -> int:
        return bytes_in(self.memory_limit)

    @property
    def hosts(self) -> list[str]:
        return [split_address(self.address)[0], *self.other_hosts]


def default_listen(address: str) -> str:
    host, port = split_address(address)
    return address if is_loopback(host) else f"[::]:{port}"  # gRPC takes this for IPv4 too


def load_settings(directory: Path) -> CoordinatorSettings:
    path = directory / SETTINGS_FILE
    if not path.exists():
        raise bad_settings(
            f"{directory} is not a coordinator's directory. "
            "Give the right one with --dir, or make one with `fedglm init`."
        )
    return parse_toml(read_bytes(path), CoordinatorSettings, path)


def save_settings(directory: Path, settings: CoordinatorSettings) -> None:
    comments = {
        "version": "The format of this file and of the keys beside it.",
        "address": "What members dial. It goes into invitations and the coordinator's certificate.",
        "listen": "The one port that the coordinator opens.",
        "other_hosts": "Further host names or IP addresses by which members reach it.",
        "running_jobs": "Jobs that compute at once. Others wait their turn.",
        "memory_limit": "What running jobs may take together. One that does not fit yet waits.",
        "certificate_days": "How long a certificate lasts. Each is renewed after a third of that.",
        "wait_for_sites": "Wait for a lost site until the job's deadline. false: fail at once.",
    }
    entries = [toml_entry(text, key, getattr(settings, key)) for key, text in comments.items()]
    write_private(directory / SETTINGS_FILE, "\n".join(entries).encode())
