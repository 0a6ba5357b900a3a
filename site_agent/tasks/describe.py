"""describe, at a site: types, levels and profiles, then masked counts, then masked moments."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags, Floats
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.tree import columns_of
from fedglm.common.model.clashes import CATEGORIES
from fedglm.common.model.selection import meets
from fedglm.common.names import fold
from fedglm.common.protocol.describe import ColumnCounts, described
from fedglm.common.protocol.offered import cohort_model
from fedglm.common.protocol.rules import Rules
from fedglm.common.queries.packing import flatten
from fedglm.common.releases import Release
from fedglm.common.tables.records import Records
from fedglm.common.tabulation.row_models import cohort_of
from fedglm.protos.attempt_pb2 import ColumnSurvey, Values
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Layout, Model, Variable
from fedglm.site_agent.disclosure.vectors import Use, UsedRows
from fedglm.site_agent.rows.commonest import Tally, differing, tally_columns
from fedglm.site_agent.rows.naming import (
    MOST_DISTINCT,
    code_labels,
    column_values,
    is_readable,
    tally,
)
from fedglm.site_agent.rows.profiling import profiles
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.tabulation.linked import tabulate_linked


@dataclass
class _Summary:
    values: Values = field(default_factory=Values)  # empty where the site lacks the column
    present: int = 0
    missing: int = 0
    levels: Counter[str] = field(default_factory=Counter)
    tallies: list[Tally] = field(default_factory=list)
    mean: float = 0.0
    squares: float = 0.0  # about the mean

    def add(self, other: "_Summary") -> None:
        total, gap = self.present + other.present, other.mean - self.mean
        if other.present:
            self.squares += other.squares + gap**2 * self.present * other.present / total
            self.mean += gap * other.present / total
        self.present, self.missing = total, self.missing + other.missing
        self.tallies += other.tallies
        if len(self.levels) <= MOST_DISTINCT:
            self.levels.update(other.levels)


def _counts(columns: list[_Summary], agreed: Sequence[Values], rules: Rules) -> ColumnCounts:
    counts = ColumnCounts.blank(agreed)
    for index, (column, named) in enumerate(zip(columns, counts.by_column(agreed), strict=True)):
        named[:] = [column.levels[level] for level in agreed[index].levels]
        unusual = differing(column.tallies, rules.min_group)
        groups = [column.missing, unusual, *named, column.present - named.sum()]
        too_few = 0 < column.present < rules.min_rows
        counts.present[index], counts.missing[index] = column.present, column.missing
        counts.differing[index] = unusual
        counts.up_to_minimum[index] = min(column.present, rules.min_rows)
        counts.has_values[index] = column.present > 0
        counts.has_small_group[index] = too_few or any(map(rules.is_small, groups))
    return counts


async def describe(session: SiteSession) -> None:
    gate, rules, place = session.gate, session.rules, session.sites.index(session.name)
    entries = described(session.plan.columns, session.vertical)
    if session.vertical:
        model = cohort_of(session.job.describe, session.plan, session.hellos)
        names, seats = [each.name for each in entries], [each.holders[0] for each in entries]
        await tabulate_linked(session, model, names, seats)
        return
    own = [entry.name for entry in entries if place in entry.holders]
    clearance = Clearance(session)
    request, sites, where = session.job.describe, session.sites, None
    cohort = []
    if request.HasField("where"):
        cohort = [cohort_model(request.where, session.plan.columns, sites, at=sites)]
        where = cohort[0].where
    await clearance.begin(cohort)
    table = session.table
    readable = (name for name in own if is_readable(table, name))
    numbers = [name for name in readable if table.kind(name) == "number" and rules.hold_jobs]
    await clearance.glance([_use(session, n, Values(kind="number"), where, True) for n in numbers])
    found = await asyncio.to_thread(_summarise, session.table, own, where, rules)
    columns = [found[entry.name] if place in entry.holders else _Summary() for entry in entries]
    coarse = await asyncio.to_thread(profiles, session.table, own, rules)
    survey = ColumnSurvey(columns=[column.values for column in columns], profiles=coarse)
    for model in cohort:
        survey.MergeFrom(await asyncio.to_thread(code_labels, table, model, rules))
    await gate.release(Release.LEVELS, survey)
    await clearance.meet()

    agreed = (await gate.receive("levels", ColumnSurvey)).columns
    uses = [
        _use(session, entry.name, values, where, place in entry.holders)
        for entry, values in zip(entries, agreed, strict=True)
        if values.kind == "number" or (values.levels and values.kind in CATEGORIES)
    ]
    if where is not None:  # its size is given too
        everyone = Model(outcome=Variable(transform=Variable.EVERY_COLUMN), where=where)
        use = Use(Layout(model=everyone), session.name)
        uses.append((use, table.records(use.columns).map(use.select)))
    withheld = set((await clearance.seek(uses if rules.hold_jobs else [])).withheld)
    pairs = zip(entries, columns, strict=True)
    columns = [_Summary() if fold(entry.name) in withheld else column for entry, column in pairs]
    counts = _counts(columns, agreed, rules)
    await gate.release(Release.COUNTS, flatten(counts))

    cleared: Flags = await gate.receive_array("verdict", np.bool_, len(columns))
    alone = [len(entry.holders) < 3 for entry in entries]
    if np.any(cleared & alone & (counts.has_small_group > 0)):
        raise FedglmError("policy", "It was asked for the mean of too small a group.")
    chosen = [column for column, allowed in zip(columns, cleared, strict=True) if allowed]
    moments = np.array([[each.present, each.mean, each.squares] for each in chosen])
    sizes, means, squares = moments.reshape(-1, 3).T
    await gate.release(Release.MOMENTS, sizes * means)
    pooled: Floats = await gate.receive_array("means", np.float64, len(chosen))
    await gate.release(Release.MOMENTS, squares + sizes * (means - pooled) ** 2)


def _use(
    session: SiteSession, name: str, agreed: Values, where: Expression | None, holds: bool
) -> tuple[Use, UsedRows]:
    """For the ledger, a column's figures are the sums of a model with no terms."""
    layout = Layout(model=Model(outcome=Variable(column=name), where=where))
    if agreed.kind != "number":
        layout.levels[name].names[:] = agreed.levels
    use = Use(layout, session.name, marginal=True)
    return use, session.table.records(use.columns).map(use.select) if holds else []


def _summarise(
    table: StudyTable, names: list[str], where: Expression | None, rules: Rules
) -> dict[str, _Summary]:
    readable = [name for name in names if is_readable(table, name)]
    columns = {name: _Summary(Values(kind="unreadable")) for name in names}
    records = table.records(readable + ([] if where is None else columns_of(where)))
    if where is not None:
        records = records.map(partial(_cohort, where, readable))
    for chunk in records.map(partial(_look, max(rules.min_group, 1))):
        for name, more in chunk.items():
            columns[name].add(more)
    for name in readable:
        column = columns[name]
        column.values, column.levels = column_values(table, name, column.levels, rules)
    return columns


def _cohort(where: Expression, names: list[str], records: Records) -> Records:
    kept = records.where(meets(records, where))
    return replace(kept, frame=kept.frame.select(pl.selectors.by_name(names)))


def _look(cap: int, records: Records) -> dict[str, _Summary]:
    return {
        name: _look_at(records.cells(name), name in records.codings, cap)
        for name in records.frame.columns
    }


def _look_at(series: pl.Series, coded: bool, cap: int) -> _Summary:
    column = _Summary(present=series.count(), missing=series.null_count())
    if coded or series.dtype in (pl.String, pl.Boolean):
        column.levels = tally(series)
    if series.dtype.is_numeric() and column.present:
        values = series.drop_nulls().cast(pl.Float64).to_numpy()
        column.mean, column.squares = float(values.mean()), float(values.var() * len(values))
        column.tallies = tally_columns(values[None], None, cap)
    return column
