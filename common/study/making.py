"""One column of a study, as expressions over a site's own columns, with what would not fit.

Every expression works row by row, so a Parquet table is still read in parts.
"""

import datetime
from copy import deepcopy
from dataclasses import dataclass, field, replace

import polars as pl

from fedglm.common.errors import FedglmError
from fedglm.common.expressions import values
from fedglm.common.expressions.translation import translate
from fedglm.common.expressions.tree import column_nodes, columns_of, invalid
from fedglm.common.expressions.values import MOMENT, Value
from fedglm.common.names import Names, as_number, level_text
from fedglm.common.study.definition import Column, Recipe
from fedglm.common.study.spelt_values import is_among, look_up, no_values, numbers_in
from fedglm.common.tables import spellings
from fedglm.common.tables.source import Mark
from fedglm.common.tables.table import Coding, Kind, Table
from fedglm.protos.expression_pb2 import Expression


@dataclass(frozen=True)
class RowCheck:
    """Finds the rows that do not fit in one way."""

    fails: pl.Expr
    cell: pl.Expr  # what to show the operator
    cause: str  # continues "has values that"
    of_range: bool = False


@dataclass
class Made:
    expr: pl.Expr
    kind: Kind
    coding: Coding | None = None
    meanings: Coding | None = None  # the file's labels, if the codes are taken without them
    tests: list[RowCheck] = field(default_factory=list)
    inputs: dict[str, pl.Expr] = field(default_factory=dict)  # columns that must be added first


def source_tree(name: str, recipe: Recipe, names: Names) -> Expression:
    """A `from` that is the name of a column needs no quotes."""
    if recipe.source is None or names.find(recipe.source) is not None:
        return Expression(column=recipe.source or name)
    from fedglm.common.expressions.sql import parse

    return parse(recipe.source)


class Maker:
    def __init__(self, raw: Table, mark: Mark | None) -> None:
        self._raw, self._mark = raw, mark
        self.names, self._schema = Names(raw.kinds), raw.frame.collect_schema()

    def make(self, name: str, column: Column, recipe: Recipe) -> Made:
        made, tree = Made(pl.lit(None), "empty"), source_tree(name, recipe, self.names)
        if tree.HasField("column"):
            value = _without(self._own(tree.column), recipe.missing or ())
        else:
            value = self._derive(name, tree, column, recipe, made)
        if recipe.values:
            value = _recode(value, recipe, column, made)
        value = _without(value, column.missing)
        if value.coding and set(value.coding.labels.values()).isdisjoint(column.level_names):
            made.meanings = value.coding if value.coding.labels and column.type != "id" else None
        if column.type == "category":
            _as_category(value, column, made)
        elif value.type == "null":
            made.expr = no_values(value.expr, pl.String())
        elif column.type == "id":
            made.expr, made.kind = replace(value, coding=None).spelt(), "text"
        elif column.type == "number":
            made.expr, made.kind = self._as_number(value, made), "number"
            _test_range(made, made.expr, column)
        else:
            made.expr, made.kind = _as_date(value, made), "date"
            _test_range(made, made.expr.cast(pl.Date), column)
        return made

    def _own(self, name: str) -> Value:
        own = self.names.find(name)
        if own is None:
            raise invalid(f"The table has no column {name!r}.{self.names.hint(name)}")
        return values.column(Expression(column=own), self._raw, own, self._schema[own])

    def _derive(
        self, name: str, tree: Expression, column: Column, recipe: Recipe, made: Made
    ) -> Value:
        """Codes for missing are taken out first: -99 months is not -8.25 years."""
        sources = {each: self._own(each) for each in columns_of(tree)}
        clean = {each: _without(value, recipe.missing or ()) for each, value in sources.items()}
        try:
            result = self._translate(name, tree, clean, made)
        except FedglmError:
            # Numbers with words among them are text, unless the expression needs numbers.
            for each, value in clean.items():
                if self._raw.kinds[value.tree.column] == "mixed":
                    clean[each] = Value(value.tree, self._as_number(value, made), "number")
            result = self._translate(name, tree, clean, made)
        if column.type == "number" and column.missing and recipe.missing is None:
            cause = (
                "are the definition's codes for missing before `from` converts them. Give the "
                "mapping its own `missing`, which may be []"
            )
            converted = _without(result, column.missing).expr.is_not_null()
            for own in sources.values():
                fails = is_among(own, column.missing) & converted
                made.tests.append(RowCheck(fails, own.expr, cause))
        return result

    def _translate(
        self, name: str, tree: Expression, sources: dict[str, Value], made: Made
    ) -> Value:
        inputs = {f"{each} (for {name})": value for each, value in sources.items()}
        made.inputs = {key: self._as_input(value).alias(key) for key, value in inputs.items()}
        kinds: dict[str, Kind] = {
            key: "number" if value.type == "number" else self._raw.kinds[value.tree.column]
            for key, value in inputs.items()
        }
        codings = {key: value.coding for key, value in inputs.items() if value.coding}
        table = Table(self._raw.frame.select(made.inputs.values()), kinds, 0, codings=codings)
        found = translate(_renamed(tree, f" (for {name})"), table, kinds)
        if not sources:  # a constant
            every_row = no_values(pl.first(), pl.String()).is_null()
            return Value(tree, pl.when(every_row).then(found.expr), found.type)
        return Value(tree, found.expr, found.type)

    def _as_input(self, value: Value) -> pl.Expr:
        return value.expr.cast(pl.Date) if value.type == "date" else value.expr

    def _as_number(self, value: Value, made: Made) -> pl.Expr:
        if value.type == "text":
            read = map(self.names.find, columns_of(value.tree))
            marks = {self._raw.marks[own] for own in read if own in self._raw.marks}
            mark: str | None = self._mark
            if mark is None and len(marks) == 1:
                (mark,) = marks
            number, is_other = numbers_in(value.expr, mark, is_declared=not marks)
            cause = "are not numbers" + ("" if mark else ", or need --decimal to be read")
            made.tests.append(RowCheck(is_other, value.expr, cause))
            return number
        if value.type not in ("number", "boolean"):
            raise invalid("It holds dates, and the definition says number.")
        return value.expr.cast(pl.Float64)


def _renamed(tree: Expression, suffix: str) -> Expression:
    renamed = deepcopy(tree)
    for node in column_nodes(renamed):
        node.column += suffix
    return renamed


def _without(value: Value, codes: tuple[bool | float | str, ...]) -> Value:
    if not codes:
        return value
    return replace(value, expr=pl.when(~is_among(value, codes)).then(value.expr))


def _recode(value: Value, recipe: Recipe, column: Column, made: Made) -> Value:
    """A value that is not listed is an error, since a code that passed through could be taken
    for a level. Only a level that is a word may stand as it is.
    """
    words = {name: name for name in column.level_names if as_number(name) is None}
    listed = look_up(value, {key: level_text(each) for key, each in recipe.values.items()})
    recoded = listed.fill_null(look_up(value, words)) if value.type == "text" else listed
    unlisted = _without(value, column.missing).expr.is_not_null() & recoded.is_null()
    made.tests.append(RowCheck(unlisted, value.expr, "are not among the mapping's `values`"))
    return Value(Expression(), recoded, "text")  # now spelt as the mapping is, not as its column


def _as_category(value: Value, column: Column, made: Made) -> None:
    """Levels that are all numerals are held as numbers, so `stage = 2` and `'2'` both work."""
    names = column.level_names
    level = look_up(value, dict(zip(names, names, strict=True)))
    unknown = value.expr.is_not_null() & level.is_null()
    made.tests.append(RowCheck(unknown, value.expr, "are not among the definition's levels"))
    numbers = [number for number in map(as_number, names) if number is not None]
    if tuple(map(level_text, numbers)) == names and not {"nan", "inf", "-inf"} & set(names):
        made.expr, made.kind = level.cast(pl.Float64), "number"
        made.coding = Coding(labels=dict(zip(names, names, strict=True)))
    else:
        made.expr, made.kind, made.coding = level, "text", Coding(order=names)


def _as_date(value: Value, made: Made) -> pl.Expr:
    if value.type == "text":
        year_first = pl.when(value.expr.str.contains("^[0-9]{4}-")).then(value.expr)
        moment = spellings.date(year_first, day_first=True)
        is_other = spellings.text(value.expr).is_not_null() & moment.is_null()
        made.tests.append(RowCheck(is_other, value.expr, "are not dates in the form 2024-01-31"))
        return moment
    if value.type == "number":
        raise invalid(
            "It holds numbers, and the definition says date. If they count days, give the first "
            "day in the mapping, as in from = \"DATE '1960-01-01' + COLUMN\". That is the one "
            "for Stata, SAS and R's foreign::write.dta. A spreadsheet's is 1899-12-30."
        )
    if value.type not in ("date", "timestamp"):
        raise invalid("It does not hold dates, as the definition says that it does.")
    return value.expr.cast(pl.Date if value.type == "date" else MOMENT)


def _test_range(made: Made, cells: pl.Expr, column: Column) -> None:
    if column.range is None:
        return
    low, high = (
        pl.lit(datetime.date.fromisoformat(str(end)) if column.type == "date" else float(end))
        for end in column.range
    )
    ends = " to ".join(map(level_text, column.range))
    cause = f"are outside the definition's range, {ends}"
    made.tests.append(RowCheck(~cells.is_between(low, high), cells, cause, of_range=True))
