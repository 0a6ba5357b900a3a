"""Passing on the sites' group key, which the first of them has wrapped for each of the others."""

import numpy as np

from fedglm.common.releases import Release
from fedglm.coordinator.tasks.sites import Sites

_WRAPPED_KEY_BYTES = 48


async def pass_group_key_on(sites: Sites) -> None:
    first, *others = sites.links.values()
    keys = await first.receive_array(Release.GROUP_KEY, np.uint8, len(others), _WRAPPED_KEY_BYTES)
    for link, wrapped in zip(others, keys, strict=True):
        await link.send(Release.GROUP_KEY, wrapped)
