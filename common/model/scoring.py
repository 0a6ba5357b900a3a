"""A fitted model's linear predictor for the rows of a table."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from fedglm.common.arrays import Floats
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.model.coding import INTERCEPT, CodedTerm, coded_terms, term_columns
from fedglm.common.model.design import Design, Rows
from fedglm.common.model.families import Family
from fedglm.common.model.selection import is_complete
from fedglm.common.model.transforms import term_of
from fedglm.common.names import Names
from fedglm.common.tables.records import Records, read_records
from fedglm.common.tables.table import Table
from fedglm.protos.model_pb2 import Layout

_CERTAINTY = 1e-12  # how near to 0 or 1 a risk is taken to come


def log_odds(family: Family, eta: Floats) -> Floats:
    """Of a binary model's risks, whatever its link."""
    if family.link.name == "logit":
        return eta
    risk = np.clip(family.link.mean(np.clip(eta, *family.link.span)), _CERTAINTY, 1 - _CERTAINTY)
    return np.asarray(np.log(risk / (1 - risk)))


class Scorer:
    """The terms of a layout that have estimates. An aliased column counts as zero."""

    def __init__(
        self,
        layout: Layout,
        estimates: Mapping[str, float],
        site: str,
        offset: bool,
        extra: Sequence[CodedTerm] = (),
    ) -> None:
        """The design has `width` columns for the predictor, and then those of the `extra` terms."""
        terms = [t for t in coded_terms(layout) if not estimates.keys().isdisjoint(term_columns(t))]
        sides = [layout.model.offset] if offset and layout.model.HasField("offset") else []
        self.width = 1 + sum(len(term_columns(term)) for term in terms)
        terms += extra
        self.design = Design(layout, terms, sides, site)
        intercept = estimates.get(INTERCEPT, 0.0) if layout.model.intercept else 0.0
        slopes = [estimates.get(name, 0.0) for name in self.design.names[: self.width - 1]]
        slopes += [0.0] * (1 + len(self.design.names) - self.width)
        self._coefficients = np.nan_to_num(np.array([intercept, *slopes], np.float64))
        self.variables = [*sides, *(coded.variable for term in terms for coded in term)]
        read = [term_of(each) for each in self.variables]
        self.columns = list(dict.fromkeys(name for term in read for name in term.sources))
        self._numbers = [t for t in read if t.reads == "numbers" or t.label not in layout.levels]

    def __call__(self, records: Records) -> Floats:
        if not len(records.positions):
            return np.empty(0)
        self.check(records)
        return self.predictor(self.design.rows(records))

    def predictor(self, rows: Rows) -> Floats:
        return rows.predictor(self._coefficients)

    def check(self, records: Records) -> None:
        for term in self._numbers:
            cells = term.cells(records)
            is_flag = term.is_computed and cells.dtype == pl.Boolean
            if cells.count() and not (cells.dtype.is_numeric() or is_flag):
                raise FedglmError.of(Cause.TEXT, term.variable.column or term.label)


def linear_predictor(
    table: Table, layout: Layout, estimates: Mapping[str, float], site: str | None = None
) -> Floats:
    """For each row of a local table, with any offset. An incomplete row gets NaN."""
    scorer = Scorer(layout, estimates, site or "", offset=True)
    names, sources = Names(table.kinds), {}
    for name in scorer.columns:
        if (column := names.find(name)) is None:
            raise bad_data(f"The table has no column {name!r}.{names.hint(name)}")
        sources[name] = column
    eta = np.full(table.rows, np.nan)
    try:
        for records in read_records(table, sources):
            records = records.where(is_complete(records, scorer.variables))
            eta[records.positions] = scorer(records)
    except FedglmError as error:
        if error.reason != "policy" and not error.private:
            raise
        # The table is the user's own, and no rule is at stake.
        cause = error.message.partition(": they")[0].removesuffix(".")
        raise bad_data(f"{cause}. {error.private}") from None
    return eta
