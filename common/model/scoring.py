"""A fitted model's linear predictor for the rows of a table."""

from collections.abc import Mapping

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.model.coding import INTERCEPT, coded_terms, term_columns
from fedglm.common.model.design import Design
from fedglm.common.model.terms import label
from fedglm.common.names import Names
from fedglm.common.tables.records import Records, read_records
from fedglm.common.tables.table import Table
from fedglm.protos.model_pb2 import Layout, Variable


class Scorer:
    """The terms of a layout that have estimates. An aliased column counts as zero."""

    def __init__(
        self, layout: Layout, estimates: Mapping[str, float], site: str, offset: bool
    ) -> None:
        terms = [t for t in coded_terms(layout) if not estimates.keys().isdisjoint(term_columns(t))]
        sides = [layout.model.offset] if offset and layout.model.HasField("offset") else []
        self._design = Design(layout, terms, sides, site)
        intercept = estimates.get(INTERCEPT, 0.0) if layout.model.intercept else 0.0
        slopes = [estimates.get(name, 0.0) for name in self._design.names]
        self._coefficients = np.nan_to_num(np.array([intercept, *slopes], np.float64))
        variables = [*sides, *(coded.variable for term in terms for coded in term)]
        self._variables = [each for each in variables if each.transform != Variable.SITE]
        self.columns = list(dict.fromkeys(each.column for each in self._variables))

    def __call__(self, records: Records) -> Floats:
        if not len(records.positions):
            return np.empty(0)
        for variable in self._variables:
            by_level = label(variable) in self._design.layout.levels and not variable.cuts
            if not (by_level or records.frame[variable.column].dtype.is_numeric()):
                raise FedglmError(
                    "bad_data",
                    f"The column {variable.column!r} holds text where the model needs numbers.",
                )
        return self._design.rows(records).predictor(self._coefficients)


def linear_predictor(
    table: Table, layout: Layout, estimates: Mapping[str, float], site: str | None = None
) -> Floats:
    """For each row of a local table, with any offset. An incomplete row gets NaN."""
    scorer = Scorer(layout, estimates, site or "", offset=True)
    names, sources = Names(table.kinds), {}
    for name in scorer.columns:
        if (column := names.find(name)) is None:
            raise FedglmError("bad_data", f"The table has no column {name!r}.{names.hint(name)}")
        sources[name] = column
    eta = np.full(table.rows, np.nan)
    try:
        for records in read_records(table, sources).map(Records.complete):
            eta[records.positions] = scorer(records)
    except FedglmError as error:
        if error.reason != "policy" and not error.private:
            raise
        # The table is the user's own, and no rule is at stake.
        cause = error.message.partition(": they")[0].removesuffix(".")
        raise FedglmError("bad_data", f"{cause}. {error.private}") from None
    return eta
