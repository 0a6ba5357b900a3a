"""A site's part in applying the disclosure rules to rows that it cannot tell apart.

Its ledger judges its own columns on the rows that it keeps. Hidden counts and leverages add what
only the rows that count, or several sites' columns, can show.
"""

import asyncio
from collections.abc import Sequence

import numpy as np

from fedglm.common.arrays import Floats, Words
from fedglm.common.crypto.shares.arithmetic import to_words
from fedglm.common.crypto.shares.bits import blinded_differences
from fedglm.common.crypto.shares.parties import Holder, Steps
from fedglm.common.crypto.shares.sums import BITS
from fedglm.common.disclosure.linked_rules import Marks, hidden_tests, matrices_allowed
from fedglm.common.model.coding import column_names
from fedglm.common.releases import Release
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.linked_pb2 import Allowance
from fedglm.site_agent.disclosure.together import LinkedJudgement
from fedglm.site_agent.tasks.clearance import Clearance
from fedglm.site_agent.tasks.sealed.aic import aic_terms
from fedglm.site_agent.tasks.sealed.columns import Columns
from fedglm.site_agent.tasks.session import SiteSession
from fedglm.site_agent.tasks.vertical.overlaps import find_overlaps
from fedglm.site_agent.tasks.vertical.standing_out import find_standing_out
from fedglm.site_agent.tasks.vertical.steps import LinkedDesign


async def clear(
    session: SiteSession,
    clearance: Clearance,
    linked: LinkedDesign,
    columns: Columns,
    marks: Marks,
    by_fold: Words,
    weights: Floats,
) -> None:
    """Returns only if the job may go on. `by_fold` are shares of the counts of pairs of columns."""
    gate, kept, rules = session.gate, linked.kept, session.rules

    async def find_concerns(judgement: LinkedJudgement) -> Sequence[Concern]:
        tests = hidden_tests(marks, by_fold, rules, len(column_names(linked.layout)))

        def blind(holder: Holder) -> Steps[Words]:
            blinded = [np.empty(0, np.uint64)]
            for test in tests:
                share = yield from blinded_differences(holder, test.counts, test.forbidden)
                blinded.append(share)
            return np.concatenate(blinded, axis=None)

        await gate.release(Release.SEALED_TESTS, await kept.sharing.once(blind))
        if linked.layout.model.weights and (await gate.receive_array("weigh", np.uint8, 1))[0]:
            words = to_words(np.array([weights, weights**2]) * 2.0**BITS)
            for fold in linked.folds:
                await kept.release_sums(Release.SEALED_WEIGHTS, words, fold)
        await find_standing_out(session, judgement, kept, linked.positions)
        return await find_overlaps(session, judgement, kept, linked.positions)

    await gate.receive_bytes("turn", 0)
    await clearance.seek(linked.uses, find_concerns)
    # The coordinator keeps to the allowance of the rows that count. To tell a site that one would
    # tell it of the others' gaps, so each enforces the allowance of its own rows.
    sizes = np.array([len(linked.rows.lots), *columns.sizes])
    own = matrices_allowed(columns.summary.marks, sizes, rules, session.job.fit)
    gate.permit.allow(own)
    await gate.release(Release.VERDICT, Allowance(matrices=own, spent=gate.permit.count_matrix("")))

    await kept.raise_if_it_counts(linked.fault, linked.present)
    await gate.release(Release.SEALED_SUMS, marks.sizes(by_fold))
    if linked.layout.model.weights:
        await kept.release_sums(Release.SEALED_SUMS, await asyncio.to_thread(aic_terms, linked))
