"""The coordinator's verdict on the rows that count. It sees no count until they have passed."""

import asyncio
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Floats, Integers, Words
from fedglm.common.crypto.shares.arithmetic import to_floats
from fedglm.common.crypto.shares.bits import PRIME, deal_all_say, deal_blinded_differences
from fedglm.common.crypto.shares.blocks import blocks, consecutive
from fedglm.common.crypto.shares.parties import Dealer
from fedglm.common.crypto.shares.sums import BITS
from fedglm.common.errors import FedglmError
from fedglm.common.model.coding import column_names
from fedglm.common.protocol.linked_rules import Marks, concerns_of, hessians_allowed, hidden_tests
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Release
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.keeping import Kept
from fedglm.coordinator.tasks.vertical.linking import no_overlap
from fedglm.coordinator.tasks.vertical.steps import LinkedDesign
from fedglm.protos.attempt_pb2 import Verdict
from fedglm.protos.disclosure_pb2 import Concern


@dataclass(frozen=True)
class Cleared:
    sizes: Integers  # for each fold: the rows that count, and then each mark's count among them
    hessians: int
    log_weights: float  # the sum of the logarithms of the weights, as the sites scaled those


async def clear(
    session: Session, linked: LinkedDesign, marks: Marks, by_fold: Words, earlier: int
) -> Cleared:
    sites, kept, rules = session.sites, linked.kept, session.rules
    parameters = len(column_names(linked.layout))
    concerns = await find_concerns(kept, marks, by_fold, earlier, rules, parameters)
    _judge(concerns, rules, parameters)
    weights = np.zeros((1, 3))
    if linked.layout.model.weights:
        await sites.broadcast("weights_wanted")
        sums = [await kept.sums(Release.SEALED_WEIGHTS, 3, fold) for fold in linked.folds]
        weights = to_floats(np.array(sums)) / 2**BITS
        _judge(_of_weights(weights, rules), rules, parameters)
    allowed = [each.hessians for each in (await sites.gather(Release.VERDICT, Verdict)).values()]
    await sites.announce(Verdict())

    await kept.check_usable()
    sizes = (await kept.sharing.reveal(Release.SEALED_SUMS, marks.sizes(by_fold))).view(np.int64)
    if not sizes[:, 0].any():
        raise no_overlap()
    hessians = min(*allowed, hessians_allowed(marks.marks, sizes.sum(axis=0), rules))
    return Cleared(sizes, hessians, float(weights[:, 2].sum()))


async def find_concerns(
    kept: Kept, marks: Marks, by_fold: Words, earlier: int, rules: Rules, parameters: int
) -> list[Concern]:
    """Runs the hidden tests, against this many earlier jobs too."""
    sharing, bits = kept.sharing, 1 + 2 * earlier
    if earlier:
        cut = blocks(slice(0, kept.linked), 4 * len(sharing.links) * bits)
        await sharing.run(cut, lambda dealer, at: deal_all_say(dealer, bits, at.stop - at.start))
    tests = hidden_tests(marks, by_fold, np.zeros(earlier, np.uint64), rules, parameters)

    def deal(dealer: Dealer, _: slice) -> None:
        for test in tests:
            deal_blinded_differences(dealer, test.counts)

    await sharing.run([slice(0)], deal)
    sizes = [test.counts.size * len(test.forbidden) for test in tests]
    blinded = await sharing.reveal(Release.SEALED_TESTS, np.zeros(sum(sizes), np.uint64))
    failed = [
        np.flatnonzero((blinded[own] % PRIME == 0).reshape(len(test.counts), -1).any(axis=1))
        for test, own in zip(tests, consecutive(sizes), strict=True)
    ]
    return await asyncio.to_thread(concerns_of, tests, failed)


def _of_weights(by_fold: Floats, rules: Rules) -> list[Concern]:
    whole = by_fold.sum(axis=0, keepdims=True)
    total, squares, _ = np.concatenate([whole, by_fold, whole - by_fold]).T
    few = np.any(total**2 < rules.min_effective_rows * squares * (1 - 1e-6))
    return [Concern(kind=Concern.WEIGHTS)] if few else []


def _judge(concerns: list[Concern], rules: Rules, parameters: int) -> None:
    if not concerns:
        return
    groups = ", ".join(" with ".join(each.terms) for each in concerns[:20] if each.terms)
    few = (
        f"There are too few complete rows: a fit needs {rules.min_rows}, and "
        f"{rules.min_rows_per_parameter} for each of its {parameters} parameters"
    )
    breach = f"{groups} has a group of fewer than {rules.min_group} rows" if groups else few
    remedy = "Merge rare levels with C(x, merge=...), or use fewer terms"
    if concerns[0].kind == Concern.WEIGHTS:
        breach = f"The weights put nearly everything on fewer than {rules.min_effective_rows} rows"
        remedy = "Trim the largest of them"
    elif concerns[0].kind == Concern.SMALL_FOLD:
        breach, remedy = f"{breach} (within a fold)", f"{remedy} or folds"
    raise FedglmError("policy", f"{breach}. The disclosure rules forbid that. {remedy}.")
