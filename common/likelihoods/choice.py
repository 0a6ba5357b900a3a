"""The one place where a model decides its likelihood."""

from fedglm.common.likelihoods.glm import Glm
from fedglm.common.likelihoods.likelihood import Likelihood
from fedglm.common.model.families import family_of
from fedglm.protos.model_pb2 import Layout


def likelihood_of(layout: Layout) -> Likelihood:
    return Glm(family_of(layout.model))
