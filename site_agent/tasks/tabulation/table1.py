"""table1, at a site: levels, then unseen tests of its cells, the ledger, and only then sums."""

import asyncio

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.model.transforms import is_defined
from fedglm.common.tabulation.pooled import PooledSums, allow_pooled
from fedglm.common.tabulation.row_models import given_columns, table_model
from fedglm.common.tabulation.table1 import entries_of, measure
from fedglm.site_agent.disclosure.vectors import Use, UsedRows
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.shared_clearance import clearance_of
from fedglm.site_agent.tasks.tabulation.headcounts import SitePool
from fedglm.site_agent.tasks.tabulation.linked import tabulate_linked
from fedglm.site_agent.tasks.tabulation.summarised import agree_on_levels, column_of, use_of


async def table1(session: SiteSession) -> None:
    gate, rules, table = session.gate, session.rules, session.table
    model, names = table_model(session.job.table1, session.plan, session.hellos)
    if session.vertical:
        await tabulate_linked(session, model, names)
        return
    table.refuse_ids(model, names)
    table.admit_ids(model)
    clearance = clearance_of(session)
    await clearance.begin([model])
    await clearance.glance([])
    layout, agreed = await agree_on_levels(session, clearance, model, names)
    cohort, entries = Use(layout, session.name), entries_of(names, agreed, [0] * len(names))
    uses = [use_of(cohort, entry) for entry in entries]
    columns = [
        await asyncio.to_thread(column_of, entry, use.layout, use.site, _rows(table, use))
        for entry, use in zip(entries, uses, strict=True)
    ]
    pool = await SitePool.open(session)
    allowed = await allow_pooled(pool, columns)
    for use, entry, each in zip(uses, entries, allowed, strict=True):
        use.layout.blocks.extend(each.blocks(entry.is_number))

    await gate.receive_bytes("your_turn", 0)
    summed = [cohort, *(use for use in uses if use.layout.blocks and rules.hold_jobs)]
    ruling = await clearance.seek([(use, _rows(table, use)) for use in summed])
    given = given_columns(model, [each.name for each in entries], ruling.withheld)
    for index in given:
        if not all(map(is_defined, columns[index].samples)):
            raise FedglmError.of(Cause.UNDEFINED, entries[index].name)
    sums = PooledSums(pool, columns[0].counts.sum(axis=0), [columns[i] for i in given])
    await measure(sums, allowed[0].sizes, [allowed[i] for i in given], rules, ruling.smallest_group)


def _rows(table: StudyTable, use: Use) -> UsedRows:
    """A table of no particular column still needs one, to have rows."""
    return table.records(use.columns or table.columns[:1]).map(use.select)
