"""A key for one attempt that all the sites share, and that the coordinator never sees."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedglm.common.crypto.signing import derive
from fedglm.common.releases import Release
from fedglm.site_agent.tasks.session import SiteSession

_NONCE = bytes(12)  # each wrapping key is used once


async def agree_group_key(session: SiteSession, purpose: str = "group key") -> bytes:
    """The first site draws it, and wraps it for each of the others. A purpose serves only once."""
    first, *others = session.sites

    def wrapper(site: str) -> AESGCM:
        return AESGCM(derive(session.pair_secrets[site], purpose))

    if session.name == first:
        key = os.urandom(32)
        wrapped = b"".join(wrapper(site).encrypt(_NONCE, key, None) for site in others)
        await session.gate.release(Release.GROUP_KEY, wrapped)
        return key
    try:
        return wrapper(first).decrypt(_NONCE, await session.gate.receive_bytes("group_key"), None)
    except InvalidTag:
        raise session.gate.malformed("the group key was altered on its way") from None
