"""A site's part in what every vertical method shares: link, agree on a design, build it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from cryptography.hazmat.primitives import hashes, hmac

from fedglm.common.arrays import Floats
from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import derive
from fedglm.common.errors import FedglmError
from fedglm.common.likelihoods.choice import likelihood_of
from fedglm.common.model.design import Design, Rows
from fedglm.common.model.ownership import Owners, check_vertical
from fedglm.common.model.terms import label
from fedglm.common.names import level_text
from fedglm.common.protocol.agreement import holders
from fedglm.common.protocol.census import Census
from fedglm.common.protocol.rules import Rules
from fedglm.common.queries.counts import count
from fedglm.common.releases import Release
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.records import Records, positions_hash
from fedglm.protos.attempt_pb2 import Digests, Subset, Verdict
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.site_agent.rows.naming import column_values, tally
from fedglm.site_agent.rows.survey import check_types, survey
from fedglm.site_agent.tasks.horizontal.steps import receive_layout
from fedglm.site_agent.tasks.session import Session
from fedglm.site_agent.tasks.vertical.linking import ID, Linked, link_records


@dataclass(frozen=True)
class LinkedDesign:
    layout: Layout
    owners: Owners
    design: Design
    rows: Rows  # in linked order; `y` and `offset` are set at their owners only
    group_key: bytes  # shared by all sites, and unknown to the coordinator

    @property
    def columns(self) -> Floats:
        """One row for each of this site's design columns, in original units. There may be none."""
        return self.rows.x[1:]


async def prepare(session: Session, model: Model, rules: Rules) -> LinkedDesign:
    gate, name = session.gate, session.name
    check_vertical(session.job.fit)
    held = holders(model, session.plan.columns, session.sites)
    owners = Owners.of(model, held)
    sides = owners.sides_of(name, model)
    terms = [term for term, owner in zip(model.terms, owners.terms, strict=True) if owner == name]
    variables = [*sides, *{label(v): v for term in terms for v in term.variables}.values()]
    check_types(session.table, model, variables)

    linked = await link_records(session, [column for column in held if name in held[column]])
    group_key, records = linked.group_key, await asyncio.to_thread(_in_linked_order, linked)
    del linked
    shared = [column for column, sites in held.items() if name in sites and len(sites) > 1]
    await gate.release(
        Release.DIGESTS, await asyncio.to_thread(_digests, records, shared, group_key)
    )
    rows_digest = session.context.rows_digest(positions_hash(records.positions))
    await session.gate.release(Release.ROWS_DIGEST, np.array([rows_digest], float))
    chunks: Chunks[Records] = Chunks([records])
    levels = await asyncio.to_thread(survey, session.table, chunks, model, variables, rules)
    for column in shared:
        counts = await asyncio.to_thread(tally, records.frame[column])
        levels.shared[column].CopyFrom(column_values(session.table, column, counts, rules)[0])
    await gate.release(Release.LEVELS, levels)

    layout = await receive_layout(session, model)
    design = Design(layout, owners.terms_of(name, layout), sides, name)
    if 8 * len(records.lots) * len(design.names) > session.context.memory_limit:
        raise FedglmError.of(Cause.MEMORY)
    rows = await asyncio.to_thread(design.rows, records)
    await gate.release(Release.READY)
    return LinkedDesign(layout, owners, design, rows, group_key)


async def clear(session: Session, linked: LinkedDesign, folds: int = 0) -> None:
    """Applies the rules to the linked rows, and agrees how many Hessians may leave.

    With `folds`, `linked.rows.lots` must be those that every site uses.
    """
    design = linked.design
    census = Census(linked.layout, session.rules, design.terms, design.sides)
    likelihood = likelihood_of(linked.layout)

    def smallest_group(subset: Subset) -> int:
        counts = count(Chunks([linked.rows]), census, likelihood, subset)
        return census.smallest(counts, False, subset)

    own = census.hessians(await asyncio.to_thread(smallest_group, Subset()))
    if folds:
        await asyncio.to_thread(smallest_group, Subset(kind=Subset.FOLD, folds=folds))
    await session.gate.release(Release.VERDICT, Verdict(hessians=own, folds=folds))
    agreed = await session.gate.receive("verdict", Verdict)
    session.gate.permit.clear(min(own, agreed.hessians))


def _in_linked_order(linked: Linked) -> Records:
    records = linked.records
    without_ids = replace(records, frame=records.frame.drop(ID))
    return without_ids.take(linked.order)


def _digests(records: Records, columns: list[str], group_key: bytes) -> Digests:
    """Equal at two sites if their values agree. Under the group key, they tell nothing more."""
    digests = Digests()
    for name in columns:
        column, coding = records.frame[name], records.codings.get(name)
        labels = coding.labels if coding else {}
        if column.dtype == pl.Boolean or column.dtype.is_numeric():
            forms = [(column.cast(pl.Float64).to_numpy() + 0.0).astype("<f8").tobytes()]
        else:
            forms = [_as_words(column, {})]
        if labels or column.dtype == pl.Boolean:
            forms.append(_as_words(column, labels))
        for form in forms:
            mac = hmac.HMAC(derive(group_key, f"digest of {name}"), hashes.SHA256())
            mac.update(form)
            digests.columns[name] += mac.finalize()
    return digests


def _as_words(column: pl.Series, labels: Mapping[str, str]) -> bytes:
    if labels or column.dtype != pl.String:
        distinct = column.unique()
        words = [labels.get(text, text) for text in map(level_text, distinct)]
        column = column.replace_strict(distinct, words, return_dtype=pl.String)
    return bytes(column.str.to_lowercase().str.join("\0").cast(pl.Binary).item())
