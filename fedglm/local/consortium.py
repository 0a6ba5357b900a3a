"""A coordinator and a process for each site, over gRPC with throwaway mutual TLS."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedglm.common.identifiers import COORDINATOR
from fedglm.common.protocol.rules import Rules
from fedglm.local.harness import DEFAULT_RULES, Definitions, Harness, Mappings, loopback
from fedglm.local.site_names import Tables

if TYPE_CHECKING:
    from fedglm.client import Client

_GRANTS = ("gram", "scores")


@dataclass(eq=False, repr=False)
class Consortium(Harness):
    """Parties are known by name: "coordinator", `analyst` or a site's."""

    id_column: str | None = None
    rules: Rules = DEFAULT_RULES
    release: Sequence[str] = _GRANTS
    _: KW_ONLY
    analyst_at: str | None = None  # a site at which the analyst works
    fail_fast: bool = False  # a dead party fails a job at once, where a real one is waited for
    site_settings: Mapping[str, Any] | None = None  # entries of their TOML files
    coordinator_settings: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.analyst_at not in (None, *self.sites):
            raise ValueError(f"analyst_at must be one of the sites {self.sites}.")

    @property
    def analyst_dir(self) -> Path:
        return self.directory(self.analyst)

    def client(self) -> Client:
        """The analyst's client. Its errors have the `private` text of the party that failed."""
        from fedglm.local.owners_client import OwnersClient

        return OwnersClient(self, patient=not self.fail_fast)

    def share(
        self,
        study: str,
        tables: Tables,
        id_column: str | None = None,
        rules: Rules | Mapping[str, Rules] = DEFAULT_RULES,
        release: Sequence[str] | Mapping[str, Sequence[str]] = _GRANTS,
        columns: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        where: str | Mapping[str, str] | None = None,
        definition: Definitions = None,
        mapping: Mappings = None,
    ) -> str:
        """Add or replace a study, which can be used at once, and return its name.

        A list of tables goes to the sites in order. A mapping gives a term for each site.
        """
        from fedglm.coordinator.storage.state import State
        from fedglm.site_agent.control.policy import load_studies, offer_of

        if not isinstance(tables, Mapping):
            tables = dict(zip(self.sites[: len(tables)], tables, strict=True))
        terms = {"id_column": id_column, "release": release, "columns": columns, "where": where}
        self._write_study(study, tables, rules, definition, mapping, self.analyst_at, **terms)
        with State(self.directory(COORDINATOR)) as state:
            for site in tables:
                state.studies.record(site, offer_of(site, load_studies(self.directory(site))[0]))
        return study

    def cut(self, name: str, silently: bool = False) -> None:
        """Reset the site's connections, or if `silently` hold back whatever they carry."""
        self._relay(name, COORDINATOR).cut(silently)

    def mend(self, name: str) -> None:
        self._relay(name, COORDINATOR).mend()

    def _set_up(self) -> None:
        port = self._reserve_port()
        self.address = loopback(port)
        own: dict[str, Any] = {"address": self.address, "listen": self.address}
        own |= {"wait_for_sites": not self.fail_fast, **(self.coordinator_settings or {})}
        given = self.site_settings or {}
        sites = {s: {"coordinator": self._route(s, COORDINATOR, port), **given} for s in self.sites}
        self._enrol(own, sites)
        import_module("fedglm.analyst.connection")  # while the launcher is busy with its imports
        terms = self.study, self._tables, self.rules, self.definition, self.mapping, self.analyst_at
        self._write_study(*terms, id_column=self.id_column, release=self.release)
        self.start(COORDINATOR)
        self.start(*self.sites)
