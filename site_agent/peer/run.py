"""One site's part in one fit: what its operator allows, its audit log, and what outlives a restart.

A restarted `fedglm peer` with the same study and model carries on the same run.
"""

import secrets
import time
from contextlib import suppress
from typing import Literal

import msgspec
from google.protobuf.json_format import MessageToDict

from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import decoded, sha256
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import check_version, read_bytes, write_private
from fedglm.common.model.terms import grouping, side_variables
from fedglm.common.releases import Release, Setting, Stage
from fedglm.protos.job_pb2 import Fit, Job
from fedglm.protos.model_pb2 import Variable
from fedglm.protos.peer_pb2 import Card, Conclusion
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.earlier_runs import recover
from fedglm.site_agent.control.models import save_model
from fedglm.site_agent.control.policy import Study, load_study
from fedglm.site_agent.gate import Permit, known_names
from fedglm.site_agent.peer.network import TrafficCount


class _Saved(msgspec.Struct, kw_only=True):
    version: Literal[2] = 2
    run: str = ""
    hessians: int = 0  # given in any attempt
    route: str = ""  # a digest of the latest attempt's links
    matrices: set[str] = set()  # digests of the Hessians given over those links
    conclusion: bytes = b""  # kept until every site is known to have it
    concluded_at: float = 0.0


class Run:
    def __init__(self, context: Context, request: Fit, timeout: float) -> None:
        self.context, self.request, self.timeout = context, request, timeout
        self.name, self.study = context.name, context.study
        self.digest = job_digest(self.study.name, request)
        self.known = known_names(request, self.study)  # the names that an error may give
        self.sent = TrafficCount()  # of what this site has sent
        self._audit = Audit(context.directory)
        self._path = context.directory / "peer" / f"{self.digest.hex()[:32]}.json"
        self.between_attempts = Permit(Setting.PEERS, self._note_sent, stage=Stage.CONNECTED)
        recover(self._audit, among_peers=True)
        self._saved = self._load()
        if self._saved.run:
            self._count_earlier_traffic()
        self.id = self._saved.run = self._saved.run or secrets.token_hex(16)
        self._ids = {"job": self.id, "attempt": secrets.token_hex(16)}
        task = {"fit": MessageToDict(request, preserving_proto_field_name=True)}
        self._record("request", study=self.study.name, analyst="the operator", task=task)
        self._record("approved", policy=self.study.digest)
        self._save()

    def card(self) -> Card:
        """What the others must know of this run: its id, and the Hessians that it has given."""
        saved = self._saved
        return Card(
            run=self.id, hessians=saved.hessians, route=saved.route, on_route=len(saved.matrices)
        )

    def take_route(self, route: str) -> None:
        if route != self._saved.route:
            self._saved.route, self._saved.matrices = route, set()
            self._save()

    @property
    def earlier_conclusion(self) -> Conclusion | None:
        return decoded(self._saved.conclusion, Conclusion) if self._saved.conclusion else None

    def permit(self) -> Permit:
        """For one attempt."""
        return Permit(Setting.PEERS, self._note_sent, (), self._check_policy, self._count_matrix)

    def _count_matrix(self, digest: str) -> int:
        """The cross-products are the same in every attempt, and count once."""
        if digest != Release.CROSS_PRODUCTS and digest not in self._saved.matrices:
            self._saved.matrices.add(digest)
            self._saved.hessians += 1
            self._save()
        return 1 + self._saved.hessians

    def _note_sent(self, kind: Release, size: int, to: str) -> None:
        self._audit.record("sent", False, **self._ids, label=kind, bytes=size, to=to)
        self.sent.add(self.name, kind, size)

    def _check_policy(self) -> None:
        """Analysts and grants play no part among peers. Any other change stops the fit."""
        before = self.study
        try:
            now: Study | None = load_study(self.context.directory, before.name)
        except FedglmError:
            now = None
        if now is None or not now.has_terms_of(before):
            raise FedglmError.of(Cause.WITHDRAWN, site=self.name)

    def conclude(self, conclusion: Conclusion, own_error: FedglmError | None = None) -> None:
        """A result is stored before any neighbour is told that this site has it."""
        if conclusion.HasField("failure"):
            error = own_error or FedglmError.from_failure(conclusion.failure)
            self._record("failed", reason=error.reason, message=str(error))
            if error.reason == "site_unavailable":  # so it will be tried again
                self._saved.run = ""
                self._save()
            else:
                self._path.unlink(missing_ok=True)
            return
        self._saved.conclusion = conclusion.SerializeToString()
        self._saved.concluded_at = self._saved.concluded_at or time.time()
        self._save()
        if conclusion.result.converged:
            save_model(self.context.directory, conclusion.result)
            self._record("done")
        else:
            self._record("failed", reason="not_converged", message="The fit reached its budget.")

    def note_stopped(self) -> None:
        with suppress(FedglmError):  # the next start then records an ending
            self._record("failed", reason="cancelled", message="The site's process was stopped.")

    def close(self) -> None:
        """No neighbour needs the result any more."""
        if self._saved.conclusion:
            self._path.unlink(missing_ok=True)

    def _record(self, event: str, **details: object) -> None:
        self._audit.record(event, True, **self._ids, **details)

    def _save(self) -> None:
        write_private(self._path, msgspec.json.encode(self._saved))

    def _load(self) -> _Saved:
        if not self._path.exists():
            return _Saved()
        try:
            fields = msgspec.json.decode(read_bytes(self._path), type=dict)
            check_version(fields.get("version"), 2, self._path)
            saved = msgspec.convert(fields | {"version": 2}, _Saved)
        except msgspec.DecodeError:
            raise bad_settings(f"{self._path} is damaged. Remove it.") from None
        # Nobody waits longer than the timeout, so after it the command means a new fit.
        over = saved.conclusion and time.time() > saved.concluded_at + self.timeout
        return _Saved() if over else saved

    def _count_earlier_traffic(self) -> None:
        for entry in self._audit.entries():
            if entry["event"] == "sent" and entry["job"] == self._saved.run:
                self.sent.add(self.name, entry["label"], entry["bytes"])


def job_digest(study: str, request: Fit) -> bytes:
    """Of a variable's place in the formula only its order counts, so spacing does not."""
    job = Job(study=study, fit=request)
    model = job.fit.model
    variables = [variable for term in model.terms for variable in term.variables]
    ranks = {place: rank for rank, place in enumerate(sorted({v.position for v in variables}))}
    for variable in variables:
        variable.position = ranks[variable.position]
    for variable in [*side_variables(model), *model.strata, grouping(model) or Variable()]:
        variable.position = 0
    return sha256(job.SerializeToString(deterministic=True))
