"""A site's part of the counts from which pooled quantiles come."""

from collections.abc import Collection
from functools import partial

import numpy as np

from fedglm.common.arrays import Floats, Integers
from fedglm.common.model.quantiles import counts_on, merges
from fedglm.common.model.transforms import Term, term_of
from fedglm.common.protocol.rules import Rules
from fedglm.common.study.knots import OpenKnots
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Variable
from fedglm.site_agent.rows.reading import StudyTable


def spread(table: StudyTable, term: Term, points: Floats, rules: Rules) -> Integers:
    """Over every row of the study that has a value, whatever the job's cohort."""
    counts = table.records(term.sources).map(partial(_counts, term, points))
    return merges(np.sum(list(counts), axis=0), rules.min_group)


def knot_counts(
    table: StudyTable, knots: OpenKnots, own: Collection[Variable], rules: Rules
) -> Floats:
    """Zeros for a spline that another linked site supplies."""
    vectors = [
        spread(table, term_of(variable), points, rules) if variable in own else 0 * points
        for variable, points in zip(knots.splines.values(), knots.grids.values(), strict=True)
    ]
    return np.concatenate(vectors, dtype=np.float64)


def _counts(term: Term, points: Floats, records: Records) -> Integers:
    return counts_on(points, term.numbers(records))
