"""What a site says of its variables before any counting: their types, and common levels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.r_rules import translate_r
from fedglm.common.model.clashes import CATEGORIES
from fedglm.common.model.coding import merged
from fedglm.common.model.declared import level_pairs
from fedglm.common.model.families import family_named
from fedglm.common.model.terms import coded_columns, label, measures, predictors, used_columns
from fedglm.common.model.transforms import term_of
from fedglm.common.names import as_number
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.records import Records
from fedglm.common.tables.table import Coding
from fedglm.protos.attempt_pb2 import Survey, Values
from fedglm.protos.model_pb2 import Model, Variable
from fedglm.site_agent.rows.naming import (
    MOST_DISTINCT,
    by_level,
    coded_kind,
    coding_of,
    common_labels,
    levels_of,
    name_levels,
    nameable,
    tally,
)
from fedglm.site_agent.rows.profiling import profiles
from fedglm.site_agent.rows.reading import StudyTable

_MOST_PROFILES = 200  # columns of a model. Only `describe` compares more


def check_types(table: StudyTable, model: Model, variables: Iterable[Variable]) -> None:
    kinds = [(each, _kind(table, each)) for each in variables if term_of(each).reads]
    kinds = [(each, kind) for each, kind in kinds if kind != "empty" or not each.missing_level]
    if not table.id_column and any(kind == "empty" for _, kind in kinds):
        return  # it has no complete row, and the other sites may carry the fit
    for variable, kind in kinds:
        name, as_levels = variable.column or label(variable), term_of(variable).reads == "levels"
        if kind == "empty":
            raise FedglmError.of(Cause.EMPTY, name)
        if kind == "mixed" and not as_levels:
            words = table.table.words.get(table.own_name(name), "")
            raise FedglmError.of(Cause.MIXED, name, private=words)
        if kind == "date" and not as_levels:
            raise FedglmError.of(Cause.DATES, name)
        is_text = kind == "text" or (kind == "boolean" and bool(variable.column))
        if is_text and not _may_be_text(variable, model):
            raise FedglmError.of(Cause.TEXT, name)


def survey(
    table: StudyTable,
    records: Chunks[Records],
    model: Model,
    variables: Sequence[Variable],
    rules: Rules,
) -> Survey:
    """`variables` are those of the model that this site supplies. With no rows, it has none."""
    columns = [v for v in variables if term_of(v).reads and _kind(table, v) != "empty"]
    factors = {label(each): each for each in columns if _has_levels(each, table, model)}
    coded = [Variable(column=name) for name in coded_columns(columns, model) if table.holds(name)]
    coded = [each for each in coded if _coding(table, each).labels]
    labelled = [each for each in columns if _coding(table, each).labels]
    used, meanings = used_columns(model), table.table.meanings
    meant = [Variable(column=n) for n in used if table.holds(n) and table.own_name(n) in meanings]
    tallied = factors | {label(each): each for each in (*labelled, *coded, *meant)}
    tallies = {name: Counter[str]() for name in tallied}
    proportions, rows = False, 0
    may_be_proportions = bool(model.weights) and not model.HasField("event")
    is_bare = term_of(model.outcome).reads == "either" and label(model.outcome) in factors
    outcome = model.outcome if may_be_proportions and is_bare else None
    for size, fractional, counts in records.map(partial(_look, list(tallied.values()), outcome)):
        rows, proportions = rows + size, proportions or fractional
        for total, more in zip(tallies.values(), counts, strict=True):
            if len(total) <= MOST_DISTINCT:
                total.update(more)

    result = Survey(profiles=profiles(table, used, rules) if len(used) <= _MOST_PROFILES else {})
    for each in coded:
        labels = common_labels(tallies[each.column], _coding(table, each), rules)
        result.shared[each.column].CopyFrom(Values(kind="scale", labels=labels))
    for each in meant:
        labels = common_labels(tallies[label(each)], meanings[table.own_name(each.column)], rules)
        result.meanings[each.column].labels.update(labels)
    for variable in columns if rows else []:
        if variable.column and levels_of(table, variable.column):
            found = tallies[label(variable)] if label(variable) in factors else None
            result.variables[label(variable)].CopyFrom(_declared(table, variable, found, rules))
            continue
        coding, kind = _coding(table, variable), _kind(table, variable)
        counts_of = tallies.get(label(variable), Counter())
        if kind == "boolean" and not variable.column:  # its levels are known, so no count is told
            counts_of = Counter(dict.fromkeys(("FALSE", "TRUE"), max(rules.min_group, 1)))
        values = result.variables[label(variable)]
        values.kind = coded_kind(kind, coding).replace("mixed", "text")
        values.labels.update(common_labels(counts_of, coding, rules))
        if variable == model.outcome and proportions:
            values.proportions = True
        elif label(variable) in factors and not variable.levels:
            _name_levels(values, variable, counts_of, coding, rules, model)
    return result


def held_levels(records: Chunks[Records], model: Model, own: Survey, asked: Survey) -> Floats:
    """For each level asked about, 1 if the definition declares it and some row here has it."""
    variables = {label(model.outcome): model.outcome, **predictors(model)}
    names = [name for name in asked.variables if name in own.variables and name in variables]
    names = [name for name in names if own.variables[name].declared]
    held = set()
    for _, _, counts in records.map(partial(_look, [variables[name] for name in names], None)):
        for name, raw in zip(names, counts, strict=True):
            merges = merged(variables[name])
            held |= {(name, merges.get(value, value)) for value in raw}
    return np.array([pair in held for pair in level_pairs(asked)], np.float64)


def _declared(
    table: StudyTable, variable: Variable, raw: Counter[str] | None, rules: Rules
) -> Values:
    """`raw` is None if the model reads the category's codes as numbers."""
    if raw is None:
        return Values(kind="number")
    column = table.declared(variable.column)
    assert column is not None
    merges = merged(variable)
    counts, order = by_level(raw, "text", Coding(order=column.level_names), merges)
    if not table.id_column:
        return Values(kind="text", declared=list(order), levels=nameable(counts, rules))
    # No other site has the column, so the model must have just the levels that these rows have.
    absent = [] if column.absent is None else [merges.get(str(column.absent), str(column.absent))]
    return Values(kind="text", declared=list(order), levels=sorted({*counts, *absent}))


def _look(
    factors: list[Variable], outcome: Variable | None, records: Records
) -> tuple[int, bool, list[Counter[str]]]:
    fractional = False
    if outcome is not None and (cells := term_of(outcome).cells(records)).dtype.is_float():
        fractional = bool(cells.is_between(0, 1, closed="none").any())
    tallies = [tally(term_of(each).cells(records)) for each in factors]
    return len(records.positions), fractional, tallies


def _name_levels(
    values: Values,
    variable: Variable,
    raw: Counter[str],
    coding: Coding,
    rules: Rules,
    model: Model,
) -> None:
    counts, ranks = by_level(raw, values.kind, coding, merged(variable))
    name, is_bare = variable.column or label(variable), term_of(variable).reads == "either"
    if variable == model.outcome and len(counts) > 10:
        raise FedglmError.of(Cause.NOT_BINARY, name)
    # The second test keeps names and notes at home even where small groups are allowed.
    mostly_unique = len(counts) > max(counts.total() / 2, 10) and is_bare
    if len(raw) > MOST_DISTINCT or len(counts) > rules.max_levels or mostly_unique:
        numerals = sum(as_number(level) is not None for level in counts)
        if is_bare and 2 * numerals > len(counts):
            raise FedglmError.of(Cause.NUMERALS, name)
        raise FedglmError.of(Cause.MANY_LEVELS, name, position=variable.position)
    name_levels(values, counts, ranks, rules)


def _may_be_text(variable: Variable, model: Model) -> bool:
    if term_of(variable).reads == "numbers":
        return False
    if variable == model.outcome:
        return family_named(model.family).binary
    return variable not in measures(model)


def _has_levels(variable: Variable, table: StudyTable, model: Model) -> bool:
    if (reads := term_of(variable).reads) != "either":
        return reads == "levels"
    is_class = variable == model.outcome and family_named(model.family).binary
    kind = coded_kind(_kind(table, variable), _coding(table, variable))
    return is_class or (kind in CATEGORIES and _may_be_text(variable, model))


def _kind(table: StudyTable, variable: Variable) -> str:
    if variable.column:
        return table.kind(variable.column)
    try:
        kind = translate_r(variable.expression, table.table, table.columns).type
    except FedglmError as error:
        error.position = variable.position
        raise
    return {"timestamp": "date", "null": "empty"}.get(kind, kind)


def _coding(table: StudyTable, variable: Variable) -> Coding:
    return coding_of(table, variable.column) if variable.column else Coding()
