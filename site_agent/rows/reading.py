"""The rows and columns of its table that a site's policy lets a job read."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data
from fedglm.common.model.terms import used_columns
from fedglm.common.names import Names, fold
from fedglm.common.protocol.offered import columns_for_values, left_out
from fedglm.common.study.conforming import exact_columns
from fedglm.common.study.definition import Column
from fedglm.common.tables.chunks import Chunks
from fedglm.common.tables.readers import NO_ROWS, fingerprint, is_scanned, read_table
from fedglm.common.tables.records import Records, read_records
from fedglm.common.tables.source import Source
from fedglm.common.tables.table import Kind, Table, damaged
from fedglm.protos.attempt_pb2 import Header
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.rows.study_rows import Selection, select

Guard = Callable[[], AbstractContextManager[None]]
_SAMPLED_ROWS = 1000
_reading = threading.Lock()  # jobs that start together share one reading of the file


class StudyTable:
    """One reading of a study's table.

    `raw` is the site's own table. `table` has the same rows, with the definition's columns in
    place of any that have their names.
    """

    def __init__(self, study: Study, same_query: Table | None = None, room: int = 0) -> None:
        """A database may give its rows in another order each time, unless `same_query` is used.

        Parquet that fits in `room` bytes is decoded once and held, as every other format is.
        """
        self.study, self.room = study, room
        self.lots: NDArray[np.uint16] | None = None  # unless set, a row's lot goes by its place
        self.version = fingerprint(study.data)
        self.is_scanned = is_scanned(study.data)
        self.scanning: Guard = nullcontext
        if self.is_scanned:
            self.scanning = functools.partial(_scanning, study.data, self.version)
        # Where sites hold different people, the others may carry a fit for one that has none.
        source = study.data, _exact(study), not study.id_column
        with _reading:
            if self.version is None:
                self.raw = same_query or read_table(*source)
                self._selection = select(self.raw, study)
            else:
                with self.scanning():
                    self.raw = _read_once(*source, self.version, room)
                    key = self.version, room, study.reading
                    self._selection = _select_once(_Terms(key, self.raw, study))
        self.table, self._filter = self._selection.table, self._selection.keep
        self.cohort_left = self._selection.cohort_left
        names = Names(self.table.kinds)
        self.id_column = _required(names, study.id_column) if study.id_column else None
        offered = self.table.kinds if study.definition is None else self._selection.defined
        pinned = offered if study.columns is None else study.columns
        allowed = {_required(names, name) for name in pinned} - {self.id_column}
        ids = {name for name in offered if (own := self.declared(name)) and own.type == "id"}
        # They may say which rows belong together, and nothing else.
        groups = (ids & allowed) | {names.find(name) for name in study.identifiers}
        self.identifiers = [name for name in offered if name in groups - {self.id_column}]
        self.columns = [name for name in offered if name in allowed and name not in groups]
        self._names, self._admitted = Names(self.columns), set[str]()
        self.room_for_columns = 0  # bytes. A plan sets it
        self._decoded = dict[str, pl.Series]()
        self._changing = threading.Lock()  # a plan's items share this reading

    def declared(self, name: str) -> Column | None:
        """What the study's definition says of a column."""
        return self.study.definition.column(name) if self.study.definition else None

    def header(self) -> Header:
        return Header(columns=self.columns, identifiers=self.identifiers)

    def admit_ids(self, model: Model) -> None:
        """Lets this job read the ids by which the model only groups rows, or tells their gaps."""
        if not self.identifiers:
            return
        ids = Names(self.identifiers)
        wanted = set(map(ids.find, used_columns(model)))
        wanted -= set(map(ids.find, columns_for_values(model)))
        with self._changing:
            self._admitted.update(filter(None, wanted))
            self._names = Names([*self.columns, *self._admitted])

    def refuse_ids(self, model: Model, summarised: Sequence[str] = ()) -> None:
        """A task may not use an id's values, though another item of its plan has admitted it."""
        if not self.identifiers:
            return
        every, ids = Names([*self.columns, *self.identifiers]), set(map(fold, self.identifiers))
        for name in *summarised, *columns_for_values(model):
            if fold(name) in ids and every.find(name) not in self.columns:
                raise left_out(name)

    def require_rows(self) -> None:
        if self.table.rows and not self._selection.rows:
            raise FedglmError.of(Cause.NOBODY)

    def holds(self, name: str) -> bool:
        return self._names.find(name) is not None

    def own_name(self, name: str) -> str:
        """What the table calls a column that jobs may use."""
        column = self._names.find(name)
        if column is None and Names(self.identifiers).find(name):
            raise left_out(name)
        if column is None:
            raise FedglmError.of(Cause.NOT_OFFERED, name)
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
        needed = {*sources.values(), *(keep.columns if keep else ())} - table.faults.keys()
        if not cluster and (shared := self._shared_columns(needed)) is not None:
            table = replace(table, frame=shared.lazy())
        elif at_once:
            frame = table.frame.select(pl.selectors.by_name(needed))
            with self.scanning():
                table = replace(table, frame=frame.collect().lazy())
        chunks = read_records(table, sources, keep.expr if keep else None, cluster)
        steps = (functools.partial(_piece, self.scanning, step) for step in chunks.steps)
        chunks = replace(chunks, steps=tuple(steps))
        return chunks if self.lots is None else chunks.map(functools.partial(_drawn, self.lots))

    def ids_outside(self, id_as: str) -> list[Records]:
        """Of the rows that the operator shares, but that are outside the definition's cohort."""
        if self._selection.outside is None or self.id_column is None:
            return []
        with self.scanning():
            return list(read_records(self.table, {id_as: self.id_column}, self._selection.outside))

    def _shared_columns(self, names: set[str]) -> pl.DataFrame | None:
        """So that the items of a plan decode each column of Parquet once, as far as they fit."""
        if not (self.is_scanned and self.room_for_columns and names):
            return None
        with self._changing:
            if 16 * self.table.rows * len(names | self._decoded.keys()) > self.room_for_columns:
                return None
            if fresh := names - self._decoded.keys():
                with self.scanning():
                    frame = self.table.frame.select(pl.selectors.by_name(fresh)).collect()
                self._decoded |= frame.to_dict()
            return pl.DataFrame([self._decoded[name] for name in sorted(names)])

    def visible(self) -> Table:
        """All that any job may read."""
        frame = self.table.frame.filter(self._filter.expr) if self._filter else self.table.frame
        kinds = {name: self.table.kinds[name] for name in (self.id_column, *self.columns) if name}
        frame = frame.select(pl.selectors.by_name(list(kinds)))
        return replace(self.table, frame=frame, kinds=kinds, rows=self._selection.rows, lines=None)

    def check_unchanged(self) -> None:
        """A scanned table is read more than once, and two versions must never be mixed."""
        if self.is_scanned:
            _check_unchanged(self.study.data, self.version)


def open_table(study: Study) -> Table:
    """All that any job may read, for the operator to check."""
    opened = StudyTable(study)
    if not opened.table.rows:
        raise bad_data(NO_ROWS)
    return opened.visible()


def _exact(study: Study) -> tuple[str, ...]:
    if study.definition is None:
        return (study.id_column,) if study.id_column else ()
    return tuple(exact_columns(study.definition, study.mapping, study.id_column))


@functools.lru_cache(maxsize=2)
def _read_once(
    source: Source, exact: tuple[str, ...], allow_empty: bool, version: Hashable, room: int
) -> Table:
    table = read_table(source, exact, allow_empty)
    # A column with a fault may hold anything, such as images.
    if room and is_scanned(source) and not table.faults and _decoded_size(table) <= room:
        frame = table.frame.collect()
        _check_unchanged(source, version)
        return replace(table, frame=frame.lazy())
    return table


def _decoded_size(table: Table) -> int:
    """In bytes. Texts are taken to be as long as in the first rows."""
    types = table.frame.collect_schema()
    size = 8 * table.rows * len(types)
    if pl.String in types.dtypes():
        texts = table.frame.select(pl.selectors.string()).head(_SAMPLED_ROWS).collect()
        size += table.rows * (8 * texts.width + int(texts.estimated_size()) // max(len(texts), 1))
    return size


@dataclass(frozen=True)
class _Terms:
    """Equal while neither the table nor the terms that select from it have changed."""

    key: Hashable
    raw: Table = field(compare=False)
    study: Study = field(compare=False)


@functools.lru_cache(maxsize=2)
def _select_once(terms: _Terms) -> Selection:
    return select(terms.raw, terms.study)


def _required(names: Names, name: str) -> str:
    column = names.find(name)
    if column is None:
        raise FedglmError.of(Cause.LOST_COLUMN, name, private=names.hint(name).strip())
    return column


@contextmanager
def _scanning(source: Source, version: Hashable) -> Iterator[None]:
    """Names the cause when Parquet files that could be read a moment ago no longer can."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        _check_unchanged(source, version)
        raise damaged("Parquet", error) from None


def _drawn(lots: NDArray[np.uint16], records: Records) -> Records:
    return replace(records, lots=lots[records.positions])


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
    ).leaving_as(Cause.TABLE_CHANGED)
