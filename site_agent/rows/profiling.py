"""The profiles of a site's columns, over the study's rows and never over a job's choice of them."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache

import polars as pl

from fedglm.common.protocol.rules import Rules
from fedglm.common.study.profiles import profile
from fedglm.protos.study_pb2 import Profile
from fedglm.site_agent.rows.reading import StudyTable

_ENOUGH_ROWS, _ENOUGH_CELLS = 10_000, 10_000_000
_PIECES = 3  # of a larger table, from its first rows to its last, since it may be sorted


def profiles(table: StudyTable, names: Iterable[str], rules: Rules) -> dict[str, Profile]:
    own = {name: table.own_name(name) for name in names if table.holds(name)}
    columns = set(own.values()).intersection(table.columns) - table.table.faults.keys()
    known = {} if table.version is None else _known(table.version, table.study.digest, rules)
    if new := sorted(columns.difference(known)):
        for cells in _sample(table, new):
            coding = table.table.codings.get(cells.name)
            known[cells.name] = profile(cells, rules, coding is not None and not coding.partial)
    found = {name: known[column] for name, column in own.items() if column in columns}
    if table.id_column:  # no other site has the column, so there is nothing to compare
        return {name: Profile(spikes=each.spikes) for name, each in found.items()}
    return found


@lru_cache(16)
def _known(version: Hashable, policy: str, rules: Rules) -> dict[str, Profile]:
    """Those taken so far, which hold until the table, the policy or the rules change."""
    return {}


def _sample(table: StudyTable, columns: list[str]) -> pl.DataFrame:
    """The same rows in every job, whichever columns it uses."""
    wanted = min(_ENOUGH_ROWS, max(_ENOUGH_CELLS // len(table.columns), 500))
    rows = table.table.rows
    size = math.ceil(wanted * rows / max(table.visible().rows, 1) / _PIECES)
    records = table.records(columns)
    if size * _PIECES < rows:
        starts = [(rows - size) * piece // (_PIECES - 1) for piece in range(_PIECES)]
        most = len(records.sources[0])  # rows at once
        spans = [
            range(first, min(first + most, start + size))
            for start in starts
            for first in range(start, start + size, most)
        ]
        records = replace(records, sources=spans)
    return pl.concat(each.frame for each in records)
