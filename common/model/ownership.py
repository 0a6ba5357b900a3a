"""Which site of a vertical study supplies each part of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fedglm.common.errors import FedglmError
from fedglm.common.model.coding import CodedTerm, coded_terms
from fedglm.common.model.terms import label
from fedglm.common.model.transforms import has_site, term_of
from fedglm.protos.job_pb2 import Fit, Tuning
from fedglm.protos.model_pb2 import Layout, Model, Variable


@dataclass(frozen=True)
class Owners:
    """Of the sites that hold a column, the first supplies it. The others must agree with it."""

    outcome: str  # this site also keeps the intercept, and deals the folds
    offset: str | None
    terms: list[str]  # in the model's order

    @classmethod
    def of(cls, model: Model, holders: Mapping[str, list[str]]) -> Self:
        terms = []
        for term in model.terms:
            if has_site(term.variables):
                raise _unsupported("Every linked person is at every site, so drop site().")
            columns = [name for each in term.variables for name in term_of(each).sources]
            sites = set.intersection(*(set(holders[name]) for name in columns))
            if not sites:
                raise _unsupported(
                    f"{':'.join(map(label, term.variables))} multiplies columns of different "
                    "sites. Interactions work among the columns of one site.",
                    term.variables[-1].position,
                )
            terms.append(min(sites))
        offset = holders[model.offset.column][0] if model.HasField("offset") else None
        return cls(holders[model.outcome.column][0], offset, terms)

    def terms_of(self, site: str, layout: Layout) -> list[CodedTerm]:
        owned = zip(coded_terms(layout), self.terms, strict=True)
        return [term for term, owner in owned if owner == site]

    def sides_of(self, site: str, model: Model) -> list[Variable]:
        owned = ((model.outcome, self.outcome), (model.offset, self.offset))
        return [variable for variable, owner in owned if owner == site]


def check_vertical(fit: Fit) -> None:
    """What no vertical method can do."""
    model, horizontal = fit.model, "works where sites hold different rows"
    if model.l1 or (fit.HasField("tuning") and fit.tuning.penalty == Tuning.L1):
        raise _unsupported(f"The lasso {horizontal}. For linked columns, use a ridge: --l2.")
    if model.family != "binomial":
        raise _unsupported(
            f"The {model.family} family {horizontal} (method newton). Here, use binomial."
        )
    if model.link not in ("", "logit"):
        raise _unsupported(f"The {model.link} link {horizontal} (method newton). Here, use logit.")
    if model.firth:
        raise _unsupported(f"Firth's correction {horizontal} (method newton). Here, use --l2.")
    if model.HasField("cluster"):
        raise _unsupported(f"Clustering {horizontal} (method newton). Here, leave --cluster out.")
    if model.weights:
        raise _unsupported(f"Weighting {horizontal}. Here, leave --weights out.")
    if fit.robust:
        raise _unsupported(f"The sandwich estimator {horizontal}. Here, leave --robust out.")


def _unsupported(message: str, position: int = 0) -> FedglmError:
    return FedglmError("unsupported", message, position=position)
