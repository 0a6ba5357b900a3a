"""Which site of a vertical study supplies each part of the model."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fedglm.common.errors import unsupported
from fedglm.common.expressions.tree import columns_of, conjuncts
from fedglm.common.model.coding import CodedTerm, coded_terms, column_names, term_columns
from fedglm.common.model.families import family_of
from fedglm.common.model.terms import label, required
from fedglm.common.model.transforms import has_site, term_of
from fedglm.common.names import listed
from fedglm.protos.job_pb2 import Fit, Tuning
from fedglm.protos.model_pb2 import Layout, Model, Variable

BETWEEN_OWNERS = ", "  # in the `site` of a coefficient that has several


@dataclass(frozen=True)
class Product:
    """A column that multiplies columns of several sites."""

    name: str
    place: int  # among the coefficients
    factors: dict[str, int]  # for each of those sites, which column of its `parts_of`
    # Of two sites, each whose partner's factor is a column of the model too: that column's place.
    # It may then centre its own factor, which changes the product by a multiple of that column.
    partners: dict[str, int]


@dataclass(frozen=True)
class Owners:
    """Of the sites that hold a column, the first supplies it. The others must agree with it."""

    outcome: str  # this site also keeps the intercept
    offset: str | None
    weights: str | None
    terms: list[list[str]]  # the site of each variable of each term, in the model's order

    @classmethod
    def of(cls, model: Model, holders: Mapping[str, list[str]]) -> Self:
        def holding(variable: Variable) -> set[str]:
            sites = set.intersection(*(set(holders[name]) for name in term_of(variable).sources))
            if not sites:
                raise unsupported(
                    f"{label(variable)} needs columns of different sites. Their product can be "
                    "written as an interaction, with a colon.",
                    variable.position,
                )
            return sites

        for columns in map(columns_of, conjuncts(model.where) if model.HasField("where") else []):
            if columns and not set.intersection(*(set(holders[c]) for c in columns)):
                raise unsupported(
                    f"--where compares or combines {listed(columns)}, which no one site "
                    "holds. Write it as conditions on one site's columns, joined by AND."
                )
        for variable in required(model):
            holding(variable)
        terms = []
        for term in model.terms:
            if has_site(term.variables):
                raise unsupported("Every linked person is at every site, so drop site().")
            sites = list(map(holding, term.variables))
            terms.append([min(set.intersection(*sites) or each) for each in sites])
        offset = min(holding(model.offset)) if model.HasField("offset") else None
        weights = holders[model.weights][0] if model.weights else None
        return cls(min(holding(model.outcome)), offset, weights, terms)

    def sides_of(self, site: str, model: Model) -> list[Variable]:
        sides = model.outcome, model.offset, Variable(column=model.weights)
        owned = zip(sides, (self.outcome, self.offset, self.weights), strict=True)
        return [variable for variable, owner in owned if owner == site]

    def variables_of(self, site: str, model: Model) -> list[Variable]:
        owned = {
            label(variable): variable
            for term, sites in zip(model.terms, self.terms, strict=True)
            for variable, owner in zip(term.variables, sites, strict=True)
            if owner == site
        }
        return [*self.sides_of(site, model), *owned.values()]

    def terms_of(self, site: str, layout: Layout) -> list[CodedTerm]:
        """Those that are wholly this site's."""
        owned = zip(coded_terms(layout), self.terms, strict=True)
        return [term for term, sites in owned if set(sites) == {site}]

    def parts_of(self, site: str, layout: Layout) -> list[CodedTerm]:
        """This site's variables in each term that it has in common with other sites."""
        return [
            tuple(coded for coded, owner in zip(term, sites, strict=True) if owner == site)
            for term, sites in zip(coded_terms(layout), self.terms, strict=True)
            if site in sites and set(sites) != {site}
        ]

    def of_columns(self, layout: Layout) -> list[list[str]]:
        """The sites of each coefficient."""
        owned = zip(coded_terms(layout), self.terms, strict=True)
        columns = [sorted(set(sites)) for term, sites in owned for _ in term_columns(term)]
        return [[self.outcome]] * layout.model.intercept + columns

    def products(self, layout: Layout) -> list[Product]:
        products, place = [], int(layout.model.intercept)
        columns = {
            site: [name for part in self.parts_of(site, layout) for name in term_columns(part)]
            for site in {site for sites in self.terms if len(set(sites)) > 1 for site in sites}
        }
        places = {name: place for place, name in enumerate(column_names(layout))}
        numbers = {site: {name: j for j, name in enumerate(own)} for site, own in columns.items()}
        for term, sites in zip(coded_terms(layout), self.terms, strict=True):
            for last_first in itertools.product(*(coded.names for coded in reversed(term))):
                if len(set(sites)) > 1:
                    named = list(zip(reversed(last_first), sites, strict=True))
                    own = {
                        site: ":".join(name for name, owner in named if owner == site)
                        for site in sorted(set(sites))
                    }
                    factors = {site: numbers[site][name] for site, name in own.items()}
                    swapped = zip(own, reversed(own.values()), strict=True)
                    partners = {s: places[n] for s, n in swapped if len(own) == 2 and n in places}
                    name = ":".join(reversed(last_first))
                    products.append(Product(name, place, factors, partners))
                place += 1
        return products


def check_vertical(fit: Fit, model: Model, owners: Owners, method: str) -> None:
    """What the method cannot do with linked columns. `model` is the expanded one."""
    family, horizontal = family_of(model), "works where sites hold different rows (method newton)"
    link = {"binomial": "logit", "gaussian": "identity"}.get(family.name)
    if link is None:
        raise unsupported(f"The {family.name} family {horizontal}. Here, use binomial or gaussian.")
    if family.link.name != link:
        raise unsupported(f"The {model.link} link {horizontal}. Here, use {link}.")
    if model.firth:
        raise unsupported(f"Firth's correction {horizontal}. Here, use --l2.")
    if model.HasField("cluster"):
        raise unsupported(f"Clustering {horizontal}. Here, leave --cluster out.")
    if method == "gram" and (what := beyond_gram(fit, model, owners)):
        raise unsupported(f"{what} is beyond gram. Use --method sealed.")


def beyond_gram(fit: Fit, model: Model, owners: Owners) -> str:
    """What only `sealed` can do, if anything."""
    asked = {
        "The lasso": model.l1 or (fit.HasField("tuning") and fit.tuning.penalty == Tuning.L1),
        "The gaussian family": model.family == "gaussian",
        "Weighting": model.weights,
        "An interaction of two sites' columns": any(len(set(each)) > 1 for each in owners.terms),
    }
    return next((what for what in asked if asked[what]), "")
