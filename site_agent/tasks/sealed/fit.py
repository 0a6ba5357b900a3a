"""sealed: the site holds secret shares of the rows, and opens only sums over all of them."""

import asyncio
from dataclasses import replace

import numpy as np

from fedglm.common.arrays import Floats
from fedglm.common.causes import Cause
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.crypto.shares.parties import SEED_BYTES, Seat
from fedglm.common.crypto.signing import derive
from fedglm.common.errors import FedglmError
from fedglm.common.fitting.scaling import Scaling
from fedglm.common.model.coding import term_columns
from fedglm.common.model.design import Rows
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Subset
from fedglm.protos.model_pb2 import Model
from fedglm.protos.sealed_pb2 import SealedQuery
from fedglm.site_agent.gate import out_of_turn
from fedglm.site_agent.tasks.sealed.passes import Sharing
from fedglm.site_agent.tasks.sealed.rows import SealedRows
from fedglm.site_agent.tasks.session import Session
from fedglm.site_agent.tasks.vertical.extremes import extreme_value
from fedglm.site_agent.tasks.vertical.steps import LinkedDesign, clear, prepare

_MOST_EXTREME = 1e3  # past it, a fit that looks separated or aliased may be neither


async def run(session: Session, model: Model) -> None:
    gate, index = session.gate, session.sites.index(session.name)
    linked = await prepare(session, model, session.rules)
    widths = [_width(linked, site) for site in session.sites]
    folds = session.job.fit.tuning.folds
    _check_memory(session, len(linked.rows.lots), sum(widths) + (2 + bool(folds)) * widths[index])
    if folds:
        linked = await _with_common_folds(session, linked, folds)
    await clear(session, linked, folds)

    extreme = await asyncio.to_thread(extreme_value, linked, "sealed", _MOST_EXTREME)
    # The row of ones is a column only at the site that keeps the intercept.
    first = len(linked.rows.x) - widths[index]
    moments = await asyncio.to_thread(_standardise, linked.rows, model.intercept)
    await gate.release(Release.COLUMN_MOMENTS, moments[:, first:])
    seed = await gate.receive_bytes("sealed_seed", SEED_BYTES)
    seat = Seat(index, len(widths), seed, derive(linked.group_key, "pads"))
    sharing = Sharing(gate, seat)

    sealed: dict[bool, SealedRows] = {}  # the rows being fitted, and under True a held-out fold
    whole = False
    while (label := await gate.next_label()) != "result":
        if label == "look_for_extremes":
            await gate.receive_bytes(label, 0)
            if extreme:
                raise extreme
            await gate.release(Release.READY)
            continue
        if label == "sealed_rows":
            subset = await gate.receive(label, Subset)
            whole = subset.kind == Subset.ALL
            if not whole and not (
                subset.kind == Subset.FOLD and subset.fold < subset.folds == folds
            ):
                raise FedglmError("policy", "It was asked about rows that the rules did not clear.")
            rows = await asyncio.to_thread(linked.rows.only, subset)
            held_out = not (whole or subset.complement)
            sealed[held_out] = SealedRows(sharing, widths, len(rows.lots), rows.y, rows.offset)
            await sealed[held_out].mask(rows.x[first:])
            continue
        query = await gate.receive("sealed_query", SealedQuery)
        if query.held_out not in sealed:
            raise gate.malformed("it asked about rows that are not masked")
        if query.want == SealedQuery.HESSIAN and (query.held_out or not whole):
            raise out_of_turn(Release.SEALED_HESSIAN)
        await sealed[query.held_out].answer(query)


def _width(linked: LinkedDesign, site: str) -> int:
    terms = linked.owners.terms_of(site, linked.layout)
    keeps_intercept = linked.layout.model.intercept and site == linked.owners.outcome
    return keeps_intercept + sum(len(term_columns(term)) for term in terms)


def _check_memory(session: Session, people: int, columns: int) -> None:
    if 8 * people * (columns + 6) > session.context.memory_limit:
        raise FedglmError(
            "too_large",
            "Under sealed a site holds a masked copy of every site's columns, and that is past "
            "its memory limit. Use fewer terms, or ask its operator to raise memory_limit.",
        ).leaving_as(Cause.MEMORY)


async def _with_common_folds(session: Session, linked: LinkedDesign, folds: int) -> LinkedDesign:
    """All take the folds of the site with the outcome, padded on their way past the coordinator."""
    gate, lots = session.gate, linked.rows.lots
    stream = RandomStream(derive(linked.group_key, "folds"))
    pad = stream.words(len(lots)).astype(np.uint8)
    if session.name == linked.owners.outcome:
        own = (lots % folds).astype(np.uint8)
        await gate.release(Release.FOLD_SIZES, np.bincount(own, minlength=folds).astype(np.int64))
        await gate.release(Release.SEALED_FOLDS, own ^ pad)
    common = await gate.receive_array("sealed_folds", np.uint8, len(lots)) ^ pad
    return replace(linked, rows=replace(linked.rows, lots=common.astype(np.uint16)))


def _standardise(rows: Rows, intercept: bool) -> Floats:
    """Changes the columns in place. Returns their centres and then the mean of the outcome, over
    their scales and then the mean of the offset."""
    x = rows.x
    scaling = Scaling.from_moments(x.mean(axis=1), np.vecdot(x, x) / x.shape[1], intercept)
    x -= scaling.centre[:, None]
    x /= scaling.scale[:, None]
    means = [0.0 if side is None else side.mean() for side in (rows.y, rows.offset)]
    return np.column_stack([[scaling.centre, scaling.scale], means])
