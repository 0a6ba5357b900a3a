"""The rows and columns of its table that a site's policy lets a job read."""

import functools
import threading
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.names import Names
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.readers import fingerprint, read_table
from fedglm.common.tables.records import Records, read_records
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Kind, Table
from fedglm.site_agent.control.policy import Study

_reading = threading.Lock()  # jobs that start together share one reading of the file


class StudyTable:
    """One reading of a study's table."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._version = fingerprint(study.data)
        with _reading:
            read = _read if self._version is None else _read_once
            self.table = read(study.data, study.id_column, self._version)
        names = Names(self.table.kinds)
        self.id_column = _required(names, study.id_column) if study.id_column else None
        allowed = {_required(names, name) for name in study.columns or self.table.kinds}
        allowed.discard(self.id_column or "")
        self.columns = [name for name in self.table.kinds if name in allowed]
        self._names = Names(self.columns)
        self.condition = _condition(study.where, self.table) if study.where else None

    def holds(self, name: str) -> bool:
        return self._names.find(name) is not None

    def own_name(self, name: str) -> str:
        """What the table calls a column that jobs may use."""
        column = self._names.find(name)
        if column is None:
            raise FedglmError("policy", f"It offers no column {name!r}. Ask its operator.")
        return column

    def kind(self, name: str) -> Kind:
        return self.table.kinds[self.own_name(name)]

    def records(
        self,
        names: Sequence[str],
        id_as: str | None = None,
        cluster: Any = None,
        at_once: bool = False,
    ) -> Chunks[Records]:
        """Reading `at_once` takes more memory, but decodes no Parquet row group twice."""
        sources = {name: self.own_name(name) for name in names}
        if id_as and self.id_column:
            sources[id_as] = self.id_column
        table, condition = self.table, self.condition
        if at_once:
            needed = {
                *sources.values(),
                *([] if condition is None else condition.meta.root_names()),
            }
            frame = table.frame.select(pl.selectors.by_name(needed - table.faults.keys()))
            table = replace(table, frame=frame.collect().lazy())
        return read_records(table, sources, condition, cluster)

    @property
    def is_scanned(self) -> bool:
        """Whether its pieces can be read from storage one at a time."""
        path = Path(self._study.data.location)
        return path.suffix.lower() in (".parquet", ".pq") or path.is_dir()

    def check_unchanged(self) -> None:
        """A scanned table is read more than once, and two versions must never be mixed."""
        if self.is_scanned and fingerprint(self._study.data) != self._version:
            raise FedglmError("site_unavailable", "Its table changed during the job. Try again.")


def open_table(study: Study) -> Table:
    """All that any job may read, for the operator to check."""
    opened = StudyTable(study)
    table, condition = opened.table, opened.condition
    columns = [name for name in (opened.id_column, *opened.columns) if name]
    frame = table.frame if condition is None else table.frame.filter(condition)
    rows = table.rows if condition is None else frame.select(pl.len()).collect().item()
    kinds = {name: table.kinds[name] for name in columns}
    return replace(table, frame=frame.select(pl.selectors.by_name(columns)), kinds=kinds, rows=rows)


def _read(source: Source, id_column: str | None, version: Hashable) -> Table:
    return read_table(source, [id_column] if id_column else [])


_read_once = functools.lru_cache(maxsize=2)(_read)


def _required(names: Names, name: str) -> str:
    column = names.find(name)
    if column is None:
        raise FedglmError(
            "bad_data",
            f"Its table has no column {name!r}, which the study names. Correct either one.",
            private=names.hint(name).strip(),
        )
    return column


def _condition(where: str, table: Table) -> pl.Expr:
    try:
        condition = pl.sql_expr(where).fill_null(False)
        table.frame.head(1).filter(condition).collect()
    except pl.exceptions.PolarsError as error:
        raise FedglmError(
            "bad_settings",
            "Its row filter does not suit its table. Its operator should correct `where`.",
            private=str(error).partition("\n")[0],
        ) from None
    columns = condition.meta.root_names()
    if not columns:
        raise FedglmError("bad_settings", "Its row filter names no column. Correct `where`.")
    for column in columns:
        if fault := table.faults.get(column):
            raise FedglmError(fault.reason, "Its row filter cannot be applied.", private=str(fault))
    return condition
