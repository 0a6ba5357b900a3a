"""Jobs on local tables, through the real service: a process for each party."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack, cast

from fedglm.analyst.request import FitOptions, build_fit
from fedglm.analyst.tabulation import build_describe, build_survival, build_table1
from fedglm.common.errors import bad_settings, unsupported
from fedglm.common.protocol.rules import NO_RULES, Rules
from fedglm.display.notes import pointing_into, showing_private
from fedglm.local.consortium import Consortium
from fedglm.local.peers import Peers
from fedglm.protos.job_pb2 import Job

if TYPE_CHECKING:
    from fedglm.analyst.connection import Progress
    from fedglm.analyst.plan_file import PlanLike
    from fedglm.local.harness import Definitions, Mappings
    from fedglm.local.site_names import Tables
    from fedglm.local.topology import Topology
    from fedglm.results.description import Description
    from fedglm.results.plan import PlanResult
    from fedglm.results.result import Result
    from fedglm.results.survival import Survival
    from fedglm.results.table1 import Table1

_TIMEOUT = 24 * 3600  # a dead party fails the job at once, so only honest work takes long


class LocalStudy(TypedDict, total=False):
    """What every task on local tables takes. `simulate` explains them."""

    id: str | None
    rules: bool | Rules
    definition: Definitions
    mapping: Mappings
    progress: Progress | None


def simulate(
    tables: Tables,
    formula: str,
    *,
    id: str | None = None,
    rules: bool | Rules = True,
    definition: Definitions = None,
    mapping: Mappings = None,
    topology: Topology | None = None,
    progress: Progress | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Fits `formula` as if each table were a site.

    `tables` holds paths, pandas frames or polars frames, in a list or in a dict by site. With `id`
    they have different columns of the same people, and without it different people. `topology`
    is for `method="peer"`: "ring" (the default), "star", "complete", a file of links, or pairs of
    sites. `definition` is the study's file, and `mapping` gives a site's file by the site's name.
    `FitOptions` lists the other options.
    """
    fit = build_fit(formula, **options)  # a typing slip is reported before any process starts
    if fit.method == "peer":
        if id is not None:
            raise unsupported(
                "The method peer is for sites that hold different rows. With an id, leave the "
                "method at auto."
            )
        topology = "ring" if topology is None else topology
        peers = Peers(
            tables, topology, _rules(rules), definition=definition, mapping=mapping, approve=True
        )
        with showing_private(), peers:
            return peers.fit(formula, progress=progress, **options)
    if topology is not None:
        raise bad_settings("A topology applies only to the method 'peer'.")
    study = LocalStudy(
        id=id, rules=rules, definition=definition, mapping=mapping, progress=progress
    )
    return cast("Result", perform(tables, Job(fit=fit), formula, **study))


def describe(
    tables: Tables, *, where: str | None = None, **study: Unpack[LocalStudy]
) -> Description:
    """Each column's type, levels, missing values and pooled summary, and clashes between sites."""
    return cast("Description", perform(tables, build_describe(where), **study))


def table1(
    tables: Tables,
    *,
    by: str | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    complete: Sequence[str] | None = None,
    **study: Unpack[LocalStudy],
) -> Table1:
    """Counts, means and quartiles of each column, for everyone and for each group of `by`."""
    job = build_table1(by=by, columns=columns, where=where, complete=complete)
    return cast("Table1", perform(tables, job, **study))


def survival(
    tables: Tables,
    formula: str,
    *,
    event: str | float | None = None,
    where: str | None = None,
    complete: Sequence[str] | None = None,
    **study: Unpack[LocalStudy],
) -> Survival:
    """Kaplan-Meier curves for a formula such as "Surv(time, status) ~ arm"."""
    job = build_survival(formula, event=event, where=where, complete=complete)
    return cast("Survival", perform(tables, job, formula, **study))


def run(tables: Tables, plan: PlanLike, **study: Unpack[LocalStudy]) -> PlanResult:
    """Runs a plan's file, or a dict of what it would hold, as if each table were a site."""
    from fedglm.analyst.plan_file import build_plan

    return cast("PlanResult", perform(tables, build_plan(plan), **study))


def perform(tables: Tables, job: Job, formula: str = "", /, **study: Unpack[LocalStudy]) -> object:
    """An error points into `formula`, if the job was made from one."""
    if unknown := sorted(study.keys() - LocalStudy.__optional_keys__):
        raise TypeError(f"{unknown[0]!r} is not an option of this task.")
    alone = {"memory_limit": "1 TB"}  # there is one job, and no settings file to raise it in
    consortium = Consortium(
        tables,
        study.get("id"),
        _rules(study.get("rules", True)),
        definition=study.get("definition"),
        mapping=study.get("mapping"),
        approve=True,
        fail_fast=True,
        coordinator_settings=alone,
    )
    with showing_private(), consortium:
        from fedglm.analyst.connection import Connection  # only now, so the sites start sooner

        with Connection(consortium.client()) as connection, pointing_into(formula):
            job_id = connection.submit_job(consortium.study, job, _TIMEOUT)
            return connection.result(job_id, study.get("progress"))


def _rules(rules: bool | Rules) -> Rules:
    if isinstance(rules, bool):
        return Rules() if rules else NO_RULES
    if not isinstance(rules, Rules):
        raise TypeError("rules must be True, False or a fedglm.common.protocol.rules.Rules.")
    return rules
