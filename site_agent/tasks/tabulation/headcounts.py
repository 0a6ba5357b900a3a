"""A site's part in comparing totals with limits, so that only the answer shows."""

from typing import Self

import numpy as np

from fedglm.common.arrays import Flags, Floats
from fedglm.common.crypto.masks import RandomStream
from fedglm.common.releases import Release
from fedglm.common.tabulation.headcounts import Headcounts
from fedglm.site_agent.tasks.group_key import agree_group_key
from fedglm.site_agent.tasks.session import SiteSession

_DOUBLINGS = 64  # a secret factor lies from 1 to 2 to this power, evenly on a logarithmic scale


class SitePool(Headcounts):
    def __init__(self, session: SiteSession, key: bytes) -> None:
        super().__init__(session.job, session.hellos, session.rules, session.name)
        self._gate, self._stream = session.gate, RandomStream(key)
        self._is_first = session.name == session.sites[0]

    @classmethod
    async def open(cls, session: SiteSession) -> Self:
        return cls(session, await agree_group_key(session, "key for comparisons"))

    async def exceeds(self, own: Floats, limits: Floats) -> Flags:
        """All sites scale each difference by one secret factor, which leaves only its sign."""
        if not own.size:
            return np.zeros(own.shape, bool)
        factors = 2.0 ** (self._stream.words(own.size) / 2.0**64 * _DOUBLINGS)
        differences = np.ravel(own - limits * self._is_first)
        await self._gate.release(Release.COMPARISONS, differences * factors)
        return (await self._gate.receive_array("exceeds", np.bool_, own.size)).reshape(own.shape)

    async def total(self, kind: Release, own: Floats) -> Floats:
        await self._gate.release(kind, own.ravel())
        return own
