"""One variable of a formula: a column, or a call such as `log(x)` or `C(x, ref='a')`."""

from collections.abc import Iterable
from itertools import pairwise

from fedglm.common.expressions.r_text import r_name, to_r
from fedglm.common.expressions.tree import E, columns_of
from fedglm.common.model.splines import MOST_KNOTS
from fedglm.common.model.transforms import term_of
from fedglm.common.names import level_text
from fedglm.formula.expressions import read_column, read_expression, read_operand
from fedglm.formula.tokens import Token, Tokens
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Variable

HIGHEST_POWER = 100  # the sites' rules usually allow far less
# The calls that make a whole variable. Any other is part of an expression.
_FUNCTIONS = {
    "C": Variable.FACTOR,
    "factor": Variable.FACTOR,
    "as.factor": Variable.FACTOR,
    "cut": Variable.CUT,
    "ns": Variable.SPLINE,
    "site": Variable.SITE,
}
_OF_A_COLUMN = {E.LN: Variable.LOG, E.SQRT: Variable.SQRT}
_R_OPTIONS = {"Boundary.knots": "boundary"}


def read_variable(tokens: Tokens) -> Variable:
    start = tokens.peek()
    if tokens.calls("addNA"):
        return _with_missing_level(tokens)
    if not (tokens.calls() or start.kind == "("):
        return Variable(column=read_column(tokens), position=start.position)
    if not tokens.calls(*_FUNCTIONS):
        return _computed(read_operand(tokens), start, as_is=start.text == "I")
    variable = Variable(transform=_FUNCTIONS[start.text], position=start.position)
    tokens.open_call()
    if variable.transform != Variable.SITE:
        _read_subject(tokens, variable)
    match variable.transform:
        case Variable.FACTOR if tokens.take(","):
            _options(tokens, variable, "ref", "levels", "merge")
        case Variable.CUT:
            tokens.expect("the edges of the bands, as in cut(age, [40, 60])", ",")
            variable.cuts.extend(_increasing(tokens, "The edges of the bands"))
            if tokens.take(","):
                _options(tokens, variable, "ref", "right")
        case Variable.SPLINE:
            _knots(tokens, variable, start)
        case Variable.SITE if tokens.peek().kind != ")":
            _options(tokens, variable, "ref")
    tokens.expect(f"')' to close {start.text}(", ")")
    return variable


def read_side(tokens: Tokens) -> Variable:
    """An outcome or an offset, in which arithmetic needs no I()."""
    start = tokens.peek()
    following = tokens.after_call() if tokens.calls() else tokens.peek(1)
    if following.kind in ("~", ",", ")", "end") or tokens.calls("addNA", *_FUNCTIONS):
        return read_variable(tokens)
    return _computed(read_expression(tokens), start, as_is=False)


def written(variable: Variable) -> str:
    """The inverse of `read_variable`."""
    if variable.transform == Variable.EVERY_COLUMN:
        return "."
    subject = r_name(variable.column) if variable.column else ""
    if variable.HasField("expression"):
        subject = to_r(variable.expression)
    if variable.transform == Variable.PLAIN:
        return f"({subject})" if term_of(variable).is_operation else subject
    merges = ", ".join(f"{_quoted(m.level)}: {_quoted_list(m.values)}" for m in variable.merges)
    arguments = [
        subject + (f"**{variable.power}" if variable.power else ""),
        variable.cuts and _numbers(variable.cuts),
        variable.degrees_of_freedom,
        variable.knots and f"knots={_numbers(variable.knots)}",
        variable.boundary and f"boundary={_numbers(variable.boundary)}",
        variable.right and "right=TRUE",
        variable.HasField("reference") and f"ref={_quoted(variable.reference)}",
        variable.levels and f"levels={_quoted_list(variable.levels)}",
        merges and f"merge={{{merges}}}",
    ]
    call = f"{term_of(variable).function}({', '.join(str(each) for each in arguments if each)})"
    if not variable.missing_level:
        return call
    return f"addNA({subject if call == f'C({subject})' else call})"


def _numbers(numbers: Iterable[float]) -> str:
    return f"[{', '.join(map(level_text, numbers))}]"


def _quoted(level: str) -> str:
    quote = next((mark for mark in "'\"" if mark not in level), "`")
    return f"{quote}{level}{quote}"


def _quoted_list(levels: Iterable[str]) -> str:
    return f"[{', '.join(map(_quoted, levels))}]"


def _computed(tree: Expression, start: Token, as_is: bool) -> Variable:
    """The logarithm, root and powers of a bare column are transforms of their own."""
    _require_column(tree, start)
    variable, (first, *rest) = Variable(position=start.position), tree.operands or [tree]
    power = rest[0].number if tree.operator == E.POWER else 0.0
    if first.column and as_is and power.is_integer() and 1 <= power <= HIGHEST_POWER:
        variable.column, variable.transform = first.column, Variable.POWER
        variable.power = int(power)
    elif first.column and not as_is and (tree.column or tree.operator in _OF_A_COLUMN):
        variable.column = first.column
        variable.transform = _OF_A_COLUMN.get(tree.operator, Variable.PLAIN)
    else:
        variable.transform = Variable.AS_IS if as_is else Variable.PLAIN
        variable.expression.CopyFrom(tree)
    return variable


def _read_subject(tokens: Tokens, variable: Variable) -> None:
    start = tokens.peek()
    tree = read_expression(tokens)
    _require_column(tree, start)
    if tree.HasField("column"):
        variable.column = tree.column
    else:
        variable.expression.CopyFrom(tree)


def _require_column(tree: Expression, start: Token) -> None:
    if not columns_of(tree):
        raise start.error(
            "This names no column. Put backticks around a column name, not quotes, and also "
            "around one that is a number."
        )


def _with_missing_level(tokens: Tokens) -> Variable:
    variable = Variable(transform=Variable.FACTOR)
    start = tokens.open_call()
    if tokens.calls("C", "factor", "as.factor", "cut"):
        variable = read_variable(tokens)
    else:
        _read_subject(tokens, variable)
    tokens.expect("')' to close addNA(", ")")
    variable.missing_level, variable.position = True, start.position
    return variable


def _knots(tokens: Tokens, variable: Variable, start: Token) -> None:
    tokens.expect("the degrees of freedom or the knots, as in ns(age, 4)", ",")
    if tokens.peek().kind == "number":
        variable.degrees_of_freedom = _degrees_of_freedom(tokens)
    if not variable.degrees_of_freedom or tokens.take(","):
        _options(tokens, variable, "df", "knots", "boundary")
    if not term_of(variable).is_well_formed():
        raise start.error(
            f"ns() takes degrees of freedom, or up to {MOST_KNOTS} knots, which are one fewer. A "
            "boundary is two numbers, with every knot between them. Knots come from quantiles "
            "only for arithmetic, powers and logarithms: otherwise give knots= and boundary=."
        )


def _degrees_of_freedom(tokens: Tokens) -> int:
    return tokens.whole_number(MOST_KNOTS + 1, "Degrees of freedom are")


def _options(tokens: Tokens, variable: Variable, *allowed: str) -> None:
    wanted = " or ".join(f"{option}=" for option in allowed)
    given: dict[str, Token] = {}
    while True:
        option = tokens.expect(wanted, "name")
        option = option._replace(text=_R_OPTIONS.get(option.text, option.text))
        if option.text not in allowed:
            raise option.error(f"Expected {wanted}, but found {option.text[:40]!r}.")
        if option.text in given:
            raise option.error(f"{option.text}= is given twice.")
        given[option.text] = option
        tokens.expect("'='", "=")
        _option(tokens, variable, option)
        if not tokens.take(",") or tokens.peek().kind == ")":
            break
    if "ref" in given and variable.levels and variable.reference not in variable.levels:
        raise given["ref"].error(f"The reference {variable.reference!r} is not among the levels.")


def _option(tokens: Tokens, variable: Variable, option: Token) -> None:
    match option.text:
        case "ref":
            variable.reference = _level(tokens)
        case "levels":
            variable.levels.extend(tokens.listed(lambda: _level(tokens)))
            _refuse_repeats(list(variable.levels), option)
        case "merge":
            tokens.expect("'{', as in merge={'new': ['a', 'b']}", "{")
            tokens.until("}", lambda: _merge(tokens, variable))
            _refuse_repeats([merge.level for merge in variable.merges], option)
            _refuse_repeats([value for merge in variable.merges for value in merge.values], option)
        case "right":
            answer = tokens.expect("TRUE or FALSE", "name")
            if answer.text not in ("TRUE", "True", "T", "FALSE", "False", "F"):
                raise answer.error("right= is TRUE or FALSE.")
            variable.right = answer.text[0] == "T"
        case "df":
            variable.degrees_of_freedom = _degrees_of_freedom(tokens)
        case "knots" if tokens.peek().kind in ("number", "-"):
            variable.knots.append(float(tokens.number()))
        case _:
            getattr(variable, option.text).extend(_increasing(tokens, "Knots"))


def _merge(tokens: Tokens, variable: Variable) -> None:
    level = _level(tokens)
    tokens.expect("':'", ":")
    variable.merges.add(level=level, values=tokens.listed(lambda: _level(tokens)))


def _increasing(tokens: Tokens, what: str) -> list[float]:
    start = tokens.peek()
    numbers = list(map(float, tokens.listed(tokens.number)))
    if any(low >= high for low, high in pairwise(numbers)):
        raise start.error(f"{what} must increase.")
    return numbers


def _level(tokens: Tokens) -> str:
    if tokens.peek().kind in ("number", "+", "-"):
        return tokens.number()
    token = tokens.expect("a level, such as 'male' or 2", "text", "quoted", "name")
    if not token.text.strip():
        raise token.error("A level cannot be empty.")
    return token.text.strip()


def _refuse_repeats(levels: list[str], option: Token) -> None:
    seen = set()
    for level in levels:
        if level in seen:
            raise option.error(f"{option.text}= names {level!r} twice.")
        seen.add(level)
