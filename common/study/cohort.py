"""The cohort's condition, in parts, since linked sites each hold only some of its columns."""

from fedglm.common.expressions.tree import conjuncts
from fedglm.common.study.definition import Definition
from fedglm.protos.expression_pb2 import Expression


def cohort_parts(definition: Definition) -> list[Expression]:
    """The conditions that AND joins. A person is in the cohort if every one holds."""
    if definition.where is None:
        return []
    from fedglm.common.expressions.sql import parse

    return conjuncts(parse(definition.where))
