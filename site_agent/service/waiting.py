"""The held jobs about which the coordinator has asked, on the present connection."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from fedglm.common.crypto.signing import unverified
from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import is_id
from fedglm.protos.job_pb2 import Job, Signed
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.control.requests import Requests
from fedglm.site_agent.control.steward import decisions
from fedglm.site_agent.gate import ControlGate
from fedglm.site_agent.service.assignment import POLICY_SECONDS

log = logging.getLogger(__name__)
_SECONDS_AFTER_A_FAULT = 10


class Waiting:
    def __init__(
        self, directory: Path, control: ControlGate, studies: Callable[[], Mapping[str, Study]]
    ) -> None:
        self._directory, self._control, self._studies = directory, control, studies
        self._new: dict[str, Job] = {}
        self._unanswered: set[str] = set()

    def add(self, signed: Signed) -> None:
        """Its signature is checked when it is to run, as for any job."""
        job = unverified(signed, Job)
        if is_id(job.id):
            self._new[job.id] = job

    async def answer(self) -> NoReturn:
        while True:
            await asyncio.sleep(POLICY_SECONDS)
            try:
                await self._answer_decided()
            except FedglmError as error:
                log.error("%s", error.message, extra={"private": error.private})
                await asyncio.sleep(_SECONDS_AFTER_A_FAULT)

    async def _answer_decided(self) -> None:
        for job in list(self._new.values()):
            await asyncio.to_thread(Requests(self._directory).hold, job, [])
            self._unanswered.add(self._new.pop(job.id).id)
        if self._unanswered:
            asked = self._directory, self._unanswered, self._studies()
            for job_id, released in (await asyncio.to_thread(decisions, *asked)).items():
                self._control.decide(job_id, released)
                self._unanswered.remove(job_id)
