"""One variable of a formula: a column, or a call such as `log(x)` or `C(x, ref='a')`."""

import difflib
from collections.abc import Callable, Iterable
from itertools import pairwise

from fedglm.common.names import level_text
from fedglm.formula.tokens import Token, Tokens, is_bare_name
from fedglm.protos.model_pb2 import Variable

HIGHEST_POWER = 100  # the sites' rules usually allow far less
_FUNCTIONS = {
    "C": Variable.FACTOR,
    "factor": Variable.FACTOR,
    "as.factor": Variable.FACTOR,
    "cut": Variable.CUT,
    "log": Variable.LOG,
    "np.log": Variable.LOG,
    "sqrt": Variable.SQRT,
    "np.sqrt": Variable.SQRT,
    "I": Variable.POWER,
    "site": Variable.SITE,
}


def read_variable(tokens: Tokens) -> Variable:
    start = tokens.peek()
    variable = Variable(position=start.position)
    if not tokens.calls():
        variable.column = _column(tokens)
        return variable
    if start.text not in _FUNCTIONS:
        raise _unknown_function(start)
    variable.transform = _FUNCTIONS[start.text]
    tokens.take("name")
    tokens.take("(")
    if variable.transform != Variable.SITE:
        variable.column = _column(tokens)
    match variable.transform:
        case Variable.POWER:
            tokens.expect("'**', as in I(x**2)", "^")
            variable.power = read_power(tokens)
        case Variable.FACTOR if tokens.take(","):
            _options(tokens, variable, "ref", "levels", "merge")
        case Variable.CUT:
            _cuts(tokens, variable)
            if tokens.take(","):
                _options(tokens, variable, "ref")
        case Variable.SITE if tokens.peek().kind != ")":
            _options(tokens, variable, "ref")
    tokens.expect(f"')' to close {start.text}(", ")")
    return variable


def read_power(tokens: Tokens) -> int:
    token = tokens.peek()
    power = float(tokens.number())
    if not (power.is_integer() and 1 <= power <= HIGHEST_POWER):
        raise token.error(f"A power must be a whole number from 1 to {HIGHEST_POWER}.")
    return int(power)


def written(variable: Variable) -> str:
    """The inverse of `read_variable`."""
    column = variable.column if is_bare_name(variable.column) else f"`{variable.column}`"
    if variable.transform == Variable.PLAIN:
        return column
    if variable.transform == Variable.EVERY_COLUMN:
        return "."
    power = f"**{variable.power}" if variable.power else ""
    merges = ", ".join(f"{_quoted(m.level)}: {_quoted_list(m.values)}" for m in variable.merges)
    arguments = [
        variable.column and column + power,
        variable.cuts and f"[{', '.join(map(level_text, variable.cuts))}]",
        variable.HasField("reference") and f"ref={_quoted(variable.reference)}",
        variable.levels and f"levels={_quoted_list(variable.levels)}",
        merges and f"merge={{{merges}}}",
    ]
    function = next((name for name, kind in _FUNCTIONS.items() if kind == variable.transform), "?")
    return f"{function}({', '.join(str(argument) for argument in arguments if argument)})"


def _quoted(level: str) -> str:
    quote = next((mark for mark in "'\"" if mark not in level), "`")
    return f"{quote}{level}{quote}"


def _quoted_list(levels: Iterable[str]) -> str:
    return f"[{', '.join(map(_quoted, levels))}]"


def _column(tokens: Tokens) -> str:
    if tokens.calls():
        raise tokens.peek().error("A function takes one column, not another function.")
    if tokens.peek().kind == "text":
        raise tokens.peek().error("Put backticks around a column name, not quotes.")
    token = tokens.expect("a column name", "name", "quoted")
    if not token.text.strip():
        raise token.error("A column name cannot be empty.")
    return token.text.strip()


def _unknown_function(name: Token) -> Exception:
    if name.text == "offset":
        return name.error("offset() must be added on its own, as in y ~ x + offset(log(time)).")
    if name.text in ("strata", "Surv"):
        return name.error(
            "Write these on their own, as in Surv(time, status) ~ x + strata(site())."
        )
    by_lower_case = {function.lower(): function for function in _FUNCTIONS}
    near = difflib.get_close_matches(name.text[:40].lower(), by_lower_case, 1, 0.8)
    hint = f" Did you mean {by_lower_case[near[0]]}()?" if near else ""
    return name.error(
        f"There is no function {name.text[:40]}().{hint} "
        "The functions are C, cut, log, sqrt, I, site and offset."
    )


def _options(tokens: Tokens, variable: Variable, *allowed: str) -> None:
    wanted = " or ".join(f"{option}=" for option in allowed)
    given: dict[str, Token] = {}
    while True:
        option = tokens.expect(wanted, "name")
        if option.text not in allowed:
            raise option.error(f"Expected {wanted}, but found {option.text[:40]!r}.")
        if option.text in given:
            raise option.error(f"{option.text}= is given twice.")
        given[option.text] = option
        tokens.expect("'='", "=")
        if option.text == "ref":
            variable.reference = _level(tokens)
        elif option.text == "levels":
            variable.levels.extend(_list(tokens, lambda: _level(tokens)))
            _refuse_repeats(list(variable.levels), option)
        else:
            tokens.expect("'{', as in merge={'new': ['a', 'b']}", "{")
            tokens.until("}", lambda: _merge(tokens, variable))
            _refuse_repeats([merge.level for merge in variable.merges], option)
            _refuse_repeats([value for merge in variable.merges for value in merge.values], option)
        if not tokens.take(",") or tokens.peek().kind == ")":
            break
    if "ref" in given and variable.levels and variable.reference not in variable.levels:
        raise given["ref"].error(f"The reference {variable.reference!r} is not among the levels.")


def _merge(tokens: Tokens, variable: Variable) -> None:
    level = _level(tokens)
    tokens.expect("':'", ":")
    variable.merges.add(level=level, values=_list(tokens, lambda: _level(tokens)))


def _cuts(tokens: Tokens, variable: Variable) -> None:
    tokens.expect("the edges of the bands, as in cut(age, [40, 60])", ",")
    start = tokens.peek()
    variable.cuts.extend(map(float, _list(tokens, tokens.number)))
    if any(low >= high for low, high in pairwise(variable.cuts)):
        raise start.error("The edges of the bands must increase.")


def _list(tokens: Tokens, item: Callable[[], str]) -> list[str]:
    if tokens.calls("c"):  # as R writes it
        tokens.take("name")
        tokens.take("(")
        return tokens.until(")", item)
    tokens.expect("a list in square brackets", "[")
    return tokens.until("]", item)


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
