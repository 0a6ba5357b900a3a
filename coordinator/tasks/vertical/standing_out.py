"""The coordinator's part in finding whether anyone stands out among the rows that count."""

import asyncio
from collections.abc import Mapping
from functools import partial

import numpy as np

from fedglm.common.arrays import Words, packed_size
from fedglm.common.crypto.shares.bits import PRIME, deal_blinded_differences
from fedglm.common.crypto.shares.columns import deal_cross_products
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.disclosure.linked_leverage import Leverage, Stage
from fedglm.common.errors import FedglmError
from fedglm.common.limits import MOST_GRAM_CELLS
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.sites import Sites
from fedglm.coordinator.tasks.vertical.keeping import KeepMask
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.linked_pb2 import JointQuestions, JointSpace, LinkedJobs


async def find_standing_out(sites: Sites, kept: KeepMask, enough_rows: bool) -> list[Concern]:
    """It learns only whether anyone does, and the eigenvalues of the rescaled vectors' products.

    Those of a few rows would be these people's own, so then nothing is asked.
    """
    told = await sites.gather(Release.ROW_SETS, LinkedJobs)
    await sites.broadcast("linked_jobs", _agreed(told, enough_rows))
    if not enough_rows:
        return []
    first, *others = (await sites.gather(Release.JOINT_VECTORS, JointQuestions)).values()
    if any(each != first for each in others):
        raise FedglmError("protocol", "The sites' accounts of their ledgers do not fit together.")
    found, zero = list[Concern](), np.zeros((1, 1), np.uint64)
    for question in first.questions:
        if all([await _clears(sites, kept, space) for space in question.spaces]):
            break
        await kept.dealing.once(lambda dealer: deal_blinded_differences(dealer, zero))
        nobody = await kept.dealing.reveal(Release.SEALED_TESTS, zero) % PRIME == 0
        await sites.broadcast("passes", nobody)
        if nobody.all():
            break
        found = [Concern(kind=question.cause)]
    return found


def _agreed(told: Mapping[str, LinkedJobs], enough_rows: bool) -> LinkedJobs:
    every, first = told.values(), dict[tuple[str | None, ...], str]()
    return LinkedJobs(
        rules={
            rule: first.setdefault(tuple(each.rules.get(rule) for each in every), rule)
            for rule in sorted({rule for each in every for rule in each.rules})
        },
        jobs=sorted(set.intersection(*({*each.jobs} for each in every))),
        approved=sorted({job for each in every for job in each.approved}),
        enough_rows=enough_rows,
    )


async def _clears(sites: Sites, kept: KeepMask, space: JointSpace) -> bool:
    """Whether a bound clears every row. If not, the sites now have shares of how many stand out."""
    dealing, steps = kept.dealing, Leverage(space, kept.linked, len(sites.names))
    gram, masks = np.zeros(packed_size(space.vectors), np.uint64), dict[int, Words]()

    def mask(fine: bool, dealer: Dealer, rows: slice) -> None:
        masks[rows.start] = steps.deal_mask(dealer, rows.stop - rows.start, fine)

    def multiply(dealer: Dealer, rows: slice) -> None:
        steps.deal_products(dealer, masks[rows.start])

    async def scrambled() -> Words:
        await dealing.once(lambda dealer: steps.deal_scramble(dealer, gram))
        return await dealing.reveal(Release.JOINT_PRODUCTS, np.zeros_like(gram))

    for sample in steps.samples():
        if space.vectors * sample.stop > MOST_GRAM_CELLS:
            raise FedglmError(
                "too_large",
                "The rules cannot check so many linked people against this model and the earlier "
                "ones. Use fewer terms, and the same cohort and --complete as an earlier model.",
            )
        await dealing.run(steps.blocks(sample), partial(mask, False))
        gram += await dealing.run(steps.blocks(sample), multiply)
        if steps.is_worth_bounding:
            passes = await asyncio.to_thread(steps.is_positive, await scrambled())
            await sites.broadcast("passes", np.array([passes]))
            if passes:
                return True

    whitening = np.empty((space.vectors, space.vectors), np.uint64)

    def whiten(products: Words, stage: Stage, dealer: Dealer) -> None:
        whitening[:] = steps.deal_whitening(dealer, products, stage)

    def refine(dealer: Dealer, rows: slice) -> None:
        masks[rows.start] = steps.deal_whiten(dealer, masks[rows.start], whitening)
        deal_cross_products(dealer, masks[rows.start], None, 0)

    def count(dealer: Dealer, rows: slice) -> None:
        steps.deal_count(dealer, masks.pop(rows.start), whitening)

    products = await scrambled()
    resolved = await asyncio.to_thread(steps.is_resolved, products)
    await sites.broadcast("passes", np.array([resolved]))
    if not resolved:
        await dealing.run(steps.every_block, partial(mask, True))
        await dealing.once(partial(whiten, products, "first"))
        gram[:] = await dealing.run(steps.every_block, refine)
        products = await scrambled()
    await dealing.once(partial(whiten, products, "only" if resolved else "second"))
    await dealing.run(steps.every_block, count)
    return False
