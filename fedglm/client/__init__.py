"""An analyst's connection to the coordinator. Every call blocks, and none needs an event loop."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

import grpc

from fedglm.common.crypto.signing import sign
from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import printable
from fedglm.common.service.credentials import Credentials
from fedglm.common.service.membership import CALL_SECONDS, greet, renew_if_due
from fedglm.common.service.settings import load_settings
from fedglm.common.service.transport import channel_arguments, error_from, unreachable
from fedglm.protos.analyst_pb2 import JobId, JobStatus, ListRequest, StudyStatus
from fedglm.protos.analyst_pb2_grpc import AnalystsStub
from fedglm.protos.job_pb2 import Job
from fedglm.protos.result_pb2 import Outcome

T = TypeVar("T")
_PATIENCE = 5  # seconds for which a call tries an unreachable coordinator again


class Client(AbstractContextManager["Client"]):
    """If `patient`, a call retries a coordinator that is away: `wait` until the job's deadline."""

    def __init__(self, directory: str | os.PathLike[str], patient: bool = True) -> None:
        self._directory = Path(directory)
        self._settings = load_settings(self._directory)
        self._credentials = Credentials.load(self._directory, "analyst")
        self._patient = patient
        self._deadlines: dict[str, float] = {}  # of jobs that are not known to have ended
        # Renewing the certificate adds a channel. Older ones stay open for calls that still run.
        self._channels: list[grpc.Channel] = []
        self._greeted = False
        self._lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            while self._channels:
                self._channels.pop().close()

    def submit(self, job: Job, timeout: float = 3600) -> str:
        """The id of the job, which runs whether or not this client stays connected."""
        job = Job.FromString(job.SerializeToString())
        job.id = secrets.token_hex(16)
        job.analyst = self._credentials.identity.name
        job.deadline = time.time() + timeout
        signed = sign(job, self._credentials.key)
        self._call(lambda stub: stub.Submit(signed, timeout=CALL_SECONDS))
        self._deadlines[job.id] = job.deadline
        return job.id

    def wait(self, job_id: str, progress: Callable[[str], None] | None = None) -> Outcome:
        """The job's outcome, once it has one. Raises the job's error if it failed or is held."""
        report = progress or (lambda line: None)

        def follow(stub: AnalystsStub) -> JobStatus | Outcome:
            for status in stub.Watch(JobId(id=job_id)):
                if status.HasField("failure"):
                    return status
                if status.finished:
                    pieces = stub.Fetch(JobId(id=job_id))
                    return Outcome.FromString(b"".join(piece.data for piece in pieces))
                if status.HasField("job"):
                    self._deadlines[job_id] = status.extended or status.job.deadline
                if status.progress:
                    report(status.progress)
            raise unreachable(self._settings.coordinator)

        ending = self._call(follow, job_id, report)
        self._deadlines.pop(job_id, None)
        if isinstance(ending, JobStatus):
            raise FedglmError.from_failure(ending.failure)
        return ending

    def cancel(self, job_id: str) -> JobStatus:
        """A job that has ended stays as it is."""
        return self._call(lambda stub: stub.Cancel(JobId(id=job_id), timeout=CALL_SECONDS))

    def jobs(self, id_start: str = "") -> list[JobStatus]:
        """This analyst's jobs whose id begins so, the newest first."""
        request = ListRequest(id_start=printable(id_start))
        return self._call(lambda stub: list(stub.ListJobs(request)))

    def studies(self) -> list[StudyStatus]:
        return self._call(lambda stub: list(stub.ListStudies(ListRequest())))

    def _call(
        self,
        call: Callable[[AnalystsStub], T],
        job_id: str = "",
        report: Callable[[str], None] = lambda line: None,
    ) -> T:
        started, pause = time.time(), 0.05
        while True:
            try:
                return call(AnalystsStub(self._connect()))
            except grpc.RpcError as failed:
                error = error_from(failed, unreachable(self._settings.coordinator))
            except FedglmError as refused:
                error = refused
            if error.reason != "coordinator_unavailable":
                raise error
            give_up = max(started, self._deadlines.get(job_id, 0)) + _PATIENCE
            if not self._patient or time.time() > give_up:
                raise error
            report("Waiting for the coordinator")
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def _connect(self) -> grpc.Channel:
        with self._lock:
            self._credentials.check_unexpired()
            if not self._channels:
                self._dial()
            if not self._greeted:
                greet(self._channels[-1])
                self._greeted = True
            # A read-only directory works until its certificate expires. If the coordinator
            # refuses or is away, the call that follows says so.
            with suppress(OSError, grpc.RpcError):
                renewed = renew_if_due(self._directory, self._credentials, self._channels[-1])
                if renewed is not self._credentials:
                    self._credentials = renewed
                    self._dial()
            return self._channels[-1]

    def _dial(self) -> None:
        address, proxy = self._settings.coordinator, self._settings.proxy
        arguments = channel_arguments(address, self._credentials, proxy)
        self._channels.append(grpc.secure_channel(*arguments))
