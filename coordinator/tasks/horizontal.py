"""The coordinator's part in what every horizontal method shares: agreeing on a design."""

import numpy as np

from fedglm.common.errors import FedglmError
from fedglm.common.horizontal.own_fits import first_states
from fedglm.common.horizontal.pool import Pool
from fedglm.common.limits import MOST_COLUMNS
from fedglm.common.model.coding import column_names
from fedglm.common.model.declared import level_pairs, unnamed_levels, with_held
from fedglm.common.protocol.agreement import agree_layout, holders, require_everywhere
from fedglm.common.protocol.validating import as_supplied
from fedglm.common.queries.catalogue import ColumnSums
from fedglm.common.releases import Release
from fedglm.common.study.flags import flags_in
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.shared_judge import judge_of
from fedglm.coordinator.tasks.sites import Sites
from fedglm.protos.attempt_pb2 import Survey
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import OwnStanding, SiteFit


async def prepare(session: Session, model: Model) -> Pool:
    """Returns once the job is clear, and every site holds its design matrix."""
    sites = session.sites
    require_everywhere(holders(model, session.plan.columns, sites.names), sites.names)
    await session.start_sites()
    judge = judge_of(session)
    layout = await agree_on_layout(session, judge, model)
    await session.reserve_memory(len(column_names(layout)))
    async with judge.turn():
        await sites.broadcast("layout", layout)
        if session.job.fit.by_site:
            session.own_fits = await _choose_givers(sites)
        await judge.rule()
    if session.job.HasField("fit"):
        await sites.ask_ahead(ColumnSums())  # the first query of every fit
    await _hear_own_fits(sites, session.own_fits)
    sizes = (await judge.sizes())[0]
    session.seconds.load += session.lap()
    return Pool(sites, layout, session.rules, sizes)


async def agree_on_layout(session: Session, judge: Judge, model: Model) -> Layout:
    sites = session.sites
    await judge.begin()
    await judge.hear_glances()
    surveys = await sites.gather(Release.LEVELS, Survey)
    model = await session.with_knots(model)
    await judge.meet()
    session.terms.flags.extend(flags_in(surveys))
    if pairs := level_pairs(unnamed := unnamed_levels(surveys)):
        await sites.broadcast("unnamed", unnamed)
        sums = await sites.total_of_words(Release.COUNTS, len(pairs))
        surveys = with_held(surveys, unnamed, sums)
    try:
        layout = agree_layout(model, surveys, session.rules, MOST_COLUMNS)
    except FedglmError:
        await judge.hold_if_few_rows()
        raise
    if session.job.HasField("evaluate"):
        layout = as_supplied(layout, session.job.evaluate.layout)
    return layout


async def _choose_givers(sites: Sites) -> list[SiteFit]:
    states = first_states(await sites.gather(Release.OWN_STANDING, OwnStanding))
    await sites.broadcast("giving", np.array([each == SiteFit.GIVEN for each in states.values()]))
    return [SiteFit(site=site, state=state) for site, state in states.items()]


async def _hear_own_fits(sites: Sites, fits: list[SiteFit]) -> None:
    for fit in (each for each in fits if each.state == SiteFit.GIVEN):
        heard = await sites.links[fit.site].receive(Release.OWN_ESTIMATES, SiteFit)
        fit.state = heard.state
        fit.estimates.extend(heard.estimates)
