"""Linear combinations of coefficients, and the differences between people that they measure."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.model.coding import coded_terms
from fedglm.common.model.terms import label, predictors
from fedglm.common.model.transforms import term_of
from fedglm.common.names import Names, level_text, listed
from fedglm.inference import made_up
from fedglm.inference.derived import key, with_inputs
from fedglm.inference.estimates import Contrast, freedom, ratio, ratio_name, wald_estimate
from fedglm.inference.made_up import Value
from fedglm.inference.wald import sampling
from fedglm.protos.model_pb2 import Layout, Variable
from fedglm.protos.result_pb2 import FitResult

if TYPE_CHECKING:
    import pandas as pd

CURVE_POINTS = 101
_CANCELLATION = 1e-12  # a variance this small beside its summands has under four true digits

Profile = Mapping[str, Value]


class Curve(NamedTuple):
    """The effect of each of a column's `values` against `versus`, with other columns `at`."""

    column: str
    versus: float
    at: Profile
    values: list[float]
    effects: list[Contrast]

    def sampled(self, count: int) -> list[Contrast]:
        """The effects at `count` evenly spaced values, for a short table."""
        wanted = np.linspace(self.values[0], self.values[-1], count)
        nearest = [np.abs(np.subtract(self.values, float(level_text(v)))).argmin() for v in wanted]
        return [self.effects[index] for index in nearest]

    def to_dict(self) -> dict[str, Any]:
        points = [
            {"value": value} | {name: getattr(effect, name) for name in Contrast._fields[1:]}
            for value, effect in zip(self.values, self.effects, strict=True)
        ]
        return {"column": self.column, "versus": self.versus, "at": {**self.at}, "points": points}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.to_dict()["points"], dtype=float).set_index("value")


def combination(fit: FitResult, weights: Mapping[str, float]) -> Contrast:
    names = Names(each.term for each in fit.coefficients)
    found = _spelt(weights, names, "coefficient")
    if not (found and all(map(math.isfinite, found.values()))):
        raise bad_settings("Give one coefficient or more, each with a finite weight.")
    name = " + ".join(f"{weight:g} * {term}" for term, weight in found.items())
    return _combine(fit, [name], {term: np.array([found[term]]) for term in found})[0]


def contrast(fit: FitResult, values: Profile, versus: Profile, at: Profile) -> Contrast:
    fit = with_inputs(fit, {key(name) for name in (*values, *at)})
    values, versus, at = (_columns(fit.layout, profile) for profile in (values, versus, at))
    if not values or values.keys() != versus.keys():
        raise bad_settings("Both sides of a contrast must give values to the same columns.")
    name = ", ".join(
        f"{each} {level_text(values[each])} vs {level_text(versus[each])}" for each in values
    )
    people = {column: [values[column], versus[column]] for column in values}
    return _combine(fit, [name + held(at)], _differences(fit.layout, people, at))[0]


def curve(
    fit: FitResult,
    column: str,
    between: tuple[float, float] | None,
    versus: float | None,
    at: Profile,
) -> Curve:
    fit = with_inputs(fit, {key(name) for name in (column, *at)})
    (column,), at = _columns(fit.layout, {column: 0}), _columns(fit.layout, at)
    variables = made_up.by_input(coded_terms(fit.layout))[column]
    if any(made_up.accepted_levels(fit.layout, variable) for variable in variables):
        raise bad_settings(f"{column!r} is a factor, so it has no curve. Use a contrast.")
    variables = [variable for variable in variables if variable.column]  # in the column's units
    cuts = sorted({edge for variable in variables for edge in variable.cuts})
    ends = [end for variable in variables for end in variable.boundary]
    ends += _around(cuts) if cuts else []
    if between is None and not ends:
        raise bad_settings(f"Give the range of {column!r} that the curve should cover.")
    low, high = (min(ends), max(ends)) if between is None else between
    if not (low < high and math.isfinite(high - low)):
        raise bad_settings("A curve's range must go from a lower number to a higher one.")
    if versus is None:
        versus = _in_reference_band(fit.layout, variables, low)
    # A point on each side of a cut keeps its step upright.
    steps = [versus]
    for variable in variables:
        beyond = math.inf if variable.right else -math.inf
        steps += [*variable.cuts, *np.nextafter(variable.cuts, beyond).tolist()]
    grid = (float(level_text(value)) for value in np.linspace(low, high, CURVE_POINTS).tolist())
    values = sorted({*grid, *(step for step in steps if low <= step <= high)})
    weights = _differences(fit.layout, {column: [*values, versus]}, at)
    names = [f"{column} {level_text(value)} vs {level_text(versus)}{held(at)}" for value in values]
    return Curve(column, versus, at, values, _combine(fit, names, weights))


def default_curves(fit: FitResult) -> list[Curve]:
    """The curves that need no options: the model gives the range, and nothing interacts."""
    curves = []
    variables = predictors(fit.layout.model).values()
    for column in dict.fromkeys(term_of(v).subject for v in variables if v.cuts or v.boundary):
        with suppress(FedglmError):  # asked for by name, the curve says what it needs
            curves.append(curve(fit, column, None, None, {}))
    return curves


def held(at: Profile) -> str:
    return "".join(f", at {column} {level_text(value)}" for column, value in at.items())


def _around(cuts: list[float]) -> tuple[float, float]:
    """The open bands at each end are drawn as wide as the average closed one."""
    width = (cuts[-1] - cuts[0]) / (len(cuts) - 1) if len(cuts) > 1 else abs(cuts[0]) / 4 or 1
    return max(cuts[0] - width, cuts[0] / 2 if cuts[0] > 0 else -math.inf), cuts[-1] + width


def _in_reference_band(layout: Layout, variables: list[Variable], low: float) -> float:
    """The edge that a cut's reference band includes, or else the low end of the range."""
    for variable in variables:
        if variable.cuts:
            first, last = _around([*variable.cuts])
            edges = [low if low < variable.cuts[0] else first, *variable.cuts]
            edges = [*variable.cuts, last] if variable.right else edges
            band = term_of(variable).own_levels().index(layout.levels[label(variable)].names[0])
            return [*edges, low][band]
    return low


def _differences(
    layout: Layout, varied: Mapping[str, Sequence[Value]], at: Profile
) -> dict[str, Floats]:
    """By design column, each person's value minus the last person's. Constant ones are dropped."""
    if both := varied.keys() & at.keys():
        raise bad_settings(f"{listed(sorted(both))} cannot both vary and be held at one value.")
    terms = [t for t in coded_terms(layout) if varied.keys() & made_up.term_inputs(t)]
    if open_columns := [c for c in made_up.by_input(terms) if c not in varied and c not in at]:
        raise bad_settings(
            f"The effect of {listed(varied)} depends on {listed(open_columns)} in this model. "
            "Say at which value to hold each."
        )
    count = len(next(iter(varied.values())))
    people = {**varied, **{column: [value] * count for column, value in at.items()}}
    columns = made_up.design_columns(layout, terms, people, count)
    return {name: x[:-1] - x[-1] for name, x in columns.items() if np.ptp(x)}


def _combine(fit: FitResult, names: list[str], weights: Mapping[str, Floats]) -> list[Contrast]:
    """One contrast for each name. `weights` has each coefficient's weight in each of them."""
    places, estimates, covariance = sampling(fit)
    if unknown := [term for term in weights if term not in places]:
        raise bad_settings(f"This needs {listed(unknown)}, which the fit could not estimate.")
    used = [places[term] for term in weights]
    rows = np.reshape([*weights.values()], (len(used), len(names))).T
    covariance = covariance[np.ix_(used, used)]
    variances = np.sum(rows @ covariance * rows, axis=1)
    if np.any(variances < _CANCELLATION * np.sum(abs(rows) @ abs(covariance) * abs(rows), axis=1)):
        raise bad_settings(
            "Rounding would decide the standard error. Centre the columns and refit."
        )
    contrasts, df, has_ratio = [], freedom(fit), bool(ratio_name(fit))
    for name, estimate, variance in zip(names, rows @ estimates[used], variances, strict=True):
        row = wald_estimate(name, float(estimate), float(variance), df)
        if variance == 0:  # a person against themselves
            row = row._replace(std_error=0.0, ci_low=row.estimate, ci_high=row.estimate)
        ratios = (ratio(v) if has_ratio else None for v in (row.estimate, row.ci_low, row.ci_high))
        contrasts.append(Contrast._make([name, *row[2:], *ratios]))
    return contrasts


def _columns(layout: Layout, profile: Profile) -> dict[str, Value]:
    inputs = made_up.by_input(coded_terms(layout))
    spaced = {key(name): name for name in inputs}
    names = Names(inputs)
    given = {n if names.find(n) else spaced.get(key(n), n): v for n, v in profile.items()}
    return _spelt(given, names, "predictor")


def _spelt(given: Mapping[str, Any], names: Names, kind: str) -> dict[str, Any]:
    """`given`, with its keys as the model spells them."""
    found = {}
    for written, value in given.items():
        name = names.find(written)
        if name is None:
            raise bad_settings(f"The model has no {kind} {written!r}.{names.hint(written)}")
        if name in found:
            raise bad_settings(f"{name!r} is given twice.")
        found[name] = value
    return found
