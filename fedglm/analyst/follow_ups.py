"""Requests that are made from a fit's: crude and subgroup models, standardising and validating."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy

from fedglm.common.errors import bad_settings
from fedglm.common.expressions.tree import E, apply
from fedglm.common.model.coding import column_names
from fedglm.common.model.terms import label, predictors, row_needs
from fedglm.common.model.transforms import term_of
from fedglm.common.names import fold
from fedglm.formula.parser import parse_cohort, parse_model
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.job_pb2 import Evaluate, Fit, Job, Table1
from fedglm.protos.model_pb2 import Model, Term, Variable
from fedglm.protos.result_pb2 import FitResult


def require_rows(task: Model | Table1, model: Model) -> None:
    """Makes the task leave out each row that the model would, for a gap or a weight of 0."""
    if any(v.transform == Variable.EVERY_COLUMN for t in model.terms for v in t.variables):
        raise bad_settings("To use a model's rows again, write out its terms in place of the dot.")
    columns, expressions = row_needs(_without_removed(model))
    task.complete[:] = dict.fromkeys([*task.complete, *columns])
    task.complete_expressions.extend(expressions)
    if model.weights and getattr(task, "weights", "") != model.weights:
        counts = apply(E.NOT_EQUAL, Expression(column=model.weights), Expression(number=0))
        task.where.CopyFrom(apply(E.AND, task.where, counts) if task.HasField("where") else counts)


def crude_fits(fit: Fit) -> Iterator[tuple[str, Fit]]:
    """A fit for each term of one variable, by its label, on the rows that the whole model has."""
    bare = deepcopy(fit)
    del bare.model.terms[:]
    require_rows(bare.model, fit.model)
    single = (term for term in _without_removed(fit.model).terms if len(term.variables) == 1)
    for name, term in {label(term.variables[0]): term for term in single}.items():
        crude = deepcopy(bare)
        crude.model.terms.append(term)
        yield name, crude


def _without_removed(model: Model) -> Model:
    alike = defaultdict[frozenset[str], list[Term]](list)
    for term in model.terms:
        key = frozenset(fold(label(each)) for each in term.variables)
        alike[key] = [] if term.removed else [*alike[key], term]
    kept = deepcopy(model)
    del kept.terms[:]
    kept.terms.extend(term for terms in alike.values() for term in terms)
    return kept


def exposure_label(fit: Fit, exposure: str) -> str:
    variables, name = predictors(fit.model), label(_variable(fit.model, exposure))
    if name not in variables and all(
        v.transform != Variable.EVERY_COLUMN for v in variables.values()
    ):
        raise bad_settings(f"The exposure {exposure!r} is not a term of the formula.")
    return name


def subgroup_fit(fit: Fit, exposure: str, by: str) -> tuple[Fit, str, str]:
    """The model in which the exposure's effect differs by a factor, and the labels of those two."""
    crossed = deepcopy(fit)
    factor, variable = _as_factor(crossed.model, by), _variable(crossed.model, exposure)
    if label(factor) == label(variable):
        raise bad_settings("The exposure cannot be its own subgroup.")
    terms = (term for term in crossed.model.terms if len(term.variables) > 1)
    if any(label(variable) in map(label, term.variables) for term in terms):
        raise bad_settings(f"For subgroups, {exposure} must be in no interaction of the formula.")
    last = {tuple(map(label, term.variables)): term for term in crossed.model.terms}
    for variables in [variable], [factor], [variable, factor]:
        if (own := last.get(tuple(map(label, variables)))) is None or own.removed:
            crossed.model.terms.add(variables=variables)
    return crossed, label(variable), label(factor)


def standardising(fit: Fit, exposure: str) -> Job:
    _refuse_by_site(fit)
    job = Job(fit=fit)
    job.fit.exposure = label(_as_factor(job.fit.model, exposure))
    return job


def leaving_sites_out(fit: Fit) -> Job:
    _refuse_by_site(fit)
    if fit.HasField("tuning") or fit.method != "auto":
        raise bad_settings(
            "Leaving sites out takes neither cv nor a method. Give any penalty itself."
        )
    job = Job(leave_site_out=fit.model)
    job.leave_site_out.ClearField("cluster")  # which changes no prediction
    return job


def evaluating(fit: FitResult, where: str | None) -> Job:
    """Without `where`, the cohort is the one that the model was fitted to."""
    estimates = {each.term: each.estimate for each in fit.coefficients}  # 0 if aliased
    task = Evaluate(
        layout=fit.layout, coefficients=[estimates[n] for n in column_names(fit.layout)]
    )
    model = task.layout.model
    for name in "cluster", "complete", "complete_expressions", "firth", "l1", "l2", "weights":
        model.ClearField(name)  # it is of the fitting alone
    if where is not None:
        model.where.CopyFrom(parse_cohort(where))
    if task.layout.HasField("event"):
        model.event = task.layout.event
    return Job(evaluate=task)


def _refuse_by_site(fit: Fit) -> None:
    if fit.by_site:
        raise bad_settings("Only a fit gives each site's own estimates. Leave out --by-site.")


def _variable(model: Model, text: str) -> Variable:
    """The model's own, if it has one of this label, or just one that is made of this column."""
    terms = parse_model(f"`.` ~ {text}").terms
    if len(terms) != 1 or len(terms[0].variables) != 1:
        raise bad_settings(f"{text!r} must be one column, or one variable such as I(age >= 65).")
    written, own = terms[0].variables[0], predictors(model).values()
    written.position = 0
    found = [each for each in own if fold(label(each)) == fold(label(written))]
    if not found and written.transform == Variable.PLAIN and written.column:
        factors = (each for each in own if term_of(each).gives == "levels")
        found = [each for each in factors if fold(each.column) == fold(written.column)]
    return Variable.FromString((found[0] if len(found) == 1 else written).SerializeToString())


def _as_factor(model: Model, text: str) -> Variable:
    """A column of 0 and 1 becomes C() of it, in the model too. The fit stays the same."""
    factor = _variable(model, text)
    before = label(factor)
    if factor.transform in (Variable.PLAIN, Variable.AS_IS):
        factor.transform = Variable.FACTOR
    if term_of(factor).gives != "levels":
        raise bad_settings(f"{text} must be a category. For a measurement, use cut().")
    for variable in (each for term in model.terms for each in term.variables):
        if label(variable) == before:
            variable.CopyFrom(factor)
    return factor
