"""A formula's tree as R prints it, which is the name of its term and parses back to it."""

import numpy as np

from fedglm.common.expressions.tree import E, Operator, check_shape, invalid
from fedglm.common.names import is_bare_name
from fedglm.protos.expression_pb2 import Expression

# How tightly each form binds.
OR, AND, NOT, COMPARISON, SUM, PRODUCT, SPECIAL, SIGN, POWER, ATOM = range(10)
INFIX: dict[Operator, tuple[str, int]] = {
    E.OR: (" | ", OR),
    E.AND: (" & ", AND),
    E.EQUAL: (" == ", COMPARISON),
    E.NOT_EQUAL: (" != ", COMPARISON),
    E.LESS: (" < ", COMPARISON),
    E.LESS_OR_EQUAL: (" <= ", COMPARISON),
    E.GREATER: (" > ", COMPARISON),
    E.GREATER_OR_EQUAL: (" >= ", COMPARISON),
    E.ADD: (" + ", SUM),
    E.SUBTRACT: (" - ", SUM),
    E.MULTIPLY: (" * ", PRODUCT),
    E.DIVIDE: ("/", PRODUCT),
    E.MODULO: ("%%", SPECIAL),
    E.QUOTIENT: ("%/%", SPECIAL),
    E.AMONG: (" %in% ", SPECIAL),
    E.POWER: ("^", POWER),
}
FUNCTIONS: dict[Operator, str] = {
    E.LN: "log",
    E.EXP: "exp",
    E.SQRT: "sqrt",
    E.ABS: "abs",
    E.FLOOR: "floor",
    E.CEIL: "ceiling",
    E.ROUND_TO_EVEN: "round",
    E.PMIN: "pmin",
    E.PMAX: "pmax",
    E.IF_ELSE: "ifelse",
    E.IS_NULL: "is.na",
    E.TO_NUMBER: "as.numeric",
    E.TO_INTEGER: "as.integer",
}


def to_r(tree: Expression) -> str:
    """Refuses a tree with an operator that no formula has."""
    check_shape(tree)
    return _written(tree)[0]


def r_name(column: str) -> str:
    is_bare = is_bare_name(column) and column not in ("TRUE", "FALSE")
    return column if is_bare else f"`{column}`"


def _within(tree: Expression, binding: int) -> str:
    text, own = _written(tree)
    return text if own >= binding else f"({text})"


def _call(function: str, arguments: list[Expression]) -> str:
    return f"{function}({', '.join(_within(each, OR) for each in arguments)})"


def _written(tree: Expression) -> tuple[str, int]:
    if not tree.operands:
        text = _leaf(tree)
        return text, SIGN if text.startswith("-") else ATOM
    operator, (first, *rest) = tree.operator, tree.operands
    if operator == E.AMONG:
        return f"{_within(first, SPECIAL)} %in% {_call('c', rest)}", SPECIAL
    if operator in INFIX:
        sign, binding = INFIX[operator]
        sides = {POWER: (ATOM, SIGN), COMPARISON: (SUM, SUM)}
        left, right = sides.get(binding, (binding, binding + 1))
        return sign.join([_within(first, left), *(_within(each, right) for each in rest)]), binding
    if operator == E.NOT:
        return f"!{_within(first, NOT)}", NOT
    if operator == E.NEGATE:
        return f"-{_within(first, SIGN)}", SIGN
    if operator == E.LOG and first.number in (2, 10):
        return _call(f"log{first.number:g}", rest), ATOM
    if operator == E.LOG:
        return _call("log", [*rest, first]), ATOM
    if operator not in FUNCTIONS:
        raise invalid(f"A formula has no {E.Operator.Name(operator)}.")
    return _call(FUNCTIONS[operator], [first, *rest]), ATOM


def _leaf(tree: Expression) -> str:
    match tree.WhichOneof("node"):
        case "column":
            return "`NA`" if tree.column == "NA" else r_name(tree.column)
        case "number":
            plain = np.format_float_positional(tree.number + 0.0, trim="-")
            return min(plain, np.format_float_scientific(tree.number, trim="-"), key=len)
        case "text":
            return f"'{tree.text}'" if '"' in tree.text else f'"{tree.text}"'
        case "boolean":
            return "TRUE" if tree.boolean else "FALSE"
        case "date":
            return f'as.Date("{tree.date}")'
    return "NA"
