"""Each kind of variable: its label, what it reads, what sites agree on for it, and its values."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedglm.common.arrays import Flags, Floats, Integers
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.expressions.inputs import missing_inputs
from fedglm.common.expressions.r_text import INFIX, to_r
from fedglm.common.expressions.tree import E, columns_of, nodes_of
from fedglm.common.model.splines import MOST_KNOTS, natural_basis
from fedglm.common.names import level_text, listed
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Variable

if TYPE_CHECKING:
    from polars import Series

    from fedglm.common.tables.records import Records

Form = Literal["numbers", "levels", "either"]
LARGEST_VALUE = 1e30  # so that sums of squares fit the widest ring
MISSING_LEVEL = "NA"
# The operator of a column or a constant reads as NULL.
SMOOTH = {E.NULL, E.ADD, E.SUBTRACT, E.MULTIPLY, E.DIVIDE, E.NEGATE, E.POWER}
SMOOTH |= {E.LN, E.LOG, E.EXP, E.SQRT, E.TO_NUMBER}


class Term:
    """A column or an expression as it stands. Sites agree on the levels of any that reads them."""

    function = ""  # as a formula writes it
    reads: Form | None = "either"
    gives: Form = "either"

    def __init__(self, variable: Variable) -> None:
        self.variable, self.is_computed = variable, variable.HasField("expression")
        read = columns_of(variable.expression) if self.is_computed else [variable.column]
        self.sources = read if self.reads else []

    @property
    def tree(self) -> Expression:
        """What it reads, before its own `function`."""
        variable = self.variable
        return variable.expression if self.is_computed else Expression(column=variable.column)

    @property
    def subject(self) -> str:
        """The tree in words."""
        return to_r(self.tree) if self.is_computed else self.variable.column

    @property
    def label(self) -> str:
        return f"{self.function}({self.subject})" if self.function else self.subject

    @property
    def names(self) -> list[str]:
        """The names of its design columns, if it gives numbers."""
        return [self.label]

    @property
    def is_operation(self) -> bool:
        """Whether it needs brackets among a formula's own operators."""
        return self.tree.operator in (*INFIX, E.NOT, E.NEGATE)

    def is_well_formed(self) -> bool:
        variable = self.variable
        has_levels = isinstance(self, Factor | Cut)
        if not _increases(variable.cuts) or (variable.missing_level and not has_levels):
            return False
        return not self.is_computed or (bool(self.sources and self.subject) and not variable.column)

    def cells(self, records: "Records") -> "Series":
        """What it reads in each row. Null is missing, or undefined as log(0) is."""
        if self.is_computed:
            return _computed(self.tree, records)
        return records.cells(self.variable.column)

    def missing(self, records: "Records") -> Flags:
        empty = self.cells(records).is_null()
        if self.is_computed and empty.any():
            empty &= _computed(missing_inputs(self.tree), records).fill_null(False)
        return empty.to_numpy()

    def numbers(self, records: "Records") -> Floats:
        return self.cells(records).cast(float).to_numpy()

    def values(self, records: "Records") -> list[Floats]:
        """One column for each of `names`. No row's value is an error yet: see `columns`."""
        with np.errstate(all="ignore"):
            return [self.apply(self.numbers(records))]

    def columns(self, records: "Records") -> list[Floats]:
        columns = self.values(records)
        # R would drop such rows without a word, and a transform could then select rows at will.
        if not all(map(is_defined, columns)):
            raise self.undefined()
        return columns

    def undefined(self) -> FedglmError:
        return FedglmError.of(Cause.UNDEFINED, self.label, position=self.variable.position)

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
        return bad_data(f"{cause}. {remedy}", position=self.variable.position).leaving_as(
            Cause.OUT_OF_RANGE, *self.sources
        )


class AsIs(Term):
    function = "I"


class Factor(Term):
    function, reads, gives = "C", "levels", "levels"

    @property
    def label(self) -> str:
        return f"addNA({self.subject})" if self.variable.missing_level else super().label


class Log(Term):
    function, reads, gives = "log", "numbers", "numbers"

    def apply(self, values: Floats) -> Floats:
        return np.log(values)


class Sqrt(Term):
    function, reads, gives = "sqrt", "numbers", "numbers"

    def apply(self, values: Floats) -> Floats:
        return np.sqrt(values)


class Power(Term):
    function, reads, gives = "I", "numbers", "numbers"

    @property
    def label(self) -> str:
        return f"I({self.subject}**{self.variable.power})"

    def apply(self, values: Floats) -> Floats:
        return values**self.variable.power


class Spline(Term):
    function, reads, gives = "ns", "numbers", "numbers"

    @property
    def label(self) -> str:
        count = self.variable.degrees_of_freedom
        return f"ns({self.subject}, {count})" if count else super().label

    @property
    def names(self) -> list[str]:
        count = self.variable.degrees_of_freedom or len(self.variable.knots) + 1
        return [f"{self.label}{index}" for index in range(1, count + 1)]

    def is_well_formed(self) -> bool:
        variable = self.variable
        knots, boundary, count = variable.knots, variable.boundary, variable.degrees_of_freedom
        # Quantiles leave before the rules have judged, so their tree must pick out nobody.
        is_smooth = all(node.operator in SMOOTH for node in nodes_of(self.tree))
        return (
            super().is_well_formed()
            and (count in (0, len(knots) + 1) if knots else count > 0)
            and max(count - 1, len(knots)) <= MOST_KNOTS
            and len(boundary) in (0, 2)
            and _increases([*boundary[:1], *knots, *boundary[1:]])
            and all(abs(knot) < LARGEST_VALUE for knot in (*boundary, *knots))
            and (is_smooth or not has_open_knots(variable))
        )

    def values(self, records: "Records") -> list[Floats]:
        knots, boundary = self.variable.knots, self.variable.boundary
        if has_open_knots(self.variable):  # before the sites have agreed, it is a straight line
            return [self.numbers(records)] * len(self.names)
        with np.errstate(all="ignore"):
            return list(natural_basis(self.numbers(records), knots, boundary))


class Cut(Term):
    function, reads, gives = "cut", "numbers", "levels"

    @property
    def label(self) -> str:
        return f"addNA({super().label})" if self.variable.missing_level else super().label

    def numbers(self, records: "Records") -> Floats:
        numbers = super().numbers(records)
        has_level = self.variable.missing_level
        return np.where(self.missing(records), 0.0, numbers) if has_level else numbers

    def own_levels(self, sites: Sequence[str] = ()) -> list[str]:
        if not (edges := [level_text(edge) for edge in self.variable.cuts]):
            return []
        forms = (
            ("<={}", ">{} to {}", ">{}") if self.variable.right else ("<{}", "{} to <{}", ">={}")
        )
        lowest, between, highest = (form.format for form in forms)
        bands = [lowest(edges[0]), *map(between, edges, edges[1:]), highest(edges[-1])]
        return bands + [MISSING_LEVEL] * self.variable.missing_level

    def places(self, records: "Records", site: str, number: Mapping[str, int]) -> Integers:
        cuts, right = self.variable.cuts, self.variable.right
        bands = np.searchsorted(cuts, self.numbers(records), "left" if right else "right")
        if self.variable.missing_level:
            bands[self.missing(records)] = len(cuts) + 1
        return np.array([number[name] for name in self.own_levels()])[bands]


class SiteName(Term):
    function, reads, gives = "site", None, "levels"

    def own_levels(self, sites: Sequence[str] = ()) -> list[str]:
        return list(sites)

    def places(self, records: "Records", site: str, number: Mapping[str, int]) -> Integers:
        if site not in number:
            raise bad_data(f"Say which site this is: {listed(number)}.")
        return np.full(len(records.positions), number[site])


class Dot(Term):
    label, reads = ".", None


TERMS: dict[int, type[Term]] = {
    Variable.PLAIN: Term,
    Variable.FACTOR: Factor,
    Variable.LOG: Log,
    Variable.SQRT: Sqrt,
    Variable.POWER: Power,
    Variable.CUT: Cut,
    Variable.SITE: SiteName,
    Variable.EVERY_COLUMN: Dot,
    Variable.AS_IS: AsIs,
    Variable.SPLINE: Spline,
}


def is_defined(values: Floats) -> bool:
    return bool(-LARGEST_VALUE < values.min(initial=0) <= values.max(initial=0) < LARGEST_VALUE)


def term_of(variable: Variable) -> Term:
    return TERMS[variable.transform](variable)


def has_open_knots(variable: Variable) -> bool:
    """Whether some of a spline's knots are yet to be taken from quantiles."""
    lacks_inner = len(variable.knots) + 1 < variable.degrees_of_freedom
    return variable.transform == Variable.SPLINE and (lacks_inner or not variable.boundary)


def _computed(tree: Expression, records: "Records") -> "Series":
    from fedglm.common.expressions.r_rules import computed  # polars is slow to load

    return computed(tree, records)


def _increases(numbers: Iterable[float]) -> bool:
    return all(a < b for a, b in itertools.pairwise([-np.inf, *numbers, np.inf]))


def has_site(variables: Iterable[Variable]) -> bool:
    return any(isinstance(term_of(each), SiteName) for each in variables)
