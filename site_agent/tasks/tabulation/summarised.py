"""A table's columns at one site: what may be said of their values, and their sums."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from fedglm.common.model.clashes import CATEGORIES
from fedglm.common.model.terms import label
from fedglm.common.names import level_text
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.common.tabulation.pooled import ColumnTotals
from fedglm.common.tabulation.row_models import group_names, group_variable
from fedglm.common.tabulation.table1 import MOST_CODES, TableEntry
from fedglm.protos.attempt_pb2 import ColumnSurvey, Values
from fedglm.protos.model_pb2 import Layout, Model, Variable
from fedglm.site_agent.disclosure.placement import Placed
from fedglm.site_agent.disclosure.vectors import Use, UsedRows
from fedglm.site_agent.rows.naming import code_labels, column_values, is_readable, nameable, tally
from fedglm.site_agent.rows.profiling import profiles
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.session import SiteSession

_FIRST_ROWS = 1000  # which show of most measurements that they have many values


async def agree_on_levels(
    session: SiteSession, clearance: Clearance, model: Model, names: Sequence[str]
) -> tuple[Layout, Sequence[Values]]:
    """The cohort with its groups, and how each of the columns is to be summarised."""
    gate, rules, table, by = session.gate, session.rules, session.table, group_variable(model)
    naming = await asyncio.to_thread(clearance.judgement.naming_rules)
    asked = [(name, rules, MOST_CODES) for name in names]
    asked += [(by.column, naming, rules.max_levels)] if by and by.column else []
    own = await asyncio.to_thread(lambda: [_values(table, *each) for each in asked])
    coarse = await asyncio.to_thread(profiles, table, names, rules)
    survey = await asyncio.to_thread(code_labels, table, model, rules, names)
    survey.MergeFrom(ColumnSurvey(columns=own, profiles=coarse))
    await gate.release(Release.LEVELS, survey)
    await clearance.meet()

    agreed, layout = (await gate.receive("levels", ColumnSurvey)).columns, Layout(model=model)
    if len(agreed) != len(asked):
        raise gate.malformed("its levels are not those of the table's columns")
    if by:
        layout.levels[label(by)].names[:] = agreed[-1].levels if by.column else session.sites
    return layout, agreed[: len(names)]


def _values(table: StudyTable, name: str, rules: Rules, most_codes: int) -> Values:
    """Of the whole column, so that no choice of a cohort can probe it."""
    if not is_readable(table, name):
        return Values(kind="unreadable" if table.holds(name) else "")
    raw, is_number = Counter[str](), table.kind(name) == "number"
    if (declared := table.declared(name)) and declared.absent is not None:
        raw[level_text(declared.absent)] = max(rules.min_group, 1)
    for records in table.records([name]):
        first = tally(records.frame[name].head(_FIRST_ROWS))
        raw.update(first if len(first) > rules.max_levels else tally(records.frame[name]))
        if len(raw) > rules.max_levels:
            break
    values = column_values(table, name, raw, rules)[0]
    if is_number and values.kind not in CATEGORIES and len(raw) <= most_codes:
        values.few_numbers = True
        values.levels[:] = nameable(raw, rules)
    return values


def use_of(cohort: Use, entry: TableEntry) -> Use:
    layout = deepcopy(cohort.layout)
    layout.model.outcome.CopyFrom(Variable(column=entry.name, missing_level=True))
    if entry.levels:
        layout.levels[entry.name].names[:] = entry.levels
    held = None if cohort.held is None else [*dict.fromkeys([*cohort.held, entry.name])]
    return replace(cohort, layout=layout, marginal=True, held=held)


def column_of(entry: TableEntry, layout: Layout, site: str, rows: UsedRows) -> ColumnTotals:
    groups = group_names(layout)
    column = ColumnTotals.blank(entry, len(groups))
    pieces = [[each] for each in column.samples]
    for records in rows:
        placed = Placed(layout, site, records)
        for group in range(len(groups)):
            inside = placed.groups == group
            column.counts[:, group] += np.bincount(placed.levels[inside], None, entry.lines)
            if pieces:
                pieces[group].append(placed.numbers[inside & (placed.levels == 0)])
                pieces[-1].append(pieces[group][-1])
    column.counts[:, -1] = column.counts.sum(axis=1)
    return column._replace(samples=[np.sort(np.concatenate(each)) for each in pieces])
