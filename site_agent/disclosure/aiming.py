"""What more the ledger must judge once an analyst's own conditions choose rows or values.

A fit also gives the sum of each product of two terms, such as the number of women with the event.
A later cohort of just those women and one more person would tell of that person. All products
would be too many to judge, so only those that some job's conditions could be aimed at are.
"""

from collections.abc import Iterable

from fedglm.common.disclosure.flow import chooses_rows
from fedglm.common.expressions.tree import E, Operator, columns_of, nodes_of
from fedglm.common.model.terms import needed_variables
from fedglm.common.model.transforms import SMOOTH, term_of
from fedglm.common.names import fold
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Model, Variable

Columns = frozenset[str]  # folded
_SEES_GAPS = {E.IS_NULL, E.IS_TRUE, E.IS_FALSE, E.DISTINCT, E.COALESCE, E.CASE, E.AMONG}


def is_composed(variable: Variable) -> bool:
    """Whether it can give a chosen set of people their own values, as one cut point cannot."""
    tree = variable.expression
    inside = tree.operator in SMOOTH and len(columns_of(tree)) > 1
    return _steps(tree) + inside > 1 or tree.operator in (E.IN, E.AMONG)


def divides(variable: Variable) -> bool:
    """Whether the analyst chose where its values change, as with a cut point."""
    return bool(variable.cuts or _steps(variable.expression))


def columns_in(variables: Iterable[Variable]) -> Columns:
    return frozenset(fold(name) for each in variables for name in term_of(each).sources)


def aim_of(model: Model) -> Columns:
    """The columns by which a model with a cohort or a composed variable divides people."""
    every = needed_variables(model)
    if not (chooses_rows(model) or any(map(is_composed, every))):
        return frozenset()
    return columns_in(filter(divides, every)) | set(map(fold, columns_of(model.where)))


def before_choosing(model: Model) -> Model | None:
    """A model with no variables, of the rows from which this one's conditions choose.

    Their number is no secret, so a cohort that leaves out one of them would tell of that person.
    """
    if not chooses_rows(model):
        return None
    every = needed_variables(model)
    needed = [each for each in every if not (each.missing_level or is_composed(each))]
    columns = [name for each in needed for name in term_of(each).sources]
    if not _has_any(model.where, {E.OR, E.NOT}):
        columns += columns_of(model.where)
    if any(_has_any(tree, _SEES_GAPS) for tree in (model.where, *(v.expression for v in needed))):
        columns = []
    return Model(outcome=Variable(transform=Variable.EVERY_COLUMN), complete=dict.fromkeys(columns))


def _steps(tree: Expression) -> int:
    return sum(node.operator not in SMOOTH for node in nodes_of(tree))


def _has_any(tree: Expression, operators: set[Operator]) -> bool:
    return any(node.operator in operators for node in nodes_of(tree))
