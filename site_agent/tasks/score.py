"""Joint scoring, at a site: its masked part of each linked person's linear predictor."""

import asyncio
import io

import numpy as np
import polars as pl

from fedglm.common.arrays import Floats, Words
from fedglm.common.causes import Cause
from fedglm.common.crypto.shares.arithmetic import to_floats, to_words
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.crypto.shares.scores import FACTOR_BITS, SCORE_BITS, score_words, scores
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.expressions.tree import columns_of
from fedglm.common.files import write_private
from fedglm.common.limits import MOST_SITES
from fedglm.common.model.families import family_named
from fedglm.common.model.ownership import BETWEEN_OWNERS, Owners, Product
from fedglm.common.model.scoring import Scorer
from fedglm.common.model.selection import meets
from fedglm.common.model.terms import used_columns
from fedglm.common.model.transforms import term_of
from fedglm.common.names import Names
from fedglm.common.protocol.offered import cohort_model
from fedglm.common.releases import Release
from fedglm.common.tables.export import write_csv
from fedglm.protos.model_pb2 import Model, Term
from fedglm.protos.result_pb2 import FitResult
from fedglm.site_agent.control.models import load_model
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.keeping import Kept
from fedglm.site_agent.tasks.vertical.linking import ID, link_records
from fedglm.site_agent.tasks.vertical.sharing import Sharing
from fedglm.site_agent.tasks.vertical.usable import usable_rows

_LARGEST = 2.0 ** (62 - SCORE_BITS) / MOST_SITES


async def score(session: SiteSession) -> None:
    """Only the recipient learns the sum of the sites' parts, and who lacks one."""
    context, request, gate = session.context, session.job.score, session.gate
    gate.permit.require_grant(Release.SCORES)  # before any token leaves
    share = await asyncio.to_thread(load_model, context.directory, request.fit_id)
    _check_share(share, session)
    estimates = {each.term: each.estimate for each in share.coefficients}
    owners = _owners(share, session)
    products = owners.products(share.layout)
    if {each.name for each in products if session.name in each.factors} != {
        each.term for each in share.coefficients if BETWEEN_OWNERS in each.site
    }:
        raise FedglmError.of(Cause.OTHER_COLUMNS)
    own = {term: estimates[term] for term in estimates.keys() - {each.name for each in products}}
    parts = owners.parts_of(session.name, share.layout)
    scorer = Scorer(share.layout, own, session.name, owners.offset == session.name, parts)

    needed = Model(terms=[Term(variables=scorer.variables)])
    # By another site's columns, a cohort would tell the recipient of each person's values there.
    where, read = None, scorer.columns
    if request.HasField("where") and session.name == request.recipient:
        cohort = cohort_model(request.where, session.plan.columns, session.sites, [session.name])
        where = cohort.where
        read = list(dict.fromkeys([*read, *columns_of(where)]))
    linked = await link_records(session, read, needed)
    kept = await Kept.share(await Sharing.open(session, linked.group_key), linked.own)
    records = linked.records.where(pl.Series(linked.own))
    scorer.check(records)
    rows, present, fault = await asyncio.to_thread(usable_rows, scorer.design, records, linked.own)
    await kept.raise_if_it_counts(fault, present)
    part, columns = np.zeros(len(present)), np.zeros((len(rows.x) - scorer.width, len(present)))
    part[present], columns[:, present] = scorer.predictor(rows), rows.x[scorer.width :]
    words = await _shares(kept, part, _factors(products, session.name, columns, estimates))
    ones_at_first_site = np.full((1, len(part)), kept.sharing.seat.index == 0, "u8")
    await kept.release_sums(Release.SCORED, ones_at_first_site)
    if session.name != request.recipient:
        await gate.release(Release.SCORES, words)
        return
    assert gate.permit.masks is not None
    others = await gate.receive_array("scores", np.uint64, *words.shape)
    eta, *counts = to_floats(gate.permit.masks.hide_words(words) + others)
    eta /= 2**SCORE_BITS
    prediction = family_named(share.layout.model.family).link.mean(eta)
    frame = pl.DataFrame(
        {"id": linked.records.frame[ID], "linear_predictor": eta, "prediction": prediction}
    )
    positions = linked.records.positions
    listed = (positions >= 0) & (counts[0] == 1 if counts else True)
    if where is not None:
        listed &= meets(linked.records, where).to_numpy()
    order = np.flatnonzero(listed)[np.argsort(positions[listed])]
    path, text = context.directory / "scores" / f"{session.job.id}.csv", io.BytesIO()
    await asyncio.to_thread(write_csv, frame[order], text)
    await asyncio.to_thread(write_private, path, text.getvalue())


def _owners(share: FitResult, session: SiteSession) -> Owners:
    """A table to be scored need not have the outcome."""
    model, offered = share.layout.model, {each.name: each for each in session.plan.columns}
    names, held = Names(offered), {}
    for column in used_columns(model):
        found = names.find(column)
        if found is None and column in term_of(model.offset).sources:
            message = f"No site offers the model's offset {column!r}."
            raise bad_data(message).leaving_as(Cause.NO_COLUMN, column)
        seats = offered[found].holders if found else range(len(session.sites))
        held[column] = [session.sites[seat] for seat in seats]
    return Owners.of(model, held)


def _factors(
    products: list[Product], site: str, columns: Floats, estimates: dict[str, float]
) -> Floats:
    """By turn, product and row, and 0 in other sites' turns. The first has the coefficient."""
    depth = max((len(each.factors) for each in products), default=0)
    factors = np.zeros((depth, len(products), columns.shape[1]))
    for index, product in enumerate(products):
        sites = list(product.factors)
        if site in sites:
            factors[sites.index(site), index] = columns[product.factors[site]]
        if site == sites[0]:
            factors[0, index] *= estimates[product.name]
            factors[len(sites) :, index] = 1.0
    return factors


async def _shares(kept: Kept, part: Floats, factors: Floats) -> Words:
    """Shares of each row's score, and then of its keep-bit if not all rows count."""
    sharing, (depth, products, rows), keep = kept.sharing, factors.shape, kept.bit
    await sharing.gate.release(Release.SCORE_SHAPE, np.array([products, depth]))
    exponents = np.frexp(np.abs(factors).max(axis=2))[1].astype(np.int64)
    own = exponents.sum(axis=0).view(np.uint64)
    totals = (await sharing.once(lambda holder: holder.open(own))).view(np.int64)
    if not np.all(np.abs(part) < _LARGEST) or np.any(2.0**totals > _LARGEST):
        raise FedglmError.of(Cause.HUGE_SCORE)
    shifts = totals + SCORE_BITS - FACTOR_BITS
    exponents[:1] -= np.minimum(shifts, 0)  # a small product has more digits than a score takes
    words = to_words(np.ldexp(factors, FACTOR_BITS - exponents[..., None]))
    share, left = to_words(part * 2.0**SCORE_BITS), np.maximum(shifts, 0).view(np.uint64)

    def work(holder: Holder, at: slice) -> Steps[None]:
        own_keep = keep and keep.rows(at)
        share[at] = yield from scores(holder, share[at], words[..., at], left, own_keep)

    await sharing.run(blocks(slice(0, rows), score_words(products, depth)), work)
    return share[None] if keep is None else np.stack([share, keep.share[0]])


def _check_share(share: FitResult, session: SiteSession) -> None:
    if share.study != session.context.study.name:  # whose grant and analysts may be others
        raise FedglmError.of(Cause.OTHER_STUDYS_FIT)
    if share.partition != "vertical" or [each.site for each in share.sites] != session.sites:
        raise FedglmError.of(Cause.NOT_JOINT)
