"""Sites with real rules, whose ledgers last from job to job. Jobs run in memory."""

import asyncio
import uuid
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from inmemory import contexts, coordinate, permit_of
from links import linked_in_memory

from fedglm.analyst.request import build_fit
from fedglm.common.concurrency import all_of
from fedglm.common.errors import FedglmError
from fedglm.common.files import syncing
from fedglm.common.protocol.inbox import as_bytes
from fedglm.common.protocol.rules import Rules
from fedglm.protos.job_pb2 import Describe, Job
from fedglm.site_agent.control.requests import Requests
from fedglm.site_agent.gate import Gate
from fedglm.site_agent.tasks import dispatch as site

ROW = pl.int_range(pl.len())
DEFAULTS = Rules()


def patients(n=600, seed=1):
    draw = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "age": draw.integers(30, 90, n),
            "year": draw.integers(2005, 2025, n),
            "kg": draw.normal(80, 12, n).round(1),
            "sbp": draw.normal(130, 15, n).round(3),
            "hiv": draw.binomial(1, 0.3, n),
            "lab": draw.normal(size=n).round(2),
        }
    )


def without(table, column, *rows):
    return table.with_columns(pl.when(~ROW.is_in(rows)).then(column))


class Standing:
    """A single table is dealt to the sites row by row."""

    def __init__(
        self, folder, tables, sites=3, rules=DEFAULTS, query=None, insiders=None, **changes
    ):
        self._folder, self._count = Path(folder), sites
        self._folder.mkdir(exist_ok=True)
        self.tables = self._dealt(tables)
        self.sites = contexts(folder, self.tables, rules=rules, release=(), **changes)
        self.on_send = lambda site, kind: None
        self.messages = []  # of the latest job: (sender, recipient, label, bytes)
        for name, context in self.sites.items():
            data = msgspec.structs.replace(context.study.data, query=query)
            self._change(name, data=data, insiders=insiders or {})

    def directory(self, name):
        return self.sites[name].directory

    def share(self, tables, name="study", where=None):
        """With no tables, the files stay as they are."""
        self.tables = self.tables if tables is None else self._dealt(tables)
        for (each, context), table in zip(self.sites.items(), self.tables, strict=True):
            data = context.study.data
            if tables is not None:
                data = type(data)(str(context.directory / f"{uuid.uuid4().hex}.parquet"))
                table.write_parquet(data.location)
            self._change(each, name=name, data=data, where=where)

    def fit(self, formula, analyst="ada", family="gaussian", **options):
        return self.run(Job(analyst=analyst, fit=build_fit(formula, family=family, **options))).fit

    def describe(self):
        return self.run(Job(analyst="ada", describe=Describe())).description

    def held(self, formula, **options):
        """The analyst's message, which is empty if the job ran."""
        try:
            self.fit(formula, **options)
        except FedglmError as error:
            assert error.reason == "held", error
            return error.message
        return ""

    def requests(self):
        return [r for name in self.sites for r in Requests(self.directory(name)).listed("held")]

    def approve(self):
        for requests in (Requests(self.directory(name)) for name in self.sites):
            for request in requests.listed("held"):
                requests.approve(request)

    def run(self, job):
        job.id, job.study = uuid.uuid4().hex, next(iter(self.sites.values())).study.name
        self.messages = []

        async def everyone():
            syncing.set(False)
            links, steps = {}, []
            for name, context in self.sites.items():
                up, links[name] = linked_in_memory(name, "coordinator")
                self._tap(up, name), self._tap(links[name], "coordinator")
                permit = permit_of(context.study)
                permit.record = lambda kind, *_, name=name: self.on_send(name, kind)
                steps.append(site.run(job, Gate(up, permit), context))
            return (await all_of([coordinate(job, links), *steps]))[0]

        return asyncio.run(everyone())

    def _tap(self, link, sender):
        send = link.send

        async def tapped(label, payload=b""):
            self.messages.append((sender, link.partner, label, bytes(as_bytes(payload))))
            await send(label, payload)

        link.send = tapped

    def _dealt(self, tables):
        count = self._count
        return tables if isinstance(tables, list) else [tables[i::count] for i in range(count)]

    def _change(self, site, **terms):
        context = self.sites[site]
        self.sites[site] = replace(context, study=msgspec.structs.replace(context.study, **terms))
