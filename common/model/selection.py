"""Which rows a job uses. Every path chooses them here, so that an old job's can be rebuilt."""

from dataclasses import replace
from typing import NamedTuple

import polars as pl

from fedglm.common.expressions.translation import row_filter
from fedglm.common.expressions.tree import E, columns_of, operator_of
from fedglm.common.model.terms import fitted_columns
from fedglm.common.tables.records import Records
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Model


def select(records: Records, model: Model) -> Records:
    """The rows that are in the cohort, complete and of non-zero weight.

    `records` hold the `used_columns` of the expanded model. No row's value is an error here.
    A row of weight 0 adds nothing, and is counted neither as used nor as missing.
    """
    cohort = records.where(meets(records, model.where)) if model.HasField("where") else records
    kept = cohort.complete(fitted_columns(model))
    if model.weights:
        kept = kept.where(kept.frame[model.weights].cast(pl.Float64) != 0)
    return replace(kept, outside=len(records.positions) - len(cohort.positions))


def meets(records: Records, condition: Expression) -> pl.Series:
    """True for each row that meets the condition, and false where the answer is missing."""
    keep = row_filter(condition, records.as_table(), records.frame.columns)
    return records.frame.select(keep.expr).to_series()


class Part(NamedTuple):
    condition: Expression
    columns: list[str]


def parts(condition: Expression) -> list[Part]:
    """The condition split at each AND. A row meets it just if the row `meets` every part."""
    if operator_of(condition) == E.AND:
        return [part for operand in condition.operands for part in parts(operand)]
    return [Part(condition, columns_of(condition))]
