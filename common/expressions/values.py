"""A typed value, and which types may meet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError
from fedglm.common.expressions.tree import columns_of, invalid, is_constant, moment
from fedglm.common.expressions.writing import to_sql
from fedglm.common.tables.table import Coding, Table
from fedglm.protos.expression_pb2 import Expression

# "null" is the type of NULL and of a column with no values. It fits wherever another is needed.
Type = Literal["number", "text", "boolean", "date", "timestamp", "null"]
MOMENT = pl.Datetime("us")  # a date is held as its midnight
DTYPES: dict[Type, pl.DataType] = {
    "number": pl.Float64(),
    "text": pl.String(),
    "boolean": pl.Boolean(),
    "date": MOMENT,
    "timestamp": MOMENT,
    "null": pl.Null(),
}
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_WORDS: dict[Type, str] = {
    "number": "a number",
    "text": "text",
    "boolean": "true or false",
    "date": "a date",
    "timestamp": "a date",
    "null": "missing",
}


@dataclass(frozen=True)
class Value:
    tree: Expression
    expr: pl.Expr
    type: Type
    whole: bool = False  # a number that cannot have a fraction
    coding: Coding | None = None  # of a bare column

    @property
    def shown(self) -> str:
        return to_sql(self.tree)[:80]

    @property
    def is_labelled(self) -> bool:
        return bool(self.coding and self.coding.labels)

    def of(self, wanted: Type) -> pl.Expr:
        """As an operand that must have the wanted type."""
        if self.type == "null":
            return self.expr.cast(DTYPES[wanted])
        if wanted == "text" and self.is_labelled:
            return self.spelt()
        if DTYPES[self.type] == DTYPES[wanted]:
            return self.expr.cast(DTYPES[wanted])
        if (constant := self.constant(wanted)) is not None:
            return pl.lit(constant, DTYPES[wanted])
        raise self.mismatch(wanted)

    def constant(self, wanted: Type) -> object:
        """Its value, if it is a constant that can stand for the wanted type. If not, None."""
        match self.tree.WhichOneof("node"), wanted:
            case ("number", "number") | ("text", "text") | ("boolean", "boolean"):
                return getattr(self.tree, wanted)
            case "date" | "text", "date" | "timestamp":
                return moment(self.tree.date or self.tree.text)
            case "text", "boolean":
                return TRUTHS.get(self.tree.text.lower())
            case "number", "boolean":
                return {0.0: False, 1.0: True}.get(self.tree.number)
        return None

    def spelt(self) -> pl.Expr:
        """Text or a number as text: a label if it has one, and 2 rather than 2.0."""
        text = self.expr.cast(pl.String)
        if self.type == "number":
            text = text.str.strip_suffix(".0").replace("-0", "0")
        return text.replace(dict(self.coding.labels)) if self.coding and self.is_labelled else text

    def mismatch(self, wanted: Type) -> FedglmError:
        return invalid(
            f"{self.shown} is {_WORDS[self.type]}, where {_WORDS[wanted]} is needed. Check the "
            "quotes and the column's type, or convert it with CAST."
        ).leaving_as(Cause.WRONG_TYPE, *columns_of(self.tree))


def column(tree: Expression, table: Table, name: str, dtype: pl.DataType) -> Value:
    if fault := table.faults.get(name):
        raise FedglmError(fault.reason, fault.message, private=fault.private)
    cells = pl.selectors.by_name(name).as_expr()  # pl.col would take ^b$ for a pattern
    match table.kinds[name]:
        case "empty":
            return Value(tree, cells.cast(pl.Null), "null")
        case "number":
            return Value(tree, cells, "number", dtype.is_integer(), table.codings.get(name))
        case "boolean":
            return Value(tree, cells, "boolean")
        case "date":
            return Value(tree, cells.cast(MOMENT), "date" if dtype == pl.Date else "timestamp")
    return Value(tree, cells, "text", coding=table.codings.get(name))


def constant(tree: Expression) -> Value:
    kinds: dict[str | None, Type] = {"number": "number", "text": "text", "boolean": "boolean"}
    kind = kinds.get(tree.WhichOneof("node"), "timestamp" if ":" in tree.date else "date")
    value = Value(tree, pl.lit(None), kind, kind == "number" and tree.number.is_integer())
    return replace(value, expr=pl.lit(value.constant(kind), DTYPES[kind]))


def shared_type(values: Sequence[Value]) -> Type:
    """The type in which values are compared or chosen between. Constants give way to the rest."""
    types = [value.type for value in values if value.type != "null"]
    if "timestamp" in types:
        return "timestamp"
    if "date" in types:
        timed = any(":" in value.tree.text for value in values)
        return "timestamp" if timed else "date"
    if "text" in types and any(value.is_labelled for value in values):
        return "text"
    leading = [value.type for value in values if not is_constant(value.tree)]
    return next((each for each in leading + types if each != "null"), "null")
