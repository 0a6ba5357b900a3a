"""Arithmetic, casts and functions of one row.

No cell can make one fail: what has no value, such as 1 / 0, is missing. An error that depended on
a cell would tell an analyst about that cell.
"""

import functools
import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from fedglm.common.causes import Cause
from fedglm.common.expressions.tree import E, Operator, columns_of, invalid, moment
from fedglm.common.expressions.values import MOMENT, TRUTHS, Type, Value
from fedglm.protos.expression_pb2 import Expression

_DAY = 86_400e6  # microseconds
_EPOCH = datetime(1970, 1, 1)
_CALENDAR = [(end - _EPOCH) / timedelta(microseconds=1) for end in (datetime.min, datetime.max)]
_DATES = ("date", "timestamp")
_LONGEST = 1_000_000  # of a place in a text

_ARITHMETIC: dict[Operator, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    E.ADD: pl.Expr.add,
    E.SUBTRACT: pl.Expr.sub,
    E.MULTIPLY: pl.Expr.mul,
    E.DIVIDE: lambda a, b: by_numpy(np.divide, a, b),
    E.REMAINDER: lambda a, b: by_numpy(np.fmod, a, b),  # with the sign of a, as in SQL
    E.POWER: lambda a, b: by_numpy(np.power, a, b),
}
# What each takes, what it gives, and how.
_SIMPLE: dict[Operator, tuple[Type, Type, Callable[[pl.Expr], pl.Expr]]] = {
    E.NEGATE: ("number", "number", pl.Expr.neg),
    E.ABS: ("number", "number", pl.Expr.abs),
    E.FLOOR: ("number", "number", pl.Expr.floor),
    E.CEIL: ("number", "number", pl.Expr.ceil),
    E.LN: ("number", "number", lambda x: finite(x.log())),
    E.EXP: ("number", "number", lambda x: finite(x.exp())),
    E.SQRT: ("number", "number", lambda x: finite(x.sqrt())),
    E.LOWER: ("text", "text", lambda x: x.str.to_lowercase()),
    E.UPPER: ("text", "text", lambda x: x.str.to_uppercase()),
    E.TRIM: ("text", "text", lambda x: x.str.strip_chars(" ")),
    E.LENGTH: ("text", "number", lambda x: x.str.len_chars()),
    E.YEAR: ("timestamp", "number", lambda x: x.dt.year()),
    E.MONTH: ("timestamp", "number", lambda x: x.dt.month()),
    E.DAY: ("timestamp", "number", lambda x: x.dt.day()),
}
_WHOLE = {E.FLOOR, E.CEIL, E.LENGTH, E.YEAR, E.MONTH, E.DAY}


def function(tree: Expression, values: list[Value]) -> Value:
    operator, (first, *rest) = tree.operator, values
    if operator in _ARITHMETIC:
        result = functools.reduce(functools.partial(_arithmetic, tree), values)
        if result.type != "number":
            return result
        return Value(tree, finite(result.expr), "number", result.whole)
    if operator in _SIMPLE:
        takes, gives, how = _SIMPLE[operator]
        whole = operator in _WHOLE or (operator in (E.NEGATE, E.ABS) and first.whole)
        return Value(tree, how(first.of(takes)), gives, whole)
    if operator == E.LOG:
        return Value(tree, _logarithm(first.tree.number, rest[0].of("number")), "number")
    if operator == E.ROUND:
        decimals = whole_constant(rest[0], -15, 15) if rest else 0
        return Value(tree, _rounded(first.of("number"), decimals), "number", decimals <= 0)
    if operator == E.SUBSTRING:
        start = whole_constant(rest[0], 1, _LONGEST)
        length = whole_constant(rest[1], 0, _LONGEST) if rest[1:] else None
        return Value(tree, first.of("text").str.slice(start - 1, length), "text")
    return _cast(tree, first)


def _arithmetic(tree: Expression, left: Value, right: Value) -> Value:
    operator = tree.operator
    if operator == E.ADD and right.type in _DATES:
        left, right = right, left
    dated = left.type in _DATES or right.type in _DATES
    if dated and operator == E.SUBTRACT and right.type != "number":
        days = by_numpy(np.divide, _microseconds(left) - _microseconds(right), pl.lit(_DAY))
        return Value(tree, days, "number", left.type == right.type == "date")
    if left.type in _DATES and operator in (E.ADD, E.SUBTRACT):
        days = right.of("number") if operator == E.ADD else right.of("number").neg()
        shifted = pl.map_batches([left.expr, days], _shifted, MOMENT, is_elementwise=True)
        return Value(tree, shifted, left.type if right.whole else "timestamp")
    result = _ARITHMETIC[operator](left.of("number"), right.of("number"))
    whole = left.whole and right.whole and operator not in (E.DIVIDE, E.POWER)
    return Value(tree, result, "number", whole)


def _cast(tree: Expression, value: Value) -> Value:
    """Text that does not spell a value of the new type becomes missing."""
    cells, text = value.expr, value.type == "text"
    match tree.operator, value.type:
        case E.TO_NUMBER, "number" | "boolean" | "text" | "null":
            return Value(tree, finite(cells.cast(pl.Float64, strict=False)), "number", value.whole)
        case E.TO_INTEGER, "number" if not value.whole:
            raise invalid("Databases differ on casting a fraction to INTEGER. Use FLOOR or ROUND.")
        case E.TO_INTEGER, "number" | "boolean" | "text" | "null":
            return Value(tree, cells.cast(pl.Int64, strict=False), "number", whole=True)
        case E.TO_TEXT, "date" | "timestamp":
            form = "%Y-%m-%d" if value.type == "date" else "%Y-%m-%d %H:%M:%S"
            return Value(tree, cells.dt.to_string(form), "text")
        case E.TO_TEXT, _:
            return Value(tree, value.spelt(), "text")
        case E.TO_BOOLEAN, "text":
            truth = cells.str.to_lowercase().replace_strict(TRUTHS, default=None)
            return Value(tree, truth.cast(pl.Boolean), "boolean")
        case E.TO_BOOLEAN, "number" | "boolean" | "null":
            return Value(tree, cells.cast(pl.Boolean), "boolean")
        case E.TO_DATE | E.TO_TIMESTAMP, "date" | "timestamp" | "text" | "null":
            if value.tree.HasField("text"):
                cells = pl.lit(moment(value.tree.text))
            elif text:
                day = cells.str.extract(r"\A([0-9]{4}-[0-9]{2}-[0-9]{2})\z")
                cells = day.str.to_date("%Y-%m-%d", strict=False)
            if tree.operator == E.TO_DATE:
                return Value(tree, cells.cast(pl.Date).cast(MOMENT), "date")
            return Value(tree, cells.cast(MOMENT), "timestamp")
    raise invalid(f"{value.shown} cannot be cast to that type.").leaving_as(
        Cause.WRONG_TYPE, *columns_of(value.tree)
    )


def finite(numbers: pl.Expr) -> pl.Expr:
    return numbers.replace([math.nan, math.inf, -math.inf], None)


def by_numpy(ufunc: np.ufunc, *operands: pl.Expr) -> pl.Expr:
    """For results that are exact where they can be. In polars, 49 / 49 is less than 1."""
    compute = functools.partial(_computed, ufunc)
    return pl.map_batches(operands, compute, pl.Float64, is_elementwise=True)


def _computed(ufunc: np.ufunc, operands: Sequence[pl.Series]) -> pl.Series:
    arrays = np.broadcast_arrays(*(operand.to_numpy() for operand in operands))
    with np.errstate(all="ignore"):
        result = ufunc(*arrays)
    defined = np.isfinite([result, *arrays]).all(axis=0)
    return pl.Series(np.where(defined, result, np.nan), nan_to_null=True)


def _shifted(operands: Sequence[pl.Series]) -> pl.Series:
    moments, days = operands
    total = (moments.cast(pl.Int64) + days * _DAY).round()
    first, last = _CALENDAR
    return total.set(~total.is_between(first, last), None).cast(pl.Int64).cast(MOMENT)


def _logarithm(base: float, numbers: pl.Expr) -> pl.Expr:
    if base <= 0 or base == 1:
        raise invalid("LOG takes its base first, as a positive constant: LOG(2, x).")
    if base in (2, 10):
        return by_numpy(np.log2 if base == 2 else np.log10, numbers)
    return by_numpy(np.divide, numbers.log(), pl.lit(math.log(base)))


def _microseconds(value: Value) -> pl.Expr:
    return value.of("timestamp").cast(pl.Int64).cast(pl.Float64)


def _rounded(numbers: pl.Expr, decimals: int) -> pl.Expr:
    if decimals >= 0:
        return finite(numbers.round(decimals, mode="half_away_from_zero"))
    unit = 10.0**-decimals
    in_units = by_numpy(np.divide, numbers, pl.lit(unit))
    return finite(in_units.round(mode="half_away_from_zero") * unit)


def whole_constant(value: Value, least: int, most: int) -> int:
    if not (value.tree.HasField("number") and value.whole and least <= value.tree.number <= most):
        raise invalid(f"In place of {value.shown}, write a whole number from {least} to {most:,}.")
    return int(value.tree.number)
