"""The rules that decide what a column is, and when it is in doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from fedglm.common.tables.forms import MOST_LEVELS, Survey
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import Kind, Raw

INFINITE = "holds an infinite value. Correct it or leave the cell empty."
_COMMA = ("comma", "rising_pair", "digit_pair")
_FINITE = ("whole", "digit", "padded", "point", *_COMMA, "either_point", "either_comma")
_ABSENT = ("missing", "gap", "dash")
_DAY_AND_MONTH = ("either_date", "day_first", "month_first")
_DATES = ("iso_date", "date", *_DAY_AND_MONTH)
_GIVE_DECIMAL = "Give --decimal . or --decimal , to say which mark is the decimal one."


@dataclass(frozen=True)
class Plan:
    kind: Kind
    step: str | None = None  # how settling.py converts the cells
    fault: str | None = None  # continues "Column 'x' "
    blame: Sequence[str] = ()  # the forms whose examples go in the private note
    why: str = ""  # begins that note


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


def plan_texts(
    surveys: dict[str, Survey], raw: Raw, decimal: Mark | None
) -> Iterator[tuple[str, Plan, Plan]]:
    """Each column's key, its plan, and the plan for its numbers alone."""
    own = {key: _own_mark(found, raw.assume_point) for key, found in surveys.items()}
    # A decimal mark that is beyond doubt speaks for the other columns.
    sure = [own[key] for key, found in surveys.items() if found.count(*_FINITE) == _values(found)]
    shown: set[str] = {decimal} if decimal else {*raw.marks, *filter(None, sure)}
    for key, found in surveys.items():
        numbers = _plan_numbers(found, decimal or own[key], shown, raw.assume_point)
        codes = _plan_codes(found, raw.names[int(key) - 1] in raw.text_cells and not decimal)
        yield key, _plan_words(found, decimal) or codes or numbers, numbers


def _values(found: Survey) -> int:
    return found.counts.total() - found.count(*_ABSENT)


def _own_mark(found: Survey, comma_separated: bool) -> str | None:
    """The decimal mark that a column's numbers show by themselves."""
    point, comma = found.count("point"), found.count(*_COMMA)
    # A question with boxes to tick is answered with 1 or 1,2.
    lists = found.count("rising_pair") if found.count("whole", "digit") else 0
    if comma_separated:
        lists = found.count("rising_pair", "digit_pair")
    return "." if point and not comma else "," if comma > lists and not point else None


def _plan_words(found: Survey, decimal: Mark | None) -> Plan | None:
    """None for a column that holds only numbers."""
    values = _values(found)
    if found.count("missing") == found.counts.total():
        return Plan("empty", "text")
    if values and found.count("boolean") == values:
        return Plan("boolean", "boolean")
    if values and 2 * found.count(*_DATES, "bad_date") >= values:
        return _plan_dates(found)

    amounts = found.count("amount") * (len(found.examples.get("amount", ())) > MOST_LEVELS)
    figures = found.count(*_FINITE, "code") + amounts
    if not figures or 2 * (figures + found.count("infinite")) <= values:
        return Plan("text", "text")
    other_mark = {".": _COMMA, ",": ("point",), None: ()}[decimal]
    readable = {*_FINITE, *_ABSENT, "infinite", "code"}.difference(other_mark)
    words = [form for form in found.counts if form not in readable]
    return Plan("mixed", "text", blame=words) if words else None


def _plan_codes(found: Survey, stored_as_text: bool) -> Plan | None:
    """Digits that must keep their spelling."""
    if found.count("code") or (found.count("padded") and found.count("digit")):
        return Plan("mixed", "text", None, ["code", "padded"], "Long, or with leading zeros: ")
    if stored_as_text:
        return Plan("mixed", "text", None, _FINITE, "Stored as text, which --decimal overrules: ")
    return None


def _plan_numbers(found: Survey, mark: str | None, shown: set[str], assume_point: bool) -> Plan:
    """`mark` is the column's own decimal mark, and `shown` are those of the whole table."""

    def fault(message: str, *blame: str) -> Plan:
        return Plan("number", ".", message, blame)

    if found.count("infinite"):
        return fault(INFINITE, "infinite")
    if len(found.currencies) > 1:
        return fault("holds amounts in several currencies. Convert them to one.", *_FINITE)
    if found.currencies and found.count("dash"):
        return fault("has dashes among money, which may be zero or missing. Write 0 or NA.", "dash")
    if found.count("point") and found.count(*_COMMA):
        return fault("mixes decimal points and decimal commas. Use only one.", "point", *_COMMA)
    if found.count(*_COMMA) and (not mark or "." in shown):
        cause = "has commas that may mark decimals, or separate the answers in a list."
        return fault(f"{cause} {_GIVE_DECIMAL}", *_COMMA)
    if mark or not found.count("either_point", "either_comma"):
        return Plan("number", mark or ".")
    # Commas elsewhere never turn 1.606 into 1606, since they may yet be lists.
    if shown == {","} and not found.count("either_point"):
        return Plan("number", ",")
    if shown == {"."} or (assume_point and not shown and not found.count("either_comma")):
        return Plan("number", ".")
    cause = "has numbers whose point or comma may mark either decimals or thousands."
    return fault(f"{cause} {_GIVE_DECIMAL}", "either_point", "either_comma")


def _plan_dates(found: Survey) -> Plan:
    day, month = found.count("day_first"), found.count("month_first")
    blame = [form for form in found.counts if form not in (*_DATES, *_ABSENT)]
    if blame:
        cause = "has words, numbers, impossible dates or years of two digits among its dates"
    elif (day and month) or (found.count("iso_date") and found.count(*_DAY_AND_MONTH)):
        # A spreadsheet converts 02/01 in its own order, and leaves 13/01 as text.
        cause = "has dates in two forms or orders, so some may have swapped day and month"
    elif found.count("either_date") and not (day or month):
        cause = "has dates that may have either the day or the month first"
    else:
        return Plan("date", "month_first" if month else "day_first")
    return Plan("date", "no_date", f"{cause}. Write them as YYYY-MM-DD.", blame or _DATES)
