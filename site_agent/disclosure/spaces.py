"""Which of a site's people a job may expose, and by which vectors that is judged.

A job is judged by the vectors of all fits so far. A person whom the steward has let be exposed
always stands out there, so each column is then judged by the jobs that used it. So is a column of
which `describe` has given figures.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers
from fedglm.common.disclosure.flow import chooses_gaps
from fedglm.common.model.terms import row_needs
from fedglm.common.names import fold
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.site_agent.disclosure.leverage import MARGIN, Metric
from fedglm.site_agent.disclosure.review import Review
from fedglm.site_agent.disclosure.summed import Summed, columns_told_of

EVERY_FIT, THIS_JOB = "", " this job"  # no column is called either, since names are trimmed
_MOST_OF_IT = 0.95  # of a row's leverage, which the items that are named must account for
_FIRST_TRIED = 16
Unwaived = Callable[[Integers, str], Flags]  # for positions and a column


class Space:
    """Some of a review's vectors."""

    def __init__(self, review: Review, column: str, yes_no: bool) -> None:
        self.review, self.column, self.yes_no = review, column, yes_no
        self.limit = review.limits[yes_no]
        self.asked = np.zeros(0, np.int64)  # the basis's kept rows that are in doubt here
        self.exposed = self.asked  # those of them that no other site gives cover

    @cached_property
    def uses(self) -> Sequence[Summed]:
        every = [*self.review.new, *self.review.earlier]
        if self.column == EVERY_FIT:
            return [each for each in every if not each.use.marginal]
        if self.column == THIS_JOB:
            return self.review.new
        # The rows that a cohort chose from tell only of the columns that its condition reads.
        is_aimed = any(self.column in each.use.aim for each in self.review.new)

        def counts(summed: Summed) -> bool:
            use = summed.use
            if use.variables or use.aim or use.rows_only or use.held is not None:
                return self.column in use.about
            return is_aimed and summed in self.review.new

        return list(filter(counts, every))

    @cached_property
    def places(self) -> Integers:
        """In an order that all sites share. A place repeats if two vectors are alike here."""
        keys = {shared: own for summed in self.uses for shared, own in summed.keys.items()}
        places = np.array([self.review.places[keys[shared]] for shared in sorted(keys)], np.int64)
        return places[self.review.basis.yes_no[places]] if self.yes_no else places

    @cached_property
    def metric(self) -> Metric:
        return Metric(self.review.basis.factor[:, np.unique(self.places)])

    def leverages(self, rows: Integers) -> Floats:
        """The leverages of some of the basis's kept rows, among this site's rows alone."""
        if not rows.size:
            return np.zeros(0)
        values = self.review.basis.rows(np.unique(self.places), rows)
        return self.metric.leverages(values) if values.size else np.zeros(values.shape[1])

    def highest_unasked(self, least: float) -> float:
        """The highest leverage among all fits' yes/no vectors, of the rows that are not in doubt.

        The whole review's leverages are exact, unless described columns add yes/no vectors. They
        are then upper bounds.
        """
        review, bounds = self.review, self.review.basis.yes_no_leverages.copy()
        bounds[self.asked] = 0
        if not any(review.basis.yes_no[review.places[key]] for key in review.only_described):
            return float(bounds.max(initial=least))
        for most in _FIRST_TRIED, None:
            rows = np.flatnonzero(~(bounds <= least))
            least = self.leverages(rows[np.argsort(-bounds[rows])[:most]]).max(initial=least)
        return float(least)

    def leverages_among(self, uses: Sequence[Summed]) -> Floats:
        """The leverage of each kept row, by the vectors of only some of this space's uses."""
        review, basis = self.review, self.review.basis
        places = np.unique([review.places[own] for each in uses for own in each.keys.values()])
        places = places[basis.yes_no[places]] if self.yes_no else places
        if not (places.size and basis.positions.size):
            return np.zeros(len(basis.positions))
        return Metric(basis.factor[:, places]).leverages(basis.rows(places))

    def ask(self, among: Flags) -> None:
        if (rows := np.flatnonzero(among)).size:
            self.asked = self.exposed = rows[~(self.leverages(rows) < self.limit)]


def spaces_of(review: Review, unwaived: Unwaived) -> Iterator[Space]:
    """In an order that all sites share, each with the rows that are in doubt at this one."""
    basis, marginal = review.basis, review.new[0].use.marginal
    columns = sorted(columns_told_of(review.new))
    described = columns_told_of(each for each in review.earlier if each.use.marginal)
    for yes_no in (False, True):
        # A row that passes among all the review's vectors passes among any of them.
        is_clear = basis.yes_no_leverages + MARGIN < review.limits.of_yes_no
        doubtful = ~is_clear if yes_no else basis.high
        waived = np.zeros(len(basis.positions), bool)
        if not marginal:
            waived = doubtful & ~unwaived(basis.positions, "") if doubtful.any() else waived
            for column in (EVERY_FIT, THIS_JOB)[: 1 + bool(review.earlier)]:
                yield (space := Space(review, column, yes_no))
                space.ask(doubtful & ~waived)
        for column in columns:
            yield (space := Space(review, column, yes_no))
            among = doubtful if marginal or column in described else waived
            if among.any():
                space.ask(among & unwaived(basis.positions, column))


def concerns_of(space: Space, rows: Integers, alone: bool) -> Iterator[tuple[Concern, Integers]]:
    """Why these rows are exposed. `alone` says that the job would expose them by itself.

    Of a plan, each concern names some items that expose its rows, and need each other for that.
    """
    new = [each for each in space.review.new if each in space.uses] or space.review.new
    earlier = [] if alone else [each for each in space.uses if each not in new]
    while rows.size:
        items, own = list(dict.fromkeys(each.use.item for each in new)), rows
        if len(items) > 1:
            # The site's own rows decide this, and they say most about sums that show each site.
            by_site = {each.use.item for each in new if each.use.by_site}
            whole = space.leverages_among([*new, *earlier])[rows[0]]
            enough = max(space.limit, _MOST_OF_IT * whole)
            for spare in sorted(items, key=lambda item: item not in by_site)[::-1]:
                rest = [each for each in new if each.use.item in items and each.use.item != spare]
                if rest and space.leverages_among([*rest, *earlier])[rows[0]] >= enough:
                    items.remove(spare)
        guilty = [each for each in new if each.use.item in items]
        if len(guilty) < len(new):
            reached = space.leverages_among([*guilty, *earlier])[rows] >= space.limit
            own = rows[reached | (rows == rows[0])]
        concern = _concern(space, guilty, earlier, own, alone and len(items) == 1)
        concern.items.extend(filter(None, items))
        yield concern, own
        rows = np.setdiff1d(rows, own)


def _concern(
    space: Space, guilty: Sequence[Summed], earlier: Sequence[Summed], rows: Integers, alone: bool
) -> Concern:
    review = space.review

    def membership(summed: Summed) -> Floats:
        return review.basis.rows([review.places.get((summed.rows, ""), 0)], rows)

    if alone:
        if len(guilty) > 1 and np.any(membership(guilty[0]) < membership(guilty[1])):
            return Concern(kind=Concern.FEW_LEFT_OUT)
        terms = [name for each in guilty for name in _extreme_terms(space, each, rows)]
        every = [name for each in guilty for name in each.use.variables]
        return Concern(kind=Concern.STANDS_OUT, terms=dict.fromkeys(terms or every))

    # Earlier jobs with the same cohort come first, since only gaps set their rows apart.
    for new in _here(guilty):
        where = new.use.layout.model.where
        others = _here(earlier)[::-1] or _here(guilty)
        # --complete can only add whole columns, and a supplied model takes none.
        is_chosen = any(chooses_gaps(each.use.layout.model) for each in others)
        may_complete = not (is_chosen or new.use.supplied)
        for other in sorted(others, key=lambda each: each.use.layout.model.where != where):
            if np.any(gained := membership(new) - membership(other)):
                here, there = ({fold(c): c for c in each.use.columns} for each in (new, other))
                terms = [name for key, name in here.items() if key not in there]
                model = other.use.layout.model
                helps = may_complete and model.where == where
                needed = row_needs(model)[0] if helps and np.any(gained > 0) else []
                complete = [there[k] for k in map(fold, needed) if k in there and k not in here]
                return Concern(kind=Concern.DIFFERENCE, terms=terms, complete=complete)
    known = {each for other in earlier or guilty[:1] for each in other.use.definitions.values()}
    fresh = (n for new in guilty for n, each in new.use.definitions.items() if each not in known)
    return Concern(kind=Concern.DIFFERENCE, terms=dict.fromkeys(fresh))


def _here(every: Sequence[Summed]) -> list[Summed]:
    """Without other sites' own fits, which have none of this site's rows."""
    return [each for each in every if each.use.layout.only_at in ("", each.use.site)]


def _extreme_terms(space: Space, summed: Summed, rows: Integers) -> Iterator[str]:
    review, use = space.review, summed.use
    place_of = {vector: review.places[summed.rows, name] for name, vector in use.vectors.items()}
    for term in use.terms:
        places = [place_of[each] for each in [(), *use.vectors_of(term)] if each in place_of]
        metric = Metric(review.basis.factor[:, places])
        if np.any(metric.leverages(review.basis.rows(places, rows)) >= space.limit / 2):
            yield ":".join(term)
