"""The flow of people at each site. Unlike other queries, it tells each site's own part."""

from typing import NamedTuple

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.disclosure.flow import STEPS, allowed
from fedglm.common.model.design import Rows
from fedglm.common.queries.query import Query
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release
from fedglm.protos.result_pb2 import SiteRows


class BySite(NamedTuple):
    counts: Floats  # by site and step: one more than the count, or 0 if it is withheld

    def rows(self, sites: list[str]) -> list[SiteRows]:
        result = [SiteRows(site=site) for site in sites]
        for site, counts in zip(result, self.counts.reshape(-1, len(STEPS)), strict=True):
            for name, count in zip(STEPS, counts, strict=True):
                if count >= 1:
                    setattr(site, name, round(count) - 1)
        return result


class Flow(Query[BySite]):
    release = Release.FLOW

    def blank(self, setup: Setup) -> BySite:
        return BySite(np.zeros(len(setup.sites) * len(STEPS)))

    def over(self, shard: Shard) -> BySite:
        setup, cohort = shard.setup, shard.size + shard.left_out
        has_events = setup.layout.HasField("event") and not setup.layout.model.weights
        events = round(shard.total(_events)[0]) if has_events else None
        exact = [cohort + shard.outside, cohort, shard.size, events]
        own = allowed(exact, setup.rules, setup.layout.model)
        counts = np.zeros((len(setup.sites), len(STEPS)))
        counts[setup.sites.index(shard.site)] = [0 if each is None else each + 1 for each in own]
        return BySite(counts.ravel())


def _events(rows: Rows) -> Floats:
    assert rows.y is not None
    return np.array([rows.y.sum()])
