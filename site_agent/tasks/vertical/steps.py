"""A site's part in what every vertical method shares: link, agree on a design, build it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags, Floats, Integers
from fedglm.common.causes import Cause
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.crypto.shares.blocks import consecutive
from fedglm.common.crypto.signing import derive
from fedglm.common.errors import FedglmError
from fedglm.common.model.design import Design, Rows
from fedglm.common.model.ownership import Owners, check_vertical
from fedglm.common.model.selection import own_bits
from fedglm.common.protocol.agreement import holders
from fedglm.common.protocol.rules import governing
from fedglm.common.releases import Release
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.site_agent.disclosure.aiming import before_choosing
from fedglm.site_agent.disclosure.vectors import Use
from fedglm.site_agent.rows.naming import column_values, tally
from fedglm.site_agent.rows.survey import check_types, survey
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.horizontal.steps import receive_layout, release_spread
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical import digests
from fedglm.site_agent.tasks.vertical.keeping import Kept
from fedglm.site_agent.tasks.vertical.linking import ID, Linked, link_records
from fedglm.site_agent.tasks.vertical.sharing import Sharing
from fedglm.site_agent.tasks.vertical.usable import usable_rows


@dataclass(frozen=True)
class LinkedDesign:
    layout: Layout
    owners: Owners
    design: Design  # this site's terms, and then its parts of terms that join several sites
    rows: Rows  # in linked order; `y`, `offset` and `weights` are set at their owners only
    present: Flags  # which linked rows `rows` has: those that this site keeps and can use
    kept: Kept
    folds: list[slice]  # of the linked rows; one, without cross-validation
    fault: FedglmError | None  # why it cannot use a row that it keeps, if there is such a row
    positions: Integers  # of the linked rows in this site's table; -1 if it does not list one
    uses: list[tuple[Use, list[Records]]]  # for its ledger: the job, and any rows it chose from

    @property
    def columns(self) -> Floats:
        """One row for each of this site's design columns, in original units. There may be none."""
        return self.rows.x[1:]

    def padded(self, values: Floats | None) -> Floats:
        """From a value for each of `rows` to one for each linked row, with 0 for the others."""
        padded = np.zeros(len(self.present))
        padded[self.present] = 0.0 if values is None else values
        return padded


async def prepare(session: SiteSession, model: Model, clearance: Clearance | None) -> LinkedDesign:
    """Only `gram` goes without a `clearance`, under its grant."""
    gate, name, method = session.gate, session.name, "sealed" if clearance else "gram"
    rules = governing(method, session.rules)
    held = holders(model, session.plan.columns, session.sites)
    owners = Owners.of(model, held)
    check_vertical(session.job.fit, model, owners, method)
    variables = owners.variables_of(name, model)
    check_types(session.table, model, variables)

    if clearance:
        await clearance.begin([model])
        rules = await asyncio.to_thread(clearance.judgement.naming_rules)

    columns = [column for column in held if name in held[column]]
    linked = await link_records(session, columns, model)
    if method == "gram":  # under its grant, every party may know which rows count
        await gate.release(Release.KEPT, np.packbits(linked.own))
        packed = await gate.receive_array("kept", np.uint8, (len(linked.own) + 7) // 8)
        linked = linked.take(np.flatnonzero(np.unpackbits(packed, count=len(linked.own))))
    folds = [slice(0, len(linked.own))]
    if session.job.fit.HasField("tuning"):
        linked, folds = await _sorted_into_folds(session, linked)
    kept = await Kept.share(await Sharing.open(session, linked.group_key), linked.own)
    await release_digests(session, linked, kept, held)
    of_rows = digests.of_rows(linked.records.positions, session.context.rows_digest(0))
    await kept.release_sums(Release.ROWS_DIGEST, of_rows * np.uint64(not linked.lists_cases))

    records = linked.records.where(pl.Series(linked.own))
    positions, use = linked.records.positions, Use(Layout(model=model), name, held=columns)
    wider = await asyncio.to_thread(chosen_from, linked, use) if clearance else []
    del linked
    listed = [await asyncio.to_thread(in_table_order, records)] if clearance else []
    if clearance:
        await clearance.glance([(use, listed)], positions[positions >= 0])
    chunks: Chunks[Records] = Chunks([records])
    levels = await asyncio.to_thread(survey, session.table, chunks, model, variables, rules)
    for column in (column for column, sites in held.items() if name in sites and len(sites) > 1):
        counts = await asyncio.to_thread(tally, records.frame[column])
        levels.shared[column].CopyFrom(column_values(session.table, column, counts, rules)[0])
    await gate.release(Release.LEVELS, levels)
    await release_spread(session, model, variables)
    if clearance:
        await clearance.meet()

    layout = await receive_layout(session, model)
    terms = [*owners.terms_of(name, layout), *owners.parts_of(name, layout)]
    design = Design(layout, terms, owners.sides_of(name, model), name)
    if 8 * len(records.lots) * len(design.names) > session.context.memory_limit:
        raise FedglmError.of(Cause.MEMORY)
    rows, present, fault = await asyncio.to_thread(usable_rows, design, records, kept.own)
    if fault and method == "gram":
        raise fault
    await gate.release(Release.READY)
    judged = [(replace(use, layout=layout), listed), *wider]
    return LinkedDesign(
        layout, owners, design, rows, present, kept, folds, fault, positions, judged
    )


def chosen_from(linked: Linked, use: Use) -> list[tuple[Use, list[Records]]]:
    """The rows from which the job's cohort was chosen, if it has one.

    Their number is no secret, so a cohort that leaves out one of them would tell of that one.
    """
    if (wider := before_choosing(use.layout.model)) is None:
        return []
    records = linked.records.where(pl.Series(own_bits(linked.records, wider) & linked.in_study))
    return [(replace(use, layout=Layout(model=wider)), [in_table_order(records)])]


def in_table_order(records: Records) -> Records:
    order = np.argsort(records.positions)
    return replace(records, frame=records.frame.drop(ID)).take(order[records.positions[order] >= 0])


async def _sorted_into_folds(session: SiteSession, linked: Linked) -> tuple[Linked, list[slice]]:
    """All take one site's folds, padded on their way past the coordinator."""
    gate, count, rows = session.gate, session.job.fit.tuning.folds, len(linked.own)
    pad = RandomStream(derive(linked.group_key, "folds")).words(rows).astype(np.uint8)
    if (await gate.receive_array("deals_folds", np.uint8, 1))[0]:
        own = (linked.records.lots % count).astype(np.uint8)
        await gate.release(Release.FOLD_SIZES, np.bincount(own, minlength=count).astype(np.int64))
        await gate.release(Release.SEALED_FOLDS, own ^ pad)
    folds = await gate.receive_array("sealed_folds", np.uint8, rows) ^ pad
    sizes = np.bincount(folds, minlength=count)
    return linked.take(np.argsort(folds, kind="stable")), consecutive(sizes)


async def release_digests(
    session: SiteSession, linked: Linked, kept: Kept, held: Mapping[str, list[str]]
) -> None:
    """Sends digests by which the sites' copies of a column can be compared."""
    copies = [(column, site) for column, sites in held.items() if len(sites) > 1 for site in sites]
    words = np.zeros((len(copies), 2, len(linked.own)), np.uint64)
    for index, (column, site) in enumerate(copies):
        if site == session.name:
            words[index] = digests.of_column(linked.records, column, linked.group_key)
    await kept.release_sums(Release.DIGESTS, words.reshape(-1, len(linked.own)))
