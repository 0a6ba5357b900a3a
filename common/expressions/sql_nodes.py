"""What each of sqlglot's nodes means in the tree. Any other node is refused."""

import re
from typing import Any

from sqlglot import exp

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.tree import (
    CHAINS,
    DEEPEST,
    MOST_NODES,
    E,
    Operator,
    apply,
    invalid,
    is_constant,
    too_large,
)
from fedglm.protos.expression_pb2 import Expression

_ONE, _TWO = ("this",), ("this", "expression")
# The operator, and the parts of the node that are its operands.
_PLAIN: dict[type, tuple[Operator, tuple[str, ...]]] = {
    exp.Add: (E.ADD, _TWO),
    exp.Sub: (E.SUBTRACT, _TWO),
    exp.Mul: (E.MULTIPLY, _TWO),
    exp.Div: (E.DIVIDE, _TWO),
    exp.Mod: (E.REMAINDER, _TWO),
    exp.Neg: (E.NEGATE, _ONE),
    exp.EQ: (E.EQUAL, _TWO),
    exp.NEQ: (E.NOT_EQUAL, _TWO),
    exp.LT: (E.LESS, _TWO),
    exp.LTE: (E.LESS_OR_EQUAL, _TWO),
    exp.GT: (E.GREATER, _TWO),
    exp.GTE: (E.GREATER_OR_EQUAL, _TWO),
    exp.NullSafeNEQ: (E.DISTINCT, _TWO),
    exp.Between: (E.BETWEEN, ("this", "low", "high")),
    exp.And: (E.AND, _TWO),
    exp.Or: (E.OR, _TWO),
    exp.Not: (E.NOT, _ONE),
    exp.Null: (E.NULL, ()),
    exp.Coalesce: (E.COALESCE, ("this", "expressions")),
    exp.Nullif: (E.NULLIF, _TWO),
    exp.Ln: (E.LN, _ONE),
    exp.Log: (E.LOG, _TWO),
    exp.Exp: (E.EXP, _ONE),
    exp.Sqrt: (E.SQRT, _ONE),
    exp.Abs: (E.ABS, _ONE),
    exp.Round: (E.ROUND, ("this", "decimals")),
    exp.Floor: (E.FLOOR, _ONE),
    exp.Ceil: (E.CEIL, _ONE),
    exp.Pow: (E.POWER, _TWO),
    exp.Lower: (E.LOWER, _ONE),
    exp.Upper: (E.UPPER, _ONE),
    exp.Trim: (E.TRIM, _ONE),
    exp.Length: (E.LENGTH, _ONE),
    exp.Substring: (E.SUBSTRING, ("this", "start", "length")),
    exp.Date: (E.TO_DATE, _ONE),
    exp.Year: (E.YEAR, _ONE),
    exp.Month: (E.MONTH, _ONE),
    exp.Day: (E.DAY, _ONE),
}
_CASTS = {
    **dict.fromkeys(("DECIMAL", "DOUBLE", "FLOAT"), E.TO_NUMBER),
    **dict.fromkeys(("SMALLINT", "INT", "BIGINT"), E.TO_INTEGER),
    **dict.fromkeys(("TEXT", "VARCHAR"), E.TO_TEXT),
    "BOOLEAN": E.TO_BOOLEAN,
    "DATE": E.TO_DATE,
    "TIMESTAMP": E.TO_TIMESTAMP,
}
_DATE_PARTS = {"YEAR": E.YEAR, "MONTH": E.MONTH, "DAY": E.DAY}
_NOTES = {"typed", "safe", "date_part", "is_nvl", "negate"}  # parts that are not operands
_ADVICE: list[tuple[Any, str]] = [
    ((exp.AggFunc, exp.Window, exp.Query), "An expression sees one row at a time."),
    ((exp.DateDiff, exp.Interval), "Subtract two dates for the days between, or add days to one."),
    ((exp.CurrentDate, exp.CurrentTimestamp), "Its value would change. Write the date."),
    ((exp.Column, exp.Dot), 'A name with a dot goes in "double quotes".'),
    (exp.Alias, "Its last word is left over."),
    (exp.Is, "IS takes NULL, TRUE, FALSE or DISTINCT FROM."),
    (object, "docs/expressions.md lists what is."),
]


class Converter:
    def __init__(self, has_caret: bool) -> None:
        self._has_caret = has_caret  # sqlglot gives a ^ b and POWER(a, b) the same node
        self._nodes = 0

    def convert(self, node: Any, depth: int = 0) -> Expression:
        self._nodes += 1
        if depth > 2 * DEEPEST or self._nodes > MOST_NODES:  # brackets are nodes here
            raise too_large()
        self._check_unambiguous(node)
        tree = self._meaning(node, depth + 1)
        negated = node.args.get("negate") or isinstance(node, exp.NullSafeEQ)
        return apply(E.NOT, tree) if negated else tree

    def _meaning(self, node: Any, depth: int) -> Expression:
        def parts(*names: str) -> list[Expression]:
            return [self.convert(part, depth) for part in _parts(node, *names)]

        match node:
            case exp.Paren() | exp.Pos(this=exp.Literal(is_string=False)):
                return parts("this")[0]
            case exp.Column(this=exp.Identifier()):
                return Expression(column=_parts(node, "this")[0].name)
            case exp.Literal():
                return Expression(text=node.this) if node.is_string else _number(node.this)
            case exp.Neg(this=exp.Literal(is_string=False)):
                return _number("-" + node.this.this)
            case exp.Boolean():
                return Expression(boolean=node.this)
            case exp.NullSafeEQ():
                return apply(E.DISTINCT, *parts(*_TWO))
            case exp.Is(expression=exp.Null() | exp.Boolean()):
                value, test = parts(*_TWO)
                truth = E.IS_TRUE if test.boolean else E.IS_FALSE
                return apply(truth if test.HasField("boolean") else E.IS_NULL, value)
            case exp.In(expressions=[_, *_]):
                value, *items = parts("this", "expressions")
                if all(map(is_constant, items)):
                    return apply(E.IN, value, *items)
                tests = [apply(E.EQUAL, self.convert(node.this, depth), item) for item in items]
                return apply(E.OR, *tests) if len(tests) > 1 else tests[0]
            case exp.Like() | exp.ILike():
                value, pattern = parts(*_TWO)
                if pattern.HasField("text"):
                    pattern.text = _with_backslashes(pattern.text, node.parent)
                return apply(E.LIKE if isinstance(node, exp.Like) else E.ILIKE, value, pattern)
            case exp.Escape(this=exp.Like() | exp.ILike()):
                return self.convert(node.this, depth)
            case exp.Case():
                return self._case(node, depth)
            case exp.Cast() if node.to.this.name in _CASTS and not node.to.expressions:
                value = self.convert(_parts(node, "this", "to")[0], depth)
                return _cast(_CASTS[node.to.this.name], value)
            case exp.Extract() if node.name.upper() in _DATE_PARTS:
                return apply(_DATE_PARTS[node.name.upper()], self.convert(node.expression, depth))
        if type(node) not in _PLAIN:
            raise _unsupported(node)
        operator, names = _PLAIN[type(node)]
        if operator in CHAINS:
            return apply(operator, *(self.convert(link, depth) for link in _chain(node)))
        return apply(operator, *parts(*names))

    def _case(self, node: Any, depth: int) -> Expression:
        operands = []
        for branch in node.args["ifs"]:
            test, result = (self.convert(part, depth) for part in _parts(branch, "this", "true"))
            if node.this is not None:
                test = apply(E.EQUAL, self.convert(node.this, depth), test)
            operands += [test, result]
        return apply(E.CASE, *operands, self.convert(node.args.get("default") or exp.Null(), depth))

    def _check_unambiguous(self, node: Any) -> None:
        if isinstance(node, exp.Predicate) and isinstance(node, exp.Binary | exp.Between | exp.In):
            for key, part in node.args.items():
                if key != "expressions" and isinstance(part, exp.Predicate | exp.Not | exp.Escape):
                    raise invalid(
                        f"{_shown(node)} chains comparisons. Join them with AND, as in "
                        "18 <= age AND age < 80, or add brackets."
                    )
        if isinstance(node, exp.Log) and node.expression is None:
            raise invalid("Databases differ on the base of LOG(x). Write LN(x) or LOG10(x).")
        power = self._has_caret and isinstance(node, exp.Pow)
        if power and isinstance(node.this, exp.Neg | exp.Pow):
            raise invalid("-a ^ b and a ^ b ^ c can each be read in two ways. Add brackets.")


def _parts(node: Any, *names: str) -> list[Any]:
    """The named parts, which must be all that the node has."""
    if any(value for key, value in node.args.items() if key not in {*names, *_NOTES}):
        raise _unsupported(node)
    found = [node.args[name] for name in names if node.args.get(name) is not None]
    return [each for part in found for each in (part if isinstance(part, list) else [part])]


def _chain(node: Any) -> list[Any]:
    """The operands of a + b + c, so that a long sum is not a deep tree."""
    kind, links = type(node), []
    while type(node) is kind:
        node, last = _parts(node, *_TWO)
        links.append(last)
    return [node, *reversed(links)]


def _number(text: str) -> Expression:
    try:
        number = float(text)
    except ValueError:
        raise invalid(f"{text[:40]!r} is not a number.") from None
    if text.lstrip("-").isdigit() and abs(number) >= 2**53:
        raise invalid(
            f"{text[:40]} has too many digits to be compared exactly. Compare it as text, as in "
            "CAST(id AS TEXT) = '12345678901234567890'."
        )
    return Expression(number=number)


def _cast(operator: Operator, value: Expression) -> Expression:
    if value.HasField("text") and operator == E.TO_TIMESTAMP:
        return Expression(date=value.text if ":" in value.text else f"{value.text} 00:00")
    if value.HasField("text") and operator == E.TO_DATE and ":" not in value.text:
        return Expression(date=value.text)
    return apply(operator, value)


def _with_backslashes(pattern: str, parent: Any) -> str:
    """The pattern, with a backslash in place of the character that ESCAPE names."""
    if not isinstance(parent, exp.Escape):
        if "\\" in pattern:
            raise invalid("Databases differ on a backslash in a pattern. Add ESCAPE to say.")
        return pattern
    escape = parent.expression
    if not (isinstance(escape, exp.Literal) and escape.is_string and len(escape.this) == 1):
        raise invalid("ESCAPE takes one character in single quotes.")
    marked = f"(?s){re.escape(escape.this)}(.?)|\\\\"
    return re.sub(marked, lambda found: "\\" + ("\\" if found[1] is None else found[1]), pattern)


def _shown(node: Any) -> str:
    try:
        return repr(node.sql(comments=False)[:80])
    except RecursionError:
        raise too_large() from None


def _unsupported(node: Any) -> FedglmError:
    advice = next(words for kinds, words in _ADVICE if isinstance(node, kinds))
    return invalid(f"{_shown(node)} is not supported. {advice}")
