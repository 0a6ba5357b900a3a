"""How well a binary model predicts: over a study, or at each site that its fit left out."""

import math
from typing import Any, NamedTuple

from fedglm.common.disclosure.concerns import as_fields, as_notes
from fedglm.display.text import Grid, count
from fedglm.formula.parser import write_formula
from fedglm.inference.estimates import optional, plain, wald_estimate
from fedglm.protos import result_pb2
from fedglm.report.cohort import cohort_text
from fedglm.report.document import Exhibit
from fedglm.results.exhibited import Exhibited


class Figure(NamedTuple):
    """An estimate with its 95% interval."""

    estimate: float
    std_error: float
    ci_low: float | None
    ci_high: float | None

    def __str__(self) -> str:
        interval = "" if self.ci_low is None else f" ({self.ci_low:z.3f} to {self.ci_high:z.3f})"
        return f"{self.estimate:z.3f}{interval}".replace("-", "\N{MINUS SIGN}")


class Performance(NamedTuple):
    """A figure is None if the rows do not determine it, and a count if the rules withhold it."""

    site: str | None
    n: int | None
    events: int | None
    auc: Figure | None
    calibration_slope: Figure | None
    calibration_intercept: Figure | None  # with the slope held at 1
    brier: Figure | None
    problem: str | None


class Validated(Exhibited):
    """`overall` is a saved model's performance. `sites` has each site's, under a fit without it."""

    def __init__(self, found: result_pb2.Validated) -> None:
        self.job_id, self.study, self.held = found.job_id, found.study, as_fields(found.held)
        self.formula, self._held = write_formula(found.layout.model), found.held
        self._where = cohort_text(found.layout.model)
        self._rows = [_performance(each) for each in found.performance]
        self.sites = {each.site: each for each in self._rows if each.site}
        self.overall = None if self.sites else self._rows[0]

    def to_dict(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = plain(self._rows)
        about = {"job_id": self.job_id, "study": self.study, "formula": self.formula}
        return about | ({"sites": rows} if self.sites else rows[0]) | {"held": self.held}

    def exhibits(self) -> list[Exhibit]:
        figures = ["AUC", "Calibration slope", "Calibration intercept", "Brier score"]
        header = ["Site left out" if self.sites else "Rows", "People", "Events", *figures]
        rows = [
            [e.site or "All", count(e.n), count(e.events), *(str(f or "") for f in e[3:7])]
            for e in self._rows
        ]
        fitted = "fitted to the other sites" if self.sites else "with its saved coefficients"
        notes = [
            *([f"Cohort: {self._where}"] if self._where else []),
            f"The model is {self.formula}, {fitted}.",
            "Brackets hold 95% intervals, DeLong's for the AUC. A well calibrated model has a "
            "slope of 1, and an intercept of 0 when the slope is held at 1.",
            *(f"{each.site or 'The study'}: {each.problem}" for each in self._rows if each.problem),
        ]
        if any(None in each[3:7] and not each.problem for each in self._rows):
            notes.append("A figure is blank where there are too few people or scores to give it.")
        title = "Validation at each site" if self.sites else "Validation of a saved model"
        return [Exhibit(title, Grid(header, rows), [*notes, *as_notes(self._held)])]


def _performance(found: result_pb2.Performance) -> Performance:
    def figure(name: Any, least: float = -math.inf, most: float = math.inf) -> Figure | None:
        if not found.HasField(name):
            return None
        own = getattr(found, name)
        ends = wald_estimate(name, own.estimate, own.std_error**2, None)[-2:]
        low, high = (None if end is None else min(max(end, least), most) for end in ends)
        return Figure(own.estimate, own.std_error, low, high)

    counts = optional(found, "n"), optional(found, "events")
    figures = figure("auc", 0, 1), figure("slope"), figure("intercept"), figure("brier", 0, 1)
    return Performance(found.site or None, *counts, *figures, found.problem or None)
