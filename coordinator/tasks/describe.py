"""describe, at the coordinator: each column's pooled summary, within the disclosure rules."""

from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.rounding import round_figures
from fedglm.common.errors import bad_data
from fedglm.common.model.clashes import CATEGORIES
from fedglm.common.model.declared import declared_levels
from fedglm.common.model.levels import ordered_levels, sorted_levels
from fedglm.common.names import fold
from fedglm.common.protocol.agreement import require_same_codes
from fedglm.common.protocol.describe import ColumnCounts, described
from fedglm.common.protocol.offered import cohort_model
from fedglm.common.protocol.rules import Rules
from fedglm.common.queries.packing import flat_size, unflatten
from fedglm.common.releases import Release
from fedglm.common.study.flags import flags_in
from fedglm.common.tabulation.row_models import cohort_of
from fedglm.common.tabulation.table1 import entries_of
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.tabulation.linked import tabulate_linked
from fedglm.coordinator.tasks.tabulation.summarised import column_clashes, column_kind
from fedglm.coordinator.tasks.vertical.linking import link_records
from fedglm.protos.attempt_pb2 import ColumnSurvey, Values
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import ColumnSummary, Description, Figures


async def describe(session: Session) -> Description:
    sites, rules = session.sites, session.rules
    entries = described(session.plan.columns, session.vertical)
    where = session.job.describe.where if session.job.describe.HasField("where") else None
    if session.vertical:
        model = cohort_of(session.job.describe, session.plan, session.hellos)
    elif where is not None:
        model = cohort_model(where, session.plan.columns, sites.names, at=sites.names)
    await session.start_sites()
    judge = Judge(session)
    await judge.begin()
    people = (await link_records(session)).people if session.vertical else 0
    await judge.hear_glances()
    surveys = await sites.gather(Release.LEVELS, ColumnSurvey)
    await judge.meet()
    if where is not None:
        require_same_codes(model, surveys)
    for name, survey in surveys.items():
        if len(survey.columns) != len(entries):
            raise sites.links[name].malformed("it described other columns than it offered")
    result = Description(partition="vertical" if session.vertical else "horizontal", where=where)
    result.sites.extend(sites.names)
    result.terms.CopyFrom(session.terms)
    result.terms.flags.extend(flags_in(surveys))
    for index, entry in enumerate(entries):
        reports = {sites.names[i]: surveys[sites.names[i]].columns[index] for i in entry.holders}
        summary = result.columns.add(
            name=entry.name, sites=list(reports), kind=column_kind(reports)
        )
        levels = declared_levels(reports) or ordered_levels(reports) or sorted_levels(reports)
        for level in levels[: rules.max_levels] if summary.kind in CATEGORIES else []:
            summary.levels.add(name=level)
        absent = [] if session.vertical else [site for site in sites.names if site not in reports]
        result.clashes.extend(column_clashes(entry.name, reports, absent))

    agreed = [
        Values(kind=each.kind, levels=[level.name for level in each.levels])
        for each in result.columns
    ]
    if session.vertical:
        await _describe_linked(session, judge, model, people, agreed, result)
        return result
    async with judge.turn():
        await sites.broadcast("levels", ColumnSurvey(columns=agreed))
        withheld = set((await judge.rule()).withheld)
    blank = ColumnCounts.blank(agreed)
    counts = unflatten(blank, (await sites.total(Release.COUNTS, flat_size(blank))).round())
    cleared = [
        fold(entries[index].name) not in withheld
        and _release(result.columns[index], counts, index, named, rules)
        for index, named in enumerate(counts.by_column(agreed))
    ]
    await sites.broadcast("verdict", np.array(cleared, bool))

    chosen = np.flatnonzero(cleared).tolist()
    sizes = counts.present[chosen]
    means = await sites.total(Release.MOMENTS, len(chosen)) / sizes
    await sites.broadcast("means", means)
    spreads = np.sqrt(await sites.total(Release.MOMENTS, len(chosen)) / np.maximum(sizes - 1, 1))
    if rules.round_results:
        means, spreads = (round_figures(each, spreads, sizes) for each in (means, spreads))
    for index, mean, spread in zip(chosen, means, spreads, strict=True):
        result.columns[index].mean, result.columns[index].std_dev = mean, spread
    whole = [each for each in result.columns if each.sites == sites.names and each.present]
    if whole:
        result.rows = whole[0].present + whole[0].missing
    return result


async def _describe_linked(
    session: Session,
    judge: Judge,
    model: Model,
    people: int,
    agreed: Sequence[Values],
    result: Description,
) -> None:
    for values in agreed:
        values.kind = "" if values.kind == "unreadable" else values.kind
    seats = [session.sites.names.index(each.sites[0]) for each in result.columns]
    if not (entries := entries_of([each.name for each in result.columns], agreed, seats)):
        raise bad_data(" ".join(["No column can be summarised.", *result.clashes]))
    await session.sites.broadcast("levels", ColumnSurvey(columns=agreed))
    found = await tabulate_linked(session, judge, model, entries, (1, people), {})
    if not found.sizes:
        return
    result.rows = found.sizes[1]
    summaries = (each for each, values in zip(result.columns, agreed, strict=True) if values.kind)
    for summary, by_group in zip(summaries, found.figures, strict=True):
        figures, named = by_group[-1] if by_group else Figures(), len(summary.levels)
        for index, level in enumerate(summary.levels):
            if index in figures.counts:
                level.count = figures.counts[index]
        has_others = figures.counts.get(named, bool(by_group)) > 0
        summary.more_levels = summary.kind in CATEGORIES and has_others
        if (missing := figures.counts.get(named + 1)) is not None:
            summary.present, summary.missing = result.rows - missing, missing
        if figures.HasField("mean"):
            summary.mean, summary.std_dev = figures.mean, figures.std_dev


def _release(
    summary: ColumnSummary, counts: ColumnCounts, column: int, levels: Floats, rules: Rules
) -> bool:
    """Fills in the counts that the rules allow, and says whether they allow a mean."""
    present, missing = int(counts.present[column]), int(counts.missing[column])
    named, small = levels.astype(int), rules.is_small
    summary.more_levels = summary.kind in CATEGORIES and int(named.sum()) < present
    # A site can subtract its own part, so what is left must be the sum of several others.
    pooled = counts.has_values[column] >= 3 and counts.up_to_minimum[column] >= 2 * rules.min_rows
    if 0 < present < rules.min_rows or (counts.has_small_group[column] and not pooled):
        return False
    # Where a count is withheld, so is another from which it could be worked out.
    if not small(missing):
        summary.present, summary.missing = present, missing
    hides_one = named.size and (small(missing) or small(present - named.sum()))
    hidden = int(named.argmin()) if hides_one else -1
    for index, (level, count) in enumerate(zip(summary.levels, named, strict=True)):
        if index != hidden:
            level.count = count
    return summary.kind == "number" and present > 0 and not small(counts.differing[column])
