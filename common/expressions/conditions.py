"""Comparisons and logic. They have SQL's three values: true, false and missing."""

import re

import polars as pl

from fedglm.common.causes import Cause
from fedglm.common.expressions.tree import E, Operator, columns_of, invalid, operator_of
from fedglm.common.expressions.values import DTYPES, Type, Value, shared_type
from fedglm.common.names import listed
from fedglm.common.tables.table import tidy_level

_EQUALITIES = {E.EQUAL: pl.Expr.eq, E.NOT_EQUAL: pl.Expr.ne, E.DISTINCT: pl.Expr.ne_missing}
_ORDERINGS = {
    E.LESS: pl.Expr.lt,
    E.LESS_OR_EQUAL: pl.Expr.le,
    E.GREATER: pl.Expr.gt,
    E.GREATER_OR_EQUAL: pl.Expr.ge,
}
# Starts with a letter and holds no year, so it is no number or date that was left as text.
_WORD = re.compile(r"(?!.*(?<!\d)(19|20)\d\d(?!\d))[^\W\d_]")


def condition(operator: Operator, values: list[Value]) -> pl.Expr | None:
    """None if the operator is not one that gives a condition."""
    first = values[0]
    match operator:
        case E.AND | E.OR:
            return _joined(operator, values)
        case E.NOT:
            return truth(first).not_()
        case E.IS_NULL:
            return first.expr.is_null()
        case E.IS_TRUE | E.IS_FALSE:
            return truth(first).eq_missing(operator == E.IS_TRUE)
        case E.LIKE | E.ILIKE:
            return first.of("text").str.contains(_regex(values[1], operator == E.ILIKE))
        case E.BETWEEN:
            from_low = _ordered(E.GREATER_OR_EQUAL, first, values[1])
            return from_low & _ordered(E.LESS_OR_EQUAL, first, values[2])
        case E.IN:
            return among(first, values[1:])
    if operator in _ORDERINGS:
        return _ordered(operator, *values)
    if operator in _EQUALITIES:
        return equality(operator, *values)
    return None


def equality(operator: Operator, left: Value, right: Value) -> pl.Expr:
    kind = _compared_as([left, right], with_null=operator == E.DISTINCT)
    if left.whole and right.whole and kind == "number":  # floats would merge long integers
        return _EQUALITIES[operator](left.expr, right.expr)
    return _EQUALITIES[operator](left.of(kind), right.of(kind))


def truth(value: Value) -> pl.Expr:
    if value.type not in ("boolean", "null"):
        raise invalid(
            f"{value.shown} is not true or false. Compare it with a value, as in x = 1."
        ).leaving_as(Cause.WRONG_TYPE, *columns_of(value.tree))
    return value.of("boolean")


def _joined(operator: Operator, values: list[Value]) -> pl.Expr:
    """In halves, so that a long list makes no deep expression."""
    if len(values) == 1:
        return truth(values[0])
    half = len(values) // 2
    left, right = _joined(operator, values[:half]), _joined(operator, values[half:])
    return left & right if operator == E.AND else left | right


def _compared_as(values: list[Value], with_null: bool = False) -> Type:
    if not with_null and any(operator_of(value.tree) == E.NULL for value in values):
        raise invalid("A comparison with NULL is never true. Write IS NULL or IS NOT NULL.")
    kind = shared_type(values)
    if kind == "text" and any(value.tree.HasField("column") for value in values):
        for value in values:
            if value.tree.text != tidy_level(value.tree.text):
                raise invalid(f"Cells are trimmed, so none is {value.shown}. Leave out its spaces.")
    for labelled in values:
        if kind == "text" and labelled.coding and labelled.is_labelled:
            labels = dict.fromkeys(labelled.coding.labels.values())
            # Where only some values have labels, the others are compared as they stand.
            open_ended = labelled.type == "text" and labelled.coding.partial
            for value in (value for value in values if value.tree.HasField("text")):
                text = value.tree.text
                if text not in labels and (not open_ended or text in labelled.coding.labels):
                    raise invalid(
                        f"{labelled.shown} has no label {value.shown}.",
                        private=f"Its labels are {listed(labels, 30)}.",
                    ).leaving_as(Cause.NO_LABEL, *columns_of(labelled.tree))
    return "boolean" if kind == "null" else kind


def _ordered(operator: Operator, left: Value, right: Value) -> pl.Expr:
    kind = _compared_as([left, right])
    sides = left.of(kind), right.of(kind)
    if "boolean" in (left.type, right.type):
        raise invalid("True and false have no order. Join two comparisons with AND.")
    if kind == "text" and "null" not in (left.type, right.type):
        for value in left, right:
            order = list(value.coding.order) if value.coding else []
            if value.is_labelled or order != sorted(order):
                raise invalid(
                    f"The levels of {value.shown} are not in the order of the alphabet. "
                    "List those that you mean with IN."
                ).leaving_as(Cause.TEXT_ORDER, *columns_of(value.tree))
        if not any(_WORD.match(value.tree.text) for value in (left, right)):
            raise invalid(
                f"{left.shown} and {right.shown} are text, in which '9' comes after '10'. "
                "To order numbers or dates, correct the column or convert it with CAST."
            ).leaving_as(Cause.TEXT_ORDER, *columns_of(left.tree), *columns_of(right.tree))
    return _ORDERINGS[operator](*sides)


def among(value: Value, items: list[Value]) -> pl.Expr:
    kind = _compared_as([value, *items])
    constants = [item.constant(kind) for item in items]
    if None in constants:
        raise items[constants.index(None)].mismatch(kind)
    return value.of(kind).is_in(pl.Series(constants, dtype=DTYPES[kind]).implode())


def _regex(pattern: Value, any_case: bool) -> str:
    if not pattern.tree.HasField("text"):
        raise invalid("LIKE takes a pattern in single quotes.")
    parts = []
    for part in re.findall(r"(?s)\\.|%+|.", pattern.tree.text):
        if part == "\\":
            raise invalid("A pattern cannot end with its escape character.")
        parts.append({"%": ".*", "_": "."}.get(part[0]) or pl.escape_regex(part[-1]))
    return rf"(?s{'i' if any_case else ''})\A{''.join(parts)}\z"
