"""evaluate and leave_site_out, at the coordinator: how well a binary model predicts."""

import numpy as np

from fedglm.common.concurrency import all_of
from fedglm.common.disclosure.publishing import publish_performance
from fedglm.common.errors import unsupported
from fedglm.common.horizontal.fit import HorizontalFit
from fedglm.common.horizontal.performance import left_out, performance
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.horizontal import prepare
from fedglm.coordinator.tasks.session import Session
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import Validated


async def validate(session: Session, model: Model) -> Validated:
    job, pool = session.job, await prepare(session, model)
    if not pool.layout.HasField("event"):
        raise unsupported("Validation needs an outcome of yes or no, not shares.")
    if job.HasField("evaluate"):
        found = [await performance(pool, np.array(job.evaluate.coefficients))]
        group = 0  # the analyst can move the scores at will, so the figures get the fewest digits
    else:
        fit = await HorizontalFit.begin(pool, Fit(model=model), session.progress)
        found = await all_of(left_out(fit, site) for site in pool.sites)
        group = session.smallest_group
    await session.sites.broadcast(Release.READY)
    for each in found:
        publish_performance(each, session.rules, group)
    return Validated(
        job_id=job.id, study=job.study, layout=pool.layout, performance=found, held=session.held
    )
