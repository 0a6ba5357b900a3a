"""Every question that a horizontal site answers, and when. common/horizontal/pool.py asks them."""

from functools import partial

import numpy as np

from fedglm.common.arrays import Floats, pack
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.validation import MOST_BINS
from fedglm.common.limits import MOST_ROUNDS
from fedglm.common.model.coding import column_names
from fedglm.common.protocol.census import Census
from fedglm.common.protocol.rules import Rules
from fedglm.protos.attempt_pb2 import Question, Subset, Verdict
from fedglm.site_agent.rows.counting import count
from fedglm.site_agent.tasks.horizontal import sums
from fedglm.site_agent.tasks.horizontal.shard import Shard

_ON_ANY_SUBSET = ("moments", "cross_products", "gradient", "hessian")


class Answers:
    def __init__(
        self, shard: Shard, rules: Rules, pooled: bool, folds: int, place: int, sites: int
    ) -> None:
        """`pooled` says whether the rules apply to all sites together, or to this one."""
        self.shard = shard
        self._census = Census(shard.layout, rules)
        self._columns = len(column_names(shard.layout))
        self._pooled, self._folds, self._place, self._sites = pooled, folds, place, sites
        self._smallest: dict[int, int] = {}  # for each kind of subset that was counted
        self._cleared: set[int] = set()
        self._hessians = 0
        self._cells: Floats | None = None  # of the grid of scores that was last counted

    def accept(self, verdict: Verdict) -> None:
        """A verdict clears only what was counted, and no further than this site's own counts."""
        kinds = {Subset.ALL: True, Subset.SAMPLE: verdict.sample, Subset.FOLD: bool(verdict.folds)}
        cleared = [kind for kind, wanted in kinds.items() if wanted]
        if self._cleared or not all(self._smallest.get(kind) for kind in cleared):
            raise _out_of_turn("verdict")
        self._cleared = set(cleared)
        smallest = min(self._smallest[kind] for kind in cleared if kind != Subset.FOLD)
        self._hessians = min(verdict.hessians, self._census.hessians(smallest))

    def spend_hessian(self) -> None:
        self._hessians -= 1
        if self._hessians < 0:
            raise FedglmError("policy", "It was asked for more Hessians than its rules allow.")

    def require_verdict(self, label: str) -> None:
        if not self._cleared:
            raise _out_of_turn(label)

    def answer(self, label: str, question: Question) -> Floats:
        shard, subset = self.shard, question.subset
        if subset.kind == Subset.FOLD and not subset.fold < subset.folds == self._folds:
            raise _out_of_turn(label)
        if label == "counts" and not self._cleared:
            return self._counts(subset)
        on_part = label in _ON_ANY_SUBSET or label == "held_out"
        if subset.kind not in self._cleared or (subset.kind != Subset.ALL and not on_part):
            raise _out_of_turn(label)

        sample = subset.kind == Subset.SAMPLE
        if label == "moments":
            totals = shard.total(sums.totals)
            subset_weight = (shard.total(sums.totals, sample) if sample else totals)[1]
            return np.concatenate([totals, [subset_weight], shard.moments()])
        scaling = self.scaling(question)
        if label == "cross_products":
            self.spend_hessian()
            return pack(shard.standardised(scaling, shard.total(sums.cross_products, sample)))
        beta = self.vector(question.beta)
        if label == "gradient":
            point = shard.evaluate(scaling, beta, False, subset)
            return np.append(point.loss, point.gradient)
        if label == "hessian":
            self.spend_hessian()
            point = shard.evaluate(scaling, beta, True, subset)
            assert point.hessian is not None
            return np.concatenate([[point.loss], point.gradient, pack(point.hessian)])

        model = shard.family, shard.stored(scaling, beta)
        if label == "sandwich":
            self.spend_hessian()
            meat = shard.total(partial(sums.squared_scores, *model))
            return pack(shard.standardised(scaling, meat))
        if label == "held_out":
            return shard.total(partial(sums.held_out, *model, subset))
        if label == "summary":
            totals = shard.total(partial(sums.summary, *model, question.null_intercept))
            return np.append(totals, [shard.left_out, shard.digest])
        if label == "score_counts" and 0 < question.grid.cells <= MOST_BINS:
            self._cells = shard.total(partial(sums.score_cells, *model, question.grid))
            return self._people(self._cells)
        if label == "score_bins" and self._cells is not None:
            return self._bins(self._cells, question)
        raise _out_of_turn(label)

    def scaling(self, question: Question) -> Scaling:
        return Scaling(self.vector(question.centre), self.vector(question.scale))

    def vector(self, data: bytes) -> Floats:
        if len(data) != 8 * self._columns:
            raise FedglmError("protocol", "A question does not fit the model's columns.")
        return np.frombuffer(data, "<f8")

    def _counts(self, subset: Subset) -> Floats:
        census = self._census
        counts = count(self.shard.rows, census, self.shard.family, subset)
        if self._pooled:
            self._smallest[subset.kind] = 2 * MOST_ROUNDS  # for the coordinator to judge
            return counts
        smallest = self._smallest[subset.kind] = census.smallest(counts, False, subset)
        return np.append(np.arange(census.cap + 1) == smallest, float(self.shard.size))

    def _people(self, cells: Floats) -> Floats:
        """Where the rules apply to each site, so must the bins, and each site has its own row."""
        if self._pooled:
            return np.asarray(cells[0])
        return np.outer(np.arange(self._sites) == self._place, cells[0]).ravel()

    def _bins(self, cells: Floats, question: Question) -> Floats:
        starts = np.array(question.grid.starts, np.int64)
        if not starts.size or starts[0] or np.any(np.diff(starts, append=cells.shape[1]) <= 0):
            raise _out_of_turn("score_bins")
        people, *bins = np.add.reduceat(cells, starts, axis=1)
        if not self._pooled and np.any((people > 0) & (people < self._census.rules.min_group)):
            raise FedglmError("policy", "It was asked for a score bin that holds too few people.")
        return np.concatenate(bins)


def _out_of_turn(label: str) -> FedglmError:
    return FedglmError("protocol", f"It was sent {label[:40]!r} at a step that does not allow it.")
