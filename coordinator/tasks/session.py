"""One attempt at the coordinator: the sites, what they said of themselves, and the clock."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from fedglm.common.crypto.signing import unverified
from fedglm.common.disclosure.hidden import LARGEST_GROUP
from fedglm.common.errors import FedglmError
from fedglm.common.horizontal.fit import Validating
from fedglm.common.limits import MOST_GRAM_COLUMNS
from fedglm.common.protocol.agreement import merge_headers
from fedglm.common.protocol.handshake import is_vertical, strictest_rules
from fedglm.common.protocol.link import Link
from fedglm.common.protocol.plans import Rendezvous
from fedglm.common.protocol.rules import Rules
from fedglm.common.queries.catalogue import Query
from fedglm.common.releases import Release
from fedglm.common.study.definition import Definition
from fedglm.common.study.knots import OpenKnots
from fedglm.common.study.pinned import agreed_definition, study_terms
from fedglm.coordinator.tasks.sites import Sites
from fedglm.protos.attempt_pb2 import Header, Hello, Plan
from fedglm.protos.disclosure_pb2 import Concern
from fedglm.protos.job_pb2 import Job, Signed
from fedglm.protos.model_pb2 import Model
from fedglm.protos.result_pb2 import Seconds, SiteFit
from fedglm.protos.study_pb2 import StudyTerms

Reserve = Callable[[int], Awaitable[None]]  # waits until this many bytes are the attempt's
# Measured: masked sums of a Hessian, the solver's matrices and the result, at their peak.
_BYTES_PER_HESSIAN_ENTRY = 100
_BYTES_PER_CELL = 16  # of linked rows: gram's factors and their stack, or sealed's masks
_BYTES_PER_PERSON = 200  # gram's vectors


@dataclass
class Session:
    job: Job
    sites: Sites
    progress: Callable[[str], None]
    plan: Plan
    hellos: list[Hello]
    rules: Rules  # the strictest of all sites'
    vertical: bool
    definition: Definition | None
    reserve: Reserve
    _mark: float
    seconds: Seconds = field(default_factory=Seconds)  # of loading and linking
    smallest_group: int = LARGEST_GROUP  # that the sums could select; sets the rounding
    own_fits: list[SiteFit] = field(default_factory=list)  # if the job asks for them
    held: list[Concern] = field(default_factory=list)  # where the rules hold no job
    item: str = ""  # its name, if the job is an item of a plan
    meeting: Rendezvous | None = None  # of the items that run side by side
    validating: Validating | None = None  # what is left of a fit once the sites have their shares

    @classmethod
    async def open(
        cls, job: Job, links: Mapping[str, Link], progress: Callable[[str], None], reserve: Reserve
    ) -> Self:
        began, sites = time.perf_counter(), Sites(links)
        progress("sites are reading their tables")
        signed = await sites.gather(Release.HELLO, Signed)
        columns = merge_headers(await sites.gather(Release.COLUMN_NAMES, Header))
        if len(columns) > 2 * MOST_GRAM_COLUMNS:
            raise FedglmError("too_large", "The sites offer too many columns. Share fewer.")
        hellos = [unverified(each, Hello) for each in signed.values()]
        rules, vertical = strictest_rules(hellos), is_vertical(hellos)
        plan = Plan(hellos=signed.values(), columns=columns)
        definition = agreed_definition(hellos)
        return cls(job, sites, progress, plan, hellos, rules, vertical, definition, reserve, began)

    @cached_property
    def terms(self) -> StudyTerms:
        """For the result. A task adds the flags of the columns that it uses."""
        return study_terms(self.hellos, self.plan.columns)

    async def start_sites(self) -> None:
        """Passes every site's signed hello to all, so that they can share keys with each other.

        A job's own faults are looked for first, or the first site to meet one would be blamed.
        """
        if not self.item:
            await self.sites.broadcast("plan", self.plan)

    async def put_off(self, last_query: Query[Any], validating: Validating) -> None:
        await self.sites.ask_ahead(last_query)
        self.validating = validating

    async def reserve_memory(self, columns: int, people: int = 0) -> None:
        """Waits for room for a fit. `people` is the number of linked rows, if it is vertical."""
        side = min(columns, people or columns)  # with fewer people, gram's matrix is theirs
        await self.reserve(
            _BYTES_PER_HESSIAN_ENTRY * side**2
            + _BYTES_PER_CELL * people * columns
            + _BYTES_PER_PERSON * people
        )

    async def with_knots(self, model: Model) -> Model:
        """From pooled quantiles. The sites send their counts unasked, just after their levels."""
        knots = OpenKnots(model, self.definition)
        if not knots.splines:
            return model
        return knots.placed(await self.sites.total(Release.SPREAD, knots.size))

    def lap(self) -> float:
        """Seconds since the last lap."""
        last, self._mark = self._mark, time.perf_counter()
        return self._mark - last
