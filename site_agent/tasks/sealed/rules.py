"""A site's part in applying the disclosure rules to rows that it cannot tell apart."""

from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Flags, Floats, Words
from fedglm.common.crypto.shares.arithmetic import to_words
from fedglm.common.crypto.shares.bits import all_say, blinded_differences
from fedglm.common.crypto.shares.blocks import blocks
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.crypto.shares.sums import BITS
from fedglm.common.model.coding import column_names
from fedglm.common.protocol.linked_rules import Marks, hessians_allowed, hidden_tests
from fedglm.common.releases import Release
from fedglm.protos.attempt_pb2 import Verdict
from fedglm.site_agent.tasks.sealed.columns import Columns
from fedglm.site_agent.tasks.session import Session
from fedglm.site_agent.tasks.vertical.keeping import Kept
from fedglm.site_agent.tasks.vertical.steps import LinkedDesign


async def clear(
    session: Session,
    linked: LinkedDesign,
    columns: Columns,
    marks: Marks,
    by_fold: Words,
    weights: Floats,
    earlier: Sequence[Flags] = (),
) -> None:
    """Returns once the job is cleared. `earlier` are this site's keep-bits of earlier jobs."""
    gate, kept = session.gate, linked.kept
    differences = await _differences(kept, earlier)
    parameters = len(column_names(linked.layout))
    tests = hidden_tests(marks, by_fold, differences, session.rules, parameters)

    def blind(holder: Holder, _: slice) -> Steps[Words]:
        blinded = [np.empty(0, np.uint64)]
        for test in tests:
            blinded.append((yield from blinded_differences(holder, test.counts, test.forbidden)))
        return np.concatenate(blinded, axis=None)

    await gate.release(Release.SEALED_TESTS, await kept.sharing.run([slice(0)], blind))
    if linked.layout.model.weights:
        await gate.receive_bytes("weights_wanted", 0)
        lines = [weights, weights**2, np.log(weights, np.zeros(len(weights)), where=weights > 0)]
        words = to_words(np.array(lines) * 2.0**BITS)
        for fold in linked.folds:
            await kept.release_sums(Release.SEALED_WEIGHTS, words, fold)

    # The coordinator keeps to the allowance of the rows that count. To tell a site that one would
    # tell it of the others' gaps, so each enforces the allowance of its own rows.
    sizes = np.array([len(linked.rows.lots), *columns.sizes])
    own = hessians_allowed(columns.summary.marks, sizes, session.rules)
    await gate.release(Release.VERDICT, Verdict(hessians=own))
    await gate.receive("verdict", Verdict)
    gate.permit.clear(own)

    await kept.raise_if_it_counts(linked.fault, linked.present)
    await gate.release(Release.SEALED_SUMS, marks.sizes(by_fold))


async def _differences(kept: Kept, earlier: Sequence[Flags]) -> Words:
    """Shares of how many people are in only one of this job and each earlier one."""
    if not earlier:
        return np.empty(0, np.uint64)
    bits = np.array([kept.own, *earlier, *(kept.own & each for each in earlier)])

    def count(holder: Holder, rows: slice) -> Steps[Words]:
        sums = (yield from all_say(holder, bits[:, rows])).sum(axis=1)
        before, both = np.split(sums[1:], 2)
        differences: Words = sums[:1] + before - 2 * both
        return differences

    size = 4 * kept.sharing.seat.sites * len(bits)
    return await kept.sharing.run(blocks(slice(0, len(kept.own)), size), count)
