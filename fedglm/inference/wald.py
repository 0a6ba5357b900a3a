"""Joint Wald tests, from a fit's estimates and their covariance."""

from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.model.coding import coded_terms, term_columns, term_name
from fedglm.display.text import figure, p_value
from fedglm.inference.estimates import has_covariance
from fedglm.protos.result_pb2 import FitResult

_LEAST_EIGENVALUE = 1e-12  # of a correlation matrix. Below it, rounding decides the statistic
_NAMES = {
    "chi2": "Likelihood-ratio test: chi-squared",
    "boundary": "Likelihood-ratio test of the random intercept, p halved: chi-squared",
    "F": "F test: F",
    "score": "Score test: chi-squared",
    "wald": "Wald test: chi-squared",
    "wald_F": "Wald test: F",
}


class JointTest(NamedTuple):
    test: str  # "chi2", "wald" or "boundary"; "F" or "wald_F" if the dispersion is estimated
    statistic: float
    p_value: float
    df: int
    df_resid: int

    def __str__(self) -> str:
        df = f"{self.df} and {self.df_resid}" if self.test.endswith("F") else self.df
        return f"{_NAMES[self.test]} {figure(self.statistic)} on {df} df, p {p_value(self.p_value)}"


class Sampling(NamedTuple):
    """The coefficients that have an estimate. `places` gives each term's index in the arrays."""

    places: dict[str, int]
    estimates: Floats
    covariance: Floats  # NaN under a penalty


def sampling(fit: FitResult) -> Sampling:
    known = [each for each in fit.coefficients if each.HasField("estimate")]
    shape = len(known), len(known)
    return Sampling(
        {each.term: place for place, each in enumerate(known)},
        np.array([each.estimate for each in known]),
        np.reshape(fit.covariance, shape)
        if has_covariance(fit)
        else np.broadcast_to(np.nan, shape),
    )


def joint_test(fit: FitResult, chi_squared: float, df: int, df_resid: int, wald: bool) -> JointTest:
    """Refers the statistic to F if the fit estimated a dispersion."""
    from scipy.special import chdtrc, fdtrc

    if not fit.HasField("dispersion"):
        tail = float(chdtrc(df, chi_squared))
        return JointTest("wald" if wald else "chi2", chi_squared, tail, df, df_resid)
    tail = float(fdtrc(df, df_resid, chi_squared / df))
    return JointTest("wald_F" if wald else "F", chi_squared / df, tail, df, df_resid)


def wald_test(
    fit: FitResult, values: Floats, covariance: Floats, df_resid: int
) -> JointTest | None:
    """Tests that all of `values` are zero. None if their covariance is unknown or singular."""
    if not (len(values) and np.isfinite(covariance).all() and np.diag(covariance).min() > 0):
        return None
    errors = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / errors / errors[:, None])
    if variances[0] < _LEAST_EIGENVALUE:
        return None
    chi_squared = float(np.sum((values / errors @ axes) ** 2 / variances))
    return joint_test(fit, chi_squared, len(values), df_resid, wald=True)


def term_tests(fit: FitResult) -> dict[str, JointTest | None]:
    """For each term of the formula, the test that all its coefficients are zero."""
    places, estimates, covariance = sampling(fit)
    tests = {}
    for term in coded_terms(fit.layout):
        own = [places[column] for column in term_columns(term) if column in places]
        block = covariance[np.ix_(own, own)]
        tests[term_name(term)] = wald_test(fit, estimates[own], block, fit.n - len(places))
    return tests


def proportionality_tests(fit: FitResult) -> dict[str, JointTest]:
    """A Cox model's score tests of proportional hazards: each term's, and last "GLOBAL"."""
    return {
        each.term: joint_test(fit, each.statistic, each.df, 0, wald=False)._replace(test="score")
        for each in fit.proportional_hazards
    }
