"""A member's settings.toml, and network addresses."""

import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from fedglm.common.errors import bad_settings
from fedglm.common.files import parse_toml, read_bytes, toml_entry, write_private

SETTINGS_FILE = "settings.toml"
_UNITS = {"mb": 10**6, "gb": 10**9, "tb": 10**12, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}


class PeerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    listen: str
    neighbours: dict[str, str]  # name to address

    def __post_init__(self) -> None:
        for address in (self.listen, *self.neighbours.values()):
            split_address(address)


class MemberSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    version: Literal[1] = 1
    coordinator: str
    proxy: str | None = None  # unset: as the environment says; empty: none
    memory_limit: int | str = "4 GB"
    dask_scheduler: str | None = None
    secret_rows_digest: bool = True  # see Context.rows_digest
    peer: PeerSettings | None = None

    def __post_init__(self) -> None:
        split_address(self.coordinator)
        bytes_in(self.memory_limit)

    @property
    def memory_bytes(self) -> int:
        return bytes_in(self.memory_limit)


def bytes_in(limit: int | str) -> int:
    if isinstance(limit, str):
        size = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mgt]i?b)", limit.lower())
        limit = int(float(size[1]) * _UNITS[size[2]]) if size else 0
    if limit <= 0:
        raise bad_settings('memory_limit must be a size, such as "4 GB".')
    return limit


def load_settings(directory: Path) -> MemberSettings:
    path = directory / SETTINGS_FILE
    if not path.exists():
        raise bad_settings(
            f"{directory} is not a site's or an analyst's directory. "
            "Give the right one with --dir, or enrol with `fedglm join`."
        )
    return parse_toml(read_bytes(path), MemberSettings, path)


def save_settings(directory: Path, settings: MemberSettings, for_site: bool) -> None:
    entries = [
        toml_entry("The format of this file and of the keys beside it.", "version", 1),
        toml_entry("The only address that fedglm dials.", "coordinator", settings.coordinator),
        toml_entry(
            'An HTTP CONNECT proxy. Unset: as https_proxy and no_proxy say. "": none.',
            "proxy",
            settings.proxy,
            "http://proxy.example.org:3128",
        ),
    ]
    if not settings.secret_rows_digest:
        entries.append(toml_entry("Only for a local consortium.", "secret_rows_digest", False))
    if for_site:
        entries += [
            toml_entry(
                "What one job's design matrix may take.", "memory_limit", settings.memory_limit
            ),
            toml_entry(
                "This site's own Dask cluster, for a table too large for one machine.",
                "dask_scheduler",
                settings.dask_scheduler,
                "tcp://dask.example.org:8786",
            ),
            toml_entry(
                "For `fedglm peer`, the only command that opens a port.",
                "peer",
                settings.peer,
                PeerSettings("0.0.0.0:7444", {"north": "north.example.org:7444"}),
            ),
        ]
    write_private(directory / SETTINGS_FILE, "\n".join(entries).encode())


def split_address(address: str) -> tuple[str, int]:
    parts = re.fullmatch(r"(?:([\w.-]{1,253})|\[([\da-fA-F:.]+)\]):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[3]) < 65536:
        raise bad_settings(
            f"{address[:80]!r} is not an address. Write HOST:PORT, as in fed.example.org:7443."
        )
    return parts[1] or parts[2], int(parts[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(address: str, setting: str | None) -> str | None:
    """The proxy's URL, which may hold a password. gRPC alone would miss HTTPS_PROXY."""
    host, _ = split_address(address)
    if setting is None and not is_loopback(host):
        from urllib.request import getproxies, proxy_bypass

        setting = None if proxy_bypass(address) else getproxies().get("https")
    if not setting or _grpc_bypasses_proxy(host):
        return None
    url = setting if "://" in setting else f"http://{setting}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "http" and parts.hostname:
            return f"http://{parts.netloc}" + ("" if parts.port else ":80")
    raise bad_settings(
        "The proxy must be written http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. "
        f"Correct `proxy` in {SETTINGS_FILE}, or https_proxy in the environment."
    )


def _grpc_bypasses_proxy(host: str) -> bool:
    """gRPC applies its own reading of no_proxy, even to a proxy that it was told to use."""
    entries = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    for entry in filter(None, map(str.strip, entries.lower().split(","))):
        if f".{host.lower()}".endswith(f".{entry.removeprefix('.')}"):
            return True
        with suppress(ValueError):
            if "/" in entry and ipaddress.ip_address(host) in ipaddress.ip_network(entry, False):
                return True
    return False
