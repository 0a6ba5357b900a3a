"""Finding the people whom every site holds, without showing an id to anyone.

Ids leave only as tokens under a key that the sites share and the coordinator never sees.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from cryptography.hazmat.primitives import hashes, hmac

from fedglm.common.arrays import Flags, Integers, Words
from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import derive
from fedglm.common.disclosure.flow import chooses_gaps, count_step
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_LINKED_ROWS
from fedglm.common.model.selection import is_complete, own_bits
from fedglm.common.model.terms import needed_variables
from fedglm.common.names import listed
from fedglm.common.releases import Release
from fedglm.common.study.cohort import case_lists
from fedglm.common.tables.records import Records
from fedglm.protos.attempt_pb2 import Linkage
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.tasks.group_key import agree_group_key
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.absent import joined, with_absent

ID = " id"  # no column of a model is called this, since their names are trimmed


@dataclass(frozen=True)
class Linked:
    """This site's rows of the linked people, in the order that all sites share."""

    records: Records
    in_study: Flags  # which of them meet its part of the definition's `where`
    own: Flags  # and which it also has complete, and within its part of the job's cohort
    group_key: bytes  # shared by all sites, and unknown to the coordinator
    lists_cases: bool  # so that it supplies declared values for those whom it does not list

    def take(self, index: Integers) -> "Linked":
        records = self.records.take(index)
        return replace(self, records=records, in_study=self.in_study[index], own=self.own[index])


async def link_records(session: SiteSession, columns: Sequence[str], model: Model) -> Linked:
    """Links on ids alone, so the matches tell no site of another's values, gaps or conditions.

    The `model` says which rows are complete, in the cohort and of some weight.
    """
    gate = session.gate
    records, inside, linkage = await asyncio.to_thread(_load, session, columns, model)
    await gate.release(Release.ROW_COUNTS, linkage)
    group_key = await agree_group_key(session)
    token_key = derive(group_key, "tokens")
    tokens, order = await asyncio.to_thread(sorted_tokens, records.frame[ID], token_key)
    await gate.release(Release.TOKENS, tokens)
    packed = await gate.receive_array("matches", np.uint8, (len(order) + 7) // 8)
    matched = order[np.unpackbits(packed, count=len(order)).view(bool)]
    records, in_study = records.take(matched), matched < inside
    definition = session.context.study.definition
    lists_cases = session.name in case_lists(definition, session.plan.columns, session.sites)
    if lists_cases:
        told = await gate.receive_array("places", np.int64, len(records.positions) + 1)
        people, places = int(told[0]), told[1:]
        if not (0 < people <= MOST_LINKED_ROWS and np.all((places >= 0) & (places < people))):
            raise gate.malformed("its places are not among the linked rows")
        records = with_absent(session.table, records, places, people)
        in_study = np.ones(people, bool)  # such a site applies no part of the condition
    own = own_bits(records, model) & in_study
    return Linked(records, in_study, own, group_key, lists_cases)


def sorted_tokens(ids: pl.Series, key: bytes) -> tuple[Words, Integers]:
    """The first 128 bits of each id's HMAC, as two rows of words. Sorting hides the row order."""
    keyed = hmac.HMAC(key, hashes.SHA256())
    digests = bytearray()
    for start in range(0, len(ids), 1 << 16):
        for text in ids.slice(start, 1 << 16).cast(pl.Binary).to_list():
            mac = keyed.copy()
            mac.update(text)
            digests += mac.finalize()
    high, low = np.frombuffer(digests, "<u8").reshape(-1, 4).T[:2]
    order = np.argsort(high)
    tokens = np.array([high[order], low[order]])
    if np.any(tokens[0, 1:] == tokens[0, :-1]):
        raise FedglmError.of(Cause.CHANCE)
    return tokens, order


def _load(
    session: SiteSession, columns: Sequence[str], model: Model
) -> tuple[Records, int, Linkage]:
    """The first so many rows are in the definition's cohort. Of the rest, only ids are read."""
    table, rows = session.table, session.table.table.rows
    if rows > MOST_LINKED_ROWS or 8 * rows * (len(columns) + 8) > session.context.memory_limit:
        raise FedglmError.of(Cause.MEMORY)
    records = joined(list(table.records(columns, id_as=ID, at_once=True)))
    linkage, inside = _check_ids(records), len(records.positions)
    # The ledger does not see these counts, which cover people who are not linked too.
    if not (count_step(session.rules) and chooses_gaps(model)):
        linkage.complete = int(is_complete(records, needed_variables(model)).sum())
        linkage.incomplete = inside - linkage.complete
        if not linkage.complete:
            raise FedglmError.of(Cause.NO_ROWS)
    if outside := table.ids_outside(ID):
        records = joined([records, *outside])
        ids = records.frame[ID]  # the cohort may pick one of a person's several rows
        records = records.where(ids.is_first_distinct() & ids.is_not_null())
    linkage.uncounted = len(records.positions) - linkage.complete - linkage.incomplete
    return records, inside, linkage


def _check_ids(records: Records) -> Linkage:
    """Refuses ids that cannot be linked, and notes how the rest are written."""
    ids = records.frame[ID].cast(pl.String)
    if ids.null_count():
        rows = (records.positions[ids.is_null().to_numpy()] + 1).tolist()
        raise FedglmError.of(Cause.EMPTY_ID, private=f"They are data rows {listed(rows[:100])}.")
    if ids.n_unique() < len(ids):
        raise FedglmError.of(
            Cause.DUPLICATE_ID,
            private=f"They are {listed(ids.filter(ids.is_duplicated()).unique().head(100))}.",
        )
    if ids.is_empty():
        return Linkage()
    if ids.str.contains(r"^[0-9]+$").all():
        lengths = ids.str.len_bytes().to_numpy()
        if not (ids.str.starts_with("0") & (ids != "0")).any():
            return Linkage(shortest=lengths.min())
        return Linkage(padded_width=lengths.min() if lengths.min() == lengths.max() else 0)
    return Linkage(
        upper_case=bool(ids.str.contains("[A-Z]").any()),
        lower_case=bool(ids.str.contains("[a-z]").any()),
    )
