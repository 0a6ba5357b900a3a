"""How a job's groups differ from an earlier job's, in shares, where one of the two is a table.

A table gives sums over each group, within each level of a column or among those with a value. So
few people must not make the difference there either, and no other job may cut across a hidden cell.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from fedglm.common.arrays import Flags, Integers
from fedglm.common.model.selection import own_bits
from fedglm.common.model.terms import used_columns
from fedglm.common.releases import Release
from fedglm.common.tables.records import Records
from fedglm.common.tabulation.linked import COMMON_VALUES, overlap_tests, seats_of
from fedglm.common.tabulation.row_models import group_names, group_variable
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.model_pb2 import Variable
from fedglm.protos.sealed_pb2 import Overlap, Overlaps
from fedglm.site_agent.disclosure.judgement import Judgement
from fedglm.site_agent.disclosure.placement import Placed
from fedglm.site_agent.disclosure.summed import Summed
from fedglm.site_agent.disclosure.table_versions import digest
from fedglm.site_agent.disclosure.vectors import Use
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.absent import absent_row, joined, with_absent
from fedglm.site_agent.tasks.vertical.groups import Groups
from fedglm.site_agent.tasks.vertical.keeping import Kept

_USUAL_SHARE = 0.1  # of the rows. Only so common a value is likely to fill a group


def in_groups(use: Use, records: Records) -> Flags:
    """By group and row. A site that lacks the column of groups has no say."""
    groups = np.arange(len(_groups(use)))[:, None]
    if _by(use) not in use.columns:
        return np.ones((len(groups), len(records.positions)), bool)
    return np.asarray(Placed(use.layout, use.site, records).groups == groups)


def lines_in(use: Use, records: Records, is_number: bool) -> Flags:
    """Who has each level of a column, or a gap. Of a number, also who lacks each common value."""
    placed, named = Placed(use.layout, use.site, records), use.layout.levels
    levels = len(named[name].names) if (name := use.layout.model.outcome.column) in named else 0
    lines = [*(placed.levels == np.arange(levels + 2)[:, None])]
    if is_number:
        values, counts = np.unique(placed.numbers[lines[0]], return_counts=True)
        commonest = counts.argsort()[::-1][:COMMON_VALUES]
        common = values[commonest[counts[commonest] > _USUAL_SHARE * counts.sum()]]
        padded = [*common, *[np.nan] * COMMON_VALUES][:COMMON_VALUES]
        lines += [lines[0] & (placed.numbers != value) for value in padded]
    return np.array(lines)


@dataclass
class _Job:
    cohort: Summed
    summarised: dict[str, Use] = field(default_factory=dict)  # a table's columns at this site

    @property
    def dividing(self) -> list[str]:
        """The columns, at any site, that choose its rows, group them or are fitted."""
        return used_columns(self.cohort.use.layout.model)


async def find_overlaps(
    session: SiteSession, judgement: Judgement, kept: Kept, positions: Integers
) -> Sequence[Concern]:
    """Returns all that the coordinator's hidden tests have found."""
    gate, table, seat = session.gate, session.table, kept.sharing.seat.index
    (key, now), earlier = next(iter(_jobs(judgement.new).items())), _jobs(judgement.earlier)
    own, lines = Overlaps(), dict[tuple[str, str], Flags]()
    known = earlier.pop(key, None)  # the same rows and groups, which were judged before
    for key, then in earlier.items():
        overlap = Overlap(groups=len(_groups(then.cohort.use)), alike=_are_alike(now, then))
        for name, use in _shared_columns(now, then, known):
            lines[key, name] = await asyncio.to_thread(_linked_lines, table, use, positions)
            cells = {"now": _cells(now, then, name), "then": _cells(then, now, name)}
            overlap.columns.add(name=name, seat=seat, lines=len(lines[key, name]), **cells)
        if overlap.columns:  # the groups themselves are judged by their leverages
            own.earlier[key].CopyFrom(overlap)
    await gate.release(Release.ROW_SETS, own)

    agreed = (await gate.receive("overlaps", Overlaps)).earlier
    mine = await asyncio.to_thread(_members, table, now.cohort, positions) if agreed else kept.own
    for key, overlap in sorted(agreed.items()):
        theirs = np.ones((overlap.groups, len(positions)), bool)  # if it took no part in that job
        if key in earlier:
            theirs = await asyncio.to_thread(_members, table, earlier[key].cohort, positions)
        both = (mine[:, None] & theirs).reshape(-1, len(positions))
        groups = await Groups.share(kept.sharing, np.concatenate([mine, theirs, both]))
        parts = [np.ones((int(seat == 0), groups.rows), bool)]
        parts += [lines[key, each.name] for each in own.earlier[key].columns]
        owners = seats_of((each.seat, each.lines) for each in overlap.columns)
        tests = overlap_tests(overlap, await groups.sums(np.concatenate(parts), owners))
        await groups.release_whether_small(tests, session.rules.min_group)
    return (await gate.receive("overlap_concerns", Concerns)).concerns


def _jobs(summed: Iterable[Summed]) -> dict[str, _Job]:
    """By a name that is the same at every site. A table's columns come after its cohort."""
    jobs, last = dict[str, _Job](), None
    for each in (each for each in summed if each.use.held is not None):
        if not each.use.marginal:
            name = digest(msgspec.json.encode([each.rule, _by(each.use), _groups(each.use)]))
            last = jobs.setdefault(name, _Job(each))
        elif last:
            last.summarised[each.use.layout.model.outcome.column] = each.use
    return jobs


def _shared_columns(now: _Job, then: _Job, known: _Job | None) -> Iterator[tuple[str, Use]]:
    for name, use in (then.summarised | now.summarised).items():
        is_new = not known or (name in now.summarised and name not in known.summarised)
        if is_new and all(name in [*job.summarised, *job.dividing] for job in (now, then)):
            yield name, use


def _cells(job: _Job, other: _Job, name: str) -> Overlap.Column.Cells.ValueType:
    """Which of a table's hidden cells of this column the other job could help to fill in."""
    if name not in job.summarised:
        return Overlap.Column.NONE
    if _are_alike(job, other):
        return Overlap.Column.EVERY if _by(other.cohort.use) == name else Overlap.Column.NONE
    crosses = {name, _by(job.cohort.use)}.intersection(other.dividing)
    return Overlap.Column.EVERY if crosses else Overlap.Column.TOTALS


def _are_alike(*jobs: _Job) -> bool:
    one, other = (job.cohort.use.layout.model for job in jobs)
    grouping = {_by(job.cohort.use) for job in jobs}
    differing = {*one.complete} ^ {*other.complete}
    are_tables = all(_is_table(job.cohort.use) for job in jobs)
    conditions = [[each.where, *each.complete_expressions] for each in (one, other)]
    return are_tables and conditions[0] == conditions[1] and differing <= grouping


def _is_table(use: Use) -> bool:
    return use.layout.model.outcome.transform == Variable.EVERY_COLUMN


def _by(use: Use) -> str:
    variable = group_variable(use.layout.model) if _is_table(use) else None
    return variable.column if variable else ""


def _groups(use: Use) -> list[str]:
    return group_names(use.layout) if _is_table(use) else [""]


def _members(table: StudyTable, summed: Summed, positions: Integers) -> Flags:
    """By group and linked row, as far as this site decides."""
    use = summed.use
    inside = np.zeros((len(_groups(use)), table.table.rows + 1), bool)  # the last is the unlisted
    for records in summed.records:
        inside[:, records.positions] = in_groups(use, records)
    if np.any(positions < 0) and all(map(table.holds, use.columns)):
        row = absent_row(table, next(iter(table.records(use.columns))))
        inside[:, -1:] = in_groups(use, row) & own_bits(row, use.layout.model)
    return inside[:, positions]


def _linked_lines(table: StudyTable, use: Use, positions: Integers) -> Flags:
    name = use.layout.model.outcome.column
    listed = joined(list(table.records([name])))
    places = np.flatnonzero(np.isin(positions, listed.positions))
    records = listed.take(np.searchsorted(listed.positions, positions[places]))
    is_number = table.kind(name) == "number" and name not in use.layout.levels
    return lines_in(use, with_absent(table, records, places, len(positions)), is_number)
