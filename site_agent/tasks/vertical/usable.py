"""A design matrix without the rows whose values it cannot take, such as the logarithm of 0."""

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags
from fedglm.common.errors import FedglmError
from fedglm.common.model.design import Design, Rows
from fedglm.common.model.families import family_of
from fedglm.common.model.transforms import LARGEST_VALUE, term_of
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Variable


def usable_rows(
    design: Design, records: Records, own: Flags
) -> tuple[Rows, Flags, FedglmError | None]:
    """`records` are the linked rows flagged in `own`. Returns which of those the design has, and
    why any are missing. That is an error unless other sites rule those rows out."""
    try:
        return design.rows(records), own, None
    except FedglmError as fault:
        usable, present = _usable(design, records), own.copy()
        present[own] = usable
        return design.rows(records.where(pl.Series(usable))), present, fault


def _usable(design: Design, records: Records) -> Flags:
    model, usable = design.layout.model, np.ones(len(records.positions), bool)
    for variable in [*design.sides, *(coded.variable for term in design.terms for coded in term)]:
        term = term_of(variable)
        has_levels = term.label in design.layout.levels
        if has_levels:
            usable &= design.codes(variable, records, strict=False) >= 0
        for values in term.values(records) if term.reads == "numbers" or not has_levels else []:
            usable &= np.abs(values) < LARGEST_VALUE
            if variable == Variable(column=model.weights):
                usable &= values >= 0
            if variable == model.outcome and family_of(model).binary and not has_levels:
                usable &= (values >= 0) & (values <= 1)
    return usable
