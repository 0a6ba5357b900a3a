"""Whether one model is nested in another, and the restrictions on coefficients that make it so.

Dropping a term sets its coefficients to zero, but merging levels or bands makes some equal, and
using a factor as a number puts them on a line. All are found in one way: both models' columns are
built for made-up people, and the smaller one's are regressed on the larger one's.
"""

import itertools
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.r_text import to_r
from fedglm.common.expressions.tree import E, moment, nodes_of
from fedglm.common.model.coding import coded_terms
from fedglm.common.model.terms import predictors
from fedglm.common.model.transforms import MISSING_LEVEL, term_of
from fedglm.common.names import as_number, fold
from fedglm.formula.variables import written
from fedglm.inference import made_up
from fedglm.inference.derived import bent_parts, constants_of, key, with_inputs
from fedglm.inference.made_up import Value
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Layout, Variable
from fedglm.protos.result_pb2 import FitResult

_LEAST_PEOPLE = 200
_ROUNDING = 1e-9  # of a regression on columns of length 1

Choice = str | tuple[float, float]  # a level, or a range of numbers


def lacking(smaller: FitResult, larger: FitResult) -> list[str]:
    """The smaller model's columns that no combination of the larger one's can give."""
    names, others = _estimated(smaller), [each.term for each in larger.coefficients]
    if _mean_the_same(smaller, larger) and {*names} <= {*others}:
        return []
    weights = _regress(smaller, larger, others)
    return [name for name, own in zip(names, weights.T, strict=True) if np.isnan(own).any()]


def restrictions(smaller: FitResult, larger: FitResult) -> Floats | None:
    """Rows R with R @ coefficients = 0 in the smaller model. None if there are no such rows."""
    names, others = {*_estimated(smaller)}, _estimated(larger)
    if _mean_the_same(smaller, larger) and names <= {*others}:
        return np.eye(len(others))[[name not in names for name in others]]
    weights = _regress(smaller, larger, others, uniquely=True)
    if np.isnan(weights).any():
        return None
    # Measured in standard errors, no coefficient's unit can swamp another's.
    errors = np.sqrt(larger.covariance[:: len(others) + 1])
    axes = np.linalg.qr(weights / errors[:, None], "complete").Q
    return np.asarray(axes[:, len(names) :].T / errors)


def _estimated(fit: FitResult) -> list[str]:
    return [each.term for each in fit.coefficients if each.HasField("estimate")]


def _mean_the_same(one: FitResult, other: FitResult) -> bool:
    """Whether columns of the same name are the same. Other cuts or merges could change one."""
    ours, theirs = predictors(one.layout.model), predictors(other.layout.model)
    return all(written(ours[name]) == written(theirs[name]) for name in ours.keys() & theirs)


def _regress(
    smaller: FitResult, larger: FitResult, others: list[str], uniquely: bool = False
) -> Floats:
    """The weights of `others` in each column of the smaller model, or NaN where none give it."""
    kept = [each.term in others for each in larger.coefficients]
    smaller, larger = _with_shared_inputs(smaller, larger)
    others = [each.term for each in itertools.compress(larger.coefficients, kept)]
    people, count = _people([smaller.layout, larger.layout])

    def unit_columns(layout: Layout, names: list[str]) -> tuple[Floats, Floats]:
        terms = coded_terms(layout)
        spelt = {column: people[fold(column)] for column in made_up.by_input(terms)}
        columns = made_up.design_columns(layout, terms, spelt, count)
        matrix = np.column_stack([columns[name] for name in names])
        if layout.model.HasField("time"):  # a baseline hazard absorbs any constant
            matrix = matrix - matrix[0]
        lengths = np.where(matrix.any(axis=0), np.linalg.norm(matrix, axis=0), 1)
        return matrix / lengths, lengths

    inner, _ = unit_columns(smaller.layout, _estimated(smaller))
    outer, lengths = unit_columns(larger.layout, others)
    weights, _, independent, _ = np.linalg.lstsq(outer, inner)
    missed = np.abs(outer @ weights - inner).max(axis=0) > _ROUNDING
    # Columns that the real rows tell apart must differ among the made-up people too.
    missed |= np.abs(np.diag(np.linalg.qr(inner, "r"))) < 1e-13
    missed |= uniquely and independent < len(others)
    weights[np.abs(weights) < _ROUNDING], weights[:, missed] = 0, np.nan
    return np.asarray(weights / lengths[:, None])


def _with_shared_inputs(one: FitResult, other: FitResult) -> tuple[FitResult, FitResult]:
    """Both fits, with each expression that they share, and any `bent_parts`, made into a column.

    Computed from random columns, it might never reach the values at which the models differ.
    """
    ours, theirs = ([*predictors(fit.layout.model).values()] for fit in (one, other))
    mine, yours = ({key(term_of(each).subject) for each in own} for own in (ours, theirs))
    keys = (mine & yours) | {key(to_r(tree)) for v in ours + theirs for tree in bent_parts(v)}
    return with_inputs(one, keys), with_inputs(other, keys)


def _people(layouts: list[Layout]) -> tuple[dict[str, list[Value]], int]:
    """Made-up columns, and their number of rows.

    Each combination of a term's levels and bands occurs twice or more. Other values are random.
    """
    choices = _choices(layouts)
    cells: list[dict[str, Choice]] = [{}]
    for term in itertools.chain(*map(coded_terms, layouts)):
        columns = [fold(column) for column in made_up.term_inputs(term)]
        combinations = itertools.product(*(choices[column] for column in columns))
        cells += [dict(zip(columns, each, strict=True)) for each in combinations]
    cells *= max(2, _LEAST_PEOPLE // len(cells))
    random = np.random.default_rng(0)
    people: dict[str, list[Value]] = {}
    for column, options in choices.items():
        draws = zip(cells, random.integers(len(options), size=len(cells)), strict=True)
        chosen = (cell.get(column, options[draw]) for cell, draw in draws)
        people[column] = [c if isinstance(c, str) else random.uniform(*c) for c in chosen]
    return people, len(cells)


def _choices(layouts: list[Layout]) -> dict[str, list[Choice]]:
    """For each column, the levels that all its factors accept, or else the bands of all cuts."""
    levels: dict[str, set[str]] = {}
    cuts: dict[str, set[float]] = defaultdict(set)  # of the columns that are read as numbers
    exact: dict[str, set[str]] = defaultdict(set)  # values that some expression singles out
    readers = defaultdict(list)
    for layout in layouts:
        for column, variables in made_up.by_input(coded_terms(layout)).items():
            name = fold(column)
            for variable in variables:
                readers[name].append(variable)
                if accepted := made_up.accepted_levels(layout, variable):
                    levels[name] = levels.get(name, {*accepted}) & {*accepted}
                    continue
                constants = constants_of(variable)[column]
                cuts[name].update(each.number for each in constants)
                if variable.right or not variable.column:
                    exact[name].update(value for each in constants for value in _near(each))
    choices: dict[str, list[Choice]] = {column: [*sorted(levels[column])] for column in levels}
    for column, found in cuts.items():
        edges = sorted(found) or [1.0]
        edges = [edges[0] - (abs(edges[0]) / 2 or 1), *edges, edges[-1] + (abs(edges[-1]) or 1)]
        numeric = [v for v in sorted(levels.get(column, ())) if as_number(v) is not None]
        if None in map(as_number, exact[column]):
            choices.setdefault(column, [*sorted(exact[column])])
        elif numeric or column not in levels:
            ranges: list[Choice] = [*itertools.pairwise(edges), *sorted(exact[column])]
            choices[column] = [*numeric] or ranges
        if all(_tests_for_missing(variable, column) for variable in readers[column]):
            choices[column].append(MISSING_LEVEL)
    return choices


def _near(constant: Expression) -> list[str]:
    """The constant, and for a date or a text other values too."""
    if constant.WhichOneof("node") not in ("text", "date"):
        return [repr(constant.number)]
    with suppress(FedglmError):
        day = moment(constant.text or constant.date)
        return [str(day + timedelta(days)) for days in (-1, 0, 1)]
    return [constant.text, f"{constant.text}+"]


def _tests_for_missing(variable: Variable, column: str) -> bool:
    tests = (node for node in nodes_of(variable.expression) if node.operator == E.IS_NULL)
    return variable.missing_level or any(fold(t.operands[0].column) == column for t in tests)
