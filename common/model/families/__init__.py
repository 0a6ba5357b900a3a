"""The outcome's distribution, with any link that suits it. A new family is one more class."""

from fedglm.common.errors import unsupported
from fedglm.common.model.families.binomial import Binomial
from fedglm.common.model.families.continuous import Gamma, Gaussian
from fedglm.common.model.families.counts import Hazard, NegativeBinomial, Poisson
from fedglm.common.model.families.family import Family, RowDerivatives
from fedglm.protos.model_pb2 import Model

__all__ = ["FAMILIES", "Family", "NegativeBinomial", "RowDerivatives", "family_named", "family_of"]

FAMILIES: dict[str, Family] = {
    each.name: each
    for each in (Binomial(), Poisson(), Gaussian(), Gamma(), NegativeBinomial(), Hazard())
}


def family_named(name: str, link: str = "") -> Family:
    if name not in FAMILIES:
        raise unsupported(f"There is no family {name[:40]!r}. Use one of {', '.join(FAMILIES)}.")
    return type(FAMILIES[name])(link)


def family_of(model: Model) -> Family:
    return family_named(model.family, model.link)
