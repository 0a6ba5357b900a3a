"""A plan is one job of several items. Each runs as the task that it would be alone.

Items of a study whose sites hold different people run side by side, and are judged together. For
that they meet at each step of the clearance, at every site and at the coordinator.
"""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedglm.common.crypto.signing import sha256
from fedglm.common.errors import FedglmError, bad_settings, unsupported
from fedglm.protos.job_pb2 import Job

MOST_PLAN_ITEMS = 200  # models and tables, with each crude and subgroup model counted
# These end one item. Any other error ends the plan.
_OWN_FAULTS = {
    "bad_data",
    "bad_formula",
    "no_overlap",
    "not_converged",
    "policy",
    "separation",
    "too_large",
    "unsupported",
}
_NOT_ITEMS = (None, "plan", "score", "describe")


def ends_one_item(error: FedglmError) -> bool:
    return error.reason in _OWN_FAULTS


def item_jobs(job: Job) -> dict[str, Job]:
    """Each item as a job of its own, by name. Sites store their shares under these ids."""
    items, jobs = job.plan.items, {}
    if job.HasField("plan") and not items:
        raise bad_settings("The plan is empty. Add a table or a model.")
    if len(items) > MOST_PLAN_ITEMS:
        raise FedglmError(
            "too_large",
            f"The plan comes to {len(items):,} models and tables, and may have "
            f"{MOST_PLAN_ITEMS}. Split it.",
        )
    for index, item in enumerate(items):
        if not item.name or item.name in jobs:
            raise bad_settings(f"The name {item.name!r} is empty or used twice.")
        if item.task.WhichOneof("task") in _NOT_ITEMS:
            raise unsupported(f"A plan cannot run the task of {item.name!r}.")
        own = jobs[item.name] = Job.FromString(item.task.SerializeToString())
        own.id = sha256(f"{job.id} {index}".encode()).hex()[:32]
        own.study, own.analyst, own.deadline = job.study, job.analyst, job.deadline
    return jobs


def task_name(job: Job) -> str:
    return "standardise" if job.fit.exposure else job.WhichOneof("task") or ""


def task_of(job: Job, item: str) -> Job:
    """The job itself, unless it is a plan."""
    return next((each.task for each in job.plan.items if each.name == item), job)


class _Arrival(NamedTuple):
    step: str
    brought: Any
    answer: asyncio.Future[Any]


class Rendezvous:
    """Items `attend` each step. One task waits until they have `gathered`, and acts for all."""

    def __init__(self, items: list[str]) -> None:
        self._running = items.copy()
        self._waiting: dict[str, _Arrival] = {}
        self._changed = asyncio.Event()
        self._is_over = False

    async def attend(self, item: str, step: str, brought: Any = None) -> Any:
        if self._is_over:
            raise unsupported("This task cannot be part of a plan. Run it alone.")
        answer = asyncio.get_running_loop().create_future()
        self._waiting[item] = _Arrival(step, brought, answer)
        self._changed.set()
        return await answer

    def leave(self, item: str) -> None:
        self._running.remove(item)
        self._changed.set()

    async def gathered(self, step: str) -> dict[str, Any]:
        """What each item that is still running has brought, in the plan's order."""
        while not self._waiting.keys() >= set(self._running):
            await self._change()
        arrivals = {item: self._waiting[item] for item in self._running}
        return {item: each.brought for item, each in arrivals.items() if each.step == step}

    def dismiss(self, items: Mapping[str, Any], answer: Any = None) -> None:
        for item in items:
            self._waiting.pop(item).answer.set_result(answer)

    async def admit(self, answers: Mapping[str, Any], needs: Mapping[str, int], room: int) -> None:
        """The last step. Items go on as memory allows, and one that needs it all goes alone.

        Every party admits them in the plan's order, so the earliest can always finish.
        """
        self._is_over, admitted = True, list[str]()
        for item, answer in answers.items():
            while (busy := [each for each in admitted if each in self._running]) and (
                sum(needs.get(each, 0) for each in [*busy, item]) > room
            ):
                await self._change()
            admitted.append(item)
            self._waiting.pop(item).answer.set_result(answer)

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
