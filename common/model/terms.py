"""From the analyst's terms to the terms of a study's columns, ordered as R orders them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy

from fedglm.common.errors import FedglmError, unsupported
from fedglm.common.expressions.inputs import read_as_codes
from fedglm.common.expressions.tree import E, check_shape, column_nodes, columns_of, nodes_of
from fedglm.common.limits import LARGEST_JOB, MOST_GRAM_COLUMNS
from fedglm.common.model.dependence import check_model
from fedglm.common.model.families import Family, family_of
from fedglm.common.model.transforms import TERMS, term_of
from fedglm.common.names import Names
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Model, Variable

# With these, a term may have a value where a column of it has none, or lack one where all have.
_TAKES_GAPS = (E.IF_ELSE, E.AND, E.OR, E.IS_NULL, E.AMONG)


def label(variable: Variable) -> str:
    return term_of(variable).label


def predictors(model: Model) -> dict[str, Variable]:
    return {label(each): each for term in model.terms for each in term.variables}


def side_variables(model: Model) -> list[Variable]:
    """The variables that have no coefficient: the `measures`, and then any strata."""
    return [*measures(model), *strata_columns(model)]


def measures(model: Model) -> list[Variable]:
    """The outcome, then any offset, weights and times."""
    offset = [model.offset] if model.HasField("offset") else []
    weights = [Variable(column=model.weights)] if model.weights else []
    return [model.outcome, *offset, *weights, *times(model)]


def times(model: Model) -> list[Variable]:
    return [getattr(model, name) for name in ("time", "start") if model.HasField(name)]


def strata_columns(model: Model) -> list[Variable]:
    """Without site(), which every Cox model has."""
    return [each for each in model.strata if each.transform != Variable.SITE]


def grouping(model: Model) -> Variable | None:
    """What says which rows belong together, for a random intercept or for robust errors."""
    if model.HasField("random"):
        return model.random
    return model.cluster if model.HasField("cluster") else None


def needed_variables(model: Model) -> list[Variable]:
    """Those in which a complete row is not missing."""
    columns = [each.column for each in (model.cluster, model.random) if each.column]
    others = [Variable(column=name) for name in (*columns, *model.complete)]
    return [*side_variables(model), *predictors(model).values(), *others, *required(model)]


def required(model: Model) -> list[Variable]:
    """The expressions that only decide which rows are complete."""
    return [Variable(expression=tree) for tree in model.complete_expressions]


def row_needs(model: Model) -> tuple[list[str], list[Expression]]:
    """The columns and the expressions that have a value in just the complete rows."""
    columns, expressions = dict[str, None](), dict[str, Expression]()
    for term in (term_of(each) for each in needed_variables(model) if not each.missing_level):
        if any(node.operator in _TAKES_GAPS for node in nodes_of(term.tree)):
            expressions[term.subject] = term.tree
        else:
            columns |= dict.fromkeys(term.sources)
    return list(columns), list(expressions.values())


def used_columns(model: Model) -> list[str]:
    return list(dict.fromkeys([*fitted_columns(model), *columns_of(model.where)]))


def fitted_columns(model: Model) -> list[str]:
    """Without those that only the cohort reads."""
    names = (name for each in needed_variables(model) for name in term_of(each).sources)
    return list(dict.fromkeys(names))


def coded_columns(variables: Iterable[Variable], model: Model) -> list[str]:
    """Those that the variables' expressions or the cohort read by their codes, if they have any."""
    trees = [*(each.expression for each in (*variables, *required(model))), model.where]
    return list(dict.fromkeys(name for tree in trees for name in read_as_codes(tree)))


def has_firth(family: Family) -> bool:
    return family.name in ("binomial", "poisson") and not family.has_edge


def is_penalised(model: Model) -> bool:
    return model.l2 > 0 or model.l1 > 0


def expand(model: Model, columns: Sequence[str], ids: Sequence[str] = ()) -> Model:
    """The model with its dots filled in, its removed terms gone, and each column found.

    It may name the `ids` too, but no dot stands for them.
    """
    _check(model)
    spellings = _Spellings([*columns, *ids])
    expanded = deepcopy(model)
    for variable in _written_variables(expanded):
        if variable.HasField("expression"):
            for node in column_nodes(variable.expression):
                node.column = spellings.of(node.column, variable.position)
        elif term_of(variable).reads:
            variable.column = spellings.of(variable.column, variable.position)
    if model.weights:
        expanded.weights = spellings.of(model.weights)
    expanded.complete[:] = [spellings.of(name) for name in model.complete]
    for tree in expanded.where, *expanded.complete_expressions:
        for node in column_nodes(tree):
            node.column = spellings.of(node.column)

    sides = [*side_variables(expanded), expanded.cluster, expanded.random]
    aside = {name for variable in sides for name in term_of(variable).sources}
    dot = [name for name in map(spellings.of, columns) if name not in aside]
    terms = _ordered_terms(expanded, dot)
    del expanded.terms[:]
    size = 0
    for variables in terms:
        size += expanded.terms.add(variables=variables).ByteSize()
        if size > 8 * LARGEST_JOB:  # a dot repeats its partner's levels for every column
            raise FedglmError("too_large", "The formula expands too far. Name fewer terms.")

    # A change, such as I(after - before), may be adjusted for where it began.
    for side, what in (expanded.outcome, "outcome"), (expanded.time, "survival time"):
        first, *others = term_of(side).sources
        for variable in [] if others else predictors(expanded).values():
            if first in term_of(variable).sources:
                raise _bad(f"The {what} {first!r} cannot also be a predictor.", variable)
    if not terms and model.HasField("time"):
        raise FedglmError("bad_formula", "A Cox model needs a term besides its strata.")
    if not terms and not model.intercept:
        raise FedglmError("bad_formula", "The model has no terms. Add one, or the intercept.")
    return expanded


class _Spellings:
    """Each column goes by the name that the formula first gives it."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._names = Names(columns)
        self._first: dict[str, str] = {}

    def of(self, name: str, position: int = 0) -> str:
        column = self._names.find(name)
        if column is None:
            hint = self._names.hint(name) or " `fedglm describe` lists the columns."
            raise FedglmError(
                "bad_formula", f"No site offers a column {name!r}.{hint}", position=position
            )
        return self._first.setdefault(column, name.strip())


def _written_variables(model: Model) -> Iterator[Variable]:
    yield model.outcome
    if model.HasField("offset"):
        yield model.offset
    if (groups := grouping(model)) is not None:
        yield groups
    yield from times(model)
    yield from model.strata
    for term in model.terms:
        yield from term.variables


def _ordered_terms(model: Model, dot: list[str]) -> list[list[Variable]]:
    """By degree and then by appearance. Within a term, variables go by first appearance."""
    first: dict[str, Variable] = {}
    terms: dict[frozenset[str], None] = {}
    work = 0
    for term in model.terms:
        choices = [
            [Variable(column=name, position=each.position) for name in dot]
            if each.transform == Variable.EVERY_COLUMN
            else [each]
            for each in term.variables
        ]
        work += math.prod(map(len, choices))
        if work > 2 * MOST_GRAM_COLUMNS:
            raise FedglmError("too_large", "The formula expands to too many terms. Name fewer.")
        for variable in itertools.chain(*choices):
            earlier = first.setdefault(label(variable), variable)
            if not term.removed and earlier is not variable and _differ(earlier, variable):
                raise _bad(f"Write {label(variable)} the same way in each place.", variable)
            if variable.position < earlier.position:
                first[label(variable)] = variable
        for variables in itertools.product(*choices):
            if term.removed:
                terms.pop(frozenset(map(label, variables)), None)
            else:
                terms.setdefault(frozenset(map(label, variables)))
    rank = {name: (each.position, index) for index, (name, each) in enumerate(first.items())}
    ordered = [sorted(term, key=rank.__getitem__) for term in sorted(terms, key=len)]
    return [[first[name] for name in term] for term in ordered]


def _differ(one: Variable, other: Variable) -> bool:
    """Other than in where they stand."""
    moved = deepcopy(other)
    moved.position = one.position
    return moved != one


def _check(model: Model) -> None:
    """The parser never builds a model that fails here, but any client can sign a job."""
    family = family_of(model)
    if not (0 <= model.l2 < math.inf and 0 <= model.l1 < math.inf):
        raise FedglmError("bad_formula", "A penalty must be zero or a positive number.")
    if model.HasField("event") and not family.binary:
        raise FedglmError("bad_formula", f"A {family.name} outcome has no event. Leave it out.")
    if model.firth and not has_firth(family):
        raise unsupported(
            "Firth's correction is for the binomial family with the logit, probit or cloglog "
            "link, and for the poisson family with the log link. Leave it out."
        )
    groups = grouping(model)
    if groups is not None and groups.transform != (
        Variable.PLAIN if groups.column else Variable.SITE
    ):
        raise FedglmError("bad_formula", "Clusters are given by a column, or by site().")
    if model.HasField("where"):
        check_shape(model.where)
    if not all(term.variables for term in model.terms):
        raise FedglmError("bad_formula", "A term has no variables.")
    for variable in *_written_variables(model), *required(model):
        if variable.transform not in TERMS or not term_of(variable).is_well_formed():
            raise _bad("This term is not well formed.", variable)
    check_model(model)
    outcome, offset = term_of(model.outcome), term_of(model.offset)
    for side in side_variables(model):
        if side.transform == Variable.SPLINE or (side.missing_level and side not in model.strata):
            raise _bad("ns() and addNA() are for predictors.", side)
    if not outcome.reads or outcome.gives == ("numbers" if family.binary else "levels"):
        raise _bad(f"A {family.name} outcome must hold {family.outcomes}.", model.outcome)
    if not offset.reads or offset.gives == "levels":
        raise _bad("An offset must be a number.", model.offset)


def _bad(message: str, variable: Variable) -> FedglmError:
    return FedglmError("bad_formula", message, position=variable.position)
