"""A coordinator's directory: making one, opening it and copying it."""

import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Self

from fedglm.common.errors import bad_settings
from fedglm.common.files import read_bytes, write_private
from fedglm.common.identifiers import COORDINATOR
from fedglm.common.service.credentials import AUTHORITY_FILE, Credentials
from fedglm.coordinator.storage.authority import AUTHORITY_KEY_FILE, Authority
from fedglm.coordinator.storage.jobs import JobStore
from fedglm.coordinator.storage.members import Members
from fedglm.coordinator.storage.settings import (
    SETTINGS_FILE,
    CoordinatorSettings,
    load_settings,
    save_settings,
)
from fedglm.coordinator.storage.sqlite_file import DATABASE_FILE, create_database, open_database
from fedglm.coordinator.storage.studies import Studies


class State(AbstractContextManager["State"]):
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.settings = load_settings(directory)
        self.authority = Authority.load(directory)
        self.database = open_database(directory)
        self.members = Members(self.database, self.authority, self.settings)
        self.studies = Studies(self.database)
        self.jobs = JobStore(self.database)

    @classmethod
    def create(cls, directory: Path, settings: CoordinatorSettings) -> Self:
        for name in (SETTINGS_FILE, AUTHORITY_KEY_FILE, AUTHORITY_FILE, DATABASE_FILE):
            if (directory / name).exists():
                raise bad_settings(
                    f"{directory} holds {name} already. A new consortium needs a new directory."
                )
        Authority.create(directory)
        create_database(directory)
        save_settings(directory, settings)
        return cls(directory)

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def own_credentials(self) -> Credentials:
        """Made afresh, and never stored: members trust the authority, not this key."""
        days, hosts = self.settings.certificate_days, self.settings.hosts
        return self.authority.issue("coordinator", COORDINATOR, days, hosts)

    def back_up(self, target: Path) -> None:
        """A directory from which a coordinator can run, consistent even while this one does."""
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise bad_settings(f"{target} exists. Name a new directory.")
        for name in (AUTHORITY_KEY_FILE, AUTHORITY_FILE):
            write_private(target / name, read_bytes(self.directory / name))
        (target / DATABASE_FILE).touch(0o600)
        with closing(sqlite3.connect(target / DATABASE_FILE)) as copy:
            self.database.backup(copy)
        # Last, so that an interrupted copy cannot be mistaken for a whole one.
        write_private(target / SETTINGS_FILE, read_bytes(self.directory / SETTINGS_FILE))
