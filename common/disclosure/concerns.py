"""Why a job is held, in the analyst's words and in the steward's."""

from collections.abc import Iterable
from typing import NamedTuple

from fedglm.common.errors import FedglmError
from fedglm.common.names import joined, listed
from fedglm.protos.disclosure_pb2 import Concern

_MOST_TERMS = 100


class Wording(NamedTuple):
    cause: str
    advice: str  # for the analyst: what would probably pass
    risk: str  # for the steward: what an approval would let the analyst learn


WORDS = {
    Concern.CONSTANT: Wording(
        "A constant is exact enough to aim at one person",
        "Compare the column itself with a round number, such as 80 or 140, or with the first of "
        "a month. For a measurement, use a range in place of one value.",
        "It divides people at a very exact value. Two such jobs can differ by one person, and "
        "so show that person's values.",
    ),
    Concern.CONTINUOUS_FACTOR: Wording(
        "A measurement is used as a category",
        "Use it as a number, or in bands with cut(). If it is a code such as 0 and 1, ask for the "
        "study's definition to call it a category.",
        "It makes a group of each value of a measurement, and many such groups are one person.",
    ),
    Concern.POWER: Wording(
        "A column is raised to a high power, counting every part of the term",
        "Use a lower power, a logarithm, or bands with cut().",
        "It magnifies a column so much that the most extreme person's value could be read.",
    ),
    Concern.FEW_ROWS: Wording(
        "There are too few rows for a model of this size",
        "Use fewer terms, a wider cohort, or columns with fewer missing values.",
        "It asks for many figures about few people, from which their values could be worked out.",
    ),
    Concern.ONE_SITE: Wording(
        "Nearly all rows are at one site",
        "Use a cohort and columns that more of the sites have.",
        "Nearly everyone in it is at one site. That site could subtract its own people from the "
        "result, and be left with the few others.",
    ),
    Concern.SMALL_GROUP: Wording(
        "A level, or a combination of two columns' levels, has very few people",
        "Merge a predictor's rare levels, use wider bands or a wider cohort, or drop a term or an "
        "interaction.",
        "It describes a group of very few people, so the result shows their number or their "
        "average.",
    ),
    Concern.SMALL_FOLD: Wording(
        "A fold of the cross-validation has very few people in some group",
        "Use fewer folds, or give the penalty yourself.",
        "It splits the table into parts, and in one part it describes very few people.",
    ),
    Concern.RARE_LEVEL: Wording(
        "A level is too rare for any site to name",
        "List the column's levels with C(column, levels=[...]), and merge a predictor's rare ones.",
        "It needs a category that very few people have. Approving lets this site name its rare "
        "categories for this job, which shows that someone here has each of them.",
    ),
    Concern.STANDS_OUT: Wording(
        "The model would fit someone almost exactly",
        "Drop an interaction or a power, or take the logarithm of a skewed column.",
        "Some people differ so much from the rest that their own values could be read from the "
        "result.",
    ),
    Concern.DIFFERENCE: Wording(
        "Set beside earlier jobs, it would single someone out",
        "Use the same cohorts and cut points as the earlier models. If a column named here has a "
        "few gaps, leave it out or ask for approval.",
        "It differs from earlier jobs by very few people. Subtracting one result from another "
        "would show their values.",
    ),
    Concern.FEW_LEFT_OUT: Wording(
        "The cohort, or an expression, leaves out very few people",
        "Keep them in, or ask for the condition to be part of the study's definition.",
        "It leaves out very few people by a condition that the analyst chose, so the number of "
        "rows shows whether they meet it.",
    ),
    Concern.WEIGHTS: Wording(
        "A few rows carry nearly all the weight",
        "Use weights or exposures that are more even, or none.",
        "It counts a few people so heavily that the result is mostly their own values.",
    ),
    Concern.OFFSET: Wording(
        "The offset is so wide that a few rows decide the fit",
        "Check that the offset is on the scale of the link, such as log(time), or make it a term.",
        "It is set up so that a few people decide the result, which would show their values.",
    ),
    Concern.EXTREME_RISK: Wording(
        "The supplied model is all but certain of some people's outcomes",
        "Check that the study's columns have the units that the model was fitted with.",
        "Its coefficients come from the analyst, and are steep enough to act as an exact cut "
        "point, which could be aimed at one person.",
    ),
    Concern.TABLE_CHANGED: Wording(
        "A few rows have changed since earlier jobs",
        "Another model would not help: ask the stewards to look at the request.",
        "Earlier jobs used a table with many of these rows, and with some that were since removed "
        "or corrected, or that belong to another study. Comparing the results could show those.",
    ),
    Concern.MATRICES: Wording(
        "The fit needs more exact Hessians than its smallest group allows",
        "Merge rare levels, drop the rarest term, and look for extreme values such as a code for "
        "missing.",
        "It needs more rounds of detailed sums than usual. From so many, the coordinator could "
        "work out the values of the people in its smallest group.",
    ),
    Concern.EDGE: Wording(
        "The best fit lies at the edge (boundary) of the link's domain",
        "For risk ratios use --family poisson with --robust, for risk differences --family "
        "gaussian with --robust, and otherwise --link log.",
        "It gives the most extreme people a risk of exactly 0 or 1, or a mean of 0, so their "
        "values could be read from the result.",
    ),
    Concern.LEDGER_LOST: Wording(
        "A site cannot read its record of earlier jobs",
        "Another model would not help: ask the sites' operators to look at their requests.",
        "This site's record of earlier jobs is missing or damaged, so this job cannot be checked "
        "against them. Restore it from a backup if you can.",
    ),
}
_UNKNOWN = Wording("A rule that this version does not know", "Upgrade fedglm.", "Upgrade fedglm.")


class JobHeld(FedglmError):
    """`sites` are those whose stewards must decide. They are for the coordinator alone."""

    def __init__(self, concerns: Iterable[Concern], sites: Iterable[str] = ()) -> None:
        self.concerns, self.sites = merged(_plainest(list(concerns))), sorted(sites)
        changed = any(each.kind == Concern.TABLE_CHANGED for each in self.concerns)
        lines = [f"- {cause(each)} {_advice(each, changed)}" for each in self.concerns]
        opening = "The job is held until a site's data steward approves it."
        super().__init__("held", "\n".join([opening, *lines]))


def _plainest(concerns: list[Concern]) -> list[Concern]:
    """Which further rules a few people break would tell of their values, so those go unsaid."""
    if few := [each for each in concerns if each.kind == Concern.FEW_ROWS]:
        scant = {item for each in few for item in each.items}  # a plan's other items still count
        return [*few, *_plainest([c for c in concerns if c.items and scant.isdisjoint(c.items)])]
    small = [each for each in concerns if each.kind == Concern.SMALL_GROUP]
    rare = small + [each for each in concerns if each.kind == Concern.RARE_LEVEL]
    named = {item for each in rare for item in each.items}
    alone = {(*each.items, *each.terms) for each in small if len(each.terms) == 1}

    def explained(pair: Concern) -> bool:
        return any((*pair.items, term) in alone for term in pair.terms)

    return [
        each
        for each in concerns
        if not (rare and each.kind == Concern.STANDS_OUT and named.issuperset(each.items))
        and not (each in small and len(each.terms) > 1 and explained(each))
    ]


def distinct(concerns: Iterable[Concern]) -> list[Concern]:
    """Sorted, since their order and repeats would tell of the cells that raised them."""
    by_content = {each.SerializeToString(deterministic=True): each for each in concerns}
    return [by_content[key] for key in sorted(by_content)]


def merged(concerns: Iterable[Concern]) -> list[Concern]:
    """One of each kind, in an order that does not tell who raised which."""
    every = list(concerns)
    return [
        Concern(
            kind=kind,
            terms=sorted({term for each in every if each.kind == kind for term in each.terms}),
            complete=sorted({c for each in every if each.kind == kind for c in each.complete}),
            items=sorted({item for each in every if each.kind == kind for item in each.items}),
        )
        for kind in sorted({each.kind for each in every})
    ]


def words(concern: Concern) -> Wording:
    return WORDS.get(concern.kind, _UNKNOWN)


def kind_name(concern: Concern) -> str:
    return Concern.Kind.Name(concern.kind).lower() if concern.kind in WORDS else "unknown"


def cause(concern: Concern) -> str:
    terms = f": {joined(concern.terms, _MOST_TERMS)}" if concern.terms else ""
    items = f" (in {listed(concern.items, _MOST_TERMS)})" if concern.items else ""
    return f"{words(concern).cause}{terms}{items}."


def as_fields(held: Iterable[Concern]) -> list[dict[str, object]]:
    """The `held` of a result's JSON."""
    return [
        {"kind": kind_name(each), "terms": list(each.terms), "message": cause(each)}
        for each in merged(held)
    ]


def as_notes(held: Iterable[Concern]) -> list[str]:
    """For a job that ran only because its sites hold none."""
    causes = [cause(each) for each in merged(held)]
    return causes and ["Real sites would hold this job until a data steward approved it.", *causes]


def _advice(concern: Concern, rows_changed: bool) -> str:
    if concern.complete:
        columns = ",".join(concern.complete)
        return f"Add --complete {columns} to use the same rows as an earlier model."
    if rows_changed and concern.kind == Concern.DIFFERENCE:
        return "The rows that have changed may be the only cause."
    return words(concern).advice
