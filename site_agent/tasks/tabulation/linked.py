"""A table of linked people, at a site. Its steps are the same whatever the other sites' rows are.

Only the coordinator learns which cells are small. It hides them, and opens the rest.
"""

import asyncio
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags, Floats
from fedglm.common.causes import Cause
from fedglm.common.crypto.shares.arithmetic import to_words
from fedglm.common.crypto.shares.series import power_of_two_above
from fedglm.common.errors import FedglmError
from fedglm.common.model.terms import used_columns
from fedglm.common.model.transforms import LARGEST_VALUE
from fedglm.common.releases import Release
from fedglm.common.tables.records import Records
from fedglm.common.tabulation.headcounts import Headcounts
from fedglm.common.tabulation.linked import (
    MOST_LIMBS,
    above_marks,
    by_column,
    copies_of,
    limb_bits,
    lines_of,
    seats_of,
    with_everyone,
    words_a_row,
)
from fedglm.common.tabulation.pooled import allow_pooled
from fedglm.common.tabulation.row_models import given_columns, group_names, holders_of
from fedglm.common.tabulation.table1 import TableEntry, entries_of
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.model_pb2 import Block, Model
from fedglm.site_agent.disclosure.placement import Placed
from fedglm.site_agent.disclosure.together import LinkedJudgement
from fedglm.site_agent.disclosure.vectors import Use
from fedglm.site_agent.rows.naming import is_readable
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.shared_clearance import clearance_of
from fedglm.site_agent.tasks.tabulation.ranks import release_quartiles
from fedglm.site_agent.tasks.tabulation.summarised import agree_on_levels, column_of, use_of
from fedglm.site_agent.tasks.vertical.groups import Groups
from fedglm.site_agent.tasks.vertical.keeping import Kept
from fedglm.site_agent.tasks.vertical.linking import link_records
from fedglm.site_agent.tasks.vertical.overlaps import find_overlaps, in_groups, lines_in
from fedglm.site_agent.tasks.vertical.sharing import Sharing
from fedglm.site_agent.tasks.vertical.standing_out import find_standing_out
from fedglm.site_agent.tasks.vertical.steps import chosen_from, in_table_order, release_digests

_BITS_OF_SPREAD = 40  # that the square of a usual gap keeps, however wild the other values are


async def tabulate_linked(
    session: SiteSession, model: Model, names: Sequence[str], seats: Sequence[int] = ()
) -> None:
    """`describe` gives the `seats`, since it has each site's copy of a column, and no quartiles."""
    gate, rules, site = session.gate, session.rules, session.name
    held, seat = holders_of(model, names, session.plan, session.sites), session.sites.index(site)
    clearance = clearance_of(session)
    await clearance.begin([model])
    dividing = [name for name in used_columns(model) if site in held[name]]
    readable = [name for name in names if is_readable(session.table, name)]
    linked = await link_records(session, [*dict.fromkeys([*dividing, *readable])], model)
    records, positions = linked.records, linked.records.positions
    await clearance.glance([], positions[positions >= 0])
    layout, agreed = await agree_on_levels(session, clearance, model, names)
    entries = entries_of(names, agreed, seats or [session.sites.index(held[n][0]) for n in names])
    needed = len(positions) * words_a_row(entries, len(group_names(layout)), not seats)
    if 8 * needed > session.context.memory_limit:
        raise FedglmError.of(Cause.MEMORY)
    kept = await Kept.share(await Sharing.open(session, linked.group_key), linked.own)
    await release_digests(session, linked, kept, copies_of(model, [] if seats else entries, held))

    cohort = Use(layout, site, held=dividing)
    uses = {i: use_of(cohort, entry) for i, entry in enumerate(entries) if entry.seat == seat}
    groups = await Groups.share(kept.sharing, in_groups(cohort, records) & linked.own)
    lines = [np.ones((int(seat == 0), groups.rows), bool)]
    for index, use in uses.items():
        lines.append(await asyncio.to_thread(lines_in, use, records, entries[index].is_number))
    owners = seats_of((each.seat, lines_of(each)) for each in entries)
    counts = with_everyone(await groups.sums(np.concatenate(lines), owners))
    surpluses = above_marks(counts, rules, groups.rows, seat == 0)
    await groups.release_signs(Release.SEALED_TESTS, surpluses)

    listed = await asyncio.to_thread(in_table_order, records.where(pl.Series(linked.own)))
    judged = uses if rules.hold_jobs else {}
    for index, use in judged.items():
        use.layout.blocks.extend(await _own_blocks(session, entries[index], use, listed))
    wider = await asyncio.to_thread(chosen_from, linked, cohort)

    async def find_hidden(judgement: LinkedJudgement) -> Sequence[Concern]:
        await find_standing_out(session, judgement, kept, positions)
        return await find_overlaps(session, judgement, kept, positions)

    await gate.receive_bytes("turn", 0)
    own_uses = [(use, [listed]) for use in (cohort, *judged.values())]
    ruling = await clearance.seek([*own_uses, *wider], find_hidden)

    given = given_columns(model, [each.name for each in entries], ruling.withheld)
    numbers = [index for index in given if entries[index].is_number]
    own = {
        place: np.where(linked.own, Placed(uses[index].layout, site, records).numbers, np.nan)
        for place, index in enumerate(numbers)
        if index in uses
    }
    await _check_values(kept, {entries[numbers[place]].name: own[place] for place in own})
    await groups.release_chosen(counts)
    if not numbers:
        return
    owners = [entries[index].seat for index in numbers]
    if not seats:
        sizes = np.array([each[0] for each in by_column(counts, entries)])[numbers]
        await release_quartiles(groups, owners, own, sizes)
    await _release_moments(session, groups, owners, own)


class _OwnRows(Headcounts):
    async def exceeds(self, own: Floats, limits: Floats) -> Flags:
        return own > limits

    async def total(self, kind: Release, own: Floats) -> Floats:
        return own


async def _own_blocks(
    session: SiteSession, entry: TableEntry, use: Use, rows: Records
) -> list[Block]:
    """The ledger takes the table that this site's own rows and columns would give."""
    layout = deepcopy(use.layout)
    is_grouped = any(term.variables[0].column in use.columns for term in layout.model.terms)
    del layout.model.terms[is_grouped:]
    column = await asyncio.to_thread(column_of, entry, layout, use.site, [rows])
    pool = _OwnRows(session.job, session.hellos, session.rules, use.site)
    blocks = (await allow_pooled(pool, [column]))[0].blocks(entry.is_number)
    return [each for each in blocks if is_grouped or not each.HasField("group")] or [Block()]


async def _check_values(kept: Kept, columns: dict[str, Floats]) -> None:
    """A value too large to sum is an error only in a row that counts. Elsewhere it is dropped."""
    fault, usable = None, np.ones(len(kept.own), bool)
    for name, values in columns.items():
        if (undefined := np.abs(values) >= LARGEST_VALUE).any():
            fault = fault or FedglmError.of(Cause.UNDEFINED, name)
            values[undefined], usable[undefined] = np.nan, False
    await kept.raise_if_it_counts(fault, usable)


async def _release_moments(
    session: SiteSession, groups: Groups, seats: Sequence[int], own: dict[int, Floats]
) -> None:
    """Sums of the distances from a round centre, in a round unit, and of their squares."""
    gate, rules, one = session.gate, session.rules, 2.0 ** limb_bits(groups.rows)
    scales, rest = np.zeros((len(seats), 3)), np.zeros((len(own), 2, groups.rows))
    for into, (place, values) in zip(rest, own.items(), strict=True):
        if np.count_nonzero(~np.isnan(values)) >= max(rules.min_rows, rules.min_group, 1):
            centre, unit, _ = scales[place] = await asyncio.to_thread(_scale, values)
            gaps = np.nan_to_num(values - centre) / unit
            into[:] = gaps, gaps**2
    await gate.release(Release.COLUMN_MOMENTS, scales)
    count = int((await gate.receive_array("limbs", np.uint8, 1))[0])
    if not 0 < count <= MOST_LIMBS:
        raise gate.malformed("it asked for more digits than there are")
    limbs = np.empty((len(own), count, 2, groups.rows), np.uint64)
    for limb in range(count):
        rest *= one
        limbs[:, limb] = to_words(rest)
        rest -= np.rint(rest)
    sums = await groups.sums(limbs.reshape(-1, groups.rows), np.repeat(seats, 2 * count).tolist())
    await groups.release_chosen(with_everyone(sums))


def _scale(values: Floats) -> tuple[float, float, int]:
    """A column's centre and unit, and the limbs that it needs."""
    present = values[~np.isnan(values)]
    middle = float(np.median(present))
    if not len(distances := np.abs(present[present != middle] - middle)):
        return middle, 1.0, 0
    usual = power_of_two_above(float(np.median(distances)))
    centre = round(middle / usual) * usual
    unit = power_of_two_above(float(np.linalg.norm(present - centre)) / len(values) ** 0.5)
    bits = 2 * np.log2(unit / usual) + _BITS_OF_SPREAD
    return centre, unit, int(np.ceil(bits / limb_bits(len(values))))
