"""The gradient under Firth's correction. common/horizontal/firth.py has the method."""

from functools import partial

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.chunk import blocks, outcome, prior_weights
from fedglm.common.likelihoods.likelihood import Derivatives, Likelihood, Parameters
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query, square
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release


class FirthGradient(Query[Derivatives]):
    """Each row's loss falls by half its leverage times the log of the slope of its mean."""

    release = Release.FIRTH_GRADIENT
    beta: Floats
    anchor: Floats  # the coefficients at which the leverages are taken
    root: Floats  # R, row by row, where R'R is the inverse of the pooled Hessian at the anchor

    def blank(self, setup: Setup) -> Derivatives:
        return Derivatives(0, np.zeros(setup.columns), square(0))

    def over(self, shard: Shard) -> Derivatives:
        setup = shard.setup
        if not setup.layout.model.firth or not len(self.root) or len(self.root) % setup.columns:
            raise FedglmError("protocol", "It was sent leverages that do not fit the model.")
        root = np.array([shard.stored(row) for row in self.root.reshape(-1, setup.columns)])
        at, anchor = shard.parameters(self.beta), shard.stored(self.anchor)
        sums = shard.total(partial(_adjusted, setup.likelihood, at, anchor, root))
        return Derivatives(float(sums[-1]), shard.standardised(sums[:-1]), square(0))


def _adjusted(
    likelihood: Likelihood, at: Parameters, anchor: Floats, root: Floats, rows: Rows
) -> Floats:
    family = likelihood.family
    leverages = prior_weights(rows) * family.derivatives(outcome(rows), rows.predictor(anchor))[2]
    for block in blocks(rows):
        whitened = root @ rows.x[:, block]
        leverages[block] *= np.einsum("ij,ij->j", whitened, whitened)
    leverages = np.minimum(leverages, 1.0)  # as true ones are, so that no row can be made to loom
    loss, gradient, _ = likelihood.derivatives(rows, at, hessian=False)
    eta = rows.predictor(at.coefficients)
    within = np.clip(eta, *family.link.span)  # past which the penalty goes on as a straight line
    bend = family.link.bend(within)
    penalty = family.link.log_slope(within) + bend * (eta - within)
    return np.append(gradient - rows.x @ (leverages * bend) / 2, loss - leverages @ penalty / 2)
