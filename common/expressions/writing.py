"""A tree as SQL text. Equal trees give equal text, which parses back to the same meaning."""

import re

from fedglm.common.expressions.tree import COMPARISONS, E, check_shape
from fedglm.protos.expression_pb2 import Expression

# How tightly each form binds.
_OR, _AND, _NOT, _TEST, _SUM, _PRODUCT, _SIGN, _ATOM = range(8)
_INFIX = {
    E.OR: ("OR", _OR),
    E.AND: ("AND", _AND),
    E.ADD: ("+", _SUM),
    E.SUBTRACT: ("-", _SUM),
    E.MULTIPLY: ("*", _PRODUCT),
    E.DIVIDE: ("/", _PRODUCT),
    E.REMAINDER: ("%", _PRODUCT),
}
# Each test's words, and those of its negation.
_TESTS = {
    E.DISTINCT: ("IS DISTINCT FROM", "IS NOT DISTINCT FROM"),
    E.IS_NULL: ("IS NULL", "IS NOT NULL"),
    E.IS_TRUE: ("IS TRUE", "IS NOT TRUE"),
    E.IS_FALSE: ("IS FALSE", "IS NOT FALSE"),
    E.BETWEEN: ("BETWEEN", "NOT BETWEEN"),
    E.IN: ("IN", "NOT IN"),
    E.LIKE: ("LIKE", "NOT LIKE"),
    E.ILIKE: ("ILIKE", "NOT ILIKE"),
}
_CASTS = {
    E.TO_NUMBER: "NUMERIC",
    E.TO_INTEGER: "INTEGER",
    E.TO_TEXT: "TEXT",
    E.TO_BOOLEAN: "BOOLEAN",
    E.TO_DATE: "DATE",
    E.TO_TIMESTAMP: "TIMESTAMP",
}
# Words that the parser does not take for a column's name unless they are quoted.
_RESERVED = re.compile(
    r"all|alter|and|any|as|between|case|connect_by_root|create|cross|current_\w+|describe|"
    r"distinct|drop|else|end|escape|except|false|fetch|for|from|glob|grant|having|if|ilike|"
    r"inner|insert|intersect|interval|into|join|lateral|like|localtime|localtimestamp|not|"
    r"notnull|null|on|only|or|outer|partitioned_by|qualify|regexp|returning|revoke|rlike|"
    r"rollback|select|session_user|tablesample|then|true|uncache|union|using|values|variadic|"
    r"when|where|with|xor",
    re.IGNORECASE,
)


def to_sql(tree: Expression) -> str:
    check_shape(tree)
    return _written(tree)[0]


def _within(tree: Expression, binding: int) -> str:
    text, own = _written(tree)
    return text if own >= binding else f"({text})"


def _listed(trees: list[Expression]) -> str:
    return "(" + ", ".join(_within(tree, _OR) for tree in trees) + ")"


def _written(tree: Expression) -> tuple[str, int]:
    if not tree.operands:
        text = _leaf(tree)
        return text, _SIGN if text.startswith("-") else _ATOM
    operator, (first, *rest) = tree.operator, tree.operands
    if operator in _INFIX:
        sign, binding = _INFIX[operator]
        parts = [_within(first, binding), *(_within(each, binding + 1) for each in rest)]
        return f" {sign} ".join(parts), binding
    if operator in _TESTS:
        return _test(tree, _TESTS[operator][0]), _TEST
    if operator in COMPARISONS:
        return _test(tree, COMPARISONS[operator]), _TEST
    if operator == E.NOT and first.operator in _TESTS:
        return _test(first, _TESTS[first.operator][1]), _TEST
    if operator == E.NOT:
        return f"NOT {_within(first, _SUM)}", _NOT
    if operator == E.NEGATE:
        return f"-{_within(first, _ATOM)}", _SIGN
    if operator in _CASTS:
        return f"CAST({_within(first, _OR)} AS {_CASTS[operator]})", _ATOM
    if operator in (E.YEAR, E.MONTH, E.DAY):
        return f"EXTRACT({E.Operator.Name(operator)} FROM {_within(first, _OR)})", _ATOM
    if operator == E.CASE:
        *pairs, otherwise = (_within(each, _OR) for each in tree.operands)
        whens = (f"WHEN {a} THEN {b}" for a, b in zip(pairs[::2], pairs[1::2], strict=True))
        return f"CASE {' '.join(whens)} ELSE {otherwise} END", _ATOM
    return E.Operator.Name(operator) + _listed([first, *rest]), _ATOM


def _test(tree: Expression, words: str) -> str:
    first, *rest = tree.operands
    if tree.operator == E.IN:
        tail = _listed(rest)
    else:
        tail = " AND ".join(_within(each, _SUM) for each in rest)
    if tree.operator in (E.LIKE, E.ILIKE) and "\\" in rest[0].text:
        tail += " ESCAPE '\\'"
    return f"{_within(first, _SUM)} {words} {tail}".rstrip()


def _leaf(tree: Expression) -> str:
    match tree.WhichOneof("node"):
        case "column":
            bare = re.fullmatch(r"[^\W\d]\w*", tree.column) and not _RESERVED.fullmatch(tree.column)
            return tree.column if bare else _quoted(tree.column, '"')
        case "number":
            return repr(tree.number + 0.0).removesuffix(".0")
        case "text":
            return _quoted(tree.text, "'")
        case "boolean":
            return "TRUE" if tree.boolean else "FALSE"
        case "date":
            return f"{'TIMESTAMP' if ':' in tree.date else 'DATE'} '{tree.date}'"
    return "NULL"


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark
