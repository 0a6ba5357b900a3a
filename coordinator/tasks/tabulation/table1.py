"""table1, at the coordinator: which columns are counted or averaged, and then their figures."""

from collections.abc import Sequence

import numpy as np

from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.protocol.agreement import require_same_codes
from fedglm.common.releases import Release
from fedglm.common.study.flags import flags_in
from fedglm.common.tabulation.pooled import ColumnTotals, PooledSums, allow_pooled
from fedglm.common.tabulation.row_models import (
    given_columns,
    group_variable,
    holders_of,
    table_model,
)
from fedglm.common.tabulation.table1 import Measured, TableEntry, entries_of, measure
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.shared_judge import judge_of
from fedglm.coordinator.tasks.tabulation.headcounts import CoordinatorPool
from fedglm.coordinator.tasks.tabulation.linked import tabulate_linked
from fedglm.coordinator.tasks.tabulation.summarised import agree_on_levels
from fedglm.coordinator.tasks.vertical.linking import link_records
from fedglm.protos.attempt_pb2 import ColumnSurvey, Values
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import Table1Result


async def table1(session: Session) -> Table1Result:
    sites, request = session.sites, session.job.table1
    model, names = table_model(request, session.plan, session.hellos)
    by = group_variable(model)
    await session.start_sites()
    judge = judge_of(session)
    await judge.begin()
    people = (await link_records(session)).people if session.vertical else 0
    await judge.hear_glances()
    surveys = await sites.gather(Release.LEVELS, ColumnSurvey)
    await judge.meet()
    require_same_codes(model, surveys, names)
    session.terms.flags.extend(flags_in(surveys))
    result = Table1Result(study=session.job.study, model=model, terms=session.terms)
    asked = [*names, by.column] if by and by.column else names
    for site, survey in surveys.items():
        if len(survey.columns) != len(asked):
            raise sites.links[site].malformed("it described other columns than were asked for")

    held, agreed = holders_of(model, names, session.plan, sites.names), []
    reports = {n: {s: surveys[s].columns[i] for s in held[n]} for i, n in enumerate(asked)}
    for index, name in enumerate(asked):
        is_group = index == len(names)
        try:
            agreed.append(agree_on_levels(name, reports[name], is_group, session.rules.max_levels))
        except FedglmError as error:
            if request.columns or is_group:
                raise
            agreed.append(Values())
            result.left_out.append(error.message)
    groups = [""] if by is None else list(agreed[-1].levels) if by.column else sites.names
    seats = [sites.names.index(held[name][0]) for name in names]
    entries = entries_of(names, agreed[: len(names)], seats)
    if not entries:
        raise bad_data(" ".join(["No column can be summarised.", *result.left_out]))
    await sites.broadcast("levels", ColumnSurvey(columns=agreed))
    if session.vertical:
        shape = len(groups), people
        found = await tabulate_linked(session, judge, model, entries, shape, reports)
    else:
        found = await _tabulate_pooled(session, judge, model, entries, len(groups))

    result.groups.extend(groups)
    result.sizes.update(found.sizes)
    for entry, figures in zip(entries, found.figures, strict=True):
        result.columns.add(name=entry.name, levels=entry.levels, figures=figures)
    result.held.extend(session.held)
    return result


async def _tabulate_pooled(
    session: Session, judge: Judge, model: Model, entries: Sequence[TableEntry], groups: int
) -> Measured:
    columns = [ColumnTotals.blank(entry, groups) for entry in entries]
    pool = await CoordinatorPool.open(session)
    allowed = await allow_pooled(pool, columns)
    async with judge.turn():
        await session.sites.broadcast("your_turn")
        ruling = await judge.rule()
    given = given_columns(model, [each.name for each in entries], ruling.withheld)
    sums = PooledSums(pool, np.zeros(groups + 1, np.int64), [columns[i] for i in given])
    shown = [allowed[i] for i in given]
    found = await measure(sums, allowed[0].sizes, shown, session.rules, ruling.smallest_group)
    return found.among(given, len(entries))
