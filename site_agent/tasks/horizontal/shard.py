"""A horizontal site's rows for one fit, and its sums in the study's standardised columns."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.objective import Evaluation
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.model.coding import coded_terms
from fedglm.common.model.design import Design, Rows
from fedglm.common.model.families import family_named
from fedglm.common.model.terms import predictors, side_variables, used_columns
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.records import Records, positions_hash
from fedglm.protos.attempt_pb2 import Subset, Survey
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.rows.survey import check_types, survey
from fedglm.site_agent.tasks.horizontal import sums


class CompleteCases:
    """The records that a model can use, before the sites have agreed on their levels."""

    def __init__(
        self, context: Context, table: StudyTable, model: Model, rules: Rules, cluster: Any = None
    ) -> None:
        variables = [*side_variables(model), *predictors(model).values()]
        check_types(table, model, variables)
        columns = used_columns(model)
        # Records and design are both held while one is turned into the other.
        fits = 16 * table.table.rows * len(columns) <= context.memory_limit
        records = table.records(columns, cluster=cluster, at_once=fits and not cluster)
        self.records = records.map(partial(Records.complete, weights=model.weights))
        if cluster or fits:
            self.records = self.records.held()
        self.survey: Survey = survey(table, self.records, model, variables, rules)


class Shard:
    def __init__(self, context: Context, records: Chunks[Records], layout: Layout) -> None:
        self.layout = layout
        self.family = family_named(layout.model.family)
        design = Design(layout, coded_terms(layout), side_variables(layout.model), context.name)
        sizes, left_out, hashes, heads = zip(*records.map(_glance), strict=True)
        self.size, self.left_out = sum(sizes), sum(left_out)
        self.digest = context.rows_digest(sum(hashes))

        row_bytes = 8 * (len(design.names) + 4)
        if max(sizes) * row_bytes > context.memory_limit:
            raise FedglmError(
                "too_large",
                "The model has too many columns for this site's memory limit. Use fewer terms, "
                "or ask its operator to raise memory_limit.",
            )
        # Columns are stored less a typical value, or sums of squares of dates and the like
        # would lose their digits. The shift never leaves the site.
        head = heads[int(np.argmax(sizes))]
        self._shift = np.median(design.rows(head).x[1:], axis=1)
        self.rows: Chunks[Rows] = records.map(partial(design.rows, shift=self._shift))
        self._rows_that_fit = np.inf if records.cluster else context.memory_limit // row_bytes
        if self.size <= self._rows_that_fit:
            self.rows = self.rows.held()
        self._first = 0 if layout.model.intercept else 1  # of the stored columns, in the model

    def total(self, of_chunk: Callable[[Rows], Floats], sample: bool = False) -> Floats:
        return np.asarray(sum((self._sample if sample else self.rows).map(of_chunk)))

    def moments(self) -> Floats:
        """The weighted sum of each column and then of its square, in its own units."""
        first, second = self.total(sums.column_sums)
        weight, shift = first[0], np.append(0.0, self._shift)
        raw = np.array([first + weight * shift, second + shift * (2 * first + weight * shift)])
        return raw[:, self._first :].ravel()

    def evaluate(self, scaling: Scaling, beta: Floats, hessian: bool, subset: Subset) -> Evaluation:
        sample = subset.kind == Subset.SAMPLE
        arguments = self.family, self.stored(scaling, beta), Subset() if sample else subset
        total = self.total(partial(sums.derivatives, *arguments, hessian), sample)
        factor, constant = self._affine(scaling)
        gradient = (factor * total[0, :-1] + constant * total[0, 0])[self._first :]
        curvature = self.standardised(scaling, total[1:, :-1]) if hessian else None
        return Evaluation(float(total[0, -1]), gradient, curvature)

    def stored(self, scaling: Scaling, beta: Floats) -> Floats:
        """The coefficients that give the same predictor from the stored columns."""
        factor, constant = self._affine(scaling)
        beta = np.append(np.zeros(self._first), beta)
        coefficients = factor * beta
        coefficients[0] += constant @ beta
        return coefficients

    def standardised(self, scaling: Scaling, products: Floats) -> Floats:
        """Sums of products of the stored columns, as those of the standardised ones."""
        factor, constant = self._affine(scaling)
        half = factor[:, None] * products + np.outer(constant, products[0])
        return np.asarray(half * factor + np.outer(half[:, 0], constant))[
            self._first :, self._first :
        ]

    def _affine(self, scaling: Scaling) -> tuple[Floats, Floats]:
        """A standardised column is its stored column times a factor, plus a constant."""
        slopes = slice(1 - self._first, None)
        centre, scale = scaling.centre[slopes], scaling.scale[slopes]
        return np.append(1.0, 1 / scale), np.append(0.0, (self._shift - centre) / scale)

    @cached_property
    def _sample(self) -> Chunks[Rows]:
        sample = self.rows.map(partial(Rows.only, subset=Subset(kind=Subset.SAMPLE)))
        return sample.held() if self.size / 32 <= self._rows_that_fit else sample


def _glance(records: Records) -> tuple[int, int, int, Records]:
    head = records.take(np.arange(min(len(records.positions), 101)))
    return len(records.positions), records.left_out, positions_hash(records.positions), head
