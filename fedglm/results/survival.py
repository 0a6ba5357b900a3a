"""Kaplan-Meier curves, with their numbers at risk and a log-rank test."""

from typing import Any

from fedglm.common.model.transforms import term_of
from fedglm.common.tabulation.row_models import group_variable
from fedglm.display import text
from fedglm.display.markup import Markup
from fedglm.display.text import Grid
from fedglm.inference.estimates import plain
from fedglm.inference.kaplan_meier import Step, SurvivalCurve, curves, log_rank
from fedglm.protos.result_pb2 import SurvivalResult
from fedglm.report.document import Exhibit
from fedglm.report.page import exact_grid
from fedglm.report.survival_chart import survival_chart
from fedglm.results.exhibited import Tabulated


class Survival(Tabulated):
    title = "Survival"

    def __init__(self, message: SurvivalResult) -> None:
        model = message.layout.model
        super().__init__(message, model)
        self.message, by = message, group_variable(model)
        self.by = None if by is None else term_of(by).subject or "site()"
        self.time, self.status = term_of(model.time).subject, term_of(model.outcome).subject
        self.times = list(message.times)  # the end of each interval
        self.curves = {each.group or "All": each for each in curves(message)}
        self.log_rank = log_rank(message)
        self.n = sum(each.n for each in self.curves.values())

    def to_dict(self) -> dict[str, Any]:
        found = [plain(curve) | {"group": name} for name, curve in self.curves.items()]
        asked = {"time": self.time, "status": self.status, "event": self.message.layout.event}
        test = plain(self.log_rank)
        figures = {"n": self.n, "times": self.times, "curves": found, "log_rank": test}
        return asked | {"by": self.by} | figures | super().to_dict()

    def charts(self) -> list[Markup]:
        return [survival_chart(self.curves, self.times, str(self._label(self.time)))]

    def exhibits(self) -> list[Exhibit]:
        by = self._label(self.by).name if self.by else "Group"
        totals = [
            [name, text.count(curve.n), text.count(curve.events), _median(curve)]
            for name, curve in self.curves.items()
        ]
        notes = [
            f"The event is {self.status} = {self.message.layout.event}. Each time is rounded up to "
            f"the end of its interval, and follow-up ends at {self.times[-1]:.12g}. People who "
            "lack a time, a status or a group are left out.",
            "Later events are not counted. Censored people count as at risk until an interval "
            "ends with enough of them, so survival is somewhat higher, and a median later, than "
            "on exact times.",
        ]
        if test := self.log_rank:
            notes.append(
                f"Log-rank test: chi-squared {test.statistic:.2f} on {test.df} df, "
                f"p {text.p_value(test.p_value)}."
            )
        steps = [(name, step) for name, curve in self.curves.items() for step in curve.steps]
        header = ["Group", "Up to", "At risk", "Events", "Censored", "Survival", "95% CI"]
        shown = Grid(header, [[name, *_words(step)] for name, step in steps])
        exact = exact_grid(["group", *Step._fields], [(name, *step) for name, step in steps])
        medians = Grid(["Group", "People", "Events", "Median (95% CI)"], totals)
        return [
            Exhibit(f"Survival by {by}" if self.by else "Survival", medians, notes),
            Exhibit("Kaplan-Meier estimates", shown, exact=exact),
        ]


def _median(curve: SurvivalCurve) -> str:
    times = curve.median, curve.median_ci_low, curve.median_ci_high
    middle, low, high = ("not reached" if each is None else f"{each:.12g}" for each in times)
    return middle if low == "not reached" else f"{middle} ({low} to {high})"


def _words(step: Step) -> list[str]:
    band = "" if step.ci_low is None else f"{step.ci_low:.3f} to {step.ci_high:.3f}"
    counts = map(text.count, (step.at_risk, step.events, step.censored))
    return [f"{step.time:.12g}", *counts, f"{step.survival:.3f}", band]
