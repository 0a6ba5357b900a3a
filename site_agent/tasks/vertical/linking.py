"""Finding the people whom every site holds, without showing an id to anyone.

Ids leave only as tokens under a key that the sites share and the coordinator never sees.
"""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedglm.common.arrays import Integers, Words
from fedglm.common.causes import Cause
from fedglm.common.crypto.signing import derive
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_LINKED_ROWS
from fedglm.common.names import listed
from fedglm.common.releases import Release
from fedglm.common.tables.records import Records
from fedglm.protos.attempt_pb2 import Linkage
from fedglm.site_agent.tasks.session import Session

ID = " id"  # no column of a model is called this, since their names are trimmed
_NONCE = bytes(12)  # each wrapping key is used once


@dataclass(frozen=True)
class Linked:
    records: Records  # the complete rows of this site, in the table's order
    order: Integers  # which of them are linked, in the order that all sites share
    group_key: bytes


async def link_records(session: Session, columns: Sequence[str]) -> Linked:
    """Incomplete rows are left out first, so the sites end with the same people."""
    gate = session.gate
    records, linkage = await asyncio.to_thread(_load, session, columns)
    await gate.release(Release.ROW_COUNTS, linkage)
    group_key = await _agree_group_key(session)
    tokens, order = await asyncio.to_thread(
        sorted_tokens, records.frame[ID], derive(group_key, "tokens")
    )
    await gate.release(Release.TOKENS, tokens)
    packed = await gate.receive_array("matches", np.uint8, (len(order) + 7) // 8)
    return Linked(records, order[np.unpackbits(packed, count=len(order)).view(bool)], group_key)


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
        raise FedglmError("site_unavailable", "Two tokens began alike by chance. Try again.")
    return tokens, order


async def _agree_group_key(session: Session) -> bytes:
    """The first site draws it, and wraps it for each of the others."""
    first, *others = session.sites

    def wrapper(site: str) -> AESGCM:
        return AESGCM(derive(session.pair_secrets[site], "group key"))

    if session.name == first:
        key = os.urandom(32)
        wrapped = b"".join(wrapper(site).encrypt(_NONCE, key, None) for site in others)
        await session.gate.release(Release.GROUP_KEY, wrapped)
        return key
    try:
        return wrapper(first).decrypt(_NONCE, await session.gate.receive_bytes("group_key"), None)
    except InvalidTag:
        raise session.gate.malformed("the group key was altered on its way") from None


def _load(session: Session, columns: Sequence[str]) -> tuple[Records, Linkage]:
    rows = session.table.table.rows
    if rows > MOST_LINKED_ROWS or 8 * rows * (len(columns) + 8) > session.context.memory_limit:
        raise FedglmError(
            "too_large",
            "A linked table must fit in memory, and this one is past the site's limit. Use fewer "
            "columns, or ask its operator to raise memory_limit.",
        ).leaving_as(Cause.MEMORY)
    chunks = list(session.table.records(columns, id_as=ID, at_once=True))
    records = Records(
        pl.concat(chunk.frame for chunk in chunks),
        np.concatenate([chunk.positions for chunk in chunks]),
        np.concatenate([chunk.lots for chunk in chunks]),
        codings=chunks[0].codings,
        kinds=chunks[0].kinds,
    )
    linkage = _check_ids(records)
    records = records.complete()
    if not len(records.positions):
        raise FedglmError.of(Cause.NO_ROWS)
    linkage.complete, linkage.incomplete = len(records.positions), records.left_out
    return records, linkage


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
