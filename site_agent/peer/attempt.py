"""One attempt at the fit. Every site runs these same steps, on the same sums."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.causes import Cause
from fedglm.common.disclosure.publishing import publish
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.fitting.solver import SearchPlan
from fedglm.common.horizontal.choice import fit_type
from fedglm.common.horizontal.fit import HorizontalFit, Progress
from fedglm.common.horizontal.pool import Pool
from fedglm.common.limits import MOST_COLUMNS
from fedglm.common.model.declared import unnamed_levels, with_held
from fedglm.common.protocol.agreement import (
    agree_layout,
    holders,
    merge_headers,
    require_everywhere,
)
from fedglm.common.protocol.handshake import check_request, strictest_rules
from fedglm.common.protocol.offered import expand_offered
from fedglm.common.queries.catalogue import Query
from fedglm.common.queries.shard import Setup
from fedglm.common.releases import Release
from fedglm.common.study.flags import flags_in
from fedglm.common.study.knots import OpenKnots
from fedglm.common.study.pinned import study_terms
from fedglm.protos.attempt_pb2 import Hello, Verdict
from fedglm.protos.disclosure_pb2 import Concern, Concerns
from fedglm.protos.job_pb2 import Fit
from fedglm.protos.peer_pb2 import Tally
from fedglm.protos.result_pb2 import FitResult
from fedglm.protos.study_pb2 import StudyTerms
from fedglm.site_agent.gate import Gate, Permit
from fedglm.site_agent.peer.admm import Admm, first_step, patience
from fedglm.site_agent.peer.judging import PeerClearance
from fedglm.site_agent.peer.meeting import Meeting
from fedglm.site_agent.peer.network import BudgetSpent, Network
from fedglm.site_agent.peer.run import Run
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.rows.spread import knot_counts
from fedglm.site_agent.tasks.horizontal.answers import Answers
from fedglm.site_agent.tasks.horizontal.local_update import LocalUpdate
from fedglm.site_agent.tasks.horizontal.steps import CompleteCases, cluster_for


async def attempt(
    run: Run, meeting: Meeting, links: Mapping[str, Gate], permit: Permit, progress: Progress
) -> FitResult:
    began = time.perf_counter()
    with _own_fault(run):  # since it judges by its own pins
        hellos = meeting.hellos(run)
        rules = strictest_rules(hellos)
    permit.introduce(masks=None)
    run.take_route(meeting.route)
    network = Network(run.name, meeting.graph, links, run.request.max_bytes)
    tallies = await network.gather(Release.TRAFFIC, Tally(sent=run.sent.traffic))
    for site, tally in tallies.items():
        for sent in tally.sent:
            network.sent.add(site, sent.kind, sent.bytes, sent.messages)

    progress("sites are reading their tables")
    with _own_fault(run):
        table = await asyncio.to_thread(StudyTable, run.study, room=run.context.room_for_table)
        table.require_rows()
    async with cluster_for(run.context, table) as cluster:
        clearance = PeerClearance(run, network, table, rules)
        answers, terms = await _prepare(run, permit, network, table, hellos, cluster, clearance)
        loaded = time.perf_counter()
        sums = _Sums(run, network, table, answers)
        result = await _fit(sums, clearance, meeting.hessians_spent, progress)
    result.held.extend(clearance.held)
    publish(result, rules, clearance.smallest_group)
    result.study, result.method, result.partition = run.study.name, "peer", "horizontal"
    result.terms.CopyFrom(terms)
    result.seconds.load = loaded - began
    result.traffic.extend(network.sent.traffic)
    return result


async def _prepare(
    run: Run,
    permit: Permit,
    network: Network,
    table: StudyTable,
    hellos: list[Hello],
    cluster: Any,
    clearance: PeerClearance,
) -> tuple[Answers, StudyTerms]:
    """Every site works out the same design from the same headers and surveys."""
    request, sites, rules = run.request, network.graph.sites, strictest_rules(hellos)
    columns = merge_headers(await network.gather(Release.COLUMN_NAMES, table.header()))
    run.known.update(column.name for column in columns)
    model = await asyncio.to_thread(expand_offered, request.model, columns, sites)
    check_request(request, model)
    require_everywhere(holders(model, columns, sites), sites)
    await clearance.begin(model)
    with _own_fault(run):
        naming = clearance.judgement.naming_rules()
        cases = await asyncio.to_thread(CompleteCases, run.context, table, model, naming, cluster)
    await clearance.glance((cases.bare, cases.rows))
    surveys = await network.gather(Release.LEVELS, cases.survey)
    terms = study_terms(hellos, columns)
    terms.flags.extend(flags_in(surveys))
    if (unnamed := unnamed_levels(surveys)).variables:
        held = await asyncio.to_thread(cases.held_levels, unnamed)
        surveys = with_held(surveys, unnamed, *await network.totals([(Release.COUNTS, held)]))
    if (knots := OpenKnots(model, run.study.definition)).splines:
        counts = await asyncio.to_thread(knot_counts, table, knots, knots.splines.values(), rules)
        model = knots.placed(*await network.totals([(Release.SPREAD, counts)]))
    layout = agree_layout(model, surveys, rules, MOST_COLUMNS)
    await clearance.seek(cases.use(layout), permit)
    with _own_fault(run):
        shard = await asyncio.to_thread(cases.shard, Setup(layout, rules, sites, masked=False))
    judgement = clearance.judgement
    return Answers(shard, permit, judgement.job, clearance.own_sizes(), judgement), terms


class _Sums:
    """The `Adder` of a pool: this site answers for itself, and the graph adds up."""

    takes_overlapping_queries = False

    def __init__(self, run: Run, network: Network, table: StudyTable, answers: Answers) -> None:
        self.run, self.network, self.answers, self._table = run, network, answers, table
        self.names = network.graph.sites

    async def add_up(self, queries: Sequence[Query[Any]], sizes: Sequence[int]) -> list[Floats]:
        with _own_fault(self.run):
            parts = [(q.release, await asyncio.to_thread(self.answers.answer, q)) for q in queries]
            self._table.check_unchanged()  # any sum may be the last, after which others finish
        return await self.network.totals(parts)

    async def announce(self, verdict: Verdict) -> None:
        self.answers.accept(verdict)

    async def extend(self, concern: Concern) -> Mapping[str, Concerns]:
        own = await asyncio.to_thread(self.answers.extend, concern.kind)
        return await self.network.gather(Release.CONCERNS, own)

    async def rescale(self, scaling: Scaling) -> None:
        self.answers.shard.rescale(scaling)

    async def widen(self) -> None:
        """Peers use no masks."""


async def _fit(sums: _Sums, clearance: PeerClearance, given: int, progress: Progress) -> FitResult:
    """`given` is the most Hessians that any site gave over other links than the present ones."""
    network, request = sums.network, Fit()
    request.CopyFrom(sums.run.request)
    request.max_rounds = request.max_rounds or patience(network.graph) + SearchPlan.max_rounds
    try:
        setup = sums.answers.shard.setup
        pool = Pool(sums, setup.layout, setup.rules, await clearance.sizes(), masked=False)
        fit = await fit_type(pool.layout.model).begin(pool, request, progress)
        start = await first_step(fit)
    except BudgetSpent:
        raise FedglmError(
            "not_converged",
            f"The budget of {request.max_bytes:,} bytes ran out before the first round. "
            "Raise --max-bytes.",
        ) from None
    if given > max(fit.spare_hessians, 0):
        raise FedglmError.of(Cause.ALLOWANCE_SPENT)
    pool.hessians -= given

    columns = np.flatnonzero(fit.estimation.estimable)
    local = await asyncio.to_thread(LocalUpdate, sums.answers.shard, columns, start[columns])
    admm = Admm(network, fit, local)
    try:
        # Under Firth's correction every matrix of the allowance is needed for leverages.
        # Strata and random intercepts have no local update, so they too go by sums alone.
        if len(sums.names) == 1 or request.model.firth or pool.likelihood.regroups:
            return await fit.finish(fit.null_model)
        await admm.run()
        if len(fit.estimation.history) < request.max_rounds:
            return await fit.finish(await admm.consensus())
    except BudgetSpent:
        pass
    except FedglmError as error:
        out_of_rounds = len(fit.estimation.history) == sums.run.request.max_rounds > 0
        if error.reason != "not_converged" or not out_of_rounds:
            raise
    return _cut_short(fit, admm.estimate)


def _cut_short(fit: HorizontalFit, estimate: Floats) -> FitResult:
    result = fit.estimation.report_estimates(estimate)
    result.converged = False
    result.seconds.fit = time.perf_counter() - fit.began
    result.tuning.extend(fit.candidates)
    for name in fit.pool.sites:
        result.sites.add(site=name)
    return result


@contextmanager
def _own_fault(run: Run) -> Iterator[None]:
    """Names this site in an error that the others will not come to by themselves."""
    try:
        yield
    except FedglmError as error:
        error.site = error.site or run.name
        raise
