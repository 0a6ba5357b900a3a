"""The words of a formula, and a cursor over them."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from fedglm.common.errors import FedglmError
from fedglm.common.names import LETTER, NUMERAL, level_text

T = TypeVar("T")

_TOKEN = re.compile(
    rf"""(?P<space>\s+)
      | (?P<number>(?>{NUMERAL})(?!{LETTER}))
      | (?P<symbol>\*\*|[<>=!]=|%(?:in|/)?%|[-+*/:^~=,<>!&|()\[\]{{}}]|\.(?!{LETTER}))
      | (?P<name>{LETTER}+)
      | (?P<quoted>`[^`]*`)
      | (?P<text>'[^']*'|"[^"]*")""",
    re.VERBOSE,
)
CONDITIONS = ("==", "!=", "<", "<=", ">", ">=", "&", "!", "%in%")
SURROGATE = re.compile(r"[\ud800-\udfff]")


class Token(NamedTuple):
    kind: str  # "number", "name", "quoted", "text", "end", or the symbol itself
    text: str  # without its quotes
    position: int  # from 1

    def error(self, message: str) -> FedglmError:
        return FedglmError("bad_formula", message, position=self.position)


class Tokens:
    def __init__(self, text: str) -> None:
        self._tokens = [*_split(text), Token("end", "", len(text) + 1)]
        self._index = 0
        # For each '(', the kinds of token directly within it, and the token after its ')'.
        self._within: dict[int, set[str]] = {}
        self._after: dict[int, Token] = {}
        opened: list[int] = []
        for index, token in enumerate(self._tokens):
            if opened:
                self._within.setdefault(opened[-1], set()).add(token.kind)
            if token.kind == "(":
                opened.append(index)
            elif token.kind == ")" and opened:
                self._after[opened.pop()] = self._tokens[index + 1]

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)]

    def take(self, *kinds: str) -> Token | None:
        """The next token, if it is of one of these kinds."""
        token = self.peek()
        if token.kind not in kinds:
            return None
        self._index += 1
        return token

    def expect(self, wanted: str, *kinds: str) -> Token:
        if token := self.take(*kinds):
            return token
        token = self.peek()
        if token.kind in (*CONDITIONS, "|"):
            raise token.error("Put a condition within I(), as in I(age >= 65 | smoker).")
        found = "the formula ends" if token.kind == "end" else f"found {token.text[:40]!r}"
        raise token.error(f"Expected {wanted}, but {found}.")

    def calls(self, *functions: str) -> bool:
        """Whether a call comes next: of one of `functions`, or of any if none is given."""
        name = self.peek()
        is_call = name.kind == "name" and self.peek(1).kind == "("
        return is_call and (not functions or name.text in functions)

    def open_call(self) -> Token:
        """Takes the name and the '(' of the call that comes next, and returns the name."""
        self._index += 2
        return self._tokens[self._index - 2]

    def bracket_holds(self, *kinds: str) -> bool:
        """Whether a '(' comes next, and holds such a token outside any further brackets."""
        return any(kind in self._within.get(self._index, ()) for kind in kinds)

    def after_call(self) -> Token:
        """The token that follows the call that comes next."""
        return self._after.get(self._index + 1, self._tokens[-1])

    def listed(self, item: Callable[[], T]) -> list[T]:
        if self.calls("c"):  # as R writes it
            self.open_call()
            return self.until(")", item)
        self.expect("a list in square brackets", "[")
        return self.until("]", item)

    def until(self, closer: str, item: Callable[[], T]) -> list[T]:
        """One or more items with commas between them, and then `closer`."""
        items = [item()]
        while self.take(",") and self.peek().kind != closer:
            items.append(item())
        self.expect(f"',' or '{closer}'", closer)
        return items

    def number(self) -> str:
        """A signed number, written plainly."""
        sign = self.take("+", "-")
        token = self.expect("a number", "number")
        value = float(token.text)
        if not math.isfinite(value):
            raise token.error("This number is too large.")
        # Long codes keep the digits that a float would round.
        digits = (token.text.lstrip("0") or "0") if token.text.isdigit() else level_text(value)
        return f"-{digits}" if sign and sign.kind == "-" and value else digits

    def whole_number(self, most: int, subject: str) -> int:
        """A number from 1 to `most`. `subject` begins the error's sentence."""
        start, value = self.peek(), float(self.number())
        if not (value.is_integer() and 1 <= value <= most):
            raise start.error(f"{subject} a whole number from 1 to {most}.")
        return int(value)


def _split(text: str) -> Iterator[Token]:
    if broken := SURROGATE.search(text):
        raise Token("", "", broken.start() + 1).error("This character is not valid Unicode.")
    start = 0
    while start < len(text):
        match = _TOKEN.match(text, start)
        if match is None:
            raise Token("", "", start + 1).error(_stray(text[start]))
        kind, word = match.lastgroup or "", match.group()
        if kind == "symbol":
            yield Token("^" if word == "**" else word, word, start + 1)
        elif kind != "space":
            yield Token(kind, word[1:-1] if kind in ("quoted", "text") else word, start + 1)
        start = match.end()


def _stray(character: str) -> str:
    if character in "`'\"":
        return f"This {character} is never closed."
    return (
        f"{character!r} has no meaning in a formula. Use plain quotes and signs, "
        "and put backticks around a column name that holds such a character."
    )
