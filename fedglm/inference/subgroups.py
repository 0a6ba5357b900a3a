"""An exposure's effect within each level of a factor, from the model in which they interact."""

import itertools
from typing import NamedTuple

from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.model.coding import CodedTerm, coded_terms, term_columns, term_name
from fedglm.common.model.terms import label
from fedglm.common.names import fold
from fedglm.inference.contrasts import combination
from fedglm.inference.estimates import Contrast
from fedglm.inference.wald import JointTest, term_tests
from fedglm.protos.result_pb2 import FitResult


class Subgroup(NamedTuple):
    level: str
    term: str  # the exposure's coefficient in the model without subgroups
    effect: Contrast | None  # None if the subgroup's rows do not determine it


class Subgroups(NamedTuple):
    effects: list[Subgroup]
    interaction: JointTest | None  # that the effects are the same in every subgroup


def term_with(fit: FitResult, *labels: str) -> CodedTerm | None:
    wanted = sorted(map(fold, labels))
    terms = coded_terms(fit.layout)
    return next((t for t in terms if sorted(fold(label(c.variable)) for c in t) == wanted), None)


def subgroups(fit: FitResult, exposure: str, by: str) -> Subgroups:
    main, both = term_with(fit, exposure), term_with(fit, exposure, by)
    if main is None or both is None:
        raise bad_data(f"The model has no interaction of {exposure} and {by}.")
    order = 1 if both[0].variable == main[0].variable else -1
    factor, effects = both[::order][1], []
    extras = [None] * factor.first + factor.names
    pairs = zip(factor.levels or (), extras, strict=True)
    for (level, extra), column in itertools.product(pairs, term_columns(main)):
        weights = {column: 1.0} | ({":".join([column, extra][::order]): 1.0} if extra else {})
        try:
            effects.append(Subgroup(level, column, combination(fit, weights)))
        except FedglmError:  # one of the coefficients is aliased
            effects.append(Subgroup(level, column, None))
    return Subgroups(effects, term_tests(fit)[term_name(both)])
