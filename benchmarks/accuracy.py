"""A time counts only if its answer is the pooled fit."""

import numpy as np

from benchmarks.data import Reference
from benchmarks.errors import Unmeasured
from benchmarks.measure import Trial

# For the estimates; standard errors and the deviance are allowed ten times as much. A peer is held
# to the tolerance of the method that it is compared with.
TOLERANCES = {"newton": 1e-6, "gram": 1e-6, "admm": 1e-5, "peer": 1e-5, "sealed": 1e-4}
TOLERANCES["cox"] = 1e-5  # its reference is lifelines, which stops sooner


def checked(trial: Trial, reference: Reference, method: str) -> Trial:
    """Fills in the trial's error: relative to each estimate, or to its standard error if larger."""
    result, tolerance = in_order(trial.result, reference), TOLERANCES[method]
    scale = np.maximum(np.abs(reference.estimates), reference.std_errors)
    trial.error = _error("estimates", result, reference.estimates, scale, tolerance)
    if not reference.l2:
        for name in "std_errors", "deviance":
            wanted = getattr(reference, name)
            _error(name, result, wanted, wanted, 10 * tolerance)
    return trial


def in_order(result: dict, reference: Reference) -> dict:
    """fedglm names its terms. A peer's script lists them in the reference's order already."""
    if "terms" not in result:
        return result
    terms = {term["term"]: term for term in result["terms"]}
    if terms.keys() != set(reference.terms):
        raise Unmeasured("wrong answer: the terms are not those of the pooled fit")
    return result | {
        "estimates": [terms[name]["estimate"] for name in reference.terms],
        "std_errors": [terms[name]["std_error"] for name in reference.terms],
    }


def _error(name: str, result: dict, wanted: object, scale: object, tolerance: float) -> float:
    error = float(np.max(np.abs(np.array(result[name], float) - wanted) / scale))
    if not error <= tolerance:  # a missing figure is NaN
        raise Unmeasured(f"wrong answer: {name} off by {error:.1e}, where {tolerance:.0e} passes")
    return error
