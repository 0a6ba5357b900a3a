"""The test between two nested fits, and the conditions under which it means anything."""

from fedglm.common.disclosure.flow import chooses_gaps
from fedglm.common.errors import unsupported
from fedglm.common.model.families import family_of
from fedglm.common.model.terms import row_needs
from fedglm.common.names import fold
from fedglm.display.text import joined
from fedglm.formula.side_terms import written_outcome
from fedglm.formula.variables import written
from fedglm.inference.estimates import rank
from fedglm.inference.nesting import lacking, restrictions
from fedglm.inference.wald import JointTest, joint_test, sampling, wald_test
from fedglm.protos.model_pb2 import Layout
from fedglm.protos.result_pb2 import FitResult

_ROUNDING = 1e-5  # of a deviance, under the least exact method


def compare(one: FitResult, other: FitResult) -> JointTest:
    """Whether the larger of two nested models fits better than chance would have it."""
    smaller, larger = sorted((one, other), key=lambda fit: (rank(fit), _has_random(fit)))
    _check_likelihoods(smaller, larger)
    _check_rows(smaller, larger)
    df = rank(larger) - rank(smaller)
    if outside := lacking(smaller, larger):
        raise unsupported(f"The models are not nested: the larger one lacks {joined(outside)}.")
    if _has_random(smaller) != _has_random(larger):
        return _boundary_test(smaller, larger)
    if df == 0:
        raise unsupported(
            "The models have the same number of coefficients, so neither is the larger."
        )
    if larger.layout.model.firth:  # neither fit minimises its deviance, and their penalties differ
        return _wald_test(smaller, larger, "Firth's fits")
    if smaller.layout.model.firth:
        raise unsupported(
            "Only the smaller fit has Firth's correction. Give the larger --firth too."
        )
    if _has_random(larger) and larger.HasField("dispersion"):
        return _wald_test(smaller, larger, "REML fits")  # whose criteria do not compare
    drop = smaller.deviance - larger.deviance
    if larger.layout.model.family == "negative_binomial":
        drop = smaller.aic - larger.aic + 2 * df  # each deviance is relative to its own theta
    if drop < -_ROUNDING * abs(smaller.deviance):
        raise unsupported("The models are not nested: the larger one fits worse.")
    if larger.HasField("dispersion") and not larger.dispersion > 0:
        raise unsupported(
            "The larger model fits exactly, which leaves no variance to test against."
        )
    if larger.robust:  # which distrusts the model's variance, on which a test of deviances rests
        return _wald_test(smaller, larger, "Robust fits")
    if smaller.robust:
        raise unsupported(
            "Only the smaller fit is robust. Fit the larger one with --robust too (or --cluster)."
        )
    return joint_test(
        larger, max(drop, 0.0) / (larger.dispersion or 1), df, larger.n - rank(larger), wald=False
    )


def _has_random(fit: FitResult) -> bool:
    return fit.layout.model.HasField("random")


def _boundary_test(without: FitResult, with_it: FitResult) -> JointTest:
    """Tests a random intercept. A variance of 0 is on the boundary, which halves the p-value."""
    if rank(without) != rank(with_it):
        raise unsupported(
            "Only one fit has a random intercept. Change that or the terms, not both."
        )
    if with_it.HasField("dispersion") or without.robust or without.layout.model.firth:
        raise unsupported(
            "A random intercept is tested by likelihood: not REML, robust or Firth's."
        )
    drop = max(without.aic - with_it.aic + 2, 0.0) if with_it.random_std_dev else 0.0
    test = joint_test(with_it, drop, 1, with_it.n - rank(with_it), wald=False)
    return test._replace(test="boundary", p_value=test.p_value / 2 if drop else 1.0)


def _wald_test(smaller: FitResult, larger: FitResult, kind: str) -> JointTest:
    rows = restrictions(smaller, larger)
    if rows is None:
        raise unsupported(
            f"{kind} need a Wald test, but the smaller model's terms cannot be written in "
            "those that the larger one estimates. Drop aliased terms, or merge empty levels."
        )
    _, estimates, covariance = sampling(larger)
    test = wald_test(larger, rows @ estimates, rows @ covariance @ rows.T, larger.n - rank(larger))
    if test is None:
        raise unsupported(
            f"{kind} need a Wald test, but the covariance of the added terms is singular. "
            "Centre their columns, or merge their smallest levels."
        )
    return test


def _check_likelihoods(one: FitResult, other: FitResult) -> None:
    for fit in one, other:
        if fit.layout.model.l1 or fit.layout.model.l2:
            raise unsupported(
                "The test does not hold under a penalty. Fit both models without one."
            )
        if not (fit.converged and fit.HasField("deviance")):
            raise unsupported("Both fits must have converged, and have a deviance.")
    groups = {fold(written(f.layout.model.random)) for f in (one, other) if _has_random(f)}
    if len(groups) > 1:
        raise unsupported("The fits differ in their random intercepts, so they are not nested.")
    theirs = likelihood(other.layout)
    for part, value in likelihood(one.layout).items():
        if value != theirs[part]:
            raise unsupported(
                f"The fits differ in their {part}, so their deviances do not compare."
            )


def likelihood(layout: Layout) -> dict[str, object]:
    """All that two fits must share for their deviances or their effects to compare."""
    model = layout.model
    return {
        "family": model.family,
        "link": family_of(model).link.name,
        "outcome": fold(written_outcome(model)),
        "strata": {fold(written(each)) for each in model.strata},
        "event": layout.event,
        "offset": fold(written(model.offset)),
        "weights": fold(model.weights),
    }


def _check_rows(one: FitResult, other: FitResult) -> None:
    if one.rows_digest and (one.rows_digest, one.n) == (other.rows_digest, other.n):
        return
    models = one.layout.model, other.layout.model
    mine, theirs = ({fold(c): c for c in row_needs(model)[0]} for model in models)
    differing = ",".join(sorted((mine | theirs)[key] for key in mine.keys() ^ theirs.keys()))
    remedy = (
        f"If missing values are the cause, fit both with --complete {differing}"
        if differing
        else "Fit both to the same study, while its tables are unchanged."
    )
    if any(map(chooses_gaps, models)):
        remedy = "If a term such as ifelse() chooses rows, select them in both with --where."
    if one.layout.model.where != other.layout.model.where:
        remedy = "Fit both with the same --where."
    raise unsupported(f"The fits used different rows ({one.n:,} and {other.n:,}). {remedy}")
