"""Settling what each column holds, from all of its rows."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import polars as pl

from fedglm.common.errors import bad_data
from fedglm.common.names import joined
from fedglm.common.tables import ids, spellings
from fedglm.common.tables.column_rules import INFINITE, Plan, plan_texts, plan_typed
from fedglm.common.tables.forms import EXAMPLES, Survey, quoted_cells, survey
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import Frame, Raw, Table, check_size, name_key, tidy_name

_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_UNNAMED = "has values but no name. Name it or delete it."
_DATE_NAME = re.compile(
    r"(?i)(?<![a-z])(?:date|dob|dod|dt|born|admitted|discharged|fecha)(?![a-z])"
    r"|datum|(?<!candi)date(?![a-z])|^dateof|^(?:adm|admit|admission|discharge|onset|birthday)$"
)
_SERIAL_DAYS = (3654, 54789)  # 1910 to 2050, as a spreadsheet counts them
_SERIALS = (
    "is named like a date, and holds numbers such as a spreadsheet stores dates as. Format its "
    "cells as dates, or rename it if they are not."
)
_ROWS_WORTH_A_FILTER = 2000  # for each column in it; below this, reading them is quicker

# Columns that need the same step share one expression, which keeps wide tables quick.
# Each works row by row, so that a slice of the result reads only that slice of a scan.
_STEPS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "string": lambda column: column.cast(pl.String),
    "float": lambda column: column.cast(pl.Float64),
    "no_nan": lambda column: column.fill_nan(None),
    "null": lambda column: pl.when(column.is_null() & False).then(pl.lit("")).name.keep(),
    "boolean": spellings.boolean,
    "no_date": lambda column: pl.when(column.is_null() & False).then(pl.date(1, 1, 1)).name.keep(),
    "utc": lambda column: column.dt.convert_time_zone("UTC").dt.replace_time_zone(None),
    "declared": lambda column: spellings.tidy(column.cast(pl.String)).replace("", None),
    "text": lambda column: spellings.text(column.cast(pl.String)),
    ".": lambda column: spellings.number(column, "."),
    ",": lambda column: spellings.number(column, ","),
    "day_first": lambda column: spellings.date(spellings.tidy(column), True),
    "month_first": lambda column: spellings.date(spellings.tidy(column), False),
}


def settle(raw: Raw, exact: set[str], decimal: Mark | None) -> Table:
    frame, names, misnamed = _name_columns(raw)
    rows = (
        len(frame) if isinstance(frame, pl.DataFrame) else frame.select(pl.len()).collect().item()
    )

    id_keys = {key for key, name in names.items() if name_key(name) in exact}
    types = {key: dtype for key, dtype in frame.collect_schema().items() if key not in id_keys}
    declared = {key for key in types if raw.names[int(key) - 1] in raw.strings}
    surveys = survey(frame, [k for k in types if types[k] == pl.String and k not in declared])
    plans = {key: plan_typed(dtype) for key, dtype in types.items()}
    marks = {}
    for key, plan, numbers in plan_texts(surveys, raw, decimal):
        plans[key], marks[names[key]] = plan, None if numbers.fault else numbers.step
    plans |= _plan_floats(frame, rows, [key for key, dtype in types.items() if dtype.is_float()])
    examples = {key: _examples(found, plans[key].blame) for key, found in surveys.items()}

    steps = defaultdict(list)
    for key, plan in plans.items():
        steps[plan.step].append(key)
    changes = [_STEPS[step](pl.col(keys)) for step, keys in steps.items() if step]
    for key in id_keys:
        change, fault, examples[key] = ids.as_text(frame, key)
        changes.append(change)
        plans[key] = Plan("text", fault=fault)
    frame = frame.with_columns(changes) if changes else frame
    frame = _renamed(_without_midnights(frame), list(names.values()))

    kinds = {name: plans[key].kind for key, name in names.items()}
    titles = {tidy_name(name): title for name, title in raw.titles.items()}
    table = Table(frame.lazy(), kinds, rows, lines=raw.lines, marks=marks, titles=titles)
    table.notes.extend(raw.notes)
    if left_out := [str(i) for i in range(1, len(raw.names) + 1) if str(i) not in names]:
        table.notes.append(f"Left out row names from R or pandas: column {joined(left_out)}.")
    for key, name in names.items():
        if coding := raw.codings.get(raw.names[int(key) - 1]):
            table.codings[name] = coding
        note = plans[key].why + quoted_cells(examples.get(key, []), raw.lines)
        fault = misnamed.get(key, plans[key].fault)
        if raw.lines is not None and plans[key].kind == "number" and _are_serials(frame, name):
            fault = fault or _SERIALS
        if fault:
            table.faults[name] = bad_data(f"Column '{name}' {fault}", private=note)
        if plans[key].kind == "mixed":
            table.words[name] = note
    return table


def _name_columns(raw: Raw) -> tuple[Frame, dict[str, str], dict[str, str]]:
    """Columns go by their position until the end, since polars reads some names as patterns.

    Also gives the fault of each column that has no name, or shares one.
    """
    check_size(columns=len(raw.names))
    positions: dict[str, int] = {}
    faults = {}
    for position, name in enumerate(map(tidy_name, raw.names), 1):
        if _PANDAS_INDEX.fullmatch(name) or (position == 1 and not name):
            continue  # row names, as R and pandas write them
        if not name:
            name = f"(column {position})"
            faults[str(position)] = _UNNAMED
        while (first := positions.setdefault(name, position)) != position:
            cause = f"is one of columns {first} and {position}, which have the same name."
            faults[str(first)] = faults[str(position)] = f"{cause} Rename one."
            name = f"{name} (column {position})"
    names = {str(position): name for name, position in positions.items()}
    keys = [str(position + 1) for position in range(len(raw.names))]
    frame = _renamed(raw.frame, keys)
    if len(names) < len(keys):
        frame = frame.drop([key for key in keys if key not in names])
    return frame, names, faults


def _are_serials(frame: Frame, name: str) -> bool:
    """Once a date has lost its format, only its column's name tells it from a number."""
    if not _DATE_NAME.search(name):
        return False
    plausible = pl.selectors.by_name(name).as_expr().is_between(*_SERIAL_DAYS)
    return bool(frame.lazy().select(plausible.mean() > 0.9).collect().item())


def _renamed(frame: Frame, names: list[str]) -> Frame:
    if isinstance(frame, pl.LazyFrame):
        return frame.rename(dict(zip(frame.collect_schema(), names, strict=True)))
    frame = frame.clone()
    frame.columns = names
    return frame


def _without_midnights(frame: Frame) -> Frame:
    """A spreadsheet cannot tell a date from its midnight. A scan keeps the type it declares."""
    if isinstance(frame, pl.LazyFrame):
        return frame
    moments = frame.select(pl.selectors.datetime())
    days = [each.dt.date() for each in moments if (each == each.dt.truncate("1d")).all()]
    return frame.with_columns(days) if days else frame


def _plan_floats(frame: Frame, rows: int, keys: list[str]) -> dict[str, Plan]:
    infinite = Plan("number", "no_nan", INFINITE)
    if not keys:
        return {}
    if isinstance(frame, pl.LazyFrame):
        tests = (pl.col(keys) == math.inf) | (pl.col(keys) == -math.inf)
        if rows >= _ROWS_WORTH_A_FILTER * len(keys):
            frame = frame.filter(pl.any_horizontal(tests))  # answered from Parquet's statistics
        flags = frame.select(tests.any()).collect(engine="streaming")
        return {flag.name: infinite for flag in flags if flag.item()}
    plans = {}
    for column in map(frame.get_column, keys):
        if column.count() and math.isfinite(column.sum()):
            plans[column.name] = Plan("number")
        elif column.is_infinite().any():
            plans[column.name] = infinite
        elif not column.is_finite().any():
            plans[column.name] = Plan("empty", "null")
    return plans


def _examples(found: Survey, forms: Sequence[str]) -> list[tuple[int, str]]:
    each = [found.examples[form].items() for form in forms if form in found.examples]
    # The first of every form comes before the second of any, so both sides of a clash show.
    ranked = sorted((rank, example) for some in each for rank, example in enumerate(some))
    return sorted((row, cell) for _, (cell, row) in ranked[:EXAMPLES])
