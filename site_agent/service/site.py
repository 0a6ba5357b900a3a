"""A site's directory, opened."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from fedglm.common.service.credentials import Credentials
from fedglm.common.service.settings import MemberSettings, load_settings
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.policy import Study


@dataclass(frozen=True)
class Site:
    directory: Path
    settings: MemberSettings
    credentials: Credentials
    audit: Audit

    @property
    def name(self) -> str:
        return self.credentials.identity.name

    @classmethod
    def load(cls, directory: Path) -> Self:
        settings = load_settings(directory)
        return cls(directory, settings, Credentials.load(directory, "site"), Audit(directory))

    def context(self, study: Study) -> Context:
        return Context(
            name=self.name,
            key=self.credentials.key,
            directory=self.directory,
            study=study,
            memory_limit=self.settings.memory_bytes,
            dask_scheduler=self.settings.dask_scheduler,
            secret_rows_digest=self.settings.secret_rows_digest,
        )

    def record_policy(self, name: str, study: Study | None, by: str, durable: bool = True) -> None:
        """Audit what is now in force for a study: None once it is withdrawn."""
        terms = {"policy": study.digest, "terms": msgspec.to_builtins(study)} if study else {}
        self.audit.record("policy" if study else "withdrawn", durable, study=name, by=by, **terms)
