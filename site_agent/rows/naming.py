"""Which levels and labels of a column a site may name: those that it holds often enough."""

from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from fedglm.common.model.clashes import CATEGORIES
from fedglm.common.model.terms import coded_columns, used_columns
from fedglm.common.names import as_number, level_text
from fedglm.common.protocol.rules import Rules
from fedglm.common.tables.table import Coding
from fedglm.protos.attempt_pb2 import ColumnSurvey, Values
from fedglm.protos.model_pb2 import Model
from fedglm.site_agent.rows.reading import StudyTable

MOST_DISTINCT = 100_000  # values of one column that are told apart


def tally(column: pl.Series) -> Counter[str]:
    """How often each value occurs. Past MOST_DISTINCT values, it is enough to know that."""
    counts = column.alias("value").drop_nulls().value_counts().head(MOST_DISTINCT + 1)
    result = Counter[str]()
    for value, count in counts.iter_rows():
        result[level_text(value)] += count
    return result


def nameable(counts: Mapping[str, int], rules: Rules) -> list[str]:
    """Sorted, since the order in which they occur would tell of the first rows."""
    return sorted(level for level, count in counts.items() if count >= rules.min_group)


def coded_kind(kind: str, coding: Coding) -> str:
    """Tells the three sorts of column with labels from those without. See `Values.kind`."""
    if not coding.labels or kind not in ("number", "text"):
        return kind
    if coding.partial:
        return "scale"
    words = all(as_number(label) is None for label in coding.labels.values())
    is_indicator = kind == "number" and coding.labels.keys() == {"0", "1"} and words
    return "indicator" if is_indicator else "labelled"


def common_labels(counts: Mapping[str, int], coding: Coding, rules: Rules) -> dict[str, str]:
    """A label tells as much as a level, so it leaves under the same rules."""
    codes = [code for code in nameable(counts, rules) if code in coding.labels]
    return {code: coding.labels[code] for code in codes} if len(codes) <= rules.max_levels else {}


def by_level(
    raw: Mapping[str, int], kind: str, coding: Coding, merges: Mapping[str, str]
) -> tuple[Counter[str], dict[str, float]]:
    """The count of each level, and its place in any order that the file declares."""

    def level(value: str) -> str:
        name = coding.labels.get(value, value) if kind == "labelled" else value
        return merges.get(name, merges.get(value, name))

    counts = Counter[str]()
    for value, count in raw.items():
        counts[level(value)] += count
    declared = list(coding.labels if kind == "labelled" else coding.order)
    ranks: dict[str, float] = {}
    for index, value in enumerate(declared):
        code = as_number(value) if coding.labels else None
        ranks.setdefault(level(value), index if code is None else code)
    return counts, ranks


def name_levels(
    values: Values, counts: Mapping[str, int], ranks: Mapping[str, float], rules: Rules
) -> None:
    values.levels.extend(nameable(counts, rules))
    if not ranks.keys() >= set(values.levels):
        return
    if list(ranks) == sorted(ranks) and not values.labels:
        # Such a list is often made from the rows, and its gaps would show where rare values lie.
        values.ranks.extend(range(len(values.levels)))
    else:
        values.ranks.extend(ranks[level] for level in values.levels)


def column_values(
    table: StudyTable, name: str, raw: Mapping[str, int], rules: Rules
) -> tuple[Values, Counter[str]]:
    """What may be said of a column as it stands, outside any model, and its levels' counts."""
    if levels := levels_of(table, name):
        values = Values(kind="text", levels=nameable(raw, rules), declared=levels)
        return values, Counter(raw)
    coding = coding_of(table, name)
    values = Values(
        kind=coded_kind(table.kind(name), coding), labels=common_labels(raw, coding, rules)
    )
    counts, ranks = by_level(raw, values.kind, coding, {})
    if values.kind in CATEGORIES and len(raw) <= min(rules.max_levels, MOST_DISTINCT):
        name_levels(values, counts, ranks, rules)
    return values, counts


def code_labels(
    table: StudyTable, model: Model, rules: Rules, summarised: Sequence[str] = ()
) -> ColumnSurvey:
    """What the codes mean here in the columns that a table takes as they are, for comparison."""
    found, coded = ColumnSurvey(), coded_columns([], model)
    for name in (each for each in {*used_columns(model), *summarised} if is_readable(table, each)):
        coding = coding_of(table, name) if name in coded else Coding()
        meaning = table.table.meanings.get(table.own_name(name))
        if not (coding.labels or meaning):
            continue
        counts = sum((tally(each.frame[name]) for each in table.records([name])), Counter[str]())
        if coding.labels:
            found.shared[name].labels.update(common_labels(counts, coding, rules))
        if meaning:
            found.meanings[name].labels.update(common_labels(counts, meaning, rules))
    return found


def is_readable(table: StudyTable, name: str) -> bool:
    return table.holds(name) and table.own_name(name) not in table.table.faults


def levels_of(table: StudyTable, name: str) -> tuple[str, ...]:
    """Those that the study's definition declares, if any."""
    column = table.declared(name)
    return column.level_names if column else ()


def coding_of(table: StudyTable, name: str) -> Coding:
    return table.table.codings.get(table.own_name(name), Coding())
