"""A site's judgement of one job, in the order in which it is made. There is no network here.

1. `first_findings`: the rules that read no rows.
2. `glance`, then `examine`: counts and leverages among the site's own rows.
3. `findings`, once the other sites' rows have given what cover they can.
4. `record`, before any sum leaves.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

import msgspec
import numpy as np

from fedglm.common.arrays import Flags, Integers
from fedglm.common.concurrency import holding
from fedglm.common.disclosure.hidden import LARGEST_GROUP, coarse_group
from fedglm.common.protocol.plans import task_of
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.lots import LOTS
from fedglm.protos.disclosure_pb2 import Common, Concern, Glance
from fedglm.protos.job_pb2 import Job
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.control.requests import Requests, request_key
from fedglm.site_agent.disclosure.aiming import before_choosing
from fedglm.site_agent.disclosure.counting import Counting
from fedglm.site_agent.disclosure.earlier import Listing
from fedglm.site_agent.disclosure.glance import usual_values
from fedglm.site_agent.disclosure.history import History
from fedglm.site_agent.disclosure.review import Keeping, Review, limits
from fedglm.site_agent.disclosure.spaces import EVERY_FIT, THIS_JOB, Space, concerns_of, spaces_of
from fedglm.site_agent.disclosure.static import static_findings
from fedglm.site_agent.disclosure.summed import Summed, columns_told_of
from fedglm.site_agent.disclosure.table_versions import digest
from fedglm.site_agent.disclosure.vectors import Use, UsedRows, Uses
from fedglm.site_agent.rows.reading import StudyTable


class Judgement:
    """Where the rules hold no job, there is no ledger, and each job is judged alone."""

    def __init__(self, context: Context, table: StudyTable, job: Job, rules: Rules) -> None:
        self._context, self._table, self.job, self.rules = context, table, job, rules
        self.requests, self.key = Requests(context.directory), request_key(job)
        self._history: History | None = None
        self.countings: list[Counting] = []
        self.spaces: list[Space] = []
        self.ledger_digest = b""
        self.new: list[Summed] = []
        self.earlier: Sequence[Summed] = ()
        self._known_group: int | None = None

    def first_findings(self, models: Sequence[Model], items: Sequence[str] = ()) -> list[Finding]:
        """In a plan, `items` names the one that each model belongs to."""
        found = [
            of_item(finding, item)
            for model, item in itertools.zip_longest(models, items)
            for finding in static_findings(self.job, model, self._table, self.rules)
        ]
        if self.rules.hold_jobs:
            self._history = History(self._context, self._table)
            if lost := [f"entry {number}" for number in self._history.lost]:
                found.append(Finding(Concern(kind=Concern.LEDGER_LOST), lost, [""]))
            # Folds go by a row's hash, or two jobs on a reordered table would cut across them.
            tasks = [self.job, *(item.task for item in self.job.plan.items)]
            if any(task.fit.HasField("tuning") for task in tasks):
                self._table.lots = (self._history.version.hashes() % LOTS).astype(np.uint16)
        return self._held(found)

    def naming_rules(self) -> Rules:
        """Rare levels are named only once the steward has approved that, for this request."""
        asked = Finding(Concern(kind=Concern.RARE_LEVEL), [f"levels {self.key}"], [""])
        if self.rules.hold_jobs and self.requests.unapproved([asked]):
            return self.rules
        return msgspec.structs.replace(self.rules, min_group=min(self.rules.min_group, 1))

    def glance(self, uses: Uses, linked: Integers | None = None) -> Glance:
        """The uses need only their models yet. `linked` are the rows that all sites hold."""
        glance = Glance()
        for index, (use, rows) in _numbered(uses if self.rules.min_group > 1 else ()):
            for name, usual in usual_values(use.variables, rows, self.rules).items():
                glance.usual[f"{index} {name}"].CopyFrom(usual)
        if self._history:
            glance.version = self._history.restrict_to(linked).encode()
            glance.latest.update(self._history.latest)
        return glance

    def locked(self) -> AbstractAsyncContextManager[None]:
        """From `examine` to `record`: two jobs that each pass alone may not pass together."""
        if self._history is None:
            return nullcontext()
        return holding(self._history.ledger.try_lock, self._history.ledger.unlock)

    def examine(self, uses: Uses, common: Common, pooled: bool, insiders: Iterable[str]) -> None:
        """`pooled` says whether counts are judged over all sites."""
        terms = [common.version.hex(), self.rules, sorted(insiders)]
        aims, listing = frozenset(use.aim for use, _ in uses), Listing()
        if self._history:
            if pooled:
                self._history.catch_up(common.latest)
            self._history.refresh()
            aims |= self._history.earlier.aims
            listing = self._history.earlier.beside(aims)
        self.earlier = listing.uses

        def add(use: Use, rows: UsedRows) -> None:
            rule = digest(msgspec.json.encode([*terms, use.marginal, use.selection]))
            name = self._history.rows_name(rows) if self._history else rule
            self.new.append(Summed(use, rule, name, rows))

        for index, (bare, rows) in _numbered(uses):
            use = bare.with_flags(_flags_of(index, common.flags)).beside(aims)
            add(use, rows)
            if use.marginal:
                continue
            folds = task_of(self.job, use.item).fit.tuning.folds
            slack = self._slack(use) if use.supplied else 0.0
            self.countings.append(Counting(use, rows, self.rules, folds, pooled, slack))
            if use.held is None and (wider := before_choosing(use.layout.model)):
                use = Use(Layout(model=wider), use.site, item=use.item, rows_only=use.rows_only)
                add(use, self._table.records(use.columns).map(use.select))
        self.ledger_digest = listing.plus(self.new).digest.to_bytes(32)
        if self._history:
            self._known_group = self._history.earlier.smallest_group(self.new)
        if self.adds_vectors and np.isfinite(limits(self.rules)).any():
            self._review(self.new, self.earlier)
        if self._history and pooled and self.adds_vectors:
            self._history.keep_draft(self.job.id, [e for e in self.new if not e.use.rows_only])

    def _slack(self, use: Use) -> float:
        """Moves the limit on log odds by a secret amount, new for each model. A known limit would
        show the most extreme person's score to an analyst who crept up on it with models that pass.
        """
        model = digest(repr(use.supplied).encode())
        return self._context.rows_digest(int(model, 16)) / 2**40

    def _review(self, every: Sequence[Summed], earlier: Sequence[Summed]) -> None:
        fits = [each for each in every if not each.use.marginal]
        for new in filter(None, [fits, *([each] for each in every if each.use.marginal)]):
            about = columns_told_of(new)
            # A table's figures are set beside those of its plan's other items too.
            beside = [e for e in every if new[0].use.marginal and e.use.item != new[0].use.item]
            related = [
                each
                for each in [*earlier, *beside]
                if not (each.use.marginal or new[0].use.marginal) or each.use.about & about
            ]
            review = Review(new, related)
            review.read(self.rules, self._keeping(is_main=new is fits))
            self.spaces.extend(spaces_of(review, self._unwaived))

    def _keeping(self, is_main: bool) -> Keeping | None:
        """Only the review that every fit has is given room, or others would keep undoing it."""
        if self._history is None:
            return None
        context, version = self._context, self._history.version
        room = context.room_for_ledger * is_main
        return Keeping(context.directory, version.in_order, len(version.snapshot), room)

    @property
    def adds_vectors(self) -> bool:
        return self._known_group is None

    def has_own_concerns(self) -> bool:
        changed = self._history and any(self._history.changes(set()))
        return bool(changed or any(each.has_own_breach for each in self.countings))

    def smallest_group(self) -> int:
        """The smallest group that the sums together could select, leaving aside rows in doubt."""
        largest = 1 / (self._known_group or LARGEST_GROUP)
        for space in self.spaces:
            if space.yes_no and space.column == EVERY_FIT:
                largest = space.highest_unasked(largest)
        return coarse_group(largest)

    def item_groups(self) -> dict[str, int]:
        """What each item of a plan would have had if they had run one after another.

        An item with a row in doubt is left out, and gets the whole plan's.
        """
        groups: dict[str, int] = {}
        fits = [each for each in self.new if not each.use.marginal]
        space = next((s for s in self.spaces if s.yes_no and s.column == EVERY_FIT), None)
        last_of = {each.use.item: index for index, each in enumerate(fits) if each.use.item}
        for item, last in last_of.items():
            own = [each for each in fits if each.use.item == item]
            if known := self._history and self._history.earlier.smallest_group(own):
                groups[item] = coarse_group(1 / known)
            elif space:
                before = [each for each in space.uses if each not in fits[last + 1 :]]
                largest = space.leverages_among(before).max(initial=1 / LARGEST_GROUP)
                if largest < space.limit:
                    groups[item] = coarse_group(largest)
        return groups

    def findings(self, failed: Sequence[list[int]], uneven: Sequence[bool]) -> list[Finding]:
        """Takes each counting's failed counts, and whether its weights are too uneven."""
        found = []
        for counting, counts, weights in zip(self.countings, failed, uneven, strict=True):
            use = counting.use
            found += [self._finding(use, *each) for each in counting.breaches(counts, weights)]
            for name, rows in counting.rare_levels():
                rare = self._finding(use, Concern(kind=Concern.RARE_LEVEL, terms=[name]), rows)
                subjects = [f"levels {self.key}", *rare.subjects]
                found.append(Finding(rare.concern, subjects, rare.columns, rare.people))
        found.extend(self._exposures())
        if self._history:
            found.extend(self._history.changes(columns_told_of(self.new)))
        return self._held(found)

    def told(self, found: Sequence[Finding]) -> list[Concern]:
        """Of a plan, the analyst hears of no more items than would have been held one by one.

        The steward sees them all.
        """
        concerns = [each.concern for each in found]
        if not (self.rules.hold_jobs and self.new):  # the rules that read no rows tell nothing
            return concerns
        spent = self.requests.counted(self.job.analyst, but_for=self.key)
        items = {item for each in concerns for item in each.items}
        at_fault = [each.name for each in self.job.plan.items if each.name in items]
        named = set(at_fault[: max(self._context.study.rules.max_held - spent, 1)])
        return [each for each in concerns if not each.items or named.intersection(each.items)]

    def withheld(self) -> list[str]:
        """The columns of which figures alone would expose someone."""
        spaces = (each for each in self.spaces if _is_withheld(each))
        return sorted({each.column for each in spaces if each.exposed.size})

    def record(
        self, smallest_group: int, withheld: Sequence[str] = (), groups: Mapping[str, int] = {}
    ) -> None:
        """`groups` are those of a plan's items. An entry has one, so that a repeat gets it too."""
        given = [e for e in self.new if not e.use.marginal or e.use.about.isdisjoint(withheld)]
        given = [each for each in given if not each.use.rows_only]  # which release nothing
        if self._history and self.adds_vectors:
            runs = itertools.groupby(given, lambda each: groups.get(each.use.item, smallest_group))
            for group, uses in runs:
                self._history.record(self.job.id, list(uses), group)

    def _exposures(self) -> Iterator[Finding]:
        spaces = [s for s in self.spaces if s.exposed.size and not _is_withheld(s)]
        alone = np.concatenate([[], *(s.exposed for s in spaces if s.column == THIS_JOB)])
        for space in (each for each in spaces if each.column != THIS_JOB):
            review = space.review
            by_itself = np.isin(space.exposed, alone) | (not review.earlier)
            columns = [space.column] if space.column else ["", *sorted(columns_told_of(review.new))]
            for is_alone in set(by_itself.tolist()):
                exposed = space.exposed[by_itself == is_alone]
                for concern, rows in concerns_of(space, exposed, is_alone):
                    people = self._people(review.basis.positions[rows])
                    yield Finding(concern, people, columns, len(rows))

    def _finding(self, use: Use, concern: Concern, rows: Integers | None) -> Finding:
        columns = ["", *sorted(use.about)]
        concern.items[:] = [use.item] if use.item else []
        if rows is not None:
            return Finding(concern, self._people(rows), columns, len(rows))
        index = next(i for i, each in enumerate(self.new) if each.use is use)
        subject = f"{concern.kind} {self.key} {self.new[index].rows}"
        size = next(each.cells.rows for each in self.countings if each.use is use)
        return Finding(concern, [subject], columns, size * (concern.kind != Concern.SMALL_GROUP))

    def _people(self, positions: Integers) -> list[str]:
        names = self._history.version.hashes()[positions] if self._history else positions
        return [f"{name:x}" for name in names.tolist()]

    def _unwaived(self, positions: Integers, column: str) -> Flags:
        people = self._people(positions)
        left = self._unapproved([Finding(Concern(), people, [column])])
        return np.isin(people, left[0].subjects if left else [])

    def _unapproved(self, found: list[Finding]) -> list[Finding]:
        return self.requests.unapproved(found) if self.rules.hold_jobs else found

    def _held(self, found: list[Finding]) -> list[Finding]:
        """The steward's request is stored before anyone is told of it."""
        if (found := self._unapproved(found)) and self.rules.hold_jobs:
            items = {item for each in found for item in each.concern.items if self.new}
            self.requests.hold(self.job, found, verdicts=max(len(items), 1))
        return found


def _is_withheld(space: Space) -> bool:
    """With a cohort the job is held instead, or a blank would answer a question about anyone."""
    use = space.review.new[0].use
    return use.marginal and not use.layout.model.HasField("where")


def of_item(finding: Finding, item: str | None) -> Finding:
    concern = Concern(items=[item] if item else [])
    concern.MergeFrom(finding.concern)
    return replace(finding, concern=concern)


def _numbered(uses: Uses) -> Iterator[tuple[str, tuple[Use, UsedRows]]]:
    """Numbers each use within its item, so an item that fails at one site renumbers no other.

    Single columns need none, since their names tell them apart.
    """
    seen = Counter[str]()
    for use, rows in uses:
        yield f"{use.item.encode().hex()}/{'' if use.marginal else seen[use.item]}", (use, rows)
        seen[use.item] += not use.marginal


def _flags_of(index: str, flags: Mapping[str, float]) -> dict[str, float]:
    prefix = f"{index} "
    return {key.removeprefix(prefix): v for key, v in flags.items() if key.startswith(prefix)}
