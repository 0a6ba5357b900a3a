"""Sums that do not depend on any coefficients."""

from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.likelihoods.chunk import (
    blocks,
    cross_products,
    outcome,
    prior_weights,
)
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class Totals(NamedTuple):
    """Weighted sums, in the columns' own units."""

    rows: float
    weight: float
    outcome: float
    outcome_squares: float
    offset: float
    columns: Floats
    column_squares: Floats


class Matrix(NamedTuple):
    matrix: Floats


class ColumnSums(Query[Totals]):
    release, takes_parts = Release.MOMENTS, True

    def blank(self, setup: Setup) -> Totals:
        return Totals(0, 0, 0, 0, 0, *np.zeros((2, setup.columns)))

    def over(self, shard: Shard) -> Totals:
        columns, squares = shard.unshifted(*shard.total(_column_sums, self.part))
        rows, weight, y, y_squares, offset = shard.total(outcome_sums, self.part)
        return Totals(rows, weight, y, y_squares, offset, columns, squares)


class CrossProducts(Query[Matrix]):
    release, takes_parts = Release.CROSS_PRODUCTS, True

    def blank(self, setup: Setup) -> Matrix:
        return Matrix(square(setup.columns))

    def over(self, shard: Shard) -> Matrix:
        return Matrix(shard.standardised(shard.total(_cross_products, self.part)))


class RefinedProducts(CrossProducts):
    """The same sums after a change of columns. They say nothing new, so they cost no allowance."""

    release, takes_parts = Release.REFINED, False


def outcome_sums(rows: Rows) -> Floats:
    """The first five fields of `Totals`."""
    y, weights = outcome(rows), prior_weights(rows)
    offset = 0.0 if rows.offset is None else weights @ rows.offset
    return np.array([len(y), weights.sum(), weights @ y, (weights * y) @ y, offset])


def _column_sums(rows: Rows) -> Floats:
    sums = np.zeros((2, len(rows.x)))
    for block in blocks(rows):
        x, weights = rows.x[:, block], prior_weights(rows)[block]
        sums += x @ weights, np.vecdot(x, x if rows.weights is None else x * weights)
    return sums


def _cross_products(rows: Rows) -> Floats:
    return cross_products(rows, prior_weights(rows))
