"""The counts that the disclosure rules need, and the verdict on them.

Counts come before any moment. Whoever holds them judges: the coordinator for a masked total over
three or more sites, else each site for its own rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_ROUNDS
from fedglm.common.model.coding import CodedTerm, coded_terms, column_names, term_columns
from fedglm.common.model.terms import label, predictors, side_variables
from fedglm.common.model.transforms import has_site
from fedglm.common.protocol.rules import Rules
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.model_pb2 import Layout, Model, Variable

HEAD = 6  # rows, rows up to the minimum, then the sum and sum of squares of two kinds of weight


def pooled_rules(model: Model, sites: int) -> bool:
    """With two sites each can subtract its own part, and site() isolates every site."""
    return sites >= 3 and not has_site([*predictors(model).values(), model.cluster])


def counted_with(subset: Subset) -> list[Subset]:
    """A part is cleared together with its complement, and a fold with all the others."""
    if subset.kind == Subset.ALL:
        return [Subset()]
    return [
        Subset(kind=subset.kind, fold=fold, folds=subset.folds, complement=complement)
        for fold in range(subset.folds if subset.kind == Subset.FOLD else 1)
        for complement in (False, True)
    ]


class Census:
    """A vector of counts: the head, the cells of each group of factors, and then for each column
    the rows that differ from its commonest value. Counts stop at `cap`, past which none matters.

    A vertical site passes the terms and side variables that it holds.
    """

    def __init__(
        self,
        layout: Layout,
        rules: Rules,
        terms: Sequence[CodedTerm] | None = None,
        sides: Sequence[Variable] | None = None,
    ) -> None:
        terms = coded_terms(layout) if terms is None else terms
        sides = side_variables(layout.model) if sides is None else sides
        self.rules = rules
        self.in_clusters = bool(layout.model.cluster.column)  # each may be one person
        self.cap = max(64, rules.min_group)
        self._parameters = len(column_names(layout))
        variables = [*sides, *(coded.variable for term in terms for coded in term)]
        factors = {label(each): each for each in variables if label(each) in layout.levels}
        # An analyst must not tell a listed level that nobody has from one that a few have.
        self._listed = {
            (name,)
            for name, each in factors.items()
            if each.levels or each.cuts or each.missing_level or each.HasField("expression")
        }
        crossed = [tuple(label(c.variable) for c in term if c.levels) for term in terms]
        self.groups = {
            group: tuple(len(layout.levels[name].names) for name in group)
            for group in [*((name,) for name in factors), *crossed]
            if group
        }
        self.columns = [name for term in terms for name in term_columns(term)]
        self.columns += [label(each) for each in sides if each not in layout.model.strata]
        self.size = HEAD + sum(map(math.prod, self.groups.values())) + len(self.columns)

    def judge(self, counts: Floats, pooled: bool, subset: Subset) -> int:
        """The size of the smallest group, if these counts meet every rule."""
        rules, units = self.rules, "clusters" if self.in_clusters else "rows"
        rows, limited_rows, *weights = counts[:HEAD]
        if rows < max(rules.min_rows, rules.min_rows_per_parameter * self._parameters):
            raise _refusal(
                subset,
                f"There are too few complete {units}: a fit needs {rules.min_rows}, and "
                f"{rules.min_rows_per_parameter} for each of its {self._parameters} parameters",
                "Use fewer terms, or columns with fewer missing values",
            )
        if pooled and limited_rows < 2 * rules.min_rows:
            raise _refusal(
                subset,
                "Nearly all the rows are at one site, which could work out the others' part",
                "The other sites need more complete rows",
            )
        for total, squares in (weights[:2], weights[2:]):
            if total**2 < rules.min_effective_rows * squares * (1 - 1e-12):
                raise _refusal(
                    subset,
                    "The weights or the offset put nearly everything on fewer than "
                    f"{rules.min_effective_rows} rows",
                    "Trim the largest of them",
                )
        start = HEAD
        for group, shape in self.groups.items():
            cells, start = counts[start : start + math.prod(shape)], start + math.prod(shape)
            if np.any((cells < rules.min_group) & ((cells > 0) | (group in self._listed))):
                raise _refusal(
                    subset,
                    f"{':'.join(group)} has a group of fewer than {rules.min_group} {units}",
                    "Merge rare levels with C(x, merge=...), or leave the term out",
                )
        for name, differing in zip(self.columns, counts[start:], strict=True):
            if 0 < differing < rules.min_group:
                raise _refusal(
                    subset,
                    f"Fewer than {rules.min_group} {units} differ from the usual value of {name}",
                    "Leave the term out",
                )
        sizes = counts[HEAD:]
        return int(sizes[sizes > 0].min(initial=min(rows, self.cap)))

    def hessians(self, smallest_group: int) -> int:
        """Each exact Hessian gives further equations in the covariates of the smallest group."""
        return max(2, smallest_group // 2) if self.rules.limit_hessians else MOST_ROUNDS

    def smallest(self, counts: Floats, pooled: bool, subset: Subset) -> int:
        """Judges the counts of everything that is `counted_with` the subset, one after another.

        A subsample is only a shortcut, so one that breaks a rule gives 0 and no error.
        """
        parts = zip(counts.reshape(-1, self.size), counted_with(subset), strict=True)
        try:
            return min(self.judge(part, pooled, each) for part, each in parts)
        except FedglmError:
            if subset.kind == Subset.SAMPLE:
                return 0
            raise


def _refusal(subset: Subset, breach: str, remedy: str) -> FedglmError:
    if subset.kind == Subset.FOLD:
        breach, remedy = f"{breach} (within a fold)", f"{remedy}, or use fewer folds"
    return FedglmError("policy", f"{breach}. The disclosure rules forbid that. {remedy}.")
