"""A horizontal site's answers to queries, about the parts of its rows that the rules cleared."""

from typing import Any

from fedglm.common.arrays import Floats
from fedglm.common.limits import MOST_ROUNDS
from fedglm.common.queries.counts import Counts
from fedglm.common.queries.firth import FirthGradient
from fedglm.common.queries.query import Query, flatten
from fedglm.common.queries.shard import Shard
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset, Verdict
from fedglm.site_agent.gate import Permit, out_of_turn


class Answers:
    def __init__(self, shard: Shard, permit: Permit, folds: int) -> None:
        self.shard, self._permit, self._folds = shard, permit, folds
        self._smallest: dict[int, int] = {}  # the smallest group in each kind of part counted
        self._cleared: list[int] = []
        self._leverages = b""  # what Firth's were last taken from
        self._may_renew_leverages = True

    def accept(self, verdict: Verdict) -> None:
        """A verdict clears only what was counted, and no further than this site's own counts."""
        kinds = {Subset.ALL: True, Subset.SAMPLE: verdict.sample, Subset.FOLD: bool(verdict.folds)}
        self._cleared = [kind for kind, wanted in kinds.items() if wanted]
        if not all(self._smallest.get(kind) for kind in self._cleared):
            raise out_of_turn("verdict")
        smallest = min(self._smallest[kind] for kind in self._cleared if kind != Subset.FOLD)
        self._permit.clear(min(verdict.hessians, self.shard.setup.census.hessians(smallest)))

    def answer(self, query: Query[Any]) -> Floats:
        part, setup = query.part, self.shard.setup
        if part.kind == Subset.FOLD and not part.fold < part.folds == self._folds:
            raise out_of_turn(query.release)
        if isinstance(query, Counts):
            if self._cleared:
                raise out_of_turn(query.release)
            counts = query.over(self.shard)
            # Pooled counts are for the coordinator to judge.
            own = 2 * MOST_ROUNDS if setup.pooled else query.smallest(setup, counts)
            self._smallest[part.kind] = own
            return flatten(counts)
        if part.kind not in self._cleared or (part.kind != Subset.ALL and not query.takes_parts):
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
