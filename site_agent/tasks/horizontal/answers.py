"""A horizontal site's answers to queries, about the parts of its rows that the rules cleared."""

from typing import Any

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.agreed import LARGEST_SIZE, Sizes
from fedglm.common.queries.catalogue import (
    Calibration,
    FirthGradient,
    GradientWithout,
    Query,
    SiteArea,
)
from fedglm.common.queries.packing import flatten
from fedglm.common.queries.shard import Shard
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset, Verdict
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.job_pb2 import Job
from fedglm.site_agent.disclosure.allowance import REASONS, Extension
from fedglm.site_agent.disclosure.judgement import Judgement
from fedglm.site_agent.gate import Permit, out_of_turn


class Answers:
    def __init__(
        self, shard: Shard, permit: Permit, job: Job, own: Sizes | None, judgement: Judgement
    ) -> None:
        """`own` are this site's group sizes, where the rules apply to its rows alone."""
        self.shard, self._permit, self._request, self._own = shard, permit, job.fit, own
        self._extension, self._task = Extension(judgement), job.WhichOneof("task")
        permit.lifted = self._extension.is_approved  # so earlier attempts' matrices do not stop it
        self._parts = {Subset.ALL, Subset.FOLD}
        self._leverages = b""  # what Firth's were last taken from
        self._may_renew_leverages = True

    def accept(self, verdict: Verdict) -> None:
        """A verdict allows no more than this site's own counts do."""
        rules, own = self.shard.setup.rules, self._own
        if verdict.sample:
            if own and own.in_sample < min(rules.min_group, LARGEST_SIZE):
                raise out_of_turn("verdict")
            self._parts.add(Subset.SAMPLE)
        most = own.matrices(rules, self._request) if own else verdict.hessians
        self._permit.allow(min(verdict.hessians, most))

    def extend(self, kind: Concern.Kind.ValueType) -> Concerns:
        """Lifts the allowance, unless the steward must first approve that."""
        if kind not in REASONS or self._task == "evaluate":
            raise out_of_turn("extend")
        held = self._extension.request(Concern(kind=kind))
        self._permit.lifted = not held.concerns
        return held

    def answer(self, query: Query[Any]) -> Floats:
        part = query.part
        if part.kind == Subset.FOLD and not part.fold < part.folds == self._request.tuning.folds:
            raise out_of_turn(query.release)
        if part.kind not in self._parts or (part.kind != Subset.ALL and not query.takes_parts):
            raise out_of_turn(query.release)
        if isinstance(query, Calibration | SiteArea | GradientWithout) and self._task != (
            "leave_site_out" if query.site else "evaluate"
        ):
            raise out_of_turn(query.release)
        self._ration_leverages(query)
        return flatten(query.over(self.shard))

    def _ration_leverages(self, query: Query[Any]) -> None:
        """Leverages chosen at will could read out a Hessian, so each new set must follow one."""
        if query.release == Release.HESSIAN:
            self._may_renew_leverages = True
        if isinstance(query, FirthGradient):
            leverages = query.anchor.tobytes() + query.root.tobytes()
            if leverages != self._leverages:
                if not self._may_renew_leverages:
                    raise out_of_turn(query.release)
                self._leverages, self._may_renew_leverages = leverages, False
