"""Risks, or other means, standardised over a cohort."""

import math
from os import PathLike
from typing import Any

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.concerns import as_notes
from fedglm.common.model.families import family_of
from fedglm.display.text import Grid
from fedglm.inference.estimates import Estimate, freedom, ratio, wald_estimate
from fedglm.protos import result_pb2
from fedglm.report import cohort, labels, summary
from fedglm.report.document import Exhibit
from fedglm.report.manuscript import p_value, words
from fedglm.results.exhibited import Exhibited
from fedglm.results.result import Result


class Standardised(Exhibited):
    """`risks`, `differences` and `ratios` by level. The last two are against the first level.

    A ratio's interval and test are those of its logarithm.
    """

    def __init__(self, found: result_pb2.Standardised) -> None:
        self.model, self.exposure = Result(found.fit), found.exposure
        self.study, self.job_id, self.held = found.fit.study, found.fit.job_id, self.model.held
        means, identity = np.array(found.means), np.eye(len(found.means))
        covariance = np.reshape(found.covariance, identity.shape)

        def estimate(level: str, value: float, gradient: Floats) -> Estimate:
            variance = float(gradient @ covariance @ gradient)
            return wald_estimate(level, float(value), variance, freedom(found.fit))

        rows = list(zip(found.levels, means, identity, strict=True))
        (_, base, first), others = rows[0], rows[1:]
        self.risks = {level: estimate(level, mean, own) for level, mean, own in rows}
        self.differences = {n: estimate(n, mean - base, own - first) for n, mean, own in others}
        self._log_ratios = {
            level: estimate(level, math.log(mean / base), own / mean - first / base)
            for level, mean, own in others
            if min(mean, base) > 0
        }
        self.ratios = {level: _exponentiated(each) for level, each in self._log_ratios.items()}

    def save(self, path: str | PathLike[str]) -> None:
        """The fitted model."""
        self.model.save(path)

    def to_dict(self) -> dict[str, Any]:
        figures = {"risks": self.risks, "differences": self.differences, "ratios": self.ratios}
        listed = {
            name: [{"level": e.term, **dict(list(e._asdict().items())[2:])} for e in own.values()]
            for name, own in figures.items()
        }
        return {"exposure": self.exposure, **listed, "model": self.model.to_dict()}

    def exhibits(self) -> list[Exhibit]:
        fit = self.model.fit
        mean = "Risk" if family_of(fit.layout.model).binary else "Mean"
        ratios = {level: words(each, True) for level, each in self._log_ratios.items()}
        if ratios:
            ratios[next(iter(self.risks))] = "reference"
        rows = [
            [
                level,
                words(risk, False),
                words(self.differences.get(level), False),
                ratios.get(level, ""),
                p_value(self.differences[level].p_value if level in self.differences else None),
            ]
            for level, risk in self.risks.items()
        ]
        figures = (f"{name} (95% CI)" for name in (mean, "Difference", "Ratio"))
        header = [labels.variable_label(fit, self.exposure), *figures, "p"]
        notes = [
            *cohort.heading(fit),
            f"The {mean.lower()} among all {fit.n:,} people, had each had that level, under "
            f"{summary.formula(fit)}.",
            "Intervals are by the delta method, with the other columns taken as given. p is that "
            "of the difference.",
            *(["The fit is at the edge of its domain, so intervals are only rough."] * fit.at_edge),
            *as_notes(fit.held),
        ]
        return [Exhibit(f"Standardised {mean.lower()}s", Grid(header, rows), notes)]


def _exponentiated(log: Estimate) -> Estimate:
    value, low, high = map(ratio, (log.estimate, log.ci_low, log.ci_high))
    error = value * log.std_error if value and log.std_error else None
    return log._replace(estimate=value, std_error=error, ci_low=low, ci_high=high)
