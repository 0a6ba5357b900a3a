"""The analyst's client in a local consortium."""

import json
from collections.abc import Callable

from fedglm.client import Client
from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import COORDINATOR
from fedglm.local.harness import Harness
from fedglm.local.processes import private_file
from fedglm.protos.result_pb2 import Outcome


class OwnersClient(Client):
    """Its errors carry the failed party's own words, since the caller owns every party."""

    def __init__(self, harness: Harness, patient: bool) -> None:
        super().__init__(harness.directory(harness.analyst), patient)
        self._harness = harness

    def wait(self, job_id: str, progress: Callable[[str], None] | None = None) -> Outcome:
        try:
            return super().wait(job_id, progress)
        except FedglmError as error:
            party = error.site if error.site in self._harness.sites else COORDINATOR
            file = private_file(self._harness.directory(party), job_id)
            if file.exists():
                said, error.private = json.loads(file.read_text())
                error.message = said.get(error.message, error.message)
            raise
