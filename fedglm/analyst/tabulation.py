"""The requests for a description of the columns, for Table 1 and for survival curves."""

import re
from collections.abc import Sequence

from fedglm.common.errors import bad_settings
from fedglm.display.notes import pointing_into
from fedglm.formula.parser import parse_cohort, parse_model
from fedglm.protos.job_pb2 import Describe, Job, Survival, Table1


def build_describe(where: str | None) -> Job:
    return Job(describe=Describe(where=None if where is None else parse_cohort(where)))


def build_table1(
    *,
    by: str | None = None,  # a column, or "site()"
    columns: Sequence[str] | None = None,  # by default, all that every site offers
    where: str | None = None,  # the cohort, as a condition in SQL
    complete: Sequence[str] | None = None,  # only people with values in these, as a model has
) -> Job:
    by_site = bool(re.fullmatch(r"\s*site\s*\(\s*\)\s*", by or ""))
    try:
        request = Table1(
            by="" if by_site else (by or "").strip().strip("`"),
            by_site=by_site,
            columns=[columns] if isinstance(columns, str) else columns,
            complete=[complete] if isinstance(complete, str) else complete,
        )
    except UnicodeError:
        raise bad_settings("An option is not valid Unicode. Use a UTF-8 terminal.") from None
    if where is not None:
        request.where.CopyFrom(parse_cohort(where))
    return Job(table1=request)


def build_survival(
    formula: str,
    *,
    event: str | float | None = None,  # the status that is an event
    where: str | None = None,
    complete: Sequence[str] | None = None,
) -> Job:
    with pointing_into(formula):
        model = parse_model(formula, event=event, where=where, complete=complete)
    return Job(survival=Survival(model=model))
