"""The one place where a model decides how a horizontal fit goes."""

from fedglm.common.horizontal.cox import CoxFit
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.horizontal.quadrature import QuadratureFit
from fedglm.common.horizontal.reml import RemlFit
from fedglm.protos.model_pb2 import Model


def fit_type(model: Model) -> type[HorizontalFit]:
    if model.HasField("random"):
        return RemlFit if model.family == "gaussian" else QuadratureFit
    return CoxFit if model.HasField("time") else HorizontalFit
