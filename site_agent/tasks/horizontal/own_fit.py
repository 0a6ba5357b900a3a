"""The model on this site's rows alone, for an analyst who compares the sites."""

import asyncio
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.agreed import LARGEST_SIZE, Sizes
from fedglm.common.disclosure.rounding import round_result
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.horizontal.choice import fit_type
from fedglm.common.horizontal.pool import Pool
from fedglm.common.model.coding import coded_terms, term_columns
from fedglm.common.model.terms import label
from fedglm.common.protocol.rules import NO_RULES
from fedglm.common.queries.catalogue import Query
from fedglm.common.queries.packing import flatten
from fedglm.common.queries.shard import Shard
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Verdict
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.result_pb2 import FitResult, OwnStanding, SiteFit
from fedglm.site_agent.disclosure.vectors import Use, UsedRows, Uses
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.session import SiteSession


async def own_uses(session: SiteSession, clearance: Clearance, use: Use, rows: UsedRows) -> Uses:
    """One for each site that will give its own estimates. Every site's ledger records them all."""

    def only_at(site: str) -> tuple[Use, UsedRows]:
        layout = deepcopy(use.layout)
        layout.only_at = site
        return replace(use, layout=layout), rows if site == session.name else []

    size = await asyncio.to_thread(lambda: sum(len(each.positions) for each in rows))
    use, passes = await asyncio.to_thread(clearance.judge_alone, *only_at(session.name))
    state = SiteFit.NO_ROWS if not size else SiteFit.GIVEN if passes else SiteFit.HELD
    standing = OwnStanding(state=state, binary_digits=size.bit_length() * (state == SiteFit.GIVEN))
    await session.gate.release(Release.OWN_STANDING, standing)
    giving = await session.gate.receive_array("giving", np.bool_, len(session.sites))
    if giving[session.sites.index(session.name)] and state != SiteFit.GIVEN:
        raise session.gate.malformed("it asked for estimates that this site withholds")
    return [only_at(site) for site, gives in zip(session.sites, giving, strict=True) if gives]


async def release_own_fit(session: SiteSession, shard: Shard, smallest_group: int) -> None:
    """The solver's sums stay here. Only rounded estimates and their standard errors leave."""
    layout, sizes = shard.setup.layout, Sizes(0, LARGEST_SIZE, LARGEST_SIZE)
    pool = Pool(_Alone(shard, session.sites), layout, NO_RULES, sizes, masked=False)
    try:
        fit = await fit_type(layout.model).begin(pool, session.job.fit, lambda _: None)
        result = await fit.finish(fit.null_model, patience=0.0)
    except FedglmError:
        result = None
    # At the edge, standard errors do not hold, and the estimates tell of the most extreme people.
    if result is None or result.at_edge:
        await session.gate.release(Release.OWN_ESTIMATES, SiteFit(state=SiteFit.FAILED))
        return
    if session.rules.round_results:
        round_result(result, smallest_group)
    await session.gate.release(Release.OWN_ESTIMATES, _comparable(result))


def _comparable(result: FitResult) -> SiteFit:
    """Where a level is absent, the others of its variable may have another reference."""
    known = {each.term: each.estimate for each in result.coefficients if each.HasField("estimate")}
    variances = np.reshape(list(result.covariance), (len(known), -1)).diagonal()
    errors = dict(zip(known, np.sqrt(variances).tolist(), strict=True))
    terms = [({label(c.variable) for c in t}, term_columns(t)) for t in coded_terms(result.layout)]
    shifted = {
        name for names, columns in terms if known.keys() < {*known, *columns} for name in names
    }
    found = SiteFit(state=SiteFit.GIVEN)
    for names, columns in terms:
        for column in columns if names.isdisjoint(shifted) else ():
            found.estimates.add(term=column, estimate=known[column], std_error=errors[column])
    return found


class _Alone:
    """Stands where the other sites would, and adds nothing to this one's sums."""

    takes_overlapping_queries = False

    def __init__(self, shard: Shard, names: list[str]) -> None:
        self._shard, self.names = shard, names

    async def add_up(self, queries: Sequence[Query[Any]], sizes: Sequence[int]) -> list[Floats]:
        return [flatten(await asyncio.to_thread(each.over, self._shard)) for each in queries]

    async def rescale(self, scaling: Scaling) -> None:
        self._shard.rescale(scaling)

    async def announce(self, verdict: Verdict) -> None:
        pass

    async def extend(self, concern: Concern) -> Mapping[str, Concerns]:
        return {}

    async def widen(self) -> None:
        pass
