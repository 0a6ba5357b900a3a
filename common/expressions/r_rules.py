"""A formula's tree as a polars expression, by R's rules where they differ from SQL's.

True and false count as 1 and 0, a number counts as true unless it is 0, and R has operators of
its own.
"""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from fedglm.common.expressions import values
from fedglm.common.expressions.conditions import among, truth
from fedglm.common.expressions.functions import by_numpy, finite, function, whole_constant
from fedglm.common.expressions.r_text import FUNCTIONS, INFIX
from fedglm.common.expressions.translation import Translation, Translator
from fedglm.common.expressions.tree import COMPARISONS, E, apply
from fedglm.common.expressions.values import Value, shared_type
from fedglm.common.tables.records import Records
from fedglm.common.tables.table import Table
from fedglm.protos.expression_pb2 import Expression

_LOGIC = (E.AND, E.OR, E.NOT)


def translate_r(tree: Expression, table: Table, usable: Iterable[str]) -> Translation:
    return _RTranslator(tree, table, usable).translation(tree)


def computed(tree: Expression, records: Records) -> pl.Series:
    expr = translate_r(tree, records.as_table(), records.frame.columns).expr
    return records.frame.select(expr).to_series()


class _RTranslator(Translator):
    def operation(self, tree: Expression, operands: list[Value]) -> Value:
        operands = _coerced(tree, operands)
        match tree.operator, operands:
            case E.IF_ELSE, [test, yes, no]:
                kind, holds = shared_type([yes, no]), truth(test)
                chosen = pl.when(holds).then(yes.of(kind)).otherwise(no.of(kind))
                known = pl.when(holds.is_not_null()).then(chosen)
                return Value(tree, known, kind, yes.whole and no.whole)
            case E.AMONG, [value, *items]:
                return Value(tree, among(value, items).fill_null(False), "boolean")
            case E.PMIN | E.PMAX, _:
                return _extreme(tree, operands)
            case E.MODULO | E.QUOTIENT, [left, right]:
                ufunc = np.mod if tree.operator == E.MODULO else np.floor_divide
                return Value(tree, by_numpy(ufunc, left.of("number"), right.of("number")), "number")
            case E.ROUND_TO_EVEN, [value, *digits]:
                decimals = whole_constant(digits[0], -15, 15) if digits else 0
                rounded = value.of("number").map_batches(
                    functools.partial(_rounded, decimals), pl.Float64, is_elementwise=True
                )
                return Value(tree, finite(rounded), "number", decimals <= 0)
            case E.TO_NUMBER, [value] if value.type == "date":
                epoch = values.constant(Expression(date="1970-01-01"))
                return replace(function(apply(E.SUBTRACT), [value, epoch]), tree=tree)
        return super().operation(tree, operands)


def _coerced(tree: Expression, operands: list[Value]) -> list[Value]:
    if tree.operator in _LOGIC:
        return list(map(_as_truth, operands))
    if tree.operator == E.IF_ELSE:
        return [_as_truth(operands[0]), *_alike(operands[1:])]
    if tree.operator in (*COMPARISONS, E.AMONG):
        return _alike(operands)
    is_arithmetic = tree.operator in (*INFIX, *FUNCTIONS, E.NEGATE, E.LOG)
    return list(map(_as_number, operands)) if is_arithmetic else operands


def _alike(operands: list[Value]) -> list[Value]:
    has_number = any(operand.type == "number" for operand in operands)
    return list(map(_as_number, operands)) if has_number else operands


def _as_number(value: Value) -> Value:
    if value.type != "boolean":
        return value
    return Value(value.tree, value.expr.cast(pl.Int8), "number", whole=True)


def _as_truth(value: Value) -> Value:
    return Value(value.tree, value.expr != 0, "boolean") if value.type == "number" else value


def _extreme(tree: Expression, operands: list[Value]) -> Value:
    kind = shared_type(operands)
    kind = kind if kind in ("date", "timestamp") else "number"
    cells = [operand.of(kind) for operand in operands]
    extreme = pl.min_horizontal(cells) if tree.operator == E.PMIN else pl.max_horizontal(cells)
    known = pl.all_horizontal(each.is_not_null() for each in cells)
    return Value(tree, pl.when(known).then(extreme), kind, all(each.whole for each in operands))


def _rounded(decimals: int, numbers: pl.Series) -> pl.Series:
    """To the nearer of the two candidates as they are stored, and to the even one in a tie."""
    cells, scale = numbers.to_numpy(), 10.0**decimals
    with np.errstate(all="ignore"):
        below = np.floor(cells * scale)
        down, up = below / scale, np.ceil(cells * scale) / scale
        is_nearer = (cells - down < up - cells) | (cells - down == up - cells) & (below % 2 == 0)
    return pl.Series(np.where(is_nearer, down, up), nan_to_null=True)
