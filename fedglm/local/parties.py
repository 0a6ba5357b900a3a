"""The parties' directories, enrolled straight from the authority."""

import os
from collections.abc import Callable
from pathlib import Path

from fedglm.client import Client
from fedglm.common.crypto.signing import new_key
from fedglm.common.errors import FedglmError
from fedglm.common.service.credentials import Credentials
from fedglm.common.service.settings import MemberSettings, save_settings
from fedglm.coordinator.storage.members import MemberRole
from fedglm.coordinator.storage.state import State
from fedglm.local.processes import private_file
from fedglm.protos.result_pb2 import Outcome


def enrol(
    state: State, directory: Path, name: str, role: MemberRole, settings: MemberSettings
) -> str:
    """The new member's fingerprint."""
    key = new_key()
    certificate = state.members.certify(key.public_key(), role, name)
    credentials = Credentials(key, certificate, state.authority.pem)
    credentials.save(directory)
    save_settings(directory, settings, for_site=role == "site")
    return credentials.identity.fingerprint


class OwnersClient(Client):
    """Its errors carry the failed party's private text, since the caller owns every party."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        patient: bool,
        directory_of: Callable[[str | None], Path],
    ) -> None:
        super().__init__(directory, patient)
        self._directory_of = directory_of

    def wait(self, job_id: str, progress: Callable[[str], None] | None = None) -> Outcome:
        try:
            return super().wait(job_id, progress)
        except FedglmError as error:
            file = private_file(self._directory_of(error.site), job_id)
            error.private = file.read_text("utf-8") if file.exists() else ""
            raise
