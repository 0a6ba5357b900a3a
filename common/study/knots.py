"""The knots that a job leaves open, which its layout takes from pooled quantiles.

The counts leave before the disclosure rules have judged the job's rows. So they are those of the
study's whole column, and are the same for every cohort and every choice of other columns.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

import numpy as np
import polars as pl

from fedglm.common.arrays import Flags, Floats
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.expressions.tree import columns_of, conjuncts
from fedglm.common.model.quantiles import grid, quantile_places
from fedglm.common.model.selection import meets
from fedglm.common.model.terms import label, predictors
from fedglm.common.model.transforms import has_open_knots, term_of
from fedglm.common.study.definition import Definition
from fedglm.common.tables.records import Records
from fedglm.protos.model_pb2 import Model, Variable


class OpenKnots:
    """The sites' counts for all of a model's open splines travel as one vector of `size`."""

    def __init__(self, model: Model, definition: Definition | None) -> None:
        self._model = model
        self.splines = {name: v for name, v in predictors(model).items() if has_open_knots(v)}
        self.grids: dict[str, Floats] = {}
        for name, variable in self.splines.items():
            declared = definition.column(variable.column) if definition else None
            self.grids[name] = grid(declared.step if declared else None)
        self.size = sum(map(len, self.grids.values()))

    def placed(self, counts: Floats) -> Model:
        """The model with every knot in place."""
        ends = np.cumsum([len(points) for points in self.grids.values()])
        found = {}
        for (name, points), own in zip(self.grids.items(), np.split(counts, ends), strict=False):
            kept = (own > 0.5) & self._in_cohort(self.splines[name], points)
            found[name] = _with_knots(self.splines[name], points[kept], np.rint(own[kept]))
        model = deepcopy(self._model)
        for variable in _every_mention(model):
            if has_open_knots(variable):
                variable.CopyFrom(found[label(variable)])
        return model

    def allows(self, placed: Model) -> bool:
        """Whether a layout's model is the job's, but for open knots that now lie on their grids."""
        if not self.splines:
            return placed == self._model
        last = predictors(placed)
        reopened = deepcopy(placed)
        for variable, asked in zip(*map(_every_mention, (reopened, self._model)), strict=False):
            if not has_open_knots(asked):
                continue
            if variable != last.get(label(asked)) or has_open_knots(variable):
                return False
            if variable.transform != Variable.SPLINE or not term_of(variable).is_well_formed():
                return False
            chosen = {*variable.knots, *variable.boundary} - {*asked.knots, *asked.boundary}
            if not np.isin([*chosen], self.grids[label(asked)]).all():
                return False
            for own, given in (variable.knots, asked.knots), (variable.boundary, asked.boundary):
                if not given:
                    del own[:]
        return reopened == self._model

    def _in_cohort(self, variable: Variable, points: Floats) -> Flags:
        """What the cohort says of the spline's own column applies to the grid, at no cost."""
        kept, size = np.ones(len(points), bool), len(points)
        for condition in conjuncts(self._model.where):
            if columns_of(condition) == [variable.column]:
                frame = pl.DataFrame({variable.column: points})
                people = Records(frame, np.arange(size), np.zeros(size, np.uint16))
                with suppress(FedglmError):  # it compares the column with a label
                    kept &= meets(people, condition).to_numpy()
        return np.asarray(kept)


def _with_knots(asked: Variable, points: Floats, counts: Floats) -> Variable:
    """As in R, inner knots are quantiles of the values within the boundary."""
    variable = deepcopy(asked)
    if not variable.boundary and len(points):
        variable.boundary[:] = points[0], points[-1]
    wanted = max(asked.degrees_of_freedom - 1, 0) if not asked.knots else 0
    low, high = variable.boundary or (0, 0)
    within, inner = (low <= points) & (points <= high), points[(low < points) & (points < high)]
    if wanted and len(inner) >= wanted:
        order = np.arange(wanted)
        quantiles = points[within][quantile_places(counts[within], (order + 1) / (wanted + 1))]
        # Knots that tie with each other or with the boundary move to the next free values.
        places = np.maximum.accumulate(np.searchsorted(inner, quantiles) - order)
        variable.knots[:] = inner[np.clip(places, 0, len(inner) - wanted) + order]
    if has_open_knots(variable) or not term_of(variable).is_well_formed():
        raise bad_data(
            f"The pooled values, to two digits, do not spread enough for the knots of "
            f"{label(asked)}. Ask for fewer, give knots=[...] and boundary=[...], or subtract a "
            "round number, as in ns(year - 2000, 3).",
            position=asked.position,
        )
    return variable


def _every_mention(model: Model) -> Iterator[Variable]:
    return (variable for term in model.terms for variable in term.variables)
