"""The report of a plan: its tables and figures, in the order of its items."""

from collections.abc import Iterator, Mapping, Sequence

from fedglm.common.disclosure.concerns import as_notes
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.writing import to_sql
from fedglm.common.model.coding import term_columns
from fedglm.display.markup import Markup, join, paragraphs, tag
from fedglm.display.text import Grid, count, counted
from fedglm.inference.estimates import Effect, Estimate, estimates, optional, ratio_name
from fedglm.inference.subgroups import Subgroups, term_with
from fedglm.protos.job_pb2 import Item
from fedglm.protos.result_pb2 import FitResult, PlanResult
from fedglm.report import charts, dependence, effect_charts, labels, manuscript, summary
from fedglm.report.document import Exhibit, document
from fedglm.report.page import Report, exact_grid


class Paper:
    """`others` has the tables and the figures of each item that is not a fit."""

    def __init__(
        self,
        plan: PlanResult,
        subgroups: Mapping[str, Subgroups],
        others: Mapping[str, tuple[Sequence[Exhibit], Sequence[str]]],
    ) -> None:
        self._plan, self._subgroups = plan, subgroups
        self._fits = {e.item.name: e.outcome.fit for e in plan.items if e.outcome.HasField("fit")}
        self.exhibits: list[Exhibit] = []
        self.appendix: list[Exhibit] = []  # exact figures, which only CSV files hold
        self._parts: list[str] = []
        failures = [
            [each.item.name, str(FedglmError.from_failure(each.failure))]
            for each in plan.items
            if each.HasField("failure")
        ]
        self._add(Exhibit("Items that failed", Grid(["Item", "Cause"], failures, names=2)))
        for item in (each.item for each in plan.items):
            tables, figures = others.get(item.name, ((), ()))
            for exhibit in tables:
                title = f"{item.name}: {exhibit.title}" if len(tables) > 1 else item.name
                self._add(exhibit._replace(title=title))
                self._parts += figures
                figures = ()  # they follow the first table, whose title says what they are of
            if item.role in (Item.OWN, Item.VARIANT) and item.task.HasField("fit"):
                self._add_model(item)
        self._add_listing()

    def sections(self) -> Markup:
        return join(self._parts)

    def html(self) -> str:
        plan = self._plan
        introduction = tag("p", f"{counted(len(plan.items), 'item')}, run as job {plan.job_id}.")
        held = as_notes(plan.held)
        warning = tag("div", paragraphs(held), class_="warning") if held else ""
        title = plan.title or "Results of a plan"
        return document(title, plan.study, introduction, warning, self.sections())

    def _add(self, exhibit: Exhibit) -> None:
        if exhibit.grid.rows:
            self.exhibits.append(exhibit)
            self._parts.append(exhibit.section())

    def _under(self, model: Item, role: int) -> list[Item]:
        items = (each.item for each in self._plan.items)
        return [e for e in items if (e.of, e.role) == (model.name, role) and e.name in self._fits]

    def _add_model(self, item: Item) -> None:
        fit, crude = self._fits.get(item.name), self._under(item, Item.CRUDE)
        if fit and (crude or not self._is_compared(item)):
            report = Report(fit, [], [self._fits[each.name] for each in crude])
            about = f"{summary.formula(fit)}, among {_people(fit)}."
            for table in report.findings:
                self._add(table._replace(title=item.name, notes=[about, *table.notes]))
            self._add(Exhibit(f"{item.name}: random intercept", dependence.spread(fit)))
            if tests := dependence.proportionality(fit):
                self._add(Exhibit(f"{item.name}: proportional hazards", tests))
            self._parts.append(report.curves(f"{item.name}: "))
            self.appendix += report.curve_tables(f"{item.name}: ")
        elif crude:  # of a model that failed itself
            grid = manuscript.effects_table({"Crude": [self._fits[each.name] for each in crude]})
            self._add(Exhibit(item.name, grid))
        if groups := self._under(item, Item.SUBGROUPS):
            self._add_subgroups(item, groups)
        if variants := [e for e in self._under(item, Item.VARIANT) if self._is_compared(e)]:
            self._add_variants(item, variants)

    def _is_compared(self, variant: Item) -> bool:
        """Whether a row beside the model that it is like says enough: both have its exposure."""
        model = next((e.item for e in self._plan.items if e.item.name == variant.of), Item())
        fits = [self._fits.get(each.name) for each in (model, variant)]
        return all(fit and model.exposure and term_with(fit, model.exposure) for fit in fits)

    def _add_subgroups(self, model: Item, items: Sequence[Item]) -> None:
        first = self._fits[items[0].name]
        name, rows = ratio_name(first), []
        marks: list[tuple[str, Effect | None]] = []
        if overall := self._fits.get(model.name):
            for level, effect in _exposure_effects(overall, model.exposure):
                rows.append(["All", "", level, manuscript.words(effect, bool(name)), ""])
                marks += [(f"All: {level}", effect)] * (effect.estimate is not None)
        for item in items:
            fit, found = self._fits[item.name], self._subgroups[item.name]
            by, test = labels.variable_label(fit, item.by), found.interaction
            levels = {e.term: level for level, e in _exposure_effects(fit, item.exposure)}
            for index, (group, term, contrast) in enumerate(found.effects):
                words = manuscript.words(contrast, bool(name)) if contrast else "not estimable"
                p = manuscript.p_value(test.p_value if test and not index else None)
                rows.append(["" if index else by, group, levels[term], words, p])
                if contrast:
                    which = f", {levels[term]}" if len(levels) > 1 else ""
                    marks.append((f"{by}: {group}{which}", contrast))
        exposure = labels.variable_label(first, items[0].exposure)
        header = ["Subgroup", "Level", exposure, manuscript.measure(first), "p for interaction"]
        note = (
            f"Each subgroup's effects come from the model {model.name!r} with an interaction of "
            f"{exposure} and that variable. p is the Wald test of the interaction."
        )
        self._add(Exhibit(f"{model.name}: subgroups", Grid(header, rows, names=3), [note]))
        if marks:
            caption = "Dots are estimates, and lines are 95% intervals."
            drawing = effect_charts.forest(marks, name)
            self._parts.append(charts.figure(f"{exposure} in each subgroup", drawing, caption))

    def _add_variants(self, model: Item, variants: Sequence[Item]) -> None:
        rows = []
        for item in [model, *variants]:
            fit = self._fits[item.name]
            for level, effect in _exposure_effects(fit, model.exposure):
                words = manuscript.words(effect, bool(ratio_name(fit)))
                figures = count(fit.n), words, manuscript.p_value(effect.p_value)
                rows.append([item.name, level, ratio_name(fit) or "estimate", *figures])
        exposure = labels.variable_label(self._fits[model.name], model.exposure)
        header = ["Analysis", exposure, "Measure", "People", "Effect (95% CI)", "p"]
        self._add(Exhibit(f"{model.name}: sensitivity analyses", Grid(header, rows, names=3)))

    def _add_listing(self) -> None:
        fits = self._fits.items()
        rows = [[name, summary.formula(fit), _people(fit)] for name, fit in fits]
        self._add(Exhibit("All models", Grid(["Name", "Formula", "Rows"], rows, names=3)))
        exact = [(name, *row) for name, fit in fits for row in estimates(fit)]
        if exact:
            grid = exact_grid(["model", *Estimate._fields], exact)
            self.appendix.append(Exhibit("Coefficients", grid))


def _exposure_effects(fit: FitResult, exposure: str) -> Iterator[tuple[str, Estimate]]:
    """Each of its coefficients, with what it compares."""
    term, known = term_with(fit, exposure) or (), {row.term: row for row in estimates(fit)}
    for level, column in zip(labels.level_labels(term), term_columns(term), strict=True):
        if term:
            reference = f" vs {term[0].levels[0]}" if term[0].levels and term[0].first else ""
            yield level + reference, known[column]


def _people(fit: FitResult) -> str:
    model, events = fit.layout.model, optional(fit, "events")
    cohort = f" with {to_sql(model.where)}" if model.HasField("where") else ""
    return f"{fit.n:,} people{cohort}" + ("" if events is None else f" ({events:,.0f} events)")
