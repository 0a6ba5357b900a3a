"""A model over the columns that the sites offer, of which ids may serve only as clusters."""

from collections.abc import Sequence
from copy import deepcopy

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.tree import check_shape, columns_of
from fedglm.common.model.terms import expand, used_columns
from fedglm.common.names import Names, fold
from fedglm.common.protocol.agreement import holders
from fedglm.protos.attempt_pb2 import HeldColumn
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Model, Term, Variable


def expand_offered(
    model: Model,
    columns: Sequence[HeldColumn],
    sites: Sequence[str],
    summarised: Sequence[str] = (),
) -> Model:
    """A dot leaves out every column that is an id at some site, so `- id` has nothing to do."""
    ids = {column.name: column for column in columns if column.identifies}
    names = [column.name for column in columns if not column.identifies]
    if not ids:
        return expand(model, names)
    every = Names(column.name for column in columns)

    def removes_an_id(term: Term) -> bool:
        return term.removed and any(every.find(each.column) in ids for each in term.variables)

    trimmed = deepcopy(model)
    del trimmed.terms[:]
    trimmed.terms.extend(term for term in model.terms if not removes_an_id(term))
    for name in *columns_for_values(trimmed), *summarised:
        if column := ids.get(every.find(name) or ""):
            raise left_out(name, sites[column.identifies[0]])
    named = set(map(fold, [model.cluster.column, model.random.column, *model.complete]))
    return expand(trimmed, names, [name for name in ids if fold(name) in named])


def cohort_model(
    where: Expression, columns: Sequence[HeldColumn], sites: Sequence[str], at: Sequence[str]
) -> Model:
    """For a task that has no model: one with just its cohort, which the sites `at` apply."""
    check_shape(where)
    outcome = Variable(column=next(iter(columns_of(where)), ""))
    bare = Model(outcome=outcome, family="gaussian", intercept=True, where=where)
    model = expand_offered(bare, columns, sites)
    for name, holding in holders(model, columns, sites).items():
        if lacking := [site for site in at if site not in holding]:
            raise FedglmError(
                "bad_data",
                f"It offers no column {name!r}, and for this task it must apply --where by itself. "
                "Use columns that it holds.",
                lacking[0],
            )
    return model


def columns_for_values(model: Model) -> list[str]:
    """Those that the model uses other than to say which rows belong together, or are complete."""
    rest = deepcopy(model)
    for name in "cluster", "random", "complete":
        rest.ClearField(name)
    return used_columns(rest)


def left_out(name: str, site: str | None = None) -> FedglmError:
    return FedglmError.of(Cause.IDENTIFIES, name, site=site)
