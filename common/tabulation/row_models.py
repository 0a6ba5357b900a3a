"""The models that say which rows and columns a table or a curve reads. Each party derives them."""

from collections.abc import Sequence
from copy import deepcopy

from fedglm.common.errors import FedglmError, bad_settings, unsupported
from fedglm.common.expressions.tree import columns_of
from fedglm.common.model.ownership import Owners
from fedglm.common.model.terms import label
from fedglm.common.names import fold
from fedglm.common.protocol.agreement import holders, require_everywhere
from fedglm.common.protocol.handshake import is_vertical
from fedglm.common.protocol.offered import expand_offered
from fedglm.protos.attempt_pb2 import Hello, Plan
from fedglm.protos.job_pb2 import Describe, Table1
from fedglm.protos.model_pb2 import Layout, Model, Variable

_SITE = Variable(transform=Variable.SITE)


def table_model(request: Table1, plan: Plan, hellos: Sequence[Hello]) -> tuple[Model, list[str]]:
    """The cohort and its groups, as a model with no outcome, and the columns to summarise."""
    sites, linked = [each.site for each in hellos], is_vertical(hellos)
    if linked and request.by_site:
        raise unsupported("Every linked person is at every site, so drop site().")
    offered = (c for c in plan.columns if linked or len(c.holders) == len(sites))
    shared = [c.name for c in offered if not c.identifies]
    by = [request.by] if request.by else []
    names = [name for name in request.columns or shared if fold(name) != fold(request.by)]
    if not names:
        raise bad_settings("There is no column to summarise. See `fedglm describe`.")
    listing = Model(outcome=Variable(column=names[0]), family="gaussian", intercept=True)
    listing.complete.extend([*by, *request.complete, *names])
    listing.complete_expressions.extend(request.complete_expressions)
    if request.HasField("where"):
        listing.where.CopyFrom(request.where)
    model = expand_offered(listing, plan.columns, sites, [*by, *names])
    if linked:  # which refuses a condition that no one site can apply
        Owners.of(model, holders(model, plan.columns, sites))
    else:
        require_everywhere(holders(model, plan.columns, sites), sites)
    spelt = list(model.complete)
    model.outcome.CopyFrom(Variable(transform=Variable.EVERY_COLUMN))
    model.complete[:] = spelt[len(by) : -len(names)]
    if by or request.by_site:
        group = Variable(column=spelt[0], transform=Variable.FACTOR) if by else _SITE
        model.terms.add(variables=[group])
    return model, list(dict.fromkeys(spelt[-len(names) :]))


def cohort_of(request: Describe, plan: Plan, hellos: Sequence[Hello]) -> Model:
    """Linked people are described as in a table of every column, with no groups."""
    where = request.where if request.HasField("where") else None
    return table_model(Table1(where=where), plan, hellos)[0]


def curve_model(asked: Model, plan: Plan, hellos: Sequence[Hello]) -> Model:
    """Surv(time, status), and one variable of groups or none."""
    if is_vertical(hellos):
        raise unsupported("A survival curve needs sites that hold different people.")
    variables = [each for term in asked.terms for each in term.variables]
    has_more = {"start", "offset", "cluster", "random"} & {f.name for f, _ in asked.ListFields()}
    if not asked.HasField("time") or len(variables) > 1 or asked.weights or asked.strata:
        raise _not_a_curve()
    if has_more or any(term.removed for term in asked.terms):
        raise _not_a_curve()
    sites, padded = [each.site for each in hellos], deepcopy(asked)
    # It is checked as the Cox model with the same terms would be.
    padded.strata.append(_SITE)
    if not variables:
        padded.terms.add(variables=[_SITE])
    for each in padded.terms[0].variables:
        if each.transform in (Variable.PLAIN, Variable.AS_IS):
            each.transform = Variable.FACTOR
        if each.transform not in (Variable.FACTOR, Variable.CUT, Variable.SITE):
            raise _not_a_curve()
    model = expand_offered(padded, plan.columns, sites)
    del model.strata[:], model.terms[len(variables) :]
    require_everywhere(holders(model, plan.columns, sites), sites)
    return model


def group_variable(model: Model) -> Variable | None:
    return model.terms[0].variables[0] if model.terms else None


def group_names(layout: Layout) -> list[str]:
    """With no groups, everyone is in one that has no name."""
    variable = group_variable(layout.model)
    return [""] if variable is None else list(layout.levels[label(variable)].names)


def subjects(model: Model, column: str) -> set[str]:
    """What a column's figures tell of: itself, and how it goes with each that divides the rows.

    A table of x by y has the cells of one of y by x, so the ledger must judge the two together.
    """
    variable = group_variable(model)
    dividing = [c for tree in (model.where, *model.complete_expressions) for c in columns_of(tree)]
    dividing += [variable.column] if variable else []
    pairs = (sorted([fold(column), fold(other)]) for other in dividing if other)
    return {fold(column), *(f" {first} by {second}" for first, second in pairs)}


def given_columns(model: Model, names: Sequence[str], withheld: Sequence[str]) -> list[int]:
    return [i for i, name in enumerate(names) if subjects(model, name).isdisjoint(withheld)]


def holders_of(
    model: Model, names: Sequence[str], plan: Plan, sites: Sequence[str]
) -> dict[str, list[str]]:
    """The sites that hold each column of a table's cohort, and each that it summarises."""
    listing = deepcopy(model)
    listing.complete.extend(names)
    return holders(listing, plan.columns, sites)


def _not_a_curve() -> FedglmError:
    return FedglmError(
        "bad_formula",
        "A survival curve takes Surv(time, status) ~ group, or ~ 1 for everyone. The group is one "
        "column, cut() or site(). For late entry, strata or more terms, fit a Cox model.",
    )
