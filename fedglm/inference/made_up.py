"""Rows of a model's design matrix for made-up people, built by the code that sites use."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.expressions.tree import moment
from fedglm.common.model.coding import INTERCEPT, CodedTerm, merged, term_columns
from fedglm.common.model.terms import label
from fedglm.common.model.transforms import MISSING_LEVEL, term_of
from fedglm.common.names import Names, as_number, level_text, listed
from fedglm.inference.derived import constants_of
from fedglm.protos.model_pb2 import Layout, Variable

# An analyst who only fits has no need of polars, which is slow to import.
if TYPE_CHECKING:
    from polars import Series

Value = str | float
SITE = "site()"  # stands for the site wherever a column is named


def inputs(variable: Variable) -> list[str]:
    """The columns that a variable is computed from."""
    return term_of(variable).sources or [SITE]


def term_inputs(term: CodedTerm) -> list[str]:
    return list(dict.fromkeys(column for coded in term for column in inputs(coded.variable)))


def by_input(terms: Iterable[CodedTerm]) -> dict[str, list[Variable]]:
    """For each column that the terms read, the variables that read it."""
    readers = defaultdict(list)
    for variable in {label(c.variable): c.variable for term in terms for c in term}.values():
        for column in inputs(variable):
            readers[column].append(variable)
    return readers


def accepted_levels(layout: Layout, variable: Variable) -> list[str] | None:
    """The values that a factor's column may hold, or None if the variable computes with it."""
    term = term_of(variable)
    if term.reads == "numbers" or term.is_computed or term.label not in layout.levels:
        return None
    return [*layout.levels[label(variable)].names, *merged(variable)]


def design_columns(
    layout: Layout, terms: Sequence[CodedTerm], people: Mapping[str, Sequence[Value]], count: int
) -> dict[str, Floats]:
    """The intercept and the terms' columns, by name. `people` has `count` values in each input."""
    import polars as pl

    from fedglm.common.model.design import Design
    from fedglm.common.tables.records import Records

    frame = pl.DataFrame(
        _typed(layout, column, variables, people[column])
        for column, variables in by_input(terms).items()
    )
    records = Records(frame, np.arange(count), np.zeros(count, np.uint16))
    sites = frame[SITE] if SITE in frame else pl.Series([""] * count)
    names = [INTERCEPT, *(name for term in terms for name in term_columns(term))]
    matrix = np.empty((len(names), count))
    for site in sites.unique():
        own = records.where(sites == site)
        try:
            matrix[:, own.positions] = Design(layout, terms, [], site).rows(own).x
        except FedglmError as error:
            # The design's own remedy is to ask a site, and no site has a part in this.
            cause = error.message.partition(". ")[0]
            raise bad_settings(f"{cause} of these values. Choose others.") from None
    return dict(zip(names, matrix, strict=True))


def _typed(
    layout: Layout, column: str, variables: list[Variable], values: Sequence[Value]
) -> "Series":
    import polars as pl

    accepted = [accepted_levels(layout, variable) for variable in variables]
    for levels in filter(None, accepted):
        spelt = {value: _level(value, levels, column) for value in dict.fromkeys(values)}
        values = [spelt[value] for value in values]
    if None not in accepted:
        return pl.Series(column, values, pl.String)
    computes = any(variable.HasField("expression") for variable in variables)
    may_miss = computes or any(variable.missing_level for variable in variables)
    texts = [level_text(value) if isinstance(value, bool) else str(value) for value in values]
    known = [text for text in texts if text != MISSING_LEVEL or not may_miss]
    read = _reader(column, variables, known) if computes else as_number
    cells = {text: read(text) for text in known}
    if wrong := [text for text, cell in cells.items() if cell is None]:
        raise bad_settings(f"{column!r} takes a number, not {wrong[0]!r}.")
    return pl.Series(column, [cells.get(text) for text in texts], None if cells else pl.Float64)


def _reader(column: str, variables: list[Variable], texts: list[str]) -> Callable[[str], object]:
    """A model does not keep the types of its expressions' columns, so the values tell them."""
    with suppress(FedglmError):
        return {text: moment(text) for text in texts}.get
    if {*texts} <= {"TRUE", "FALSE"}:
        return "TRUE".__eq__
    constants = (each for variable in variables for each in constants_of(variable)[column])
    is_text = any(each.HasField("text") for each in constants) or None in map(as_number, texts)
    return str if is_text else as_number


def _level(value: Value, levels: list[str], column: str) -> str:
    """As in a formula's column names, case does not matter. Nor does 2.0 differ from 2."""
    text, names = str(value), Names(dict.fromkeys(levels))
    number = as_number(text)
    level = names.find(text) or (None if number is None else names.find(level_text(number)))
    if level is None:
        raise bad_settings(f"{column!r} has no level {text!r}. Use one of {listed(levels)}.")
    return level
