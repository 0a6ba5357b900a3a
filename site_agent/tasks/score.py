"""Joint scoring, at a site: its masked part of each linked person's linear predictor."""

import asyncio
import io

import numpy as np
import polars as pl

from fedglm.common.arrays import Words
from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.files import write_private
from fedglm.common.limits import MOST_SITES
from fedglm.common.model.families import family_named
from fedglm.common.model.scoring import Scorer
from fedglm.common.names import Names
from fedglm.common.releases import Release
from fedglm.common.tables.export import write_csv
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.control.models import load_model
from fedglm.site_agent.tasks.session import Session
from fedglm.site_agent.tasks.vertical.linking import ID, link_records

_UNIT = 2.0**32  # of a linear predictor in fixed point


async def score(session: Session) -> None:
    """Each site's part of the predictor is masked, and only the recipient learns their sum."""
    context, request = session.context, session.job.score
    session.gate.permit.require_grant(Release.SCORES)  # before any token leaves
    share = await asyncio.to_thread(load_model, context.directory, request.fit_id)
    _check_share(share, session)
    estimates = {each.term: each.estimate for each in share.coefficients}
    offset = share.layout.model.offset.column
    holders = [each.holders for each in session.plan.columns if Names([each.name]).find(offset)]
    if offset and not holders:
        raise FedglmError("bad_data", f"No site offers the model's offset {offset!r}.").leaving_as(
            Cause.NO_COLUMN, offset
        )
    adds_offset = bool(offset) and session.sites[holders[0][0]] == session.name
    scorer = Scorer(share.layout, estimates, session.name, adds_offset)

    linked = await link_records(session, scorer.columns)
    records = linked.records.take(linked.order)
    part = await asyncio.to_thread(scorer, records)
    if not np.all(np.abs(part) < 2.0**62 / _UNIT / MOST_SITES):
        raise FedglmError.of(Cause.HUGE_SCORE)
    words = np.rint(part * _UNIT).astype(np.int64).view(np.uint64)
    if session.name != request.recipient:
        await session.gate.release(Release.SCORES, words)
        return
    others: Words = await session.gate.receive_array("scores", np.uint64, len(part))
    assert session.gate.permit.masks is not None
    eta = (session.gate.permit.masks.hide_words(words) + others).view(np.int64) / _UNIT
    prediction = family_named(share.layout.model.family).mean(eta)
    frame = pl.DataFrame(
        {"id": records.frame[ID], "linear_predictor": eta, "prediction": prediction}
    )
    path, text = context.directory / "scores" / f"{session.job.id}.csv", io.BytesIO()
    await asyncio.to_thread(write_csv, frame[np.argsort(records.positions)], text)
    await asyncio.to_thread(write_private, path, text.getvalue())


def _check_share(share: FitResult, session: Session) -> None:
    if share.study != session.context.study.name:  # whose grant and analysts may be others
        raise FedglmError.of(Cause.OTHER_STUDYS_FIT)
    if share.partition != "vertical" or [each.site for each in share.sites] != session.sites:
        raise FedglmError.of(Cause.NOT_JOINT)
