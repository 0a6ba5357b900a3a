"""The shape of a valid tree. A tree may come from another party, so nothing is assumed of it."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import TypeAlias

from fedglm.common.errors import FedglmError
from fedglm.protos.expression_pb2 import Expression

Operator: TypeAlias = Expression.Operator.ValueType
E = Expression

DEEPEST = 64
MOST_NODES = 100_000  # room for a long list after IN
MOST_STEPS = 5_000  # what polars is given to compute, in which such a list counts once
LONGEST_RUN = 300  # terms of a sum or branches of a CASE. polars recurses on each, and can crash
LONGEST_TEXT = 1_000

CHAINS = {E.ADD, E.SUBTRACT, E.MULTIPLY, E.DIVIDE, E.AND, E.OR}
COMPARISONS = {
    E.EQUAL: "=",
    E.NOT_EQUAL: "<>",
    E.LESS: "<",
    E.LESS_OR_EQUAL: "<=",
    E.GREATER: ">",
    E.GREATER_OR_EQUAL: ">=",
    E.DISTINCT: "IS DISTINCT FROM",
}
_LISTS = (E.IN, E.AMONG)
_PAIRS = (
    *COMPARISONS,
    E.REMAINDER,
    E.LIKE,
    E.ILIKE,
    E.NULLIF,
    E.LOG,
    E.POWER,
    E.MODULO,
    E.QUOTIENT,
)
_OPERANDS = {
    **dict.fromkeys(E.Operator.values(), range(1, 2)),
    **dict.fromkeys(_PAIRS, range(2, 3)),
    **dict.fromkeys((*CHAINS, *_LISTS, E.COALESCE, E.PMIN, E.PMAX), range(2, MOST_NODES)),
    E.NULL: range(1),
    E.BETWEEN: range(3, 4),
    E.CASE: range(3, MOST_NODES, 2),
    E.IF_ELSE: range(3, 4),
    E.ROUND: range(1, 3),
    E.ROUND_TO_EVEN: range(1, 3),
    E.SUBSTRING: range(2, 4),
}
# Their translation holds the first operand twice, so nesting them doubles the work each time.
_REPEATING = {E.BETWEEN, E.NULLIF, E.IF_ELSE}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)


def apply(operator: Operator, *operands: Expression) -> Expression:
    return Expression(operator=operator, operands=operands)


def operator_of(tree: Expression) -> Operator | None:
    return tree.operator if tree.HasField("operator") else None


def is_constant(tree: Expression) -> bool:
    return tree.WhichOneof("node") in ("number", "text", "boolean", "date")


def columns_of(tree: Expression) -> list[str]:
    """As the tree spells them, each once, in order of appearance."""
    return list(dict.fromkeys(node.column for node in column_nodes(tree)))


def column_nodes(tree: Expression) -> Iterator[Expression]:
    return (node for node in nodes_of(tree) if node.HasField("column"))


def nodes_of(tree: Expression) -> Iterator[Expression]:
    """In order of appearance, each before its operands."""
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting.extend(reversed(node.operands))


def invalid(message: str, private: str = "") -> FedglmError:
    """`message` quotes only the expression. What it says of the table's contents is `private`."""
    return FedglmError("bad_formula", message, private=private)


def too_large() -> FedglmError:
    return invalid(
        f"The expression is too large: it may have {MOST_STEPS:,} steps, {MOST_NODES:,} listed "
        f"values, {LONGEST_RUN} terms in a sum or a CASE, and {DEEPEST} levels. Compute it as a "
        "column of the table instead."
    )


def moment(text: str) -> datetime:
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    raise invalid(
        f"{text!r} is not a date that can be read in only one way. Write the year first, as in "
        "'2024-01-31' or '2024-01-31 09:05:00'."
    )


def check_shape(tree: Expression) -> None:
    """All that can be checked without a table, in time that the limits bound."""
    nodes = 0

    def measure(node: Expression, depth: int) -> tuple[int, int]:
        """Its steps, and the longest run of them in which each needs the one before."""
        nonlocal nodes
        nodes += 1
        if depth > DEEPEST or nodes > MOST_NODES:
            raise too_large()
        _check_node(node)
        sizes = [measure(operand, depth + 1) for operand in node.operands]
        if node.operator in _LISTS:
            del sizes[1:]
        elif node.operator in (E.PMIN, E.PMAX):  # as _REPEATING, but for every operand
            sizes *= 2
        elif node.operator in _REPEATING:
            sizes.append(sizes[0])
        links = len(sizes) // 2 if node.operator == E.CASE else len(sizes) - 1
        if node.operator in (E.AND, E.OR):  # joined in halves
            links = links.bit_length()
        run = max(links, 1) + max((run for _, run in sizes), default=0)
        return 1 + sum(steps for steps, _ in sizes), run

    steps, run = measure(tree, 1)
    if steps > MOST_STEPS or run > LONGEST_RUN:
        raise too_large()


def _check_node(node: Expression) -> None:
    if node.WhichOneof("node") is None or node.operator not in _OPERANDS:
        raise invalid("The expression has a part that this fedglm does not know. Upgrade fedglm.")
    if len(node.operands) >= MOST_NODES:
        raise too_large()
    if len(node.operands) not in _OPERANDS[node.operator]:
        raise invalid(f"{E.Operator.Name(node.operator)} has the wrong number of arguments.")
    if node.operator in _LISTS and not all(map(is_constant, node.operands[1:])):
        raise invalid("IN takes a list of constants.")
    if max(len(node.text), len(node.column), len(node.date)) > LONGEST_TEXT:
        raise invalid(f"A name or a text in the expression has over {LONGEST_TEXT:,} characters.")
    if not math.isfinite(node.number):
        raise invalid("A number in the expression is too large.")
    if node.HasField("date"):
        moment(node.date)


def conjuncts(condition: Expression) -> list[Expression]:
    """The conditions that AND joins."""
    if operator_of(condition) != E.AND:
        return [condition]
    return [part for operand in condition.operands for part in conjuncts(operand)]
