"""What stands within a call such as `I(...)`, read with R's precedence into a closed tree."""

import difflib

from fedglm.common.errors import FedglmError
from fedglm.common.expressions import r_text
from fedglm.common.expressions.r_text import COMPARISON, NOT, OR, POWER, SIGN
from fedglm.common.expressions.tree import CHAINS, DEEPEST, E, Operator, check_shape, too_large
from fedglm.formula.tokens import Token, Tokens
from fedglm.protos.expression_pb2 import Expression

_INFIX = {sign.strip(): (operator, binding) for operator, (sign, binding) in r_text.INFIX.items()}
_FUNCTIONS = {name: operator for operator, name in r_text.FUNCTIONS.items()} | {
    "np.log": E.LN,
    "np.sqrt": E.SQRT,
    "np.exp": E.EXP,
}
_BASES = {"log2": 2, "log10": 10}
_WHOLE_VARIABLES = ("C", "factor", "as.factor", "cut", "ns", "addNA", "site")
_LONGEST_RANGE = 1_000
_OTHERWISE = {  # how to say what R's users reach for
    "cbind": "Write the outcome as events / trials, and give --weights trials",
    "cluster": "Give the column with --cluster",
    "frailty": "For errors that allow for clusters, give the column with --cluster",
    "poly": "Write x + I(x^2), or ns(x, 3)",
    "bs": "Use a natural spline, such as ns(x, 4)",
    "rcs": "Use ns(x, 4), which is a restricted cubic spline",
    "scale": "Give the centre and the unit yourself, as in I((age - 60) / 10)",
    "relevel": "Write C(x, ref='level')",
    "log1p": "Write log(x + 1)",
}


def read_expression(tokens: Tokens) -> Expression:
    start = tokens.peek()
    return _checked(_ExpressionParser(tokens).above(OR), start)


def read_operand(tokens: Tokens) -> Expression:
    """One call or one pair of brackets, without the operators of the formula that follow it."""
    start = tokens.peek()
    return _checked(_ExpressionParser(tokens).atom(), start)


def read_column(tokens: Tokens) -> str:
    if tokens.peek().kind == "text":
        raise tokens.peek().error("Put backticks around a column name, not quotes.")
    token = tokens.expect("a column name", "name", "quoted")
    if not token.text.strip():
        raise token.error("A column name cannot be empty.")
    return token.text.strip()


class _ExpressionParser:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens, self.depth = tokens, 0

    def above(self, least: int) -> Expression:
        """An expression whose operators bind at least this tightly."""
        self.depth += 1
        if self.depth > DEEPEST:
            raise self.tokens.peek().error(too_large().message)
        left, last = self.prefixed(), None
        while (sign := self.tokens.peek()).kind in _INFIX and _INFIX[sign.kind][1] >= least:
            self.tokens.take(sign.kind)
            operator, binding = _INFIX[sign.kind]
            if binding == last == COMPARISON:
                raise sign.error("Join two comparisons with &, as in 18 <= age & age < 80.")
            if operator == E.AMONG:
                right = self.listed()
            else:
                right = [self.above(SIGN if binding == POWER else binding + 1)]
            if operator in CHAINS and left.operator == operator:
                left.operands.extend(right)
            else:
                left = _node(sign, operator, left, *right)
            last = binding
        self.depth -= 1
        return left

    def prefixed(self) -> Expression:
        sign = self.tokens.take("!", "-", "+")
        if sign is None:
            return self.atom()
        operand = self.above(NOT if sign.kind == "!" else SIGN)
        if sign.kind == "+":
            return operand
        if sign.kind == "-" and operand.HasField("number"):
            return Expression(number=0 - operand.number)
        return _node(sign, E.NOT if sign.kind == "!" else E.NEGATE, operand)

    def atom(self) -> Expression:
        tokens, start = self.tokens, self.tokens.peek()
        if tokens.calls():
            return self.call()
        if tokens.take("("):
            inner = self.above(OR)
            tokens.expect("')'", ")")
            return inner
        if start.kind == "number":
            return Expression(number=float(tokens.number()))
        if tokens.take("text"):
            return Expression(text=start.text)
        if start.text in ("TRUE", "FALSE") and tokens.take("name"):
            return Expression(boolean=start.text == "TRUE")
        return Expression(column=read_column(tokens))

    def call(self) -> Expression:
        tokens, name = self.tokens, self.tokens.peek()
        if name.text not in (*_FUNCTIONS, *_BASES, "I", "as.Date"):
            raise _unknown_function(name)
        tokens.open_call()
        operator = _FUNCTIONS.get(name.text)
        arguments = [self.above(OR)]
        while operator and tokens.take(","):
            arguments.append(self.later_argument(operator))
        tokens.expect(f"')' to close {name.text}(", ")")
        if name.text == "I":
            return arguments[0]
        if name.text == "as.Date":
            if not arguments[0].HasField("text"):
                raise name.error("as.Date() takes one date, as in as.Date('2024-01-31').")
            return Expression(date=arguments[0].text)
        if name.text in _BASES:
            arguments.append(Expression(number=_BASES[name.text]))
        if operator is None or (operator == E.LN and len(arguments) == 2):
            base = arguments[1].number
            if base <= 0 or base == 1:
                raise name.error("The base of a logarithm must be a positive number, and not 1.")
            return _node(name, E.LOG, *reversed(arguments))
        return _node(name, operator, *arguments)

    def later_argument(self, operator: Operator) -> Expression:
        tokens, start = self.tokens, self.tokens.peek()
        if start.kind == "name" and tokens.peek(1).kind == "=":
            if (operator, start.text) not in ((E.LN, "base"), (E.ROUND_TO_EVEN, "digits")):
                raise start.error(f"{r_text.FUNCTIONS[operator]}() takes no {start.text[:40]}=.")
            tokens.take("name")
            tokens.take("=")
        # Anywhere else NA is a column, such as that of sodium.
        is_result = operator == E.IF_ELSE and tokens.peek(1).kind in (",", ")")
        if is_result and start.text == "NA" and tokens.take("name"):
            return Expression(operator=E.NULL)
        return self.above(OR)

    def listed(self) -> list[Expression]:
        """The right side of %in%: c(...), [...], a range such as 1:3, or one constant."""
        tokens = self.tokens
        if tokens.calls("c") or tokens.peek().kind == "[":
            return [item for items in tokens.listed(self.constants) for item in items]
        return self.constants()

    def constants(self) -> list[Expression]:
        first = self.above(SIGN)
        if not (colon := self.tokens.take(":")):
            return [first]
        low, high = first.number, float(self.tokens.number())
        if not (first.HasField("number") and 0 <= high - low < _LONGEST_RANGE):
            raise colon.error(f"A range such as 1:3 rises by less than {_LONGEST_RANGE:,}.")
        return [Expression(number=low + step) for step in range(int(high - low) + 1)]


def _node(token: Token, operator: Operator, *operands: Expression) -> Expression:
    """Each is checked as it is made, since protobuf cannot copy a very deep tree."""
    return _checked(Expression(operator=operator, operands=operands), token)


def _checked(tree: Expression, token: Token) -> Expression:
    try:
        check_shape(tree)
    except FedglmError as error:
        ours, theirs = E.Operator.Name(tree.operator), token.text
        message = error.message.replace(f"{ours} has", f"{theirs}() has")
        raise token.error(message.replace("IN takes", "%in% takes")) from None
    return tree


def _unknown_function(name: Token) -> FedglmError:
    if name.text == "offset":
        return name.error("offset() must be added on its own, as in y ~ x + offset(log(time)).")
    if name.text in ("Surv", "strata"):
        return name.error("Write Surv() as the whole outcome, and add strata() on its own.")
    if name.text in _OTHERWISE:
        return name.error(f"There is no function {name.text}(). {_OTHERWISE[name.text]}.")
    if name.text in _WHOLE_VARIABLES:
        return name.error(f"{name.text}() cannot stand within another function or a calculation.")
    known = [
        *_WHOLE_VARIABLES,
        "I",
        *r_text.FUNCTIONS.values(),
        *_BASES,
        "as.Date",
        "Surv",
        "strata",
    ]
    by_lower_case = {function.lower(): function for function in known}
    near = difflib.get_close_matches(name.text[:40].lower(), by_lower_case, 1, 0.8)
    hint = f" Did you mean {by_lower_case[near[0]]}()?" if near else ""
    return name.error(
        f"There is no function {name.text[:40]}().{hint} "
        f"The functions are {', '.join(known)} and offset."
    )
