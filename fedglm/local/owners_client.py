"""The analyst's client in a local consortium."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from fedglm.client import Client
from fedglm.common.errors import FedglmError
from fedglm.local.processes import private_file
from fedglm.protos.result_pb2 import Outcome


class OwnersClient(Client):
    """Its errors carry the failed party's own words, since the caller owns every party."""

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
            if file.exists():
                said, error.private = json.loads(file.read_text())
                error.message = said.get(error.message, error.message)
            raise
