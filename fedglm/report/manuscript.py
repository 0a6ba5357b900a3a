"""Tables of effects as a paper shows them, for one fit or several."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fedglm.common.model.coding import coded_terms, term_columns, term_name
from fedglm.display.text import Grid
from fedglm.inference.estimates import Contrast, Effect, estimates, ratio_name
from fedglm.inference.wald import term_tests
from fedglm.protos.result_pb2 import FitResult
from fedglm.report import labels, summary


class EffectRow(NamedTuple):
    term: str  # as the formula has it
    variable: str
    level: str
    effect: Effect | None  # None for a reference level


def effect_rows(fit: FitResult) -> list[EffectRow]:
    """Every coefficient but the intercept, and each factor's reference level before its others."""
    known, rows = {row.term: row for row in estimates(fit)}, []
    for term in coded_terms(fit.layout):
        names = term_name(term), labels.term_label(fit, term)
        if len(term) == 1 and term[0].levels and term[0].first:
            rows.append(EffectRow(*names, term[0].levels[0], None))
        for level, column in zip(labels.level_labels(term), term_columns(term), strict=True):
            rows.append(EffectRow(*names, level, known[column]))
    return rows


def effects_table(models: Mapping[str, Sequence[FitResult]]) -> Grid:
    """Columns for each heading, such as "Crude" and "Adjusted", from the terms of its fits."""
    variables: dict[str, str] = {}
    levels: dict[str, dict[str, None]] = {}  # of each term, in the order of the last heading
    for fits in reversed([*models.values()]):
        for row in (row for fit in fits for row in effect_rows(fit)):
            variables[row.term] = row.variable
            levels.setdefault(row.term, {})[row.level] = None
    columns: dict[str, dict[tuple[str, str], str]] = {}
    for heading, fits in models.items():
        prefix = f"{heading}: " if heading else ""
        for fit in fits:
            name, tests = ratio_name(fit), term_tests(fit)
            effect, p, joint = (
                columns.setdefault(prefix + title, {}) for title in (measure(fit), "p", "Overall p")
            )
            for row in effect_rows(fit):
                key = row.term, row.level
                effect[key] = words(row.effect, bool(name))
                p[key] = p_value(row.effect.p_value if row.effect else None)
                if (test := tests.pop(row.term, None)) and test.df > 1:
                    joint[key] = p_value(test.p_value)
    columns = {title: cells for title, cells in columns.items() if any(cells.values())}
    rows = [
        [
            "" if index else variables[term],
            level,
            *(c.get((term, level), "") for c in columns.values()),
        ]
        for term in levels
        for index, level in enumerate(levels[term])
    ]
    return Grid(["Variable", "Level", *columns], rows, names=2)


def contrasts_table(fit: FitResult, contrasts: Iterable[Contrast]) -> Grid:
    rows = [[c.term, words(c, bool(ratio_name(fit))), p_value(c.p_value)] for c in contrasts]
    return Grid(["Contrast", measure(fit), "p"], rows)


def measure(fit: FitResult) -> str:
    return (ratio_name(fit) or "estimate").capitalize() + (" (95% CI)" if fit.covariance else "")


def words(effect: Effect | None, as_ratio: bool) -> str:
    if effect is None:
        return "reference"
    middle, interval = summary.effect(effect, as_ratio)
    # A spreadsheet would take a leading hyphen for the start of a formula.
    both = f"{middle} ({interval})".replace("-", "\N{MINUS SIGN}")
    return both if interval else middle or "not estimable"


def p_value(value: float | None) -> str:
    return "" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
