"""Helps to make up rows for a model that has expressions, such as I(age >= 65).

The rows either fall on each side of an expression's constants, or give it values as a column.
"""

from collections import defaultdict
from collections.abc import Collection
from copy import deepcopy

from fedglm.common.expressions.r_text import to_r
from fedglm.common.expressions.tree import COMPARISONS, E, columns_of, is_constant, nodes_of
from fedglm.common.model.coding import column_names
from fedglm.common.model.terms import label, predictors
from fedglm.common.model.transforms import term_of
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Variable
from fedglm.protos.result_pb2 import FitResult

_DIVIDING = (*COMPARISONS, E.AMONG, E.PMIN, E.PMAX)
_BENDING = (*_DIVIDING, E.LN, E.LOG, E.SQRT, E.ABS, E.FLOOR, E.CEIL, E.ROUND_TO_EVEN)


def constants_of(variable: Variable) -> dict[str, list[Expression]]:
    """For each column, the constants at which the variable's value steps or bends."""
    found: dict[str, list[Expression]] = defaultdict(list)
    if variable.column:
        edges = *variable.cuts, *variable.knots, *variable.boundary
        found[variable.column] += [Expression(number=edge) for edge in edges]
    for node in nodes_of(variable.expression):
        constants = list(filter(is_constant, node.operands)) if node.operator in _DIVIDING else []
        for operand in node.operands:
            if operand.column:
                found[operand.column] += [Expression()] if node.operator == E.ABS else constants
    return found


def bent_parts(variable: Variable) -> list[Expression]:
    """The subexpressions that feed a threshold, a spline or a function such as log or abs."""
    found = [variable.expression] if term_of(variable).reads == "numbers" else []
    for node in nodes_of(variable.expression):
        found += node.operands if node.operator in _BENDING else []
    return [tree for tree in found if tree.operands and columns_of(tree)]


def key(text: str) -> str:
    """An expression's text without its case or spaces, for matching."""
    return "".join(text.split()).casefold()


def with_inputs(fit: FitResult, keys: Collection[str]) -> FitResult:
    """The same fit, as if each expression that has one of these keys were a column of that name."""
    if not any(each.HasField("expression") for each in predictors(fit.layout.model).values()):
        return fit
    result = deepcopy(fit)
    layout = result.layout
    for variable in (each for term in layout.model.terms for each in term.variables):
        before = label(variable)
        for node in nodes_of(variable.expression):
            if node.operands and key(text := to_r(node)) in keys:
                node.CopyFrom(Expression(column=text))
        if variable.expression.column:
            variable.column = variable.expression.column
            variable.ClearField("expression")
        if before in fit.layout.levels:
            layout.levels[label(variable)].CopyFrom(fit.layout.levels[before])
    names = dict(zip(column_names(fit.layout), column_names(layout), strict=True))
    for coefficient in result.coefficients:
        coefficient.term = names[coefficient.term]
    return result
