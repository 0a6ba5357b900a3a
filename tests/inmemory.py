"""Runs whole jobs through both sides' real code, joined by in-memory links."""

import asyncio
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from links import linked_in_memory

from fedglm.common.crypto.signing import fingerprint, new_key, public_bytes
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.common.releases import Setting
from fedglm.common.tables.source import Source
from fedglm.coordinator.tasks import dispatch as coordinator
from fedglm.formula.parser import parse_model
from fedglm.protos.job_pb2 import Fit, Job
from fedglm.site_agent.control.context import Context
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.gate import Gate, Permit
from fedglm.site_agent.tasks import dispatch as site

DEFAULT_RULES = Rules(hold_jobs=False, round_results=False)  # as under `simulate`


def contexts(folder, tables, id=None, rules=DEFAULT_RULES, release=("gram", "scores"), **changes):
    """`tables` maps names to paths or to anything that makes a polars frame, or lists them."""
    if not isinstance(tables, dict):
        tables = {f"site{index}": table for index, table in enumerate(tables)}
    keys = {name: new_key() for name in tables}
    pins = {name: fingerprint(public_bytes(key.public_key())) for name, key in keys.items()}
    result = {}
    for name, table in tables.items():
        directory = Path(folder) / name
        directory.mkdir(exist_ok=True)
        path = table
        if not isinstance(table, str | Path):
            path = directory / f"{uuid.uuid4().hex}.parquet"
            pl.DataFrame(table).write_parquet(path)
        study = Study(
            name="study",
            data=Source(str(path)),
            id_column=id,
            release=release,
            sites=pins,
            analysts={},
            rules=rules,
        )
        result[name] = replace(Context(name, keys[name], directory, study, 8 << 30), **changes)
    return result


def permit_of(study):
    setting = Setting.ROWS if study.id_column is None else Setting.LINKED
    return Permit(setting, lambda *sent: None, study.release)


async def coordinate(job, links):
    """With no one to tell of progress, and memory for everything."""
    return await coordinator.run(job, links, lambda text: None, lambda size: asyncio.sleep(0))


def run_job(job, sites, connect=linked_in_memory):
    """`connect(site, "coordinator")` makes the two ends of each link."""
    job.id, job.study = job.id or uuid.uuid4().hex, "study"

    async def at_site(name, link):
        try:
            await site.run(job, Gate(link, permit_of(sites[name].study)), sites[name])
        except FedglmError as error:
            error.site = None if error.reason == "held" else name
            raise

    async def everyone():
        ends = {name: connect(name, "coordinator") for name in sites}
        links = {name: pair[1] for name, pair in ends.items()}
        async with asyncio.TaskGroup() as group:
            outcome = group.create_task(coordinate(job, links))
            for name, pair in ends.items():
                group.create_task(at_site(name, pair[0]))
        return outcome.result()

    try:
        return asyncio.run(everyone())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def fit_job(formula, method="auto", **options):
    request = {
        key: options.pop(key) for key in list(options) if key in Fit.DESCRIPTOR.fields_by_name
    }
    return Job(fit=Fit(model=parse_model(formula, **options), method=method, **request))


def fit(
    tables,
    formula,
    method="auto",
    *,
    id=None,
    rules=DEFAULT_RULES,
    connect=linked_in_memory,
    **options,
):
    with tempfile.TemporaryDirectory() as folder:
        sites = contexts(folder, tables, id, rules)
        return run_job(fit_job(formula, method, **options), sites, connect).fit


def estimates(result):
    return {c.term: c.estimate if c.HasField("estimate") else None for c in result.coefficients}


def std_errors(result):
    terms = [c.term for c in result.coefficients if c.HasField("estimate")]
    covariance = np.reshape(result.covariance, (len(terms), len(terms)))
    return dict(zip(terms, np.sqrt(np.diag(covariance)), strict=True))
