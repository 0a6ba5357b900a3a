"""The one place where a model decides its likelihood."""

from fedglm.common.likelihoods.cox import Cox
from fedglm.common.likelihoods.glm import Glm
from fedglm.common.likelihoods.likelihood import Likelihood
from fedglm.common.likelihoods.negative_binomial import NegativeBinomialGlm
from fedglm.common.likelihoods.random_intercept import RandomIntercept
from fedglm.common.model.families import NegativeBinomial, family_of
from fedglm.protos.model_pb2 import Layout


def likelihood_of(layout: Layout) -> Likelihood:
    family = family_of(layout.model)
    if layout.model.HasField("time"):
        return Cox(layout.model)
    if layout.model.HasField("random"):
        return RandomIntercept(family)
    return NegativeBinomialGlm(family) if isinstance(family, NegativeBinomial) else Glm(family)
