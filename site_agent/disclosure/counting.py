"""The rules on counts and weights, for one of a job's models."""

from collections.abc import Iterator

import numpy as np

from fedglm.common.arrays import Integers
from fedglm.common.likelihoods.choice import likelihood_of
from fedglm.common.model.coding import column_names
from fedglm.common.model.design import Rows
from fedglm.common.model.terms import label
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.records import Records
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.site_agent.disclosure.cells import Cells
from fedglm.site_agent.disclosure.vectors import Use, UsedRows, Values, VectorPart

_WIDEST_OFFSET = 15  # in log odds. Beyond it, the curvature lies on the few rows near the fit
_MOST_SLACK = 10
_MOST_POOLED_GROUPS = 1000  # pairs of more would be too many to send, so each site judges its own
ROWS, SITES, FIRST_CELL = range(3)  # places among the counts

Breach = tuple[Concern, Integers | None]  # with the rows at stake, or None if all are


class Counting:
    def __init__(
        self, use: Use, chunks: UsedRows, rules: Rules, folds: int, pooled: bool, slack: float
    ) -> None:
        """`slack`, from 0 to 1, moves the limit on a supplied model's log odds."""
        self.use, self._chunks, self._rules = use, chunks, rules
        self.cells = cells = Cells(use, folds)
        self.has_cover = pooled and not use.layout.only_at and not use.by_site
        self.pooled = self.has_cover and cells.groups <= _MOST_POOLED_GROUPS
        cells.count(chunks)
        if (cluster := use.layout.model.cluster.column) in use.columns:
            cells.count_clusters(chunks, cluster)
        parameters = len(column_names(use.layout))
        self._fewest_rows = max(rules.min_rows, rules.min_rows_per_parameter * parameters)
        self.weights = np.zeros((2, 2))  # the sum and the sum of squares, of weights and exposures
        self._far_offsets = np.zeros(0, np.int64)
        model = use.layout.model
        for records in chunks if model.weights or model.HasField("offset") else ():
            self._weigh(records)
        self._certain = np.zeros(0, np.int64)
        for records in chunks if use.supplied and not use.rows_only else ():
            far = ~(np.abs(Values(use, records).log_odds) < _WIDEST_OFFSET + _MOST_SLACK * slack)
            self._certain = np.append(self._certain, records.positions[far])

    def tests(self) -> tuple[Integers, list[Integers]]:
        """This site's counts, and the values that each must not have in the pool."""
        rules, cells = self._rules, self.cells
        small = np.tile(np.arange(max(rules.min_group, 1)), (len(cells.first), 1))
        small[cells.may_be_empty | (rules.min_group == 0), 0] = -1
        head = [min(cells.rows, self._fewest_rows), min(cells.rows, rules.min_rows)]
        barred = [np.arange(self._fewest_rows)[None], np.arange(2 * rules.min_rows)[None], small]
        return np.append(head, np.minimum(cells.counts, rules.min_group)), barred

    def failed_alone(self) -> list[int]:
        """The counts that break a rule among this site's own rows."""
        counts, least = self.cells.counts, self._rules.min_group
        small = (counts < least) & ((counts > 0) | ~self.cells.may_be_empty)
        few = [ROWS] * (self.cells.rows < self._fewest_rows)
        return [*few, *(np.flatnonzero(small) + FIRST_CELL).tolist()] if self._takes_part else []

    def breaches(self, failed: list[int], uneven: bool) -> Iterator[Breach]:
        """Those that concern this site's people."""
        cells, model = self.cells, self.use.layout.model
        if ROWS in failed and self._takes_part:
            yield Concern(kind=Concern.FEW_ROWS), None
        if SITES in failed and ROWS not in failed and 0 < cells.rows < self._rules.min_rows:
            yield Concern(kind=Concern.ONE_SITE), None
        small = [each - FIRST_CELL for each in failed if each >= FIRST_CELL]
        listed = ~cells.may_be_empty
        for cell, people in cells.people_in(small, self._chunks).items():
            if people or listed[cell]:
                yield cells.concern(cell), np.array(people) if people else None
        if uneven and cells.rows:
            sides = [model.weights, model.HasField("offset") and label(model.offset)]
            yield Concern(kind=Concern.WEIGHTS, terms=[str(each) for each in sides if each]), None
        if self._far_offsets.size:
            yield Concern(kind=Concern.OFFSET, terms=[label(model.offset)]), self._far_offsets
        if self._certain.size:
            yield Concern(kind=Concern.EXTREME_RISK), self._certain

    @property
    def has_own_breach(self) -> bool:
        """Whether it breaks a rule whatever the other sites hold."""
        alone = not self.pooled and self.failed_alone()
        far = self._far_offsets.size + self._certain.size
        return bool(alone or far or any(self.rare_levels()))

    def rare_levels(self) -> Iterator[tuple[str, Integers]]:
        """A level that the analyst's own list leaves out is an error, and comes later."""
        return (
            (n, rows) for n, rows in self.cells.unnamed.items() if not self.use.variables[n].levels
        )

    @property
    def _takes_part(self) -> bool:
        """A site with no rows has nobody to hide, unless that would tell "none" from "a few"."""
        return bool(self.cells.rows) or self.use.rows_only

    def _weigh(self, records: Records) -> None:
        values, model = Values(self.use, records), self.use.layout.model
        weights, offset = (
            np.asarray(values.of((VectorPart(name, 0, False),)), float)
            if name in self.use.variables
            else None
            for name in (model.weights, label(model.offset))
        )
        likelihood = likelihood_of(self.use.layout)
        rows = Rows(np.ones((1, len(records.lots))), None, offset, weights, records.lots, {})
        for index, each in enumerate([weights, likelihood.exposure(rows)]):
            self.weights[index] += (0, 0) if each is None else (np.abs(each).sum(), each @ each)
        if offset is not None and likelihood.family.binary:
            far = records.positions[np.abs(offset) > _WIDEST_OFFSET]
            self._far_offsets = np.append(self._far_offsets, far)
