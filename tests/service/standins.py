"""Run by the launcher: small computations that misbehave on request, beside the real ones.

A job whose method is "do:SCRIPT" or "do:SCRIPT:SITE" runs a stand-in, in which SITE misbehaves.
"""

import asyncio
import time

import numpy as np

from fedglm.common.errors import FedglmError
from fedglm.common.releases import Release
from fedglm.coordinator.tasks import dispatch as coordinator_tasks
from fedglm.protos.frame_pb2 import Frame
from fedglm.protos.job_pb2 import Failure
from fedglm.protos.result_pb2 import FitResult, Outcome
from fedglm.site_agent.tasks import dispatch as site_tasks

real_coordinator, real_site = coordinator_tasks.run, site_tasks.run
BEGUN, COUNT, FLOOD = Release.READY, Release.HELLO, Release.COLUMN_NAMES
BIG = 8 << 20  # words: more than every buffer between two parties holds


async def coordinate(job, links, progress, reserve):
    if not job.fit.method.startswith("do:"):
        return await real_coordinator(job, links, progress, reserve)
    script = job.fit.method.split(":")[1]
    if script == "hold":
        await reserve(job.fit.max_bytes)
    for link in links.values():
        await link.send("begin")
    for link in links.values():
        await link.receive_bytes(BEGUN)
    progress("begun")
    while script == "block-coordinator" and time.time() < job.deadline:
        time.sleep(0.05)  # like arithmetic, it never yields to its event loop
    if script == "crash-coordinator":
        raise KeyError("a coordinator's secret")
    if script.endswith("while-computing"):
        await asyncio.Future()
    if script.endswith("while-writing"):
        for link in links.values():
            await link.send("big", np.zeros(BIG))
    if script == "flood":
        for link in links.values():
            await link.receive_array(FLOOD, np.float64, job.fit.max_bytes // 8)
    if script == "extra-step":
        await next(iter(links.values())).receive_bytes(COUNT)
    counts = [await link.receive_array(COUNT, np.int64, 1) for link in links.values()]
    covariance = np.arange(job.fit.max_rounds, dtype=float)
    return Outcome(fit=FitResult(job_id=job.id, n=int(sum(counts)[0]), covariance=covariance))


async def take_part(job, gate, context):
    if not job.fit.method.startswith("do:"):
        return await real_site(job, gate, context)
    _, script, *culprit = job.fit.method.split(":")
    await gate.receive_bytes("begin")
    await gate.release(BEGUN)
    if culprit == [context.name]:
        await misbehave(script, gate._link)  # as the gate never would
    elif "-while-" in script:
        await asyncio.Future()
    while script == "hold" and not (context.directory / f"go-{job.id}").exists():
        await asyncio.sleep(0.01)
    if script == "flood":
        await gate.release(FLOOD, np.zeros(job.fit.max_bytes // 8))
    await gate.release(COUNT, np.array([len(context.name)]))
    return None


async def misbehave(script, link):
    if script.startswith("refuse"):
        await asyncio.sleep(0.1)  # until the coordinator is stuck
        raise FedglmError("bad_data", "A cell is wrong.", site="south", private="row 3: Smith")
    if script == "backlog-while-computing":
        sending = asyncio.create_task(link.send("big", np.zeros(BIG)))
        await asyncio.sleep(0.2)
        sending.cancel()
        raise FedglmError("bad_data", "A cell is wrong.")
    if script == "crash":
        raise ValueError("could not convert 'Smith'")
    if script == "stall":
        await asyncio.Future()
    if script == "wait-for-more":
        await link.send(COUNT, np.array([1]))
        await link.receive_bytes("more")
    if script == "wrong-label":
        await link.send("surprise")
    if script == "blame":
        await link._write(Frame(failure=Failure(reason="bad_data", message="No.", site="south")))
    if script == "undecodable":
        await link._write.__self__._stream._cython_call.send_serialized_message(b"\xff\xff\xff")
        await link.receive_bytes("more")
    if script == "oversized":
        await link._write(Frame(label=COUNT, data=bytes(5 << 20)))
        await link.receive_bytes("more")


coordinator_tasks.run, site_tasks.run = coordinate, take_part
