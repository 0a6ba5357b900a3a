"""The coordinator's part in what every vertical method shares: link, and agree on a design."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Integers
from fedglm.common.crypto.shares.blocks import consecutive
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.model.clashes import both_codings, label_clash, pairs
from fedglm.common.model.coding import column_names
from fedglm.common.model.ownership import BETWEEN_OWNERS, Owners, check_vertical
from fedglm.common.protocol.agreement import agree_layout, holders
from fedglm.common.protocol.rules import governing
from fedglm.common.releases import Release
from fedglm.common.study.flags import flags_in
from fedglm.coordinator.tasks.judge import Judge
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.keeping import KeepMask
from fedglm.coordinator.tasks.vertical.linking import Matching, link_records, no_overlap
from fedglm.coordinator.tasks.vertical.sharing import Dealing
from fedglm.protos.attempt_pb2 import Survey
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import FitResult

Digests = dict[str, list[int]]  # by column: that of its values, and that of their labels


@dataclass(frozen=True)
class LinkedLayout:
    layout: Layout
    owners: Owners
    linked: Matching
    kept: KeepMask
    folds: list[slice]  # of the rows; one, without cross-validation
    # Where each site's own columns stand among the coefficients, which start with any intercept.
    places: dict[str, Integers]
    rows_digest: bytes

    @property
    def rows(self) -> int:
        """Under `sealed`, these include the rows that do not count."""
        return self.kept.linked

    def describe(self, result: FitResult) -> FitResult:
        """Adds who holds each coefficient, and what became of each site's rows."""
        owned = zip(result.coefficients, self.owners.of_columns(result.layout), strict=True)
        for coefficient, sites in owned:
            coefficient.site = BETWEEN_OWNERS.join(sites)
        result.sites.extend(self.linked.counts(result.n))
        result.rows_digest = self.rows_digest
        return result


async def prepare(
    session: Session, model: Model, judge: Judge | None, most_columns: int
) -> LinkedLayout:
    """Returns once every site holds its design matrix. Only `gram` goes without a `judge`."""
    method = "sealed" if judge else "gram"
    sites, held = session.sites, holders(model, session.plan.columns, session.sites.names)
    owners = Owners.of(model, held)
    check_vertical(session.job.fit, model, owners, method)
    await session.start_sites()
    if judge:
        await judge.begin()
    linked = await link_records(session)
    rows = await _open_kept(session, linked.people) if method == "gram" else linked.people
    folds = [slice(0, rows)]
    if session.job.fit.HasField("tuning"):
        dealers = [s for s in (owners.outcome, *sites.names) if s not in linked.case_lists]
        folds = await _pass_folds_on(session, dealers[0], rows)
    dealing = Dealing(list(sites.links.values()))
    await dealing.send_seeds()
    kept = await KeepMask.share(dealing, rows)
    digests = await gather_digests(kept, held, sites.names)
    rows_digest = (await kept.sums(Release.ROWS_DIGEST, 1)).astype(">u8").tobytes()
    if judge:
        await judge.hear_glances()
    surveys = await sites.gather(Release.LEVELS, Survey)
    model = await session.with_knots(model)
    if judge:
        await judge.meet()
    session.terms.flags.extend(flags_in(surveys))
    check_agreement(digests, surveys, model)
    layout = agree_layout(model, surveys, governing(method, session.rules), most_columns)
    await session.reserve_memory(len(column_names(layout)), rows)
    await sites.broadcast("layout", layout)
    await sites.wait_for(Release.READY)
    session.seconds.load += session.lap()

    owned = owners.of_columns(layout)[model.intercept :]
    places = {
        name: np.flatnonzero([each == [name] for each in owned]) + model.intercept
        for name in sites.names
    }
    return LinkedLayout(layout, owners, linked, kept, folds, places, rows_digest)


async def _open_kept(session: Session, people: int) -> int:
    """Tells every site which rows count. Returns their number."""
    own = await session.sites.gather_arrays(Release.KEPT, np.uint8, (people + 7) // 8)
    kept = np.bitwise_and.reduce(own)
    if not kept.any():
        raise no_overlap()
    await session.sites.broadcast("kept", kept)
    return int(np.unpackbits(kept, count=people).sum())


async def _pass_folds_on(session: Session, dealer: str, rows: int) -> list[slice]:
    """The sites hide who is in which fold, sort the rows by it, and tell only the sizes."""
    await session.sites.each(lambda name, link: link.send("deals_folds", bytes([name == dealer])))
    source = session.sites.links[dealer]
    sizes = await source.receive_array(Release.FOLD_SIZES, np.int64, session.job.fit.tuning.folds)
    if sizes.sum() != rows or sizes.min() < 0:
        raise source.malformed("its folds do not cover the linked rows")
    if not sizes.all():
        raise bad_data("A fold has no rows. Use fewer folds.")
    hidden = await source.receive_array(Release.SEALED_FOLDS, np.uint8, rows)
    await session.sites.broadcast("sealed_folds", hidden)
    return consecutive(sizes)


async def gather_digests(
    kept: KeepMask, held: Mapping[str, list[str]], names: list[str]
) -> dict[str, Digests]:
    copies = [(column, site) for column, sites in held.items() if len(sites) > 1 for site in sites]
    sums = await kept.sums(Release.DIGESTS, 2 * len(copies))
    digests: dict[str, Digests] = {name: {} for name in names}
    for (column, site), forms in zip(copies, sums.reshape(-1, 2).tolist(), strict=True):
        digests[site][column] = forms
    return digests


def check_agreement(
    digests: Mapping[str, Digests], surveys: Mapping[str, Survey], model: Model
) -> None:
    for one, other in pairs(digests):
        mine, theirs = digests[one], digests[other]
        for column in sorted(set(mine) & set(theirs)):
            if _agree(mine[column], theirs[column]):
                continue
            what = "outcome" if column == model.outcome.column else "column"
            reports = {site: surveys[site].shared[column] for site in (one, other)}
            differ = len({tuple(each.levels) for each in reports.values()}) > 1
            differ = differ or bool(label_clash(column, reports))
            codings = f"{both_codings(column, reports, one, other)} " if differ else ""
            raise FedglmError(
                "bad_data",
                f"Its {what} {column!r} disagrees with that of {one} for some linked people. "
                f"{codings}Have them code it the same way, or offer the column at one site only.",
                other,
            )


def _agree(mine: list[int], theirs: list[int]) -> bool:
    """Labels decide where both sites have them. Bare values may match either codes or labels."""
    both_labelled = mine[0] != mine[1] and theirs[0] != theirs[1]
    return mine[1] == theirs[1] or (mine[0] == theirs[0] and not both_labelled)
