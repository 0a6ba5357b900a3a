"""What every local study has: enrolled members, their directories, and a process for each."""

from __future__ import annotations

import os
import secrets
import shutil
import socket
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import syncing
from fedglm.common.identifiers import COORDINATOR
from fedglm.common.limits import MOST_SITES
from fedglm.common.names import listed
from fedglm.common.protocol.rules import Rules
from fedglm.common.study.definition import UNNAMED_STUDY
from fedglm.common.study.definition_file import (
    DefinitionLike,
    MappingLike,
    load_definition,
    load_mapping,
)
from fedglm.common.tables.frames import as_source
from fedglm.display.text import unused
from fedglm.local.processes import LOG_FILE, Processes
from fedglm.local.site_names import Tables, by_site

# Slow imports wait inside the methods until the launcher has started, so the two overlap.
if TYPE_CHECKING:
    from fedglm.coordinator.storage.members import MemberRole
    from fedglm.local.relay import Relay

DEFAULT_RULES = Rules()
Scripts = Sequence[str | os.PathLike[str]]
Definitions = DefinitionLike | Mapping[str, DefinitionLike] | None
Mappings = Mapping[str, MappingLike] | None  # by site


@dataclass(eq=False, repr=False)
class Harness(ABC):
    """A context manager, which leaves no process and no file behind.

    `definition` is the study's file, and `mapping` gives a site's file by the site's name. Sites
    hold jobs and round results as real ones do, unless `approve` is set. `latency` (seconds a round
    trip) and `bandwidth` (bits a second) are those of each link, and imply `relay`, which `cut`
    needs. The launcher runs each file in `preload` before it forks the parties.
    """

    tables: Tables
    _: KW_ONLY
    definition: Definitions = None
    mapping: Mappings = None
    approve: bool = False
    study: str = UNNAMED_STUDY
    relay: bool = False
    latency: float = 0
    bandwidth: float | None = None
    preload: Scripts = ()
    _SITE_ROLE: ClassVar[str] = "site"  # the program that a site runs: a key of `processes.ROLES`

    def __post_init__(self) -> None:
        self._tables = by_site(self.tables)
        if not self._tables:
            raise bad_settings("Give at least one table.")
        if len(self._tables) > MOST_SITES:
            raise FedglmError("too_large", f"A study has at most {MOST_SITES} sites.")
        self.sites = list(self._tables)
        self.analyst = unused("analyst", self.sites)
        self.fingerprints: dict[str, str] = {}
        self._pids: dict[str, int] = {}
        self._relays: dict[tuple[str, str], Relay] = {}  # by caller and server
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._root = Path(tempfile.mkdtemp(prefix="fedglm-"))
            self._cleanup.callback(shutil.rmtree, self._root, ignore_errors=True)
            self._processes = Processes(self._root, self.preload)
            self._cleanup.callback(self._processes.close)
            own = copy_context()  # so that the caller's other files are still synced
            own.run(syncing.set, False)
            own.run(self._set_up)
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def _set_up(self) -> None: ...

    def directory(self, name: str) -> Path:
        # By number: two names may be one to a file system that ignores case.
        return self._root / f"party{[COORDINATOR, self.analyst, *self.sites].index(name)}"

    def pid(self, name: str) -> int:
        return self._pids[name]

    def log(self, name: str) -> str:
        return (self.directory(name) / LOG_FILE).read_text(errors="replace")

    def start(self, *names: str) -> None:
        """Returns when a coordinator or a peer listens, or when a site has tried to connect."""
        for name in self._pids.keys() & names:
            self.kill(name)
        roles = {COORDINATOR: "coordinator"}
        parties = [(roles.get(name, self._SITE_ROLE), str(self.directory(name))) for name in names]
        for name, pid in zip(names, self._processes.ask("start", parties), strict=True):
            if pid is None:
                raise FedglmError("internal", f"'{name}' did not start.", private=self.log(name))
            self._pids[name] = pid

    def stop(self, name: str) -> int:
        """Sends SIGTERM, and returns the exit status."""
        return int(self._processes.ask("end", self._pids.pop(name), True))

    def kill(self, name: str) -> None:
        self._processes.ask("end", self._pids.pop(name), False)

    def restart(self, name: str) -> None:
        if name in self._pids:
            self.stop(name)
        self.start(name)

    def _enrol(self, authority: Mapping[str, Any], sites: Mapping[str, Mapping[str, Any]]) -> None:
        """Takes the entries of the coordinator's settings, and of each site's."""
        from fedglm.common.crypto.signing import new_key
        from fedglm.common.service.credentials import Credentials
        from fedglm.common.service.settings import MemberSettings, save_settings
        from fedglm.coordinator.storage import settings
        from fedglm.coordinator.storage.state import State

        own = msgspec.convert(authority, settings.CoordinatorSettings)
        shared = {"coordinator": own.address, "secret_rows_digest": False}
        members = {**sites, self.analyst: {}}
        with State.create(self.directory(COORDINATOR), own) as state:
            for name, fields in members.items():
                key, is_site = new_key(), name in sites
                role: MemberRole = "site" if is_site else "analyst"
                signed = state.members.certify(key.public_key(), role, name)
                credentials = Credentials(key, signed, state.authority.pem)
                credentials.save(self.directory(name))
                member = msgspec.convert({**shared, **fields}, MemberSettings)
                save_settings(self.directory(name), member, for_site=is_site)
                self.fingerprints[name] = credentials.identity.fingerprint

    def _reserve_port(self) -> int:
        """Linux lets a server share a port with a socket that never listens, and no one else."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        return port

    def _route(self, caller: str, server: str, port: int) -> str:
        if self.relay or self.latency or self.bandwidth:
            from fedglm.local.relay import Relay

            relay = self._relays[caller, server] = Relay(port, self.latency, self.bandwidth)
            self._cleanup.callback(relay.close)
            port = relay.port
        return loopback(port)

    def _relay(self, caller: str, server: str) -> Relay:
        if (caller, server) not in self._relays:
            raise ValueError(f"{caller!r} has no relay to {server!r}: name a link, with relay=True")
        return self._relays[caller, server]

    def _write_study(
        self,
        name: str,
        tables: Mapping[str, Any],
        rules: object,
        definition: Definitions,
        mapping: Mappings,
        analyst_at: str | None = None,
        **terms: object,
    ) -> None:
        """`terms` are further entries of the policy."""
        for site in mapping or ():
            if site not in tables:
                raise bad_settings(
                    f"A mapping is for {site!r}, but the sites are {listed(tables)}."
                )
        studies = {}
        for site, table in tables.items():
            directory = self.directory(site)
            study = {
                "name": name,
                "data": as_source(table, directory / f"{secrets.token_hex(8)}.parquet"),
                "sites": {each: self.fingerprints[each] for each in tables},
                "analysts": {self.analyst: self.fingerprints[self.analyst]},
            }
            if analyst_at in tables:
                study["insiders"] = {self.analyst: analyst_at}
            own = {key: _at(site, term) for key, term in terms.items()}
            own["rules"] = msgspec.convert(_at(site, rules) or DEFAULT_RULES, Rules)
            if (given := _at(site, definition)) is not None:
                own["definition"] = agreed = load_definition(given)
                own["rules"] = agreed.rules_under(own["rules"])
            if self.approve:
                own["rules"] = msgspec.structs.replace(
                    own["rules"], hold_jobs=False, round_results=False
                )
            if (given := _at(site, mapping)) is not None:
                own["mapping"] = load_mapping(given, own.get("definition"))
            study |= {k: msgspec.to_builtins(term) for k, term in own.items() if term is not None}
            studies[str(directory)] = study
        self._processes.ask("share", studies)


def _at(site: str, term: object) -> Any:
    """A term is the same for every site, unless it is a mapping by site."""
    return term.get(site) if isinstance(term, Mapping) else term


def loopback(port: int) -> str:
    return f"127.0.0.1:{port}"
