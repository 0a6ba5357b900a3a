"""A table of linked people, at the coordinator. It alone learns which cells are small."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers, Words
from fedglm.common.errors import FedglmError
from fedglm.common.model.terms import label, used_columns
from fedglm.common.names import fold
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.common.tabulation import quantile_search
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
from fedglm.common.tabulation.row_models import given_columns, group_variable, holders_of
from fedglm.common.tabulation.table1 import (
    Allowed,
    Cell,
    Measured,
    TableEntry,
    TableSums,
    allow,
    marks_for,
    measure,
)
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.tabulation.ranks import Ranks
from fedglm.coordinator.tasks.vertical.groups import GroupMasks
from fedglm.coordinator.tasks.vertical.keeping import KeepMask
from fedglm.coordinator.tasks.vertical.linking import no_overlap
from fedglm.coordinator.tasks.vertical.overlaps import find_overlaps
from fedglm.coordinator.tasks.vertical.sharing import Dealing
from fedglm.coordinator.tasks.vertical.standing_out import find_standing_out
from fedglm.coordinator.tasks.vertical.steps import check_agreement, gather_digests
from fedglm.protos.attempt_pb2 import Survey, Values
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.model_pb2 import Model


async def tabulate_linked(
    session: Session,
    judge: Judge,
    model: Model,
    entries: Sequence[TableEntry],
    shape: tuple[int, int],
    reports: Mapping[str, Mapping[str, Values]],
) -> Measured:
    """`shape` has the numbers of groups and of linked people. `reports` are by column and site."""
    rules, sites, is_table = session.rules, session.sites, session.job.HasField("table1")
    await session.reserve(8 * shape[1] * words_a_row(entries, shape[0], is_table))
    dealing = Dealing(list(sites.links.values()))
    await dealing.send_seeds()
    kept = await KeepMask.share(dealing, shape[1])
    held = holders_of(model, [each.name for each in entries], session.plan, sites.names)
    copies = copies_of(model, entries if is_table else [], held)
    digests = await gather_digests(kept, copies, sites.names)
    surveys = {
        site: Survey(shared={name: each[site] for name, each in reports.items() if site in each})
        for site in sites.names
    }
    check_agreement(digests, surveys, model)

    groups = await GroupMasks.share(dealing, *shape)
    counts = with_everyone(await groups.sums(seats_of((e.seat, lines_of(e)) for e in entries)))
    reached = await groups.signs(Release.SEALED_TESTS, above_marks(counts, rules, shape[1], False))
    floors = (reached * marks_for(rules)).max(axis=-1)
    allowed = allow(rules, entries, floors[:1], [each[None] for each in by_column(floors, entries)])
    # With a cohort the job is held instead, or a blank would answer a question about anyone.
    may_withhold = [] if model.HasField("where") else [each.name for each in entries]
    async with judge.turn():
        await sites.broadcast("turn")
        found = _concerns(model, floors[0], rules)
        enough = all(each.kind != Concern.FEW_ROWS for each in found)
        found += await find_standing_out(sites, kept, enough)
        withheld = await find_overlaps(session, kept, shape[0], found, may_withhold)
        ruling = await judge.rule([fold(name) for name in withheld])
    if not floors[0, -1]:
        if not used_columns(model):
            raise no_overlap()
        raise FedglmError(
            "no_overlap",
            "No linked person is in the cohort and has a value in each column of --by and "
            "--complete. Widen the cohort, or name fewer columns.",
        )

    await kept.check_usable()
    given = given_columns(model, [each.name for each in entries], ruling.withheld)
    shown = [
        replace(allowed[index], quartiles=allowed[index].quartiles & is_table) for index in given
    ]
    sums = _LinkedSums(session, groups, entries, given, shown, counts)
    measured = await measure(sums, allowed[0].sizes, shown, rules, ruling.smallest_group)
    return measured.among(given, len(entries))


def _concerns(model: Model, sizes: Integers, rules: Rules) -> list[Concern]:
    if sizes[-1] < rules.min_rows or rules.is_small(sizes[-1]):
        return [Concern(kind=Concern.FEW_ROWS)]
    if (by := group_variable(model)) and rules.is_small(sizes).any():
        return [Concern(kind=Concern.SMALL_GROUP, terms=[label(by)])]
    return []


@dataclass
class _LinkedSums(TableSums):
    """The sites take every step for every number, and what is not allowed opens as zero."""

    session: Session
    groups: GroupMasks
    entries: Sequence[TableEntry]
    given: Sequence[int]  # the entries that `measure` knows as its columns
    allowed: Sequence[Allowed]
    shares: Words  # of the counts, by line and group

    def __post_init__(self) -> None:
        self._numbers = [c for c, index in enumerate(self.given) if self.entries[index].is_number]
        self._seats = [self.entries[self.given[column]].seat for column in self._numbers]
        self._ranks: Ranks | None = None
        self._opened: list[Integers] = []

    async def counts(self, sizes: Flags, shown: Sequence[Flags]) -> Floats:
        chosen = np.zeros(self.shares.shape, bool)
        chosen[0], parts = sizes, by_column(chosen, self.entries)
        for index, flags, allowed in zip(self.given, shown, self.allowed, strict=True):
            parts[index][: len(flags)] = flags
            parts[index][0] |= allowed.means  # a mean is divided by the count of values
        opened = await self.groups.open(self.shares, chosen)
        self._opened = [by_column(opened, self.entries)[index] for index in self.given]
        own = (each[: len(flags)][flags] for each, flags in zip(self._opened, shown, strict=True))
        return np.concatenate([opened[0, sizes], *own], dtype=float)

    async def rough(self, columns: Sequence[int]) -> Floats:
        if not (self._numbers and self.session.job.HasField("table1")):
            return np.zeros((0, 3))
        every = by_column(self.shares, self.entries)
        indices = [self.given[c] for c in self._numbers]
        self._ranks = await Ranks.find(
            self.groups,
            self._seats,
            np.array([every[index][0] for index in indices]),
            np.array([self.allowed[column].quartiles for column in self._numbers]),
        )
        places = await self._ranks.values(slice(-1, None))
        return quantile_search.ladder(places[list(map(self._numbers.index, columns)), 0])

    async def places(self, cells: Sequence[Cell], origins: Floats, steps: Floats) -> Integers:
        if self._ranks is None:
            return np.zeros((0, 3), np.int64)
        await self.session.sites.broadcast("steps", steps[self._numbers])
        places = await self._ranks.values(slice(None))
        return np.array([places[self._numbers.index(c), g] - int(origins[c]) for c, g in cells])

    async def moments(self, cells: Sequence[Cell], near: Floats) -> Floats:
        if not (count := len(self._numbers)):
            return np.zeros((0, 4))
        told = await self.session.sites.gather_arrays(Release.COLUMN_MOMENTS, np.float64, count, 3)
        scales, found = np.sum(told, axis=0), []
        limbs = int(np.nan_to_num(scales[:, 2]).max().clip(2, MOST_LIMBS))
        await self.session.sites.broadcast("limbs", bytes([limbs]))
        shares = await self.groups.sums(np.repeat(self._seats, 2 * limbs).tolist())
        chosen = np.repeat([self.allowed[c].means for c in self._numbers], 2 * limbs, axis=0)
        opened = await self.groups.open(with_everyone(shares), chosen)
        opened = opened.reshape(count, limbs, 2, -1)
        worth = 0.5 ** (limb_bits(self.groups.rows) * np.arange(1, limbs + 1))
        for column, group in cells:
            centre, unit, _ = scales[place := self._numbers.index(column)]
            sums = worth @ opened[place, ..., group] * [unit, unit**2]
            found.append([self._opened[column][0, group], centre, *sums])
        return np.array(found)
