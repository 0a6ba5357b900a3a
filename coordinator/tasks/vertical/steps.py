"""The coordinator's part in what every vertical method shares: link, and agree on a design."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedglm.common.arrays import Integers
from fedglm.common.errors import FedglmError
from fedglm.common.model.clashes import both_codings, label_clash, pairs
from fedglm.common.model.coding import coded_terms, column_names, term_columns
from fedglm.common.model.ownership import Owners
from fedglm.common.protocol.agreement import agree_layout, holders
from fedglm.common.protocol.rules import Rules
from fedglm.coordinator.tasks.session import Session
from fedglm.coordinator.tasks.vertical.linking import link_records
from fedglm.protos.attempt_pb2 import Digests, Survey, Verdict
from fedglm.protos.model_pb2 import Layout, Model
from fedglm.protos.result_pb2 import FitResult, SiteRows

_DIGEST = 32  # bytes


@dataclass(frozen=True)
class LinkedDesign:
    layout: Layout
    owners: Owners
    rows: int
    # Where each site's columns stand among the coefficients, which start with any intercept.
    places: dict[str, Integers]
    counts: list[SiteRows]
    rows_digest: bytes

    def describe(self, result: FitResult) -> FitResult:
        """Adds who holds each coefficient, and what became of each site's rows."""
        if self.layout.model.intercept:
            result.coefficients[0].site = self.owners.outcome
        for site, places in self.places.items():
            for place in places:
                result.coefficients[place].site = site
        result.sites.extend(self.counts)
        result.rows_digest = self.rows_digest
        return result


async def prepare(session: Session, model: Model, rules: Rules, most_columns: int) -> LinkedDesign:
    """Returns once every site holds its design matrix."""
    sites = session.sites
    owners = Owners.of(model, holders(model, session.plan.columns, sites.names))
    await session.start_sites()
    counts = await link_records(session)
    digests = await sites.gather("digests", Digests)
    rows_digest = round((await sites.total("rows_digest", 1))[0]).to_bytes(8, "big")
    surveys = await sites.gather("levels", Survey)
    _check_agreement(digests, surveys, model)
    layout = agree_layout(model, surveys, rules, most_columns)
    await session.reserve_memory(len(column_names(layout)), counts[0].matched)
    await sites.broadcast("layout", layout)
    await sites.wait_for("ready")
    session.seconds.load += session.lap()

    widths = [len(term_columns(term)) for term in coded_terms(layout)]
    owner_of = np.repeat([sites.names.index(owner) for owner in owners.terms], widths)
    places = {
        name: np.flatnonzero(owner_of == index) + model.intercept
        for index, name in enumerate(sites.names)
    }
    return LinkedDesign(layout, owners, counts[0].matched, places, counts, rows_digest)


async def clear(session: Session) -> int:
    """Each site applies the rules to its linked rows. Returns how many Hessians all allow."""
    verdicts = await session.sites.gather("verdict", Verdict)
    hessians = min(verdict.hessians for verdict in verdicts.values())
    await session.sites.announce(Verdict(hessians=hessians))
    return hessians


def _check_agreement(
    digests: Mapping[str, Digests], surveys: Mapping[str, Survey], model: Model
) -> None:
    for one, other in pairs(digests):
        mine, theirs = digests[one].columns, digests[other].columns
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


def _agree(mine: bytes, theirs: bytes) -> bool:
    """Labels decide where both sites have them. Bare values may match either codes or labels."""
    if min(len(mine), len(theirs)) > _DIGEST:
        return mine[_DIGEST:] == theirs[_DIGEST:]
    return mine[:_DIGEST] == theirs[:_DIGEST] or mine[-_DIGEST:] == theirs[-_DIGEST:]
