"""A fit that needs more than its allowance is held, and runs once the stewards approve it."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from disclosure.standing import Standing
from inmemory import estimates, fit
from samples import by_rows, people
from service.support import command, refused

import fedglm
from fedglm.common.protocol.rules import NO_RULES
from fedglm.common.releases import Release
from fedglm.testing import Consortium, Peers


def separated():
    table = people(0, 300).with_columns(y=1 * (pl.col("age") > 50))
    return table.with_columns(rare=1 * (pl.int_range(pl.len()).over("y") < 5))


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ age + dose + rare", {"firth": True}, "more exact Hessians"),
        ("y ~ age + dose", {"link": "log"}, "edge"),
    ],
)
def test_an_approval_lifts_it_for_that_request_alone(tmp_path, formula, options, cause):
    sites = Standing(tmp_path, separated())
    assert cause in sites.held(formula, family="binomial", **options)
    sent = [label for sender, _, label, _ in sites.messages if sender == "site0"]
    assert sent[-1] == Release.CONCERNS and len(sites.requests()) == 3

    sites.approve()
    result = sites.fit(formula, family="binomial", **options)
    exact = fit(by_rows(separated()), formula, rules=NO_RULES, **options)
    assert estimates(result) == pytest.approx(estimates(exact), rel=0.05, abs=1e-3)
    assert not result.held
    assert cause in sites.held(formula, family="binomial", analyst="other", **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(exposure + 5, y) ~ age + rare + strata(site())", {"weights": "weight"}),
        ("age ~ dose + rare + (1 | ward)", {"family": "gaussian"}),
        ("y ~ age + rare + (1 | ward)", {}),
    ],
)
def test_the_smallest_group_that_is_allowed_needs_no_approval(tmp_path, formula, options):
    row = np.arange(600)
    table = people(0, 600).with_columns(rare=1 * (row < 10), ward=row % 30)
    table = table.with_columns(
        pl.col("age") + pl.col("ward"), y=pl.col("y") * (row >= 10) + (row < 5)
    )
    result = Standing(tmp_path, table).fit(formula, **{"family": "binomial"} | options)
    assert bool(result.proportional_hazards) == ("Surv" in formula)


@pytest.mark.slow
def test_over_grpc_with_and_without_a_coordinator():
    tables = {name: separated()["y", "age"][i::3] for i, name in enumerate(["a", "b", "c"])}

    def held_and_then_fitted(parties, fit):
        with refused("held", "edge", site=None):
            fit("y ~ age", link="log")
        for site in tables:
            assert command("approve", parties.directory(site), "--all", "--yes") == 0
        assert fit("y ~ age", link="log").to_dict()["at_edge"]

    with Consortium(tables) as consortium, fedglm.connect(consortium.analyst_dir) as analyst:
        held_and_then_fitted(consortium, partial(analyst.fit, "study"))
    with Peers(tables) as peers:
        held_and_then_fitted(peers, peers.fit)
