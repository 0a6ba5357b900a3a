"""A site's part in what every horizontal method shares: agree on a design, then answer."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedglm.common.arrays import Floats, packed_size, unpack
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.model.declared import at_random
from fedglm.common.model.selection import select
from fedglm.common.model.terms import predictors, side_variables, used_columns
from fedglm.common.protocol.rules import Rules
from fedglm.common.protocol.validating import as_supplied
from fedglm.common.queries.packing import decode
from fedglm.common.queries.shard import Setup, Shard
from fedglm.common.releases import Release
from fedglm.common.study.knots import OpenKnots
from fedglm.protos.attempt_pb2 import Survey, Verdict
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.model_pb2 import Layout, Model, Variable
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.disclosure.vectors import Use, UsedRows
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.rows.spread import knot_counts
from fedglm.site_agent.rows.survey import check_types, held_levels, survey
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.horizontal.answers import Answers
from fedglm.site_agent.tasks.horizontal.own_fit import own_uses, release_own_fit
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.shared_clearance import clearance_of


class CompleteCases:
    """The records that a model can use, before the sites have agreed on their levels."""

    def __init__(
        self,
        context: Context,
        table: StudyTable,
        model: Model,
        rules: Rules,
        cluster: Any = None,
        among: int = 1,
    ) -> None:
        """`among` is the number of models that share the job's memory."""
        variables = [*side_variables(model), *predictors(model).values()]
        table.refuse_ids(model)
        table.admit_ids(model)
        check_types(table, model, variables)
        columns = used_columns(model)
        # Records and design are both held while one is turned into the other.
        fits = 16 * table.table.rows * len(columns) * among <= context.memory_limit
        records = table.records(columns, cluster=cluster, at_once=fits and not cluster)
        records = records.map(partial(select, model=model))
        self._context, self._records = context, records.held() if cluster or fits else records
        self._model = model
        self.bare = Use(Layout(model=model), context.name)
        # The rules are judged by the agent itself, so it reads a cluster's pieces one at a time.
        self.rows = replace(records, cluster=None) if cluster else self._records
        self.survey: Survey = survey(table, self._records, model, variables, rules)

    def held_levels(self, asked: Survey) -> Floats:
        return held_levels(self._records, self._model, self.survey, asked)

    def use(self, layout: Layout) -> tuple[Use, UsedRows]:
        return replace(self.bare, layout=layout), self.rows

    def shard(self, setup: Setup) -> Shard:
        context = self._context
        return Shard(setup, context.name, self._records, context.memory_limit, context.rows_digest)


_SECONDS_FOR_A_WORKER = 20


@contextlib.asynccontextmanager
async def prepared(session: SiteSession, model: Model) -> AsyncIterator[Answers]:
    context, gate, rules = session.context, session.gate, session.rules
    clearance = clearance_of(session)
    await clearance.begin([model])
    naming = await asyncio.to_thread(clearance.judgement.naming_rules)
    among = max(2 * len(session.signed.plan.items), 1)
    async with cluster_for(context, session.table) as cluster:
        cases = await asyncio.to_thread(
            CompleteCases, context, session.table, model, naming, cluster, among
        )
        layout = await agree_on_layout(session, clearance, cases, model)
        uses = [cases.use(layout)]
        if session.job.fit.by_site:
            uses += await own_uses(session, clearance, *uses[0])
        ruling = await clearance.seek(uses)
        gives_own = any(use.layout.only_at == session.name for use, _ in uses)
        session.cleared_layout = layout
        setup = Setup(layout, rules, session.sites, masked=True)
        if gives_own:
            shard = await asyncio.to_thread(cases.shard, Setup(layout, rules, session.sites, False))
            await release_own_fit(session, shard, ruling.smallest_group)
        shard = await asyncio.to_thread(cases.shard, setup)
        await clearance.report_sizes()
        del cases, uses
        yield Answers(shard, gate.permit, session.job, clearance.own_sizes(), clearance.judgement)


async def agree_on_layout(
    session: SiteSession, clearance: Clearance, cases: CompleteCases, model: Model
) -> Layout:
    gate = session.gate
    await clearance.glance([(cases.bare, cases.rows)])
    await gate.release(Release.LEVELS, cases.survey)
    await release_spread(session, model, predictors(model).values())
    await clearance.meet()
    if await gate.next_label() == "unnamed":
        asked = await gate.receive("unnamed", Survey)
        held = await asyncio.to_thread(cases.held_levels, asked)
        await gate.release(Release.COUNTS, at_random(held))
    if await gate.next_label() == "rows_only":  # the coordinator then ends the attempt
        await gate.receive_bytes("rows_only", 0)
        await clearance.seek([(replace(cases.bare, rows_only=True), cases.rows)])
    return await receive_layout(session, model)


async def release_spread(session: SiteSession, model: Model, own: Collection[Variable]) -> None:
    """For any of the `own` variables whose knots are to come from quantiles."""
    knots = OpenKnots(model, session.context.study.definition)
    if knots.splines:
        counts = await asyncio.to_thread(knot_counts, session.table, knots, own, session.rules)
        await session.gate.release(Release.SPREAD, counts)


async def receive_layout(session: SiteSession, model: Model) -> Layout:
    layout = await session.gate.receive("layout", Layout)
    is_signed = OpenKnots(model, session.context.study.definition).allows(layout.model)
    if is_signed and session.job.HasField("evaluate"):
        is_signed = layout == as_supplied(layout, session.job.evaluate.layout)
    if not is_signed:
        raise FedglmError("policy", "It was sent a model other than the one that was signed.")
    return layout


async def answer_until(session: SiteSession, answers: Answers, last: str) -> None:
    """Answers queries until the message `last` is next."""
    gate, shard = session.gate, answers.shard
    while (label := await gate.next_label()) != last:
        if label == "verdict":
            answers.accept(await gate.receive(label, Verdict))
        elif label in ("mix", "scaling"):
            shard.rescale(await _receive_scaling(session, label, shard.setup.columns))
        elif label == "extend":
            kind = (await gate.receive(label, Concern)).kind
            await gate.release(Release.CONCERNS, await asyncio.to_thread(answers.extend, kind))
        elif label == "widen":
            await gate.receive_bytes(label, 0)
            gate.permit.wide = True
        else:
            for query in decode(await gate.receive_bytes("queries")):
                await gate.release(query.release, await asyncio.to_thread(answers.answer, query))


async def _receive_scaling(session: SiteSession, label: str, columns: int) -> Scaling:
    """Any mix comes first."""
    gate, mix = session.gate, None
    if label == "mix":
        mix = np.triu(unpack(await gate.receive_array(label, np.float64, packed_size(columns))))
    centre, scale = await gate.receive_array("scaling", np.float64, 2, columns)
    return Scaling(centre, scale, mix)


@contextlib.asynccontextmanager
async def cluster_for(context: Context, table: StudyTable) -> AsyncIterator[Any]:
    """The site's Dask cluster, if it has one and the workers can read the table in pieces."""
    if not (context.dask_scheduler and table.is_scanned):
        yield None
        return
    client = await asyncio.to_thread(_connect, context.dask_scheduler)
    try:
        await asyncio.to_thread(_await_workers, client)
        yield client
    finally:
        await asyncio.to_thread(client.close)  # which frees the rows that its workers hold


def _await_workers(client: Any) -> None:
    """A trivial task makes a cluster that scales on demand start a worker."""
    if not client.nthreads():
        try:
            client.submit(int, pure=False).result(_SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise bad_settings(
                "Its Dask cluster has no workers. Its operator should start one, or take "
                "dask_scheduler out of its settings."
            ).leaving_as(Cause.DASK) from None


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client

        return Client(scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ImportError, OSError) as error:
        raise FedglmError.of(Cause.DASK, private=str(error)) from None
