"""A fit that needs more matrices than its allowance is held, and an approval lifts the limit."""

from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.disclosure.judgement import Judgement
from fedglm.site_agent.disclosure.summed import columns_told_of

REASONS = (Concern.MATRICES, Concern.EDGE)


class Extension:
    """An approval covers one request, on the rows that were judged."""

    def __init__(self, judgement: Judgement) -> None:
        self._requests, self._job = judgement.requests, judgement.job
        self._holds = judgement.rules.hold_jobs
        rows = sorted({each.rows for each in judgement.new})
        self._subject = f"allowance {judgement.key} {' '.join(rows)}"
        self._columns = ["", *sorted(columns_told_of(judgement.new))]

    @property
    def is_approved(self) -> bool:
        return self._holds and not self._requests.unapproved([self._finding(Concern())])

    def request(self, concern: Concern) -> Concerns:
        """What this site holds the job for, if anything."""
        if not self._holds or self.is_approved:
            return Concerns()
        self._requests.hold(self._job, [self._finding(concern)])
        return Concerns(concerns=[concern])

    def _finding(self, concern: Concern) -> Finding:
        return Finding(concern, [self._subject], self._columns)
