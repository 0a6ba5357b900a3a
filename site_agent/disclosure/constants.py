"""The values at which an expression divides or shifts a column, in the column's own units.

`kg * 10 > 803` and `kg - 80 > 0.3` both divide kg at 80.3. So arithmetic is first brought to a sum
of products, and a comparison is then solved for its column. What cannot be solved is `UNKNOWN`.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import reduce
from typing import Literal, NamedTuple

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.tree import (
    COMPARISONS,
    E,
    Operator,
    apply,
    columns_of,
    moment,
    operator_of,
    too_large,
)
from fedglm.common.names import as_number, fold
from fedglm.protos.expression_pb2 import Expression

UNKNOWN = math.nan
EPOCH = datetime(1970, 1, 1)  # a date is a number of days since
_EQUALITIES = {E.EQUAL, E.NOT_EQUAL, E.DISTINCT, E.IN, E.AMONG, E.NULLIF}
_CASTS = {E.TO_NUMBER, E.TO_INTEGER, E.TO_DATE, E.TO_TIMESTAMP}
_STEPS = {E.ROUND, E.ROUND_TO_EVEN, E.FLOOR, E.CEIL}
_DIGITS = {E.REMAINDER, E.MODULO, E.TO_TEXT, E.DAY, E.LIKE, E.ILIKE, E.SUBSTRING, E.LENGTH}
TESTS = {*COMPARISONS, E.BETWEEN, E.IN, E.AMONG, E.LIKE, E.ILIKE, E.IS_NULL, E.AND, E.OR, E.NOT}
# The operands among which each of these chooses its result.
_CHOICES: dict[Operator, Callable[[list["Sum"]], list["Sum"]]] = {
    **dict.fromkeys((E.COALESCE, E.PMIN, E.PMAX), list),
    E.CASE: lambda operands: [*operands[1::2], operands[-1]],
    E.IF_ELSE: lambda operands: operands[1:],
}
_MOST_WORK = 200_000  # equations to solve. Each nested ABS doubles them
_LARGEST_MULTIPLE = 4  # of one column beside another, as in sbp > 2 * dbp

# A factor is a column's name, or the bytes of any other tree that is not arithmetic.
Product = frozenset[tuple[str | bytes, float]]  # factors with their exponents
Sum = dict[Product, float]  # products with their coefficients
_ONE: Product = frozenset()


class Point(NamedTuple):
    columns: tuple[str, ...]  # several, if it is their product or sum that is divided
    value: float
    # "equals" picks the rows with this one value, and "digits" reads the column's last digits.
    use: Literal["divides", "equals", "digits"] = "divides"


def points_of(tree: Expression) -> list[Point]:
    finder = _Finder()
    finder.shift(finder.sum_of(tree))
    return finder.points


def cut_points(tree: Expression, cuts: list[float]) -> list[Point]:
    """Those of a tree whose values are divided at `cuts`."""
    finder = _Finder()
    total = finder.sum_of(tree)
    for cut in cuts:
        finder.solve(total, cut)
    return finder.points


def constant_value(tree: Expression) -> float:
    total = _Finder().sum_of(tree)
    return total.get(_ONE, 0.0) if total.keys() <= {_ONE} else UNKNOWN


class _Finder:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self._work = 0
        self._operands: dict[bytes, list[Sum]] = {}  # of each factor that is not a column

    def sum_of(self, tree: Expression) -> Sum:
        if tree.HasField("column"):
            return {frozenset({(fold(tree.column), 1.0)}): 1.0}
        if operator_of(tree) in (None, E.NULL):
            return {_ONE: _literal(tree)}
        if tree.operator == E.QUOTIENT:
            return self.sum_of(apply(E.FLOOR, apply(E.DIVIDE, *tree.operands)))
        operator, sums = tree.operator, [self.sum_of(each) for each in tree.operands]
        first, *rest = sums
        if operator in _CASTS:
            return first
        if operator == E.NEGATE:
            return _added({}, first, -1)
        if operator in (E.ADD, E.SUBTRACT):
            return reduce(lambda a, b: _added(a, b, 1 if operator == E.ADD else -1), sums)
        if operator in (E.MULTIPLY, E.DIVIDE):
            exponent = 1 if operator == E.MULTIPLY else -1
            return reduce(self._times, (self._power(each, exponent) for each in rest), first)
        if operator == E.POWER and rest[0].keys() <= {_ONE}:
            return self._power(first, rest[0].get(_ONE, 0.0))
        if not columns_of(tree):
            return {_ONE: UNKNOWN}
        self._note(tree, sums)
        key = tree.SerializeToString()
        self._operands[key] = sums
        return {frozenset({(key, 1.0)}): 1.0}

    def shift(self, total: Sum) -> None:
        if total.get(_ONE):
            self.solve(total, 0)

    def solve(self, total: Sum, value: float, equals: bool = False) -> None:
        """Notes where `total` has this value."""
        value -= total.get(_ONE, 0.0)
        terms = {product: times for product, times in total.items() if product}
        factors = [factor for product in terms for factor in product]
        self._work += 1
        if self._work > _MOST_WORK:
            raise too_large()
        if not factors:
            return
        if len(terms) == 2 and (cases := self._cases(total)):
            for case in cases:
                self.solve(case, value + total.get(_ONE, 0.0), equals)
            return
        sizes = [abs(times) for times in terms.values()]
        value /= max(terms.values(), key=abs)
        if len(factors) == 1:
            ((factor, exponent),) = factors
            root = math.copysign(_raised(abs(value), 1 / exponent), value) if value else 0.0
            self._solve_factor(factor, root, equals)
            return
        columns = self._columns(total)
        whole = [round(size / min(sizes), 9) in range(_LARGEST_MULTIPLE + 1) for size in sizes]
        plain = all(isinstance(name, str) and (2 * power).is_integer() for name, power in factors)
        if plain and all(whole) and len(factors) == len(columns):
            self.points.append(Point(columns, value))
        elif not (all(whole) and all(self._is_flag(factor) for factor, _ in factors)):
            self.points.append(Point(columns, UNKNOWN))

    def _cases(self, total: Sum) -> list[Sum]:
        """What it can come to if a term is a choice, as in hb < ifelse(male, 13, 12)."""
        for product, times in total.items():
            for factor, exponent in product if len(product) == 1 else ():
                if isinstance(factor, bytes) and exponent == 1:
                    choose = _CHOICES.get(Expression.FromString(factor).operator)
                    if choose:
                        rest = _added(total, {product: times}, -1)
                        results = choose(self._operands[factor])
                        return [_added(rest, each, times) for each in results]
        return []

    def _solve_factor(self, factor: str | bytes, value: float, equals: bool) -> None:
        if isinstance(factor, str):
            self.points.append(Point((factor,), value, "equals" if equals else "divides"))
            return
        tree, sums = Expression.FromString(factor), self._operands[factor]
        match tree.operator:
            case E.ADD | E.NULLIF:
                self.solve(sums[0], value, equals)
            case operator if operator in _STEPS:
                self.solve(sums[0], value)
            case E.ABS:
                self.solve(sums[0], value, equals)
                self.solve(sums[0], -value, equals)
            case E.SQRT:
                self.solve(sums[0], value * value, equals)
            case E.LN | E.LOG:
                base = math.e if tree.operator == E.LN else sums[0].get(_ONE, UNKNOWN)
                self.solve(sums[-1], _raised(base, value), equals)
            case operator if operator in _CHOICES:
                for result in _CHOICES[operator](sums):
                    self.solve(result, value, equals)
            case E.EXP | E.POWER:
                self.points.append(Point(self._columns(*sums), UNKNOWN))

    def _note(self, tree: Expression, sums: list[Sum]) -> None:
        """The points that an operator has whatever is done with its result."""
        operator, (first, *rest) = tree.operator, sums
        if operator in (*COMPARISONS, *_EQUALITIES, E.BETWEEN):
            for other in rest:
                self.solve(_added(first, other, -1), 0, operator in _EQUALITIES)
        elif operator in (E.PMIN, E.PMAX):
            for one, other in itertools.combinations(sums, 2):
                self.solve(_added(one, other, -1), 0)
        elif operator == E.TO_BOOLEAN:
            self.solve(first, 0, equals=True)
        elif operator in _DIGITS:
            self.points += [Point((name,), UNKNOWN, "digits") for name in self._columns(*sums)]
        elif operator in (E.YEAR, E.MONTH) and first.get(_ONE):  # a shifted date's months
            self.points.append(Point(self._columns(first), UNKNOWN))
        else:
            for each in sums:
                self.shift(each)
            if operator in _STEPS:
                self.solve(first, _raised(10, -rest[0].get(_ONE, 0.0)) if rest else 1)

    def _power(self, base: Sum, exponent: float) -> Sum:
        if exponent == 1:
            return base
        ((product, times),) = self._single(base).items()
        raised = frozenset((name, power * exponent) for name, power in product if exponent)
        return {raised: _raised(times, exponent)}

    def _times(self, left: Sum, right: Sum) -> Sum:
        for constant, other in (left, right), (right, left):
            if constant.keys() <= {_ONE}:
                return _added({}, other, constant.get(_ONE, 0.0))
        ((one, first),), ((other_one, second),) = (self._single(s).items() for s in (left, right))
        powers: dict[str | bytes, float] = defaultdict(float)
        for name, power in (*one, *other_one):
            powers[name] += power
        return _added({}, {frozenset(each for each in powers.items() if each[1]): first}, second)

    def _single(self, total: Sum) -> Sum:
        """As one product. A sum in brackets becomes a factor, and is not multiplied out."""
        if len(total) <= 1:
            return total or {_ONE: 0.0}
        self.shift(total)
        key = Expression(operator=E.ADD, operands=[Expression(number=len(self._operands))])
        self._operands[key.SerializeToString()] = [total]
        return {frozenset({(key.SerializeToString(), 1.0)}): 1.0}

    def _columns(self, *sums: Sum) -> tuple[str, ...]:
        found: set[str] = set()
        for name in {name for total in sums for product in total for name, _ in product}:
            found.update([name] if isinstance(name, str) else self._columns(*self._operands[name]))
        return tuple(sorted(found))

    @staticmethod
    def _is_flag(factor: str | bytes) -> bool:
        """Whether it is a comparison or a calendar year, whose sums divide no column finely."""
        flags = (*TESTS, E.YEAR)
        return isinstance(factor, bytes) and Expression.FromString(factor).operator in flags


def _added(left: Sum, right: Sum, times: float) -> Sum:
    total = {key: left.get(key, 0.0) + times * right.get(key, 0.0) for key in left}
    total |= {key: times * value for key, value in right.items() if key not in left}
    return {key: value for key, value in total.items() if value}


def _raised(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (ValueError, OverflowError):
        return UNKNOWN


def _literal(tree: Expression) -> float:
    """Text counts as the number or the date that it spells, if any."""
    if text := tree.text or tree.date:
        with suppress(FedglmError):
            return (moment(text) - EPOCH) / timedelta(days=1)
        return as_number(text) or 0.0
    return tree.number + tree.boolean
