"""The restrictions on a model's coefficients that turn it into a model nested within it.

Dropping a term sets its coefficients to zero, but merging levels or bands makes some equal, and
using a factor as a number puts them on a line. All are found in one way: both models' columns are
built for made-up people, and the smaller one's are regressed on the larger one's.
"""

import itertools
from collections import defaultdict

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.model.coding import coded_terms
from fedglm.common.model.terms import predictors
from fedglm.common.names import fold
from fedglm.formula.variables import written
from fedglm.inference import profiles
from fedglm.inference.profiles import Value
from fedglm.inference.wald import sampling
from fedglm.protos.model_pb2 import Layout
from fedglm.protos.result_pb2 import FitResult

_LEAST_PEOPLE = 200
_ROUNDING = 1e-9  # of a regression on columns of length 1

Choice = str | tuple[float, float]  # a level, or a range of numbers


def restrictions(smaller: FitResult, larger: FitResult) -> Floats | None:
    """Rows R with R @ coefficients = 0 in the smaller model. None if there are no such rows."""
    small, large = sampling(smaller).places, sampling(larger)
    ours, theirs = predictors(smaller.layout.model), predictors(larger.layout.model)
    alike = all(written(ours[name]) == written(theirs[name]) for name in ours.keys() & theirs)
    if alike and small.keys() <= large.places.keys():
        return np.eye(len(large.places))[[name not in small for name in large.places]]
    people, count = _people([smaller.layout, larger.layout])
    inner, outer = (_columns(fit, people, count) for fit in (smaller, larger))
    lengths = np.linalg.norm(outer, axis=0)
    if not (lengths.all() and inner.any(axis=0).all()):
        return None
    inner, outer = inner / np.linalg.norm(inner, axis=0), outer / lengths
    weights, _, independent, _ = np.linalg.lstsq(outer, inner)
    if independent < len(lengths) or np.abs(outer @ weights - inner).max() > _ROUNDING:
        return None
    # Measured in standard errors, no coefficient's unit can swamp another's.
    errors = np.sqrt(np.diag(large.covariance))
    allowed = np.where(np.abs(weights) > _ROUNDING, weights, 0) / (lengths * errors)[:, None]
    return np.asarray(np.linalg.qr(allowed, "complete").Q[:, len(small) :].T / errors)


def _columns(fit: FitResult, people: dict[str, list[Value]], count: int) -> Floats:
    terms = coded_terms(fit.layout)
    spelt = {column: people[fold(column)] for column in profiles.by_input(terms)}
    columns = profiles.design_columns(fit.layout, terms, spelt, count)
    return np.column_stack([columns[name] for name in sampling(fit).places])


def _people(layouts: list[Layout]) -> tuple[dict[str, list[Value]], int]:
    """Every term's every combination of levels and bands, twice or more. The rest is random."""
    choices = _choices(layouts)
    cells: list[dict[str, Choice]] = [{}]
    for term in itertools.chain(*map(coded_terms, layouts)):
        columns = [fold(column) for column in profiles.term_inputs(term)]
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
    cuts: dict[str, set[float]] = defaultdict(set)
    for layout in layouts:
        for column, variables in profiles.by_input(coded_terms(layout)).items():
            for variable in variables:
                cuts[fold(column)].update(variable.cuts)
                if accepted := profiles.accepted_levels(layout, variable):
                    levels[fold(column)] = levels.get(fold(column), {*accepted}) & {*accepted}
    choices: dict[str, list[Choice]] = {}
    for column, found in cuts.items():
        edges = sorted(found) or [1.0]
        edges = [edges[0] - (abs(edges[0]) / 2 or 1), *edges, edges[-1] + (abs(edges[-1]) or 1)]
        choices[column] = [*(sorted(levels.get(column, ())) or itertools.pairwise(edges))]
    return choices
