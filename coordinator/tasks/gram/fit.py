"""gram: aggregate K from the sites' contributions, solve the dual, return each site its share."""

import asyncio
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.errors import FedglmError, bad_data, unsupported
from fedglm.common.fitting.tuning import cross_validate
from fedglm.common.fitting.validation import MOST_BINS, area_under_curve, bin_starts, from_bins
from fedglm.common.limits import MOST_COLUMNS, MOST_GRAM_CELLS, MOST_GRAM_COLUMNS
from fedglm.common.model.coding import column_names
from fedglm.common.model.families import FAMILIES
from fedglm.common.protocol.handshake import penalties_of
from fedglm.common.protocol.link import Link
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.gram.dual import Dual, DualPoint
from fedglm.coordinator.tasks.gram.kernel import FactoredKernel, aggregate
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.steps import LinkedLayout, prepare
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import FitResult, Validation


async def run(session: Session, model: Model) -> FitResult:
    sites, request = session.sites, session.job.fit
    if not penalties_of(request, model).l2:
        raise unsupported("gram needs a ridge penalty. Give --l2, or use --method sealed.")
    linked = await prepare(session, model, None, MOST_GRAM_COLUMNS)
    session.progress("aggregating the Gram matrix")
    dual, folds = await _aggregate(session, linked)
    result = FitResult(layout=linked.layout, converged=True, n=linked.rows)
    if folds is not None:
        dual = await _tuned(session, dual, folds, result)

    loop = asyncio.get_running_loop()

    def record(residual: float, loss: float) -> None:
        result.history.add(residual=residual, loss=loss)
        text = f"round {len(result.history)}, residual {residual:.1e}"
        loop.call_soon_threadsafe(session.progress, text)

    point = await asyncio.to_thread(dual.solve, None, request.max_rounds or 200, record)
    shares = dict(zip(sites.names, dual.kernel.shares(point.state), strict=True))
    await sites.each(lambda name, link: link.send("share", shares[name]))
    replies = await sites.each(
        lambda name, link: link.receive_array(
            Release.COEFFICIENTS, np.float64, len(linked.places[name]) + 1
        )
    )
    names = column_names(linked.layout)
    beta = np.full(len(names), point.state[0] - sum(reply[-1] for reply in replies.values()))
    for name, reply in replies.items():
        beta[linked.places[name]] = reply[:-1]
    for term, estimate in zip(names, beta, strict=True):
        result.coefficients.add(term=term, estimate=estimate)
    result.deviance, result.rounds = 2 * point.loss, len(result.history)
    result.events = float(dual.events.sum())
    result.duality_gap = await asyncio.to_thread(dual.gap, point)
    result.seconds.fit = session.lap()

    null_model = replace(dual, kernel=FactoredKernel([], linked.rows))
    result.null_deviance = 2 * (await asyncio.to_thread(null_model.solve)).loss
    result.validation.CopyFrom(await asyncio.to_thread(_validate, dual, point, session.rules))
    return linked.describe(result)


async def _aggregate(session: Session, linked: LinkedLayout) -> tuple[Dual, Floats | None]:
    people, owners, model = linked.rows, linked.owners, linked.layout.model
    ranks = {name: min(len(places), people) for name, places in linked.places.items()}
    rank = sum(ranks.values())
    if min(rank, people) > MOST_COLUMNS or rank * people > MOST_GRAM_CELLS:
        raise FedglmError(
            "too_large",
            f"gram takes {MOST_GRAM_CELLS:,} cells, with at most {MOST_COLUMNS:,} people or at "
            "most that many columns. Use fewer terms.",
        )
    vectors = {"offset": np.zeros(people)}

    async def receive(name: str, link: Link) -> Floats:
        if name == owners.outcome:
            outcome = await link.receive_array(Release.OUTCOME, np.uint8, people)
            vectors["outcome"] = outcome.astype(float)
        if name == owners.offset:
            vectors["offset"] = await link.receive_array(Release.OFFSET, np.float64, people)
        return await link.receive_array(Release.GRAM_FACTOR, np.float64, ranks[name], people)

    factors = list((await session.sites.each(receive)).values())
    if not 0 < vectors["outcome"].mean() < 1:
        raise bad_data("The outcome has the same value for every linked person. Check --event.")
    kernel = await asyncio.to_thread(aggregate, factors, people)
    dual = Dual(kernel, vectors["outcome"], vectors["offset"], model.l2, model.intercept)
    folds = np.repeat(np.arange(len(linked.folds)), [f.stop - f.start for f in linked.folds])
    return dual, folds.astype(float) if session.job.fit.HasField("tuning") else None


async def _tuned(session: Session, dual: Dual, folds: Floats, result: FitResult) -> Dual:
    latest: dict[int, Floats] = {}

    async def held_out(fold: int, model: Model) -> tuple[float, float]:
        training = folds != fold
        if not 0 < dual.events[training].sum() < training.sum():
            raise bad_data("One fold holds all of an outcome. Use more folds.")
        part = replace(dual, l2=model.l2, included=training.astype(float))
        point = await asyncio.to_thread(part.solve, latest.get(fold))
        latest[fold] = point.state
        return 2 * float(point.losses[~training].sum()), float((~training).sum())

    model, candidates = await cross_validate(
        result.layout.model, session.job.fit.tuning, len(folds), held_out, session.progress
    )
    result.layout.model.CopyFrom(model)
    result.tuning.extend(candidates)
    return replace(dual, l2=model.l2)


def _validate(dual: Dual, point: DualPoint, rules: Rules) -> Validation:
    """The coordinator knows every score, but the analyst still gets only bins of several."""
    # Rounding would otherwise break ties between people with the same columns.
    scores, rank = np.unique(point.eta.round(9), return_inverse=True)
    people, events = (np.bincount(rank, each).astype(float) for each in (None, dual.events))
    predicted = people * FAMILIES["binomial"].link.mean(scores)
    cell = ((np.cumsum(people) - people) * MOST_BINS // len(rank)).astype(np.int64)
    cells = np.array([np.bincount(cell, each) for each in (people, events, predicted)], float)
    starts = bin_starts(cells[:1], rules.min_group)
    brier = float(np.mean(point.signed_dual**2))
    totals, seen, expected = np.add.reduceat(cells, starts, axis=1)
    return from_bins(totals, seen, expected, area_under_curve(people, events), brier)
