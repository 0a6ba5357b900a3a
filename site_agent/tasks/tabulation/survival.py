"""survival, at a site: unseen tests of intervals of time, the ledger, and only then counts."""

import asyncio

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.model.transforms import is_defined, term_of
from fedglm.common.releases import Release
from fedglm.common.tabulation.intervals import choose_intervals
from fedglm.common.tabulation.row_models import curve_model, group_names
from fedglm.protos.model_pb2 import Layout
from fedglm.site_agent.disclosure.placement import Placed
from fedglm.site_agent.disclosure.vectors import UsedRows
from fedglm.site_agent.tasks.horizontal.steps import CompleteCases, agree_on_layout
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.shared_clearance import clearance_of
from fedglm.site_agent.tasks.tabulation.headcounts import SitePool


async def survival(session: SiteSession) -> None:
    model = curve_model(session.job.survival.model, session.plan, session.hellos)
    clearance = clearance_of(session)
    await clearance.begin([model])
    naming = await asyncio.to_thread(clearance.judgement.naming_rules)
    cases = await asyncio.to_thread(CompleteCases, session.context, session.table, model, naming)
    layout = await agree_on_layout(session, clearance, cases, model)
    times = await asyncio.to_thread(_times, layout, session.name, cases.rows)
    pool = await SitePool.open(session)
    intervals = await choose_intervals(pool, times)
    layout.blocks.extend(intervals.blocks(len(times) // 2))
    await session.gate.receive_bytes("your_turn", 0)
    await clearance.seek([cases.use(layout)])
    if not all(map(is_defined, times)):
        raise term_of(model.time).undefined()
    if any(each.min(initial=0) < 0 for each in times):
        raise FedglmError.of(Cause.NEGATIVE_TIME)
    await pool.total(Release.TABLE_COUNTS, intervals.counts(times))


def _times(layout: Layout, site: str, rows: UsedRows) -> list[Floats]:
    pieces = [[np.zeros(0)] for _ in range(2 * len(group_names(layout)))]
    for records in rows:
        placed = Placed(layout, site, records)
        cells = np.where(placed.levels < 2, 2 * placed.groups + placed.levels, -1)
        for cell, found in enumerate(pieces):
            found.append(placed.numbers[cells == cell])
    return [np.sort(np.concatenate(each)) for each in pieces]
