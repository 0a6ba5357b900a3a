"""From a site's own table to the study's: its mapping, the cohort, its filter, and their check."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_data, bad_settings
from fedglm.common.expressions.translation import Translation, row_filter
from fedglm.common.expressions.tree import columns_of
from fedglm.common.names import Names, listed
from fedglm.common.study.cohort import cohort_parts
from fedglm.common.study.conforming import Conformed, conform
from fedglm.common.study.definition import Definition
from fedglm.common.tables.table import Table
from fedglm.site_agent.control.policy import Study


@dataclass(frozen=True)
class Selection:
    table: Table  # every row of the site's own table, in the same order
    keep: Translation | None  # true for the rows of the study
    rows: int  # how many those are
    defined: Sequence[str] = ()  # the definition's columns that the site has
    cohort_left: Sequence[int] = ()  # the parts of the cohort that other linked sites must apply
    outside: pl.Expr | None = None  # true for the rows that only the cohort leaves out


def select(raw: Table, study: Study) -> Selection:
    if study.definition is None:
        keep = _all_of(_own_filter(study.where, raw))
        return Selection(raw, keep, _count(raw, keep))
    if (link := study.definition.column(study.id_column or "")) and link.type != "id":
        raise bad_settings(f"The definition must give {study.id_column!r} the type id, for --id.")
    conformed = conform(raw, study.definition, study.mapping, study.data.decimal)
    table = conformed.table
    own = _own_filter(study.where, table)
    cohort, left = _cohort(study.definition, conformed, is_linked=study.id_column is not None)
    keep = _all_of([*own, *cohort])

    # A value that cannot be read would drop its row unseen, so a filter's columns must be
    # readable in the rows that it drops too.
    kept, filtered = _expr(keep), keep.columns if keep else ()
    rows = dict.fromkeys(conformed.made, (kept, kept))
    for filters, seen in (cohort, _expr(_all_of(own))), (own, pl.lit(True)):
        rows |= {name: (seen, kept) for each in filters for name in each.columns if name in rows}
    table = replace(table, faults=table.faults | conformed.misfits(rows))
    if faults := [table.faults[name] for name in filtered if name in table.faults]:
        raise faults[0]
    if raw.lines is not None:  # it is in memory, so each job need not convert it again
        table = replace(table, frame=table.frame.collect().lazy())
    outside = _expr(_all_of(own)) & ~kept.fill_null(False) if cohort else None
    return Selection(table, keep, _count(table, keep), list(conformed.made), left, outside)


def _cohort(
    definition: Definition, conformed: Conformed, is_linked: bool
) -> tuple[list[Translation], list[int]]:
    names, applied, left = Names(conformed.made), [], []
    # Whom such a site leaves out would stay in the study, with the value `absent`.
    lists_cases = any(definition.columns[name].absent is not None for name in conformed.made)
    for index, part in enumerate(cohort_parts(definition)):
        lacking = [name for name in columns_of(part) if names.find(name) is None]
        if is_linked and (lacking or lists_cases):
            left.append(index)
        elif lacking:
            raise bad_data(
                f"Its table has no column {listed(lacking)}, which the definition's `where` "
                "needs. Its operator should make it in a mapping."
            ).leaving_as(Cause.NO_COHORT)
        else:
            try:
                applied.append(row_filter(part, conformed.table, conformed.made))
            except FedglmError as error:
                if error.reason != "bad_formula":
                    raise
                message = f"The definition's `where` is not valid. {error.message}"
                raise FedglmError("bad_settings", message, private=error.private).leaving_as(
                    Cause.NO_COHORT
                ) from None
    return applied, left


def _own_filter(where: str | None, table: Table) -> list[Translation]:
    if where is None:
        return []
    from fedglm.common.expressions.sql import parse

    try:
        return [row_filter(parse(where), table, table.kinds)]
    except FedglmError as error:  # its words quote the filter, which analysts do not see
        raise FedglmError(
            "bad_settings" if error.reason == "bad_formula" else error.reason,
            "Its row filter is not valid for its table. Its operator should correct `where`.",
            private=f"{error.message} {error.private}".strip(),
        ).leaving_as(Cause.BAD_FILTER) from None


def _all_of(filters: Sequence[Translation]) -> Translation | None:
    if not filters:
        return None
    columns = dict.fromkeys(name for each in filters for name in each.columns)
    both = functools.reduce(operator.and_, (each.expr for each in filters))
    return Translation(both, "boolean", tuple(columns))


def _expr(keep: Translation | None) -> pl.Expr:
    return pl.lit(True) if keep is None else keep.expr


def _count(table: Table, keep: Translation | None) -> int:
    if keep is None:
        return table.rows
    return int(table.frame.select(keep.expr.sum()).collect(engine="streaming").item())
