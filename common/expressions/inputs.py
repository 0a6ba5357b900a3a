"""How a tree depends on the columns that it reads."""

from fedglm.common.expressions.tree import COMPARISONS, E, apply, nodes_of, operator_of
from fedglm.protos.expression_pb2 import Expression

_TESTS = (*COMPARISONS, E.IN, E.AMONG, E.LIKE, E.ILIKE)


def missing_inputs(tree: Expression) -> Expression:
    """True where the tree, if it has no value, is missing and not undefined as log(0) is."""
    reasons = []
    for node in nodes_of(tree):
        if node.HasField("column"):
            reasons.append(apply(E.IS_NULL, node))
        elif node.operator == E.IF_ELSE:
            test, *results = node.operands
            for taken, result in zip((test, apply(E.NOT, test)), results, strict=True):
                reasons += [taken] if operator_of(result) == E.NULL else []
    return apply(E.OR, *reasons, Expression(boolean=False))


def read_as_codes(tree: Expression) -> list[str]:
    """The columns whose codes, if they have labels, must mean the same in every table."""
    if tree.HasField("column"):
        return [tree.column]
    with_text = tree.operator in _TESTS and any(each.HasField("text") for each in tree.operands)
    if with_text or tree.operator == E.IS_NULL:
        return []
    return [name for operand in tree.operands for name in read_as_codes(operand)]
