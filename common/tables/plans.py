"""The rules that decide what a column is, and when it is in doubt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from fedglm.common.tables.forms import Survey
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import Kind, Raw

INFINITE = "holds an infinite value. Correct it or leave the cell empty."
_FINITE = ("whole", "point", "comma", "either_point", "either_comma")
_ABSENT = ("missing", "gap", "dash")
_DATES = ("date", "either_date", "day_first", "month_first", "short_date")
_MOST_AMOUNT_LEVELS = 12  # "10 mg" and "20 mg" are levels; many such values are measurements


@dataclass(frozen=True)
class Plan:
    kind: Kind
    step: str | None = None  # how `columns` converts the cells
    fault: str | None = None  # continues "Column 'x' "
    blame: Sequence[str] = ()  # the forms whose examples go in the private note


def plan_typed(dtype: pl.DataType) -> Plan:
    if dtype.is_float():
        return Plan("number", "no_nan")
    if dtype.is_integer():
        return Plan("number")
    if dtype.is_decimal():
        return Plan("number", "float")
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return Plan("text", "declared")
    if isinstance(dtype, pl.Boolean):
        return Plan("boolean")
    if isinstance(dtype, pl.Datetime):
        return Plan("date", "utc" if dtype.time_zone else None)
    if isinstance(dtype, pl.Date):
        return Plan("date")
    if isinstance(dtype, pl.Time):
        return Plan("text", "string")
    if isinstance(dtype, pl.Null):
        return Plan("empty", "string")
    fault = "holds neither numbers, text nor dates. Export it as one of those."
    return Plan("text", "null", fault)


def plan_texts(surveys: dict[str, Survey], raw: Raw, decimal: Mark | None) -> dict[str, Plan]:
    """Settled together, since one column's decimal mark speaks for the others."""
    votes = Counter([*raw.marks, *filter(None, map(_own_mark, surveys.values()))])
    return {
        key: _plan_words(found, decimal) or _plan_numbers(found, decimal, votes, raw.assume_point)
        for key, found in surveys.items()
    }


def _values(found: Survey) -> int:
    return found.counts.total() - found.count(*_ABSENT)


def _own_mark(found: Survey) -> str | None:
    """The decimal mark that a column of numbers shows by itself."""
    point, comma = found.count("point"), found.count("comma")
    if found.count(*_FINITE) < _values(found) or bool(point) == bool(comma):
        return None
    return "." if point else ","


def _plan_words(found: Survey, decimal: Mark | None) -> Plan | None:
    """None for a column that holds only numbers."""
    cells, values = found.counts.total(), _values(found)
    if found.count("missing") == cells:
        return Plan("empty", "text")
    if found.count("boolean", "missing") == cells:
        return Plan("boolean", "boolean")
    if values and found.count(*_DATES) == values:
        return _plan_dates(found)

    amounts = found.count("amount") if found.amounts > _MOST_AMOUNT_LEVELS else 0
    figures = found.count(*_FINITE) + amounts
    if not figures or 2 * (figures + found.count("infinite")) <= values:
        return Plan("text", "text" if found.untidy else None)
    other_mark = {".": "comma", ",": "point", None: None}[decimal]
    readable = {*_FINITE, *_ABSENT, "infinite"} - {other_mark}
    words = [form for form in found.counts if form not in readable]
    return Plan("mixed", "text", blame=words) if words else None


def _plan_numbers(
    found: Survey, decimal: Mark | None, votes: Counter[str], assume_point: bool
) -> Plan:
    def fault(message: str, *blame: str) -> Plan:
        return Plan("number", ".", message, blame)

    if found.count("infinite"):
        return fault(INFINITE, "infinite")
    if len(found.currencies) > 1:
        return fault("holds amounts in several currencies. Convert them to one.", *_FINITE)
    if found.currencies and found.count("dash"):
        return fault("has dashes among money, which may be zero or missing. Write 0 or NA.", "dash")
    if decimal:
        return Plan("number", decimal)
    if found.count("point") and found.count("comma"):
        return fault("mixes decimal points and decimal commas. Use only one.", "point", "comma")
    remedy = "Give --decimal . or --decimal , to say which mark is the decimal one."
    mark = _own_mark(found)
    if mark == "," and votes["."] > votes[","]:
        # Among decimal points, "1,2" is as likely to be a list of two answers.
        return fault(f"has decimal commas where other columns have points. {remedy}", "comma")
    if mark or not found.count("either_point", "either_comma"):
        return Plan("number", mark or ".")
    if bool(votes["."]) != bool(votes[","]):
        return Plan("number", "." if votes["."] else ",")
    if assume_point and not votes[","] and not found.count("either_comma"):
        return Plan("number", ".")
    message = f"has numbers whose point or comma may mark either decimals or thousands. {remedy}"
    return fault(message, "either_point", "either_comma")


def _plan_dates(found: Survey) -> Plan:
    day, month = found.count("day_first"), found.count("month_first")
    if found.count("short_date"):
        cause = "has dates whose year has only two digits"
    elif day and month:
        cause = "has some dates with the day first and some with the month first"
    elif found.count("either_date") and not (day or month):
        cause = "has dates that may have either the day or the month first"
    else:
        return Plan("date", "month_first" if month else "day_first")
    return Plan("text", "text", f"{cause}. Write them as YYYY-MM-DD.", _DATES[1:])
