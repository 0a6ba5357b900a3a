"""A first definition, from tables. It is circulated, so it quotes no rare or extreme value."""

from collections import Counter
from collections.abc import Sequence

import polars as pl
import tomli_w

from fedglm.common.model.clashes import pairs
from fedglm.common.names import as_number, fold, level_text
from fedglm.common.protocol.rules import Rules
from fedglm.common.study.profiles import profile
from fedglm.common.tables.identifying import identifying
from fedglm.common.tables.table import Coding, Table

_RULES = Rules()
_SAMPLE = 100_000  # rows in which codes for missing are looked for
_HEAD = """\
# A study's definition. Edit it, agree on it, and give every site the same file.
# Each column may have a `label`, a `unit`, a plausible `range = [low, high]` and its codes for
# `missing`. The first of a category's `levels` is the reference.
# Delete the columns that the study does not need.
"""
_COHORT = '# where = "age >= 18"  # the cohort, the same at every site\n'

Entry = tuple[dict[str, object], list[str]]  # a column's settings, or none, and remarks on them


def draft(name: str, tables: Sequence[Table]) -> str:
    """Every column that any of the tables has, with the rows of all counted together."""
    held: dict[str, list[tuple[Table, str]]] = {}
    looks: dict[str, str] = {}
    for table in tables:
        looks |= {fold(each): look for each, look in identifying(table, table.kinds).items()}
        for column in table.kinds:
            held.setdefault(fold(column), []).append((table, column))
    parts = [_HEAD + tomli_w.dumps({"version": 1, "name": name}) + _COHORT]
    for key, sources in held.items():
        column = sources[0][1]
        settings, remarks = _entry(sources, looks.get(key))
        if settings and (title := next(filter(None, (t.titles.get(c) for t, c in sources)), None)):
            settings["label"] = title
        text = tomli_w.dumps({"columns": {column: settings}}) if settings else ""
        lead = "" if settings else f"{column!r} is left out. "
        parts.append(text + "".join(f"# {lead}{remark}\n" for remark in remarks))
    return "\n".join(parts)


def _entry(sources: list[tuple[Table, str]], look: str | None) -> Entry:
    if any(name in table.faults for table, name in sources):
        return {}, ["It cannot be read safely, and `fedglm share` says why."]
    if look is not None:
        return ({"type": "id"}, []) if look == "an id" else ({}, ["It looks like free text."])
    sources = [(table, name) for table, name in sources if table.kinds[name] != "empty"]
    kinds = {table.kinds[name] for table, name in sources}
    if not kinds:
        return {}, ["It has no values."]
    if "date" in kinds:
        return {"type": "date"}, []
    codings = [table.codings.get(name, Coding()) for table, name in sources]
    if kinds & {"text", "boolean"} or any(each.labels and not each.partial for each in codings):
        return _category(sources, codings)
    if "mixed" in kinds:
        return {"type": "number"}, ["Some cells are not numbers. `fedglm share` lists them."]
    cells = pl.concat(_cells(*each).head(_SAMPLE).collect().cast(pl.Float64) for each in sources)
    found = profile(cells.to_series(), _RULES)
    if list(found.codes) == [0, 1] and set(_counts(sources, codings)) == {"0", "1"}:
        return {"type": "category", "levels": ["0", "1"]}, []
    remarks = []
    if found.spikes:
        codes = ", ".join(map(level_text, found.spikes))
        remarks.append(f"missing = [{codes}]  # common, and apart from the rest: is it a code?")
    if len(found.codes) > 1:
        levels = ", ".join(f'"{code}"' for code in found.codes)
        remarks.append(f'If these are codes: type = "category", levels = [{levels}]')
    return {"type": "number"}, remarks


def _category(sources: list[tuple[Table, str]], codings: list[Coding]) -> Entry:
    counts = _counts(sources, codings)
    common = [level for level, count in counts.items() if count >= _RULES.min_group]
    if not 0 < len(common) <= _RULES.max_levels:
        return {}, ["It has too many different values, or none that is common enough to name."]
    declared = [level for each in codings for level in (*each.labels.values(), *each.order)]
    numerals = all(as_number(level) is not None for level in common)
    rest = sorted(common, key=float) if numerals else sorted(common)
    levels: dict[str, str] = {}
    for level in sorted(rest, key=lambda each: declared.index(each) if each in declared else 1e9):
        levels.setdefault(fold(level), level)
    remarks = []
    if len(levels) < len(common):
        remarks.append("Some values differ only in case. Join them in a mapping.")
    held = [_counts([each], [coding]).keys() for each, coding in zip(sources, codings, strict=True)]
    if any(one.isdisjoint(other) for one, other in pairs(held)):
        remarks.append("Two tables share no level. If they mean the same, keep one set and map.")
    if len(common) < len(counts):
        remarks.append("Rare values are not listed. Add them, or merge them in a mapping.")
    return {"type": "category", "levels": list(levels.values())}, remarks


def _counts(sources: list[tuple[Table, str]], codings: list[Coding]) -> Counter[str]:
    counts = Counter[str]()
    for source, coding in zip(sources, codings, strict=True):
        for value, count in _cells(*source).group_by("cell").len().collect().iter_rows():
            counts[coding.labels.get(level_text(value), level_text(value))] += count
    return counts


def _cells(table: Table, name: str) -> pl.LazyFrame:
    return table.frame.select(pl.selectors.by_name(name).alias("cell")).drop_nulls()
