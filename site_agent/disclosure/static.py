"""The rules that read none of a job's rows, so that their verdict tells nothing of anybody."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta

from fedglm.common.crypto.signing import sha256
from fedglm.common.expressions.tree import E, apply, columns_of
from fedglm.common.model.terms import label, predictors, required, side_variables
from fedglm.common.model.transforms import term_of
from fedglm.common.names import fold
from fedglm.common.protocol.rules import Rules
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.job_pb2 import Job
from fedglm.protos.model_pb2 import Model, Variable
from fedglm.site_agent.control.finding import Finding
from fedglm.site_agent.disclosure.column_facts import ColumnFacts
from fedglm.site_agent.disclosure.constants import (
    EPOCH,
    TESTS,
    Point,
    constant_value,
    cut_points,
    points_of,
)
from fedglm.site_agent.rows.reading import StudyTable

_ANY_DIGITS = 15  # a rule of this many digits allows every constant
_YEAR = 365.25  # days
_MONTHS_AND_YEARS = (_YEAR, 365, 365.2425, _YEAR / 12, 30.44)


def static_findings(job: Job, model: Model, table: StudyTable, rules: Rules) -> list[Finding]:
    """Of an expanded model. A site judges only the columns that it holds."""
    facts = ColumnFacts(table)
    found: dict[tuple[Concern.Kind.ValueType, str, tuple[str, ...]], set[str]] = defaultdict(set)

    def find(kind: Concern.Kind.ValueType, term: str, columns: list[str], fact: object) -> None:
        subject = f"{job.study}: {Concern.Kind.Name(kind)} {columns} {fact}"
        found[kind, term, tuple(columns)].add(subject)

    variables = [*side_variables(model), *predictors(model).values(), *required(model)]
    parts = [(label(each), _tree(each), each) for each in variables if term_of(each).sources]
    if model.HasField("where"):
        parts.append(("--where", model.where, Variable()))
    for term, tree, variable in parts:
        own = [fold(name) for name in columns_of(tree) if table.holds(name)]
        is_factor = variable.transform == Variable.FACTOR and rules.constant_digits < _ANY_DIGITS
        measures = _measures(tree) if is_factor else []
        if continuous := [name for name in own if name in measures and facts.is_continuous(name)]:
            find(Concern.CONTINUOUS_FACTOR, term, continuous, "")
        whole = sha256(tree.SerializeToString() + repr(_edges(variable)).encode()).hex()
        for point in _points(tree, variable):
            if {*point.columns} <= {*own} and _is_too_exact(point, facts, rules.constant_digits):
                fact = whole if math.isnan(point.value) else f"{point.use} {point.value:.12g}"
                find(Concern.CONSTANT, term, list(point.columns), fact)
    products = [[each] for each in side_variables(model)] + [[*t.variables] for t in model.terms]
    for product in products:
        term = ":".join(map(label, product))
        for column, degree in sum(map(_variable_degrees, product), Counter[str]()).items():
            if degree > rules.max_power and table.holds(column):
                find(Concern.POWER, term, [column], term)
    return [
        Finding(Concern(kind=kind, terms=[term]), sorted(subjects), list(columns))
        for (kind, term, columns), subjects in found.items()
    ]


def _tree(variable: Variable) -> Expression:
    argument = term_of(variable).tree
    if variable.transform == Variable.POWER:
        return apply(E.POWER, argument, Expression(number=variable.power))
    return apply(E.SQRT, argument) if variable.transform == Variable.SQRT else argument


def _edges(variable: Variable) -> list[float]:
    return [*variable.cuts, *variable.knots, *variable.boundary]


def _points(tree: Expression, variable: Variable) -> list[Point]:
    return cut_points(tree, edges) if (edges := _edges(variable)) else points_of(tree)


def _measures(tree: Expression) -> list[str]:
    """The columns whose values reach the result, and are not just compared."""
    if tree.HasField("column"):
        return [fold(tree.column)]
    if tree.operator in (*TESTS, E.YEAR, E.MONTH):
        return []
    return [name for operand in tree.operands for name in _measures(operand)]


def _is_too_exact(point: Point, facts: ColumnFacts, digits: int) -> bool:
    column, value = point.columns[0], point.value
    if digits >= _ANY_DIGITS:
        return False
    if len(point.columns) > 1:
        return not _is_round_in_some_unit(value, digits)
    if point.use == "digits":
        return facts.is_continuous(column)
    # One value of a category is a level, and 0 stands for "none".
    if point.use == "equals" and (value == 0 or not facts.is_continuous(column)):
        return False
    if facts.is_date(column):
        return point.use == "equals" or not _is_years_from_a_first(value)
    step = facts.step(column)
    # Such a column, as of calendar years, has no more places to cut than round numbers give.
    if (step and _is_near(value / step, ".0f")) or (
        _is_near(2 * value, ".0f") and facts.whole_span(column) <= 10**digits
    ):
        return False
    if point.use == "equals":
        return not (_is_round(value, digits) and math.isfinite(facts.whole_span(column)))
    return not _is_round_in_some_unit(value, digits)


def _is_round_in_some_unit(value: float, digits: int) -> bool:
    """So many days may be a whole number of months or years."""
    counts = (value / days for days in _MONTHS_AND_YEARS)
    return _is_round(value, digits) or any(_is_near(n, ".0f") for n in counts)


def _is_years_from_a_first(days: float) -> bool:
    """Whether it is the first of a month, or a birth date of someone who then had a birthday."""
    with suppress(ValueError, OverflowError):
        # Four such years are a whole number of days.
        later = (days + years * _YEAR for years in range(4))
        dates = [EPOCH + timedelta(days=each) for each in later if each.is_integer()]
        return bool(dates) and dates[0].day == 1
    return False


def _is_round(value: float, digits: int) -> bool:
    return _is_near(value, f".{digits}g")


def _is_near(value: float, form: str) -> bool:
    """Whether it can be written in this form, but for the error of its arithmetic."""
    return math.isclose(value, float(format(value, form)), rel_tol=1e-13)


def _variable_degrees(variable: Variable) -> Counter[str]:
    term = term_of(variable)
    return _degrees(_tree(variable)) if term.sources and term.gives != "levels" else Counter()


def _degrees(tree: Expression) -> Counter[str]:
    """How fast the tree can grow with each column, or with its reciprocal."""
    if tree.HasField("column"):
        return Counter([fold(tree.column)])
    if tree.operator in TESTS:
        return Counter()
    total = Counter[str]()
    for degrees in map(_degrees, tree.operands):
        total = total + degrees if tree.operator in (E.MULTIPLY, E.DIVIDE) else total | degrees
    if tree.operator == E.POWER:
        times = abs(constant_value(tree.operands[1]))
    else:
        times = {E.SQRT: 0.5, E.EXP: math.nan}.get(tree.operator, 1)
    times = math.inf if math.isnan(times) else times
    return Counter({column: degree * times for column, degree in total.items()})
