"""The coordinator's verdict on the rows that count. It sees no count until they have passed."""

import asyncio
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Integers, Words
from fedglm.common.causes import Cause
from fedglm.common.crypto.shares.arithmetic import to_floats
from fedglm.common.crypto.shares.bits import PRIME, deal_blinded_differences
from fedglm.common.crypto.shares.blocks import consecutive
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.crypto.shares.sums import BITS
from fedglm.common.disclosure.agreed import is_uneven
from fedglm.common.disclosure.linked_rules import (
    Marks,
    concerns_of,
    hidden_tests,
    matrices_allowed,
    smallest_group,
)
from fedglm.common.errors import FedglmError
from fedglm.common.model.coding import column_names
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.keeping import KeepMask
from fedglm.coordinator.tasks.vertical.linking import no_overlap
from fedglm.coordinator.tasks.vertical.overlaps import find_overlaps
from fedglm.coordinator.tasks.vertical.standing_out import find_standing_out
from fedglm.coordinator.tasks.vertical.steps import LinkedLayout
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.linked_pb2 import Allowance


@dataclass(frozen=True)
class Cleared:
    sizes: Integers  # for each fold: the rows that count, and then each mark's count among them
    hessians: int
    aic_sum: float | None  # what prior weights add to the AIC; None if there is no AIC


async def clear(
    session: Session, judge: Judge, linked: LinkedLayout, marks: Marks, by_fold: Words
) -> Cleared:
    """Raises `JobHeld` unless the job may go on."""
    sites, kept, rules, model = session.sites, linked.kept, session.rules, linked.layout.model
    async with judge.turn():
        await sites.broadcast("turn")
        parameters = len(column_names(linked.layout))
        concerns = await find_concerns(kept, marks, by_fold, rules, parameters)
        enough = all(each.kind != Concern.FEW_ROWS for each in concerns)
        if model.weights:  # sums of a few rows' weights would give those weights away
            await sites.broadcast("weigh", bytes([enough]))
            concerns += await _of_weights(session, linked) if enough else []
        concerns += await find_standing_out(sites, kept, enough)
        await find_overlaps(session, kept, groups=1, found=concerns, may_withhold=[])
        await judge.rule()
    allowances = (await sites.gather(Release.VERDICT, Allowance)).values()

    await kept.check_usable()
    sizes = (await kept.dealing.reveal(Release.SEALED_SUMS, marks.sizes(by_fold))).view(np.int64)
    if not sizes[:, 0].any():
        raise no_overlap()
    whole = sizes.sum(axis=0)
    session.smallest_group = min(session.smallest_group, smallest_group(marks.marks, whole))
    hessians = matrices_allowed(marks.marks, whole, rules, session.job.fit)
    hessians = min(hessians, *(each.matrices for each in allowances))
    # Rounding is random, so a restarted attempt repeats none of the earlier ones' matrices.
    hessians -= max(each.spent for each in allowances)
    if hessians < session.job.fit.robust + (model.family == "binomial"):
        raise FedglmError.of(Cause.ALLOWANCE_SPENT)
    if not model.weights:
        return Cleared(sizes, hessians, 0.0)
    aic_sum, lacking = to_floats(await kept.sums(Release.SEALED_SUMS, 2)) / 2**BITS
    return Cleared(sizes, hessians, None if lacking else float(aic_sum))


async def find_concerns(
    kept: KeepMask, marks: Marks, by_fold: Words, rules: Rules, parameters: int
) -> list[Concern]:
    dealing, tests = kept.dealing, hidden_tests(marks, by_fold, rules, parameters)

    def deal(dealer: Dealer) -> None:
        for test in tests:
            deal_blinded_differences(dealer, test.counts)

    await dealing.once(deal)
    sizes = [test.counts.size * len(test.forbidden) for test in tests]
    blinded = await dealing.reveal(Release.SEALED_TESTS, np.zeros(sum(sizes), np.uint64))
    failed = [
        np.flatnonzero((blinded[own] % PRIME == 0).reshape(len(test.counts), -1).any(axis=1))
        for test, own in zip(tests, consecutive(sizes), strict=True)
    ]
    return await asyncio.to_thread(concerns_of, tests, failed)


async def _of_weights(session: Session, linked: LinkedLayout) -> list[Concern]:
    sums = [await linked.kept.sums(Release.SEALED_WEIGHTS, 2, fold) for fold in linked.folds]
    by_fold = to_floats(np.array(sums)) / 2**BITS
    whole = by_fold.sum(axis=0, keepdims=True)
    uneven = is_uneven(np.concatenate([whole, by_fold, whole - by_fold]), session.rules)
    return [Concern(kind=Concern.WEIGHTS, terms=[linked.layout.model.weights])] if uneven else []
