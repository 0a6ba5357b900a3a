"""A process for each site and no coordinator, over gRPC with throwaway mutual TLS."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import msgspec

from fedglm.analyst.request import FitOptions, build_fit
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.display.notes import pointing_into
from fedglm.local.harness import DEFAULT_RULES, Harness, loopback
from fedglm.local.topology import Topology, neighbours_in
from fedglm.protos.job_pb2 import Failure
from fedglm.protos.result_pb2 import FitResult

if TYPE_CHECKING:
    from fedglm.results.result import Result

ORDER_FILE, PROGRESS_FILE, ENDING_FILE = "order.json", "progress.txt", "ending.json"
_POLL_SECONDS = 0.02


class Order(msgspec.Struct):
    study: str
    request: bytes
    timeout: float


class Ending(msgspec.Struct):
    result: bytes = b""
    failure: bytes = b""
    private: str = ""
    is_own: bool = False  # and not heard from a neighbour


@dataclass(eq=False, repr=False)
class Peers(Harness):
    """The sites are enrolled on entry, and a process runs for one fit."""

    topology: Topology = "ring"
    rules: Rules | Mapping[str, Rules] = DEFAULT_RULES
    _SITE_ROLE = "peer"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.neighbours = neighbours_in(self.topology, self.sites)

    def fit(
        self,
        formula: str,
        *,
        progress: Callable[[str], None] | None = None,
        **options: Unpack[FitOptions],
    ) -> Result:
        """The first site's result, once every site has one."""
        self.begin(formula, **options)
        with pointing_into(formula):
            return self.results(progress)[self.sites[0]]

    def begin(
        self,
        formula: str,
        *,
        sites: Sequence[str] | None = None,
        timeout: float = 600,
        **options: Unpack[FitOptions],
    ) -> None:
        """Does at these sites, or at all, what `fedglm peer` does. Returns once they listen."""
        request = build_fit(formula, **options)
        request.method = "peer"
        order = msgspec.json.encode(Order(self.study, request.SerializeToString(), timeout))
        names = self.sites if sites is None else sites
        for name in names:
            if name in self._pids:
                self._await_hand_over(name)
            (self.directory(name) / ORDER_FILE).write_bytes(order)
            (self.directory(name) / PROGRESS_FILE).write_bytes(b"")
            (self.directory(name) / ENDING_FILE).unlink(missing_ok=True)
        self.start(*names)

    def results(self, progress: Callable[[str], None] | None = None) -> dict[str, Result]:
        """Waits for the sites that were not stopped or killed. Raises if the fit failed."""
        from fedglm.results.result import Result

        waited_for, said = [site for site in self.sites if site in self._pids], ""
        while True:
            ended = self._processes.ask("ended")
            busy = [site for site in waited_for if not self._has_ending(site)]
            if dead := [site for site in busy if self._pids[site] in ended]:
                message = "Its process ended during the fit."
                raise FedglmError("site_unavailable", message, dead[0], self.log(dead[0]))
            if not busy:
                break
            if progress and (status := self.status(busy[0])) != said:
                progress(said := status)
            time.sleep(_POLL_SECONDS)
        endings = {site: self._ending(site) for site in waited_for}
        # Every site reports the failure. Prefer one that met it, which has the whole text.
        for ending in sorted(
            endings.values(), key=lambda each: (not each.private, not each.is_own)
        ):
            if ending.failure:
                error = FedglmError.from_failure(Failure.FromString(ending.failure))
                error.private = ending.private
                raise error
        return {site: Result(FitResult.FromString(each.result)) for site, each in endings.items()}

    def status(self, name: str) -> str:
        """The site's latest line of progress."""
        lines = (self.directory(name) / PROGRESS_FILE).read_text("utf-8", "replace").splitlines()
        return lines[-1] if lines else ""

    def cut(self, one: str, other: str, silently: bool = False) -> None:
        """Reset the link between two sites, or if `silently` hold back whatever it carries."""
        self._relay(one, other).cut(silently)
        self._relay(other, one).cut(silently)

    def mend(self, one: str, other: str) -> None:
        self._relay(one, other).mend()
        self._relay(other, one).mend()

    def _set_up(self) -> None:
        from fedglm.site_agent.peer.graph import Graph, disconnected

        reached = Graph(self.neighbours).distances(self.sites[0])
        if cut_off := [site for site in self.sites if site not in reached]:
            raise disconnected(list(reached), cut_off)
        ports = {site: self._reserve_port() for site in self.sites}
        self.addresses = {site: loopback(port) for site, port in ports.items()}
        settings = {}
        for site, others in self.neighbours.items():
            routes = {other: self._route(site, other, ports[other]) for other in sorted(others)}
            settings[site] = {"peer": {"listen": self.addresses[site], "neighbours": routes}}
        nobody = loopback(self._reserve_port())  # the coordinator only issues certificates
        self._enrol({"address": nobody, "listen": nobody}, settings)
        self._write_study(self.study, self._tables, self.rules, self.definition, self.mapping)

    def _await_hand_over(self, name: str) -> None:
        """A peer that is killed after its fit would give the same result when started again."""
        while self._has_ending(name) and self._pids[name] not in self._processes.ask("ended"):
            time.sleep(_POLL_SECONDS)
        self.kill(name)

    def _has_ending(self, name: str) -> bool:
        return (self.directory(name) / ENDING_FILE).exists()

    def _ending(self, name: str) -> Ending:
        return msgspec.json.decode((self.directory(name) / ENDING_FILE).read_bytes(), type=Ending)
