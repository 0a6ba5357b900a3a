"""sealed: the site holds secret shares of the rows, and opens only sums over all that count."""

import asyncio
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Flags
from fedglm.common.causes import Cause
from fedglm.common.crypto.shares.columns import Arrangement
from fedglm.common.crypto.shares.series import power_of_two_above
from fedglm.common.disclosure.linked_rules import Marks
from fedglm.common.errors import FedglmError
from fedglm.common.releases import Release
from fedglm.protos.model_pb2 import Model
from fedglm.protos.sealed_pb2 import SealedPlan, SealedQuery
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.sealed.columns import Columns, Factors
from fedglm.site_agent.tasks.sealed.rows import MaskedRows
from fedglm.site_agent.tasks.sealed.rules import clear
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.far_values import extreme_value
from fedglm.site_agent.tasks.vertical.steps import LinkedDesign, prepare

_MOST_EXTREME = 1e3  # past it, a fit that looks separated or aliased may be neither
_MOST_EXTREME_IF_EXACT = 1e5  # past it, words leave the column's other values too few digits


async def run(session: SiteSession, model: Model) -> None:
    gate, name = session.gate, session.name
    clearance = Clearance(session)
    linked = await prepare(session, model, clearance)
    products = linked.owners.products(linked.layout)
    columns = await asyncio.to_thread(Columns.of, linked, name, session.rules.min_group)
    await gate.release(Release.SEALED_COLUMNS, columns.summary)
    sites = (await gate.receive("sealed_plan", SealedPlan)).sites
    if len(sites) != len(session.sites) or sites[session.sites.index(name)] != columns.summary:
        raise gate.malformed("its plan does not have this site's columns")
    _check_memory(session, linked, sum(s.flags + s.sides + s.design for s in sites), len(products))
    at = Arrangement(sites, [len(each.factors) for each in products])
    marks = Marks.of(sites, at, session.sites.index(linked.owners.outcome), products)

    rows = MaskedRows(linked, at, columns)
    factors = await asyncio.to_thread(Factors.of, linked, name, products, at.depth)
    by_fold = await rows.mask(factors)
    weights = linked.padded(linked.rows.weights)
    weight_scale = power_of_two_above(weights.max())
    weights /= weight_scale
    await clear(session, clearance, linked, columns, marks, rows.scales.counts(by_fold), weights)

    await gate.release(Release.SEALED_FACTOR, columns.factor)
    sizes = factors.scales, np.array([weight_scale, *columns.lopsided])
    await gate.release(Release.COLUMN_MOMENTS, np.concatenate(sizes, axis=None))
    del factors
    moments = await rows.weigh(weights) if model.weights else at.numeric(by_fold)
    await gate.release(Release.SEALED_SUMS, moments)
    while (label := await gate.next_label()) != "result":
        if label == "look_for_extremes":
            converged = (await gate.receive_array(label, np.uint8, 1))[0]
            exact = rows.cut_off[linked.present] & converged.astype(bool)
            await asyncio.to_thread(_refuse_extremes, linked, exact)
            await gate.release(Release.READY)
        else:
            await rows.answer(await gate.receive("sealed_query", SealedQuery))


def _refuse_extremes(linked: LinkedDesign, exact: Flags) -> None:
    """Rows that are `exact` have no error from the series, so they may lie further out."""
    others = replace(linked, rows=replace(linked.rows, x=linked.rows.x[:, ~exact]))
    for rows, limit in (others, _MOST_EXTREME), (linked, _MOST_EXTREME_IF_EXACT):
        if rows.columns.size and (extreme := extreme_value(rows, "sealed", limit)):
            raise extreme


def _check_memory(session: SiteSession, linked: LinkedDesign, columns: int, products: int) -> None:
    words = columns + 3 * len(linked.columns) + 8 * products + 8
    if 8 * len(linked.present) * words > session.context.memory_limit:
        raise FedglmError(
            "too_large",
            "Under sealed a site holds a masked copy of every site's columns, and that is past "
            "its memory limit. Use fewer terms, or ask its operator to raise memory_limit.",
        ).leaving_as(Cause.MEMORY)
