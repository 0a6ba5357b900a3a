"""The coordinator's part in taking a spline's knots from pooled quantiles."""

from fedglm.common.releases import Release
from fedglm.common.study.knots import OpenKnots
from fedglm.coordinator.tasks.session import Session
from fedglm.protos.model_pb2 import Model


async def with_knots(session: Session, model: Model) -> Model:
    """The sites send their counts unasked, straight after their levels."""
    knots = OpenKnots(model, session.definition)
    if not knots.splines:
        return model
    return knots.placed(await session.sites.total(Release.SPREAD, knots.size))
