"""Each site's own estimates, at the coordinator."""

import numpy as np

from fedglm.common.horizontal.own_fits import first_states
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.sites import Sites
from fedglm.protos.result_pb2 import OwnStanding, SiteFit


async def choose_givers(sites: Sites) -> list[SiteFit]:
    states = first_states(await sites.gather(Release.OWN_STANDING, OwnStanding))
    await sites.broadcast("giving", np.array([each == SiteFit.GIVEN for each in states.values()]))
    return [SiteFit(site=site, state=state) for site, state in states.items()]


async def hear_own_fits(sites: Sites, fits: list[SiteFit]) -> None:
    for fit in (each for each in fits if each.state == SiteFit.GIVEN):
        heard = await sites.links[fit.site].receive(Release.OWN_ESTIMATES, SiteFit)
        fit.state = heard.state
        fit.estimates.extend(heard.estimates)
