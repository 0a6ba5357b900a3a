"""Each kind of variable: its label, what it reads, what sites agree on for it, and its values."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedglm.common.arrays import Floats, Integers
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.names import level_text, listed
from fedglm.protos.model_pb2 import Variable

if TYPE_CHECKING:
    from fedglm.common.tables.records import Records

Form = Literal["numbers", "levels", "either"]
LARGEST_VALUE = 1e30  # so that sums of squares fit the widest ring


class Term:
    """A column as it stands. Sites agree on the levels of any term that reads levels."""

    pattern = "{0.column}"
    reads: Form | None = "either"
    gives: Form = "either"

    def __init__(self, variable: Variable) -> None:
        self.variable, self.label = variable, self.pattern.format(variable)
        self.sources = [variable.column] if self.reads else []
        self.names = [self.label]  # of its design columns, if it gives numbers

    def values(self, records: "Records") -> list[Floats]:
        """One column for each of `names`. No row's value is an error yet: see `columns`."""
        with np.errstate(all="ignore"):
            return [self.apply(*(records.frame[c].cast(float).to_numpy() for c in self.sources))]

    def columns(self, records: "Records") -> list[Floats]:
        columns = self.values(records)
        # R would drop such rows without a word, and a transform could then select rows at will.
        if not all(map(is_defined, columns)):
            raise FedglmError.of(Cause.UNDEFINED, self.label, position=self.variable.position)
        return columns

    def apply(self, values: Floats) -> Floats:
        return values

    def own_levels(self, sites: Sequence[str] = ()) -> list[str]:
        """Of a term that gives levels without reading them."""
        return []

    def places(self, records: "Records", site: str, number: Mapping[str, int]) -> Integers:
        """The `number` of each row's level, for a term that has `own_levels`."""
        raise NotImplementedError

    def bad_data(self, cause: str) -> FedglmError:
        remedy = f"Change the model, or ask the site's operator to check {listed(self.sources)}."
        return FedglmError(
            "bad_data", f"{cause}. {remedy}", position=self.variable.position
        ).leaving_as(Cause.OUT_OF_RANGE, *self.sources)


class Factor(Term):
    pattern, reads, gives = "C({0.column})", "levels", "levels"


class Log(Term):
    pattern, reads, gives = "log({0.column})", "numbers", "numbers"

    def apply(self, values: Floats) -> Floats:
        return np.log(values)


class Sqrt(Term):
    pattern, reads, gives = "sqrt({0.column})", "numbers", "numbers"

    def apply(self, values: Floats) -> Floats:
        return np.sqrt(values)


class Power(Term):
    pattern, reads, gives = "I({0.column}**{0.power})", "numbers", "numbers"

    def apply(self, values: Floats) -> Floats:
        return values**self.variable.power


class Cut(Term):
    pattern, reads, gives = "cut({0.column})", "numbers", "levels"

    def own_levels(self, sites: Sequence[str] = ()) -> list[str]:
        edges = [level_text(edge) for edge in self.variable.cuts]
        between = [f"{low} to <{high}" for low, high in itertools.pairwise(edges)]
        return [f"<{edges[0]}", *between, f">={edges[-1]}"] if edges else []

    def places(self, records: "Records", site: str, number: Mapping[str, int]) -> Integers:
        bands = np.searchsorted(self.variable.cuts, self.values(records)[0], side="right")
        return np.array([number[name] for name in self.own_levels()])[bands]


class SiteName(Term):
    pattern, reads, gives = "site()", None, "levels"

    def own_levels(self, sites: Sequence[str] = ()) -> list[str]:
        return list(sites)

    def places(self, records: "Records", site: str, number: Mapping[str, int]) -> Integers:
        if site not in number:
            raise FedglmError("bad_data", f"Say which site this is: {listed(number)}.")
        return np.full(len(records.positions), number[site])


class Dot(Term):
    pattern, reads = ".", None


TERMS: dict[int, type[Term]] = {
    Variable.PLAIN: Term,
    Variable.FACTOR: Factor,
    Variable.LOG: Log,
    Variable.SQRT: Sqrt,
    Variable.POWER: Power,
    Variable.CUT: Cut,
    Variable.SITE: SiteName,
    Variable.EVERY_COLUMN: Dot,
}


def is_defined(values: Floats) -> bool:
    return bool(-LARGEST_VALUE < values.min(initial=0) <= values.max(initial=0) < LARGEST_VALUE)


def term_of(variable: Variable) -> Term:
    return TERMS[variable.transform](variable)


def has_site(variables: Iterable[Variable]) -> bool:
    return any(isinstance(term_of(each), SiteName) for each in variables)
