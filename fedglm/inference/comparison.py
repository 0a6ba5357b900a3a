"""The test between two nested fits, and the conditions under which it means anything."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fedglm.common.errors import FedglmError
from fedglm.common.model.terms import label, used_columns
from fedglm.common.names import fold
from fedglm.display.text import joined
from fedglm.formula.variables import written
from fedglm.inference.estimates import rank
from fedglm.inference.restrictions import restrictions
from fedglm.inference.wald import JointTest, joint_test, sampling, wald_test
from fedglm.protos.model_pb2 import Layout, Variable
from fedglm.protos.result_pb2 import FitResult

_ROUNDING = 1e-5  # of a deviance, under the least exact method


def compare(one: FitResult, other: FitResult) -> JointTest:
    """Whether the larger of two nested models fits better than chance would have it."""
    smaller, larger = sorted((one, other), key=rank)
    _check_likelihoods(smaller, larger)
    _check_rows(smaller, larger)
    df = rank(larger) - rank(smaller)
    if outside := _outside(smaller.layout, larger.layout):
        raise _refusal(f"The models are not nested: the larger one lacks {joined(outside)}.")
    if df == 0:
        raise _refusal("The models have the same number of coefficients, so neither is the larger.")
    if larger.deviance > smaller.deviance * (1 + _ROUNDING):
        raise _refusal("The models are not nested: the larger one fits worse.")
    if larger.HasField("dispersion") and not larger.dispersion > 0:
        raise _refusal("The larger model fits exactly, which leaves no variance to test against.")
    if smaller.robust or larger.robust:
        return _robust_test(smaller, larger)
    drop = max(smaller.deviance - larger.deviance, 0.0)
    return joint_test(
        larger, drop / (larger.dispersion or 1), df, larger.n - rank(larger), wald=False
    )


def _robust_test(smaller: FitResult, larger: FitResult) -> JointTest:
    """Robust errors distrust the model's variance, on which a test of deviances rests."""
    if not larger.robust:
        raise _refusal("Only the smaller fit is robust. Fit the larger one with --robust too.")
    rows = restrictions(smaller, larger)
    if rows is None:
        raise _refusal(
            "Robust fits need a Wald test, but the smaller model's terms cannot be written in "
            "those that the larger one estimates. Drop aliased terms, or merge empty levels."
        )
    _, estimates, covariance = sampling(larger)
    test = wald_test(larger, rows @ estimates, rows @ covariance @ rows.T, larger.n - rank(larger))
    if test is None:
        raise _refusal(
            "Robust fits need a Wald test, but the covariance of the added terms is singular. "
            "Centre their columns, or merge their smallest levels."
        )
    return test


def _check_likelihoods(one: FitResult, other: FitResult) -> None:
    for fit in one, other:
        if fit.layout.model.l1 or fit.layout.model.l2:
            raise _refusal("The test does not hold under a penalty. Fit both models without one.")
        if not (fit.converged and fit.HasField("deviance")):
            raise _refusal("Both fits must have converged, and have a deviance.")
    theirs = likelihood(other.layout)
    for part, value in likelihood(one.layout).items():
        if value != theirs[part]:
            raise _refusal(f"The fits differ in their {part}, so their deviances do not compare.")


def likelihood(layout: Layout) -> dict[str, object]:
    """All that two fits must share for their deviances or their effects to compare."""
    model = layout.model
    return {
        "family": model.family,
        "outcome": fold(written(model.outcome)),
        "event": layout.event,
        "offset": fold(written(model.offset)),
        "weights": fold(model.weights),
    }


def _check_rows(one: FitResult, other: FitResult) -> None:
    if one.rows_digest and (one.rows_digest, one.n) == (other.rows_digest, other.n):
        return
    mine, theirs = ({fold(c): c for c in used_columns(fit.layout.model)} for fit in (one, other))
    differing = ",".join(sorted((mine | theirs)[key] for key in mine.keys() ^ theirs.keys()))
    remedy = (
        f"If missing values are the cause, fit both with --complete {differing}"
        if differing
        else "Fit both to the same study, while its tables are unchanged."
    )
    raise _refusal(f"The fits used different rows ({one.n:,} and {other.n:,}). {remedy}")


def _outside(smaller: Layout, larger: Layout) -> list[str]:
    """The terms of `smaller` that `larger` cannot reproduce."""
    candidates = [parts for _, parts in _terms(larger)]
    holding = defaultdict(list)
    for parts in candidates:
        for part in parts:
            holding[part.column].append(parts)
    return [
        name
        for name, small in _terms(smaller)
        if not any(
            _spans(big, small) for big in (holding[small[0].column] if small else candidates)
        )
    ]


class _Part(NamedTuple):
    variable: Variable
    column: str  # each fit spells it as its own formula did
    levels: frozenset[str]  # none for a number


def _terms(layout: Layout) -> Iterator[tuple[str, list[_Part]]]:
    if layout.model.intercept:
        yield "the intercept", []
    levels = {name: frozenset(each.names) for name, each in layout.levels.items()}
    for term in layout.model.terms:
        parts = [
            _Part(v, fold(v.column), levels.get(label(v), frozenset())) for v in term.variables
        ]
        yield ":".join(map(label, term.variables)), parts


def _spans(big: list[_Part], small: list[_Part]) -> bool:
    """Whether one term's columns give another's. A spare factor's levels add up to a constant."""
    covered = all(any(_determines(source, part) for source in big) for part in small)
    numbers = (source for source in big if not source.levels)
    return covered and all(any(_determines(source, part) for part in small) for source in numbers)


def _determines(source: _Part, part: _Part) -> bool:
    big, small = source.variable, part.variable
    if source.column != part.column:
        return False
    if big.transform == Variable.CUT:
        return small.transform == Variable.CUT and set(small.cuts) <= set(big.cuts)
    if not source.levels:
        return not part.levels and (big.transform, big.power) == (small.transform, small.power)
    # A factor gives any function of its column that is constant within each merged level. That
    # level's name may be a new one, or a value that the others are merged into.
    groups = [{*merge.values, merge.level} for merge in small.merges]
    known = part.levels.union(*groups)
    merged = ({*merge.values, *({merge.level} & known)} for merge in big.merges)
    return all(len(values) == 1 or any(values <= group for group in groups) for values in merged)


def _refusal(message: str) -> FedglmError:
    return FedglmError("unsupported", message)
