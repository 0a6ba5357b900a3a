import socket
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fedglm.cli import main
from fedglm.common.errors import FedglmError
from fedglm.protos.job_pb2 import Fit, Job
from fedglm.site_agent.control.audit import Audit
from fedglm.testing import Consortium

STANDINS = Path(__file__).with_name("standins.py")
SITES = ["north", "south", "Hôpital St. Éloi"]
COUNT = sum(map(len, SITES))  # the stand-in's answer


def table(seed, rows=200):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    y = (random.random(rows) < 1 / (1 + np.exp(-x))).astype(int)
    return pl.DataFrame({"id": [f"p{row}" for row in range(rows)], "y": y, "x": x, "z": z})


def consortium(sites=SITES, **options):
    tables = {site: table(seed) for seed, site in enumerate(sites)}
    return Consortium(tables, preload=[STANDINS], **{"approve": True} | options)


def job(script="count", study="study", **fields):
    return Job(study=study, fit=Fit(method=f"do:{script}", **fields))


def run(client, *arguments, timeout=60, **options):
    return client.wait(client.submit(job(*arguments, **options), timeout)).fit


def held(client, study="study", timeout=60):
    """A job that every site has begun, and that stays running until `release`."""
    job_id = client.submit(job("hold", study), timeout)
    eventually(lambda: status_of(client, job_id).progress == "begun")
    return job_id


def release(running, job_id):
    for site in running.sites:
        (running.directory(site) / f"go-{job_id}").touch()


def status_of(client, job_id):
    return next(status for status in client.jobs() if status.job.id == job_id)


@contextmanager
def refused(reason, text="", site=...):
    with pytest.raises(FedglmError) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value
    assert text in caught.value.message
    assert site is ... or caught.value.site == site


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def audited(directory, job_id):
    """The job's entries, once it has ended at that site."""

    def whole():
        entries = [entry for entry in Audit(directory).entries() if entry.get("job") == job_id]
        return entries and entries[-1]["event"] in ("done", "failed", "refused") and entries

    return eventually(whole)


def command(name, directory, *arguments):
    return main([name, "--dir", str(directory), *map(str, arguments)])


def enrol(running, directory, name, *options):
    file = directory.with_suffix(".invitation")
    assert command("invite", running.directory("coordinator"), name, "--out", file, *options) == 0
    assert command("join", directory, file) == 0
    return directory


@contextmanager
def closed_port():
    """A port of this test's own, on which nothing listens."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
