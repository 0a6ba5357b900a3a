"""Seeded tables with badly scaled columns, and their fits in 90-digit arithmetic."""

import decimal
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import polars as pl

ROWS = 240
KINDS = ["units", "shift", "cubic", "alias", "huge", "code", "separated"]
exact = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


@dataclass
class Awkward:
    columns: dict
    y: np.ndarray
    family: str
    intercept: bool = True
    aliased: list = field(default_factory=list)
    separated_by: str = ""
    extreme: float = 0.0  # the greatest value, as a multiple of its column's usual spread

    @property
    def formula(self):
        return ("y ~ " if self.intercept else "y ~ 0 + ") + " + ".join(self.columns)

    @property
    def table(self):
        return pl.DataFrame({"id": [f"p{row}" for row in range(ROWS)], "y": self.y, **self.columns})

    @property
    def design(self):
        kept = [values for name, values in self.columns.items() if name not in self.aliased]
        return np.column_stack([np.ones(ROWS)] * self.intercept + kept)


def awkward(kind, seed, family="binomial"):
    random = np.random.default_rng([KINDS.index(kind), seed])
    a, b, c = random.normal(size=(3, ROWS))
    eta = 0.8 * a - 0.5 * b + 0.3 * c
    if family == "binomial":
        y = (random.random(ROWS) < 1 / (1 + np.exp(-eta))) * 1.0
    elif family == "poisson":
        y = random.poisson(np.exp(eta / 2)) * 1.0
    else:
        y = eta + random.normal(size=ROWS)
        y = (
            y * 10.0 ** random.choice([-16, 0, 12])
            if seed % 3
            else y + 10.0 ** random.choice([6, 10])
        )
    case = Awkward({"a": a, "b": b, "c": c}, y, family)
    rows = random.choice(ROWS, random.choice([1, 1, 2, 6]), replace=False)
    if kind == "units":
        for values in case.columns.values():
            values *= 10 ** random.uniform(-14, 14)
    elif kind == "shift":
        case.intercept = bool(seed % 2)
        shift = 10 ** random.uniform(3, 8)
        a += shift
        case.extreme = 0.0 if case.intercept else shift
        c[:] = c + 10 ** random.uniform(0, 8) if case.intercept else 1.0
    elif kind == "cubic":
        year = np.round(random.choice([1950, 2015]) + random.uniform(2, 8) * a)
        case.columns = {"a": year, "a2": year**2, "a3": year**3, "b": b, "c": c}
    elif kind == "alias":
        a[:] = (a + 10 ** random.uniform(0, 4)) * 10 ** random.uniform(-3, 3)
        case.columns = {"a": a, "b": b, "sum": 0.3 * a - 7 * b + 2, "c": c}
        case.aliased = ["sum"]
    elif kind == "huge":
        case.extreme = random.choice(
            [9_999_999, 1e9, 1e12, 1e15, 1e20, 10 ** random.uniform(3, 12)]
        )
        a[rows] = case.extreme * random.choice([-1, 1])
    elif kind == "code":
        case.extreme = random.choice([99_999, 9_999_999, 999_999_999, 10 ** random.uniform(3, 10)])
        a[rows] = b[rows] = case.extreme
    elif kind == "separated":
        # Nobody who has had any of the dose has an event.
        dose = np.where(np.arange(ROWS) % 4, 0, random.uniform(1, 3, ROWS))
        y[dose > 0] = 0
        case.columns["dose"] = (dose + random.choice([0, 5])) * 10 ** random.uniform(-6, 6)
        case.separated_by = "dose" if family != "gaussian" else ""
        if seed % 2:
            case.extreme = a[rows[0]] = 9_999_999
    return case


def precise_fit(case, start, l2=0.0):
    """Estimates, standard errors and the deviance, by Newton's method.

    The loss is convex, so a point from which a step goes nowhere is the minimum, whatever `start`.
    """
    with decimal.localcontext(prec=90, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
        x, y, beta = exact(case.design), exact(case.y), exact(start)
        ridge = exact(np.append(l2 * (not case.intercept), np.full(len(beta) - 1, l2)))
        for _ in range(4):
            mean, variance = _moments(case.family, x @ beta)
            inverse = _inverse((x.T * variance) @ x + np.diag(ridge))
            step = inverse @ (x.T @ (y - mean) - ridge * beta)
            beta = beta + step
        errors = np.sqrt(np.diag(inverse).astype(float))
        deviance = _deviance(case.family, y, mean)
        if case.family == "gaussian":
            errors *= np.sqrt(deviance / (ROWS - len(beta)))
        assert np.all(np.abs(step.astype(float)) <= 1e-9 * errors), "the start is far off"
        return beta.astype(float), errors, deviance


def _moments(family, eta):
    if family == "gaussian":
        return eta, exact(np.ones(len(eta)))
    odds = np.array([min(max(each, Decimal(-900)), Decimal(900)).exp() for each in eta])
    return (odds, odds) if family == "poisson" else (odds / (1 + odds), odds / (1 + odds) ** 2)


def _deviance(family, y, mean):
    if family == "gaussian":
        return float((y - mean) @ (y - mean))
    if family == "binomial":
        return -2 * np.log(np.where(y == 1, mean, 1 - mean).astype(float)).sum()
    ratios = np.where(y > 0, y / mean, 1).astype(float)
    return 2 * (y.astype(float) @ np.log(ratios) - float((y - mean).sum()))


def _inverse(matrix):
    """By Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix."""
    size = len(matrix)
    both = np.hstack([matrix, exact(np.eye(size))])
    for row in range(size):
        pivot = both[row] / both[row, row]
        both -= np.outer(both[:, row], pivot)
        both[row] = pivot
    return both[:, size:]
