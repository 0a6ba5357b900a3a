"""A site's part in what every horizontal method shares: agree on a design, then answer."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fedglm.common.crypto.masks import Limbs
from fedglm.common.errors import FedglmError
from fedglm.common.horizontal.pool import ring_for
from fedglm.common.protocol.census import pooled_rules
from fedglm.protos.attempt_pb2 import Question, Verdict
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.rows.reading import StudyTable
from fedglm.site_agent.tasks.horizontal.answers import Answers
from fedglm.site_agent.tasks.horizontal.shard import CompleteCases, Shard
from fedglm.site_agent.tasks.session import Session


@contextlib.asynccontextmanager
async def prepared(session: Session, model: Model) -> AsyncIterator[Answers]:
    context, link, sites = session.context, session.link, session.sites
    async with cluster_for(context, session.table) as cluster:
        cases = await asyncio.to_thread(
            CompleteCases, context, session.table, model, session.rules, cluster
        )
        await link.send("levels", cases.survey)
        layout = await receive_layout(session, model)
        shard = await asyncio.to_thread(Shard, context, cases.records, layout)
        del cases
        await link.send("ready")
        pooled, folds = pooled_rules(model, len(sites)), session.job.fit.tuning.folds
        yield Answers(shard, session.rules, pooled, folds, sites.index(session.name), len(sites))


async def receive_layout(session: Session, model: Model) -> Layout:
    layout = await session.link.receive("layout", Layout)
    if layout.model != model:
        raise FedglmError("policy", "It was sent a model other than the one that was signed.")
    return layout


async def answer_until(session: Session, answers: Answers, last: str) -> None:
    """Answers questions, each through a masked sum, until the message `last` is next."""
    link = session.link

    def masked_answer(label: str, question: Question) -> Limbs:
        return session.masks.hide(answers.answer(label, question), ring_for(label))

    while (label := await link.next_label()) != last:
        if label == "verdict":
            answers.accept(await link.receive(label, Verdict))
            continue
        question = await link.receive(label, Question)
        await link.send(label, await asyncio.to_thread(masked_answer, label, question))


@contextlib.asynccontextmanager
async def cluster_for(context: Context, table: StudyTable) -> AsyncIterator[Any]:
    """The site's Dask cluster, if it has one and the workers can read the table in pieces."""
    if not (context.dask_scheduler and table.is_scanned):
        yield None
        return
    client = await asyncio.to_thread(_connect, context.dask_scheduler)
    try:
        yield client
    finally:
        await asyncio.to_thread(client.close)  # which frees the rows that its workers hold


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ImportError, OSError) as error:
        raise FedglmError(
            "bad_settings",
            "It cannot use its Dask cluster. Its operator should check dask_scheduler, and that "
            "fedglm[dask] is installed.",
            private=str(error),
        ) from None
    return client
