"""The site's own decision on a job, made before anything is read or sent."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from google.protobuf.json_format import MessageToDict

from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import fingerprint, unverified, verify
from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import is_id, is_name
from fedglm.common.limits import LARGEST_JOB, LONGEST_JOB
from fedglm.protos.job_pb2 import Job, Signed
from fedglm.site_agent.control.policy import Study, load_study
from fedglm.site_agent.control.requests import Requests
from fedglm.site_agent.control.steward import check_not_barred

_CLOCKS_DIFFER = 3600  # seconds


@dataclass
class Approval:
    directory: Path
    job: Job
    study: Study
    deadline: float  # later than the job's own, if it was held

    def check_still_holds(self) -> None:
        """A new analyst or grant leaves a running job alone. Any other change stops it."""
        before, now = self.study, _study_named(self.directory, self.study.name)
        analyst = self.job.analyst
        if before.columns is None:  # the job reads nothing until they are pinned
            now = msgspec.structs.replace(now, columns=None, identifiers=before.identifiers)
        if (
            now.analysts.get(analyst) != before.analysts[analyst]
            or now.insiders.get(analyst) != before.insiders.get(analyst)
            or not set(before.release) <= set(now.release)
            or not now.has_terms_of(before)
        ):
            raise FedglmError.of(Cause.WITHDRAWN)


def approve(directory: Path, site: str, signed: Signed, sites: Iterable[str]) -> Approval:
    """Nothing that the coordinator says is taken on trust."""
    claimed = unverified(signed, Job)
    if not is_id(claimed.id) or not is_name(claimed.study) or signed.ByteSize() > LARGEST_JOB:
        raise FedglmError("protocol", "The job's id, study or size is not valid.")
    study = _study_named(directory, claimed.study)
    job = verify(signed, Job, claimed.analyst, study.analysts)
    if sorted(sites) != sorted(study.sites) or site not in study.sites:
        raise FedglmError.of(Cause.OTHER_SITES, *sorted(study.sites))
    deadline = Requests(directory).deadline(job)
    if not job.deadline - LONGEST_JOB - _CLOCKS_DIFFER <= time.time() < deadline:
        raise FedglmError.of(Cause.CLOCK)
    check_not_barred(directory, job, study)
    return Approval(directory, job, study, deadline)


def describe_request(signed: Signed) -> dict[str, object]:
    """For the audit log: what the job claims, before any of it is believed."""
    try:
        job = unverified(signed, Job)
    except FedglmError:
        job = Job()
    whole = MessageToDict(job, preserving_proto_field_name=True)
    task = job.WhichOneof("task")
    return {
        "job": job.id[:32],
        "study": job.study[:200],
        "analyst": job.analyst[:200],
        "key": fingerprint(signed.public_key),
        "task": {task: whole[task]} if task else {},
    }


def _study_named(directory: Path, name: str) -> Study:
    try:
        return load_study(directory, name)
    except FedglmError as error:
        if error.reason == "policy":
            raise
        # The cause may quote the file, which names paths and a row filter.
        raise FedglmError.of(Cause.BAD_POLICY, name, private=error.message) from None
