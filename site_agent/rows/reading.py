"""The rows and columns of its table that a site's policy lets a job read."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.translation import Translation, row_filter
from fedglm.common.names import Names
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.readers import NO_ROWS, fingerprint, is_scanned, read_table
from fedglm.common.tables.records import Records, read_records
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Kind, Table, damaged
from fedglm.site_agent.control.policy import Study

Guard = Callable[[], AbstractContextManager[None]]
_reading = threading.Lock()  # jobs that start together share one reading of the file


class StudyTable:
    """One reading of a study's table."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._version = fingerprint(study.data)
        self.is_scanned = is_scanned(study.data)
        self._scanning: Guard = nullcontext
        if self.is_scanned:
            self._scanning = functools.partial(_scanning, study.data, self._version)
        with _reading:
            read = _read if self._version is None else _read_once
            self.table = read(study.data, study.id_column, self._version)
        names = Names(self.table.kinds)
        self.id_column = _required(names, study.id_column) if study.id_column else None
        pinned = self.table.kinds if study.columns is None else study.columns
        allowed = {_required(names, name) for name in pinned}
        allowed.discard(self.id_column or "")
        self.columns = [name for name in self.table.kinds if name in allowed]
        self._names = Names(self.columns)
        self._filter = None if study.where is None else _row_filter(study.where, self.table)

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
        table, keep = self.table, self._filter
        if at_once:
            needed = {*sources.values(), *(keep.columns if keep else ())}
            frame = table.frame.select(pl.selectors.by_name(needed - table.faults.keys()))
            with self._scanning():
                table = replace(table, frame=frame.collect().lazy())
        chunks = read_records(table, sources, keep.expr if keep else None, cluster)
        steps = (functools.partial(_piece, self._scanning, step) for step in chunks.steps)
        return replace(chunks, steps=tuple(steps))

    def visible(self) -> Table:
        """All that any job may read."""
        frame, rows = self.table.frame, self.table.rows
        if self._filter:
            frame = frame.filter(self._filter.expr)
            with self._scanning():
                rows = frame.select(pl.len()).collect().item()
        kinds = {name: self.table.kinds[name] for name in (self.id_column, *self.columns) if name}
        frame = frame.select(pl.selectors.by_name(list(kinds)))
        return replace(self.table, frame=frame, kinds=kinds, rows=rows)

    def check_unchanged(self) -> None:
        """A scanned table is read more than once, and two versions must never be mixed."""
        if self.is_scanned:
            _check_unchanged(self._study.data, self._version)


def open_table(study: Study) -> Table:
    """All that any job may read, for the operator to check."""
    opened = StudyTable(study)
    if not opened.table.rows:
        raise FedglmError("bad_data", NO_ROWS)
    return opened.visible()


def _read(source: Source, id_column: str | None, version: Hashable) -> Table:
    """Where sites hold different people, the others may carry a fit for one that has none."""
    return read_table(source, [id_column] if id_column else [], allow_empty=not id_column)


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


def _row_filter(where: str, table: Table) -> Translation:
    from fedglm.common.expressions.sql import parse

    try:
        return row_filter(parse(where), table, table.kinds)
    except FedglmError as error:  # its words quote the filter, which analysts do not see
        raise FedglmError(
            "bad_settings" if error.reason == "bad_formula" else error.reason,
            "Its row filter is not valid for its table. Its operator should correct `where`.",
            private=f"{error.message} {error.private}".strip(),
        ) from None


@contextmanager
def _scanning(source: Source, version: Hashable) -> Iterator[None]:
    """Names the cause when Parquet files that could be read a moment ago no longer can."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        _check_unchanged(source, version)
        raise damaged("Parquet", error) from None


def _piece(guard: Guard, read: Callable[[Any], Records], span: Any) -> Records:
    with guard():
        return read(span)


def _check_unchanged(source: Source, version: Hashable) -> None:
    try:
        if fingerprint(source) == version:
            return
        cause = ""
    except FedglmError as error:
        cause = f"{error.message} {error.private}"
    raise FedglmError(
        "site_unavailable",
        "Its table changed during the job: a Parquet file was removed, added or rewritten. "
        "Try again once the table is whole.",
        private=cause,
    )
