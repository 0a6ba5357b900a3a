"""SQL text to a tree. Import this only where text is parsed: sqlglot is slow to load.

sqlglot reads far more than this language has, and forgives slips. So only the listed nodes are
taken, and only if every part of them is understood.
"""

import itertools
import re

from sqlglot import Dialect, Parser, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.sql_nodes import Converter
from fedglm.common.expressions.tree import check_shape, invalid, too_large
from fedglm.protos.expression_pb2 import Expression

LONGEST_SQL = 2_000_000
MOST_BRACKETS = 24  # open at once, counting CASE. sqlglot takes some 30 stack frames for each

_LEAD = "WHERE "  # or a first column called `comment` or `show` would start a command
_NESTING = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
_QUOTING = "Text goes in 'single quotes', and a column with an unusual name in \"double quotes\"."
_BEFORE_A_VALUE = {TokenType.L_PAREN, TokenType.COMMA}
_AFTER_A_VALUE = {TokenType.R_PAREN, TokenType.COMMA}
_FOREIGN = {TokenType[name] for name in ("SEMICOLON", "HEX_STRING", "BIT_STRING", "L_BRACKET")}
_MOST_TYPE_NAMES = 4
# sqlglot lets these stand with nothing after them.
_UNFINISHED = {TokenType.ELSE, TokenType.ESCAPE, TokenType.NOT, TokenType.FOR, TokenType.FROM}


def parse(text: str) -> Expression:
    if len(text) > LONGEST_SQL:
        raise too_large()
    if re.search("[\ud800-\udfff]", text):
        raise invalid("The expression is not valid Unicode. Check the terminal's encoding.")
    dialect, sql = Dialect.get_or_raise("postgres"), _LEAD + text
    try:
        tokens = dialect.tokenize(sql)[1:]
    except TokenError:
        raise invalid(f"A quote or a comment is not closed. {_QUOTING}") from None
    _check_tokens(tokens)
    try:
        (node,) = dialect.parser().parse_into(exp.Condition, tokens, sql)
    except RecursionError:
        raise too_large() from None
    except ParseError as error:
        raise _unreadable(error.errors[0].get("highlight") if error.errors else None) from None
    except Exception:  # sqlglot builds some functions without counting their arguments
        raise _unreadable(None) from None
    if not isinstance(node, exp.Expression):
        raise _unreadable(None)
    kinds = [token.token_type for token in tokens]
    tree = Converter(has_caret=TokenType.CARET in kinds).convert(node)
    if kinds.count(TokenType.AND) != sum(1 for _ in node.find_all(exp.And, exp.Between)):
        raise invalid("BETWEEN needs AND between its two ends.")
    check_shape(tree)
    return tree


def _check_tokens(tokens: list[Token]) -> None:
    if not tokens:
        raise invalid("The expression is empty.")
    kinds = [token.token_type for token in tokens]
    if max(itertools.accumulate(_NESTING.get(kind, 0) for kind in kinds)) > MOST_BRACKETS:
        raise invalid(f"The expression has over {MOST_BRACKETS} brackets open at once.")
    _check_type_names(kinds)
    if kinds.count(TokenType.WHEN) != kinds.count(TokenType.THEN):
        raise invalid("Each WHEN needs a THEN.")
    for before, token, following in zip([None, *kinds], tokens, [*kinds[1:], None], strict=False):
        kind = token.token_type
        if (
            kind in _FOREIGN
            or (kind in _BEFORE_A_VALUE and following == TokenType.COMMA)
            or (kind == TokenType.COMMA and following in _AFTER_A_VALUE)
            or (kind == TokenType.NOT and following == TokenType.NULL and before != TokenType.IS)
            or (kind in _UNFINISHED and following in (*_AFTER_A_VALUE, TokenType.END, None))
        ):
            raise _unreadable(token.text)


def _check_type_names(kinds: list[TokenType]) -> None:
    """sqlglot tries DATE( as a type and then as a function, so each nested one doubles its time."""
    after_type: list[bool] = []
    for before, kind in itertools.pairwise([None, *kinds]):
        if kind == TokenType.L_PAREN:
            after_type.append(before in Parser.TYPE_TOKENS)
        elif kind == TokenType.R_PAREN:
            del after_type[-1:]
        if sum(after_type) > _MOST_TYPE_NAMES:
            raise too_large()


def _unreadable(word: str | None) -> FedglmError:
    near = f" near {word[:40]!r}" if word else ""
    return invalid(f"The SQL cannot be read{near}: a word is missing or left over. {_QUOTING}")
