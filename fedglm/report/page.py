"""The report of one fit."""

from collections.abc import Sequence
from functools import cached_property

from fedglm.common.errors import unsupported
from fedglm.common.model.terms import used_columns
from fedglm.common.names import level_text
from fedglm.common.study.pinned import definition_in
from fedglm.display.markup import Markup, join, tag
from fedglm.display.text import Grid, count
from fedglm.inference.comparison import likelihood
from fedglm.inference.contrasts import Curve, default_curves, held
from fedglm.inference.estimates import Contrast, Estimate, estimates, ratio_name
from fedglm.protos.result_pb2 import FitResult
from fedglm.report import (
    by_site,
    charts,
    cohort,
    dependence,
    disclosure,
    effect_charts,
    labels,
    manuscript,
    summary,
)
from fedglm.report.definition import column_grid
from fedglm.report.document import Exhibit, document

MOST_FOREST_ROWS = 40


class Report:
    """`crude` fits have one term each, and are shown beside the adjusted `fit`."""

    def __init__(
        self, fit: FitResult, effects: Sequence[Contrast | Curve], crude: Sequence[FitResult]
    ) -> None:
        for each in crude:
            if len(each.layout.model.terms) != 1 or not each.converged:
                raise unsupported("A crude fit must have one term, and converge.")
            if likelihood(each.layout) != likelihood(fit.layout):
                raise unsupported(
                    "A crude fit must have the adjusted one's family, link, outcome, offset and "
                    "weights."
                )
        self._fit, self._crude = fit, crude
        self._contrasts = [each for each in effects if isinstance(each, Contrast)]
        curves = [each for each in effects if isinstance(each, Curve)]
        asked = {curve.column for curve in curves}
        self._curves = curves + [each for each in default_curves(fit) if each.column not in asked]

    def html(self) -> str:
        fit = self._fit
        figures = [("Rows", count(fit.n)), *summary.figures(fit)]
        diagnostics = charts.roc, charts.calibration, charts.convergence, charts.cross_validation
        return document(
            summary.title(fit),
            fit.study,
            join([tag("p", summary.origin(fit)), tag("code", summary.formula(fit))]),
            *(tag("p", line) for line in cohort.heading(fit)),
            summary.warning(fit),
            tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in figures)),
            *(exhibit.section() for exhibit in self.findings),
            self._forest(),
            by_site.plots(fit),
            self.curves(),
            _gallery(join(draw(fit) for draw in diagnostics)),
            *(exhibit.section() for exhibit in self._details),
            tag("footer", summary.effort(fit)),
            fitted=fit.date,
        )

    def tables(self) -> list[Exhibit]:
        return [*self.findings, *self.curve_tables(), *self._details]

    @cached_property
    def findings(self) -> list[Exhibit]:
        fit, crude = self._fit, self._crude
        effects = manuscript.effects_table(
            {"Crude": crude, "Adjusted": [fit]} if crude else {"": [fit]}
        )
        notes = summary.notes(fit)
        if any(title.endswith("Overall p") for title in effects.header):
            notes.append("Overall p is the joint Wald test of all of a variable's levels.")
        if any(len(term.variables) > 1 for term in fit.layout.model.terms):
            notes.append(
                "A variable that interacts has the effect shown where its partners are at their "
                "reference level, or at zero."
            )
        notes += [
            f"The crude fit {summary.formula(each)} has {each.n:,} rows."
            for each in crude
            if each.n != fit.n
        ]
        contrasts = Exhibit(
            "Contrasts",
            manuscript.contrasts_table(fit, self._contrasts),
            exact=exact_grid(Contrast._fields, self._contrasts),
        )
        found = [each for each in (Exhibit("Effects", effects, notes), contrasts) if each.grid.rows]
        return found + by_site.exhibits(fit)

    def curves(self, prefix: str = "") -> str:
        return _gallery(join(map(self._curve_figure, self._curves, self.curve_tables(prefix))))

    def curve_tables(self, prefix: str = "") -> list[Exhibit]:
        return [
            Exhibit(
                f"{prefix}Curve {number}: {labels.column_label(self._fit, curve.column).name}",
                exact_grid(
                    ["value", *Contrast._fields[1:]],
                    [(v, *e[1:]) for v, e in zip(curve.values, curve.effects, strict=True)],
                ),
            )
            for number, curve in enumerate(self._curves, 1)
        ]

    @cached_property
    def _details(self) -> list[Exhibit]:
        fit = self._fit
        exact = exact_grid(Estimate._fields, estimates(fit))
        coefficients = Exhibit("Coefficients", summary.coefficients(fit), summary.notes(fit), exact)
        definition = definition_in(fit.terms)
        columns = column_grid(definition, used_columns(fit.layout.model)) if definition else None
        others = [
            ("Flow of people", cohort.flow_grid(fit), cohort.flow_notes(fit)),
            ("Proportional hazards", dependence.proportionality(fit), []),
            ("Linking", summary.linkage(fit), []),
            ("Penalties tried", summary.tuning(fit), []),
            ("Columns, as the study defines them", columns, []),
            ("What each party disclosed", disclosure.sent(fit), disclosure.notes(fit)),
        ]
        return [coefficients, *(Exhibit(name, grid, notes) for name, grid, notes in others if grid)]

    def _curve_figure(self, curve: Curve, table: Exhibit) -> Markup:
        name = labels.column_label(self._fit, curve.column)
        drawing = effect_charts.curve(str(name), curve.values, curve.effects, ratio_name(self._fit))
        caption = f"Against {name.name} {level_text(curve.versus)}{held(curve.at)}."
        if self._fit.covariance:
            caption += " The band is the 95% interval at each point."
        return tag("figure", table.heading(), drawing, tag("figcaption", caption))

    def _forest(self) -> str:
        rows = [
            (f"{row.variable}: {row.level}", row.effect)
            for row in manuscript.effect_rows(self._fit)
            if row.effect is None or row.effect.estimate is not None
        ]
        if not rows:
            return ""
        caption = "Dots are estimates."
        if self._fit.covariance:
            caption += " Lines are 95% Wald intervals, and hollow dots' lines meet the dashed one."
        if len(rows) > MOST_FOREST_ROWS:
            strengths = {i: abs(e.z or e.estimate or 0) for i, (_, e) in enumerate(rows) if e}
            kept = sorted(strengths, key=strengths.__getitem__)[-MOST_FOREST_ROWS:]
            caption += f" These are the {len(kept)} strongest of {len(strengths):,} coefficients."
            rows = [rows[index] for index in sorted(kept)]
        drawing = effect_charts.forest(rows, ratio_name(self._fit))
        return charts.figure("Forest plot", drawing, caption)


def _gallery(figures: Markup) -> str:
    return tag("div", figures, class_="charts") if figures else ""


def exact_grid(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Grid:
    return Grid(header, [["" if cell is None else str(cell) for cell in row] for row in rows])
