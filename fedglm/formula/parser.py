"""From a formula's text to the typed model that sites get. Nothing is ever evaluated.

formula  = variable "~" sum
sum      = ["+" | "-"] product {("+" | "-") product}  at the top also 0, 1, offset() and strata()
product  = together {("*" | "/") together}
together = power {":" power}
power    = atom ["^" number]
atom     = "(" sum ")" | "." | variable
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypedDict, Unpack

from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.expressions.tree import columns_of, invalid
from fedglm.common.limits import LARGEST_JOB, MOST_GRAM_COLUMNS
from fedglm.common.model.transforms import term_of
from fedglm.common.names import level_text
from fedglm.formula.side_terms import read_special, read_survival, written_outcome, written_specials
from fedglm.formula.tokens import CONDITIONS, SURROGATE, Token, Tokens
from fedglm.formula.variables import HIGHEST_POWER, read_side, read_variable, written
from fedglm.protos.expression_pb2 import Expression
from fedglm.protos.model_pb2 import Model, Variable

LONGEST_FORMULA = 1_000_000
DEEPEST_NESTING = 50
MOST_TERMS = MOST_GRAM_COLUMNS
MOST_PRODUCTS = 50_000  # terms formed while multiplying out
HIGHEST_ORDER = 16  # variables in one interaction

_DOT = 0
# Sorted indices of variables. The dot may repeat, since `.:.` is every pair of columns.
Product = tuple[int, ...]


@dataclass
class _Expansion:
    """Part of a formula, multiplied out. A dot in it does not stand for `excepted` variables."""

    products: list[Product]
    excepted: frozenset[int] = frozenset()

    def variables(self) -> set[int]:
        return {index for product in self.products for index in product}


class ModelOptions(TypedDict, total=False):
    family: str | None  # binomial (the default), poisson, negative_binomial, gaussian or gamma
    link: str | None  # "logit", "probit", "cloglog", "log", "identity" or "inverse"
    firth: bool | None  # Firth's correction, for separation and rare events
    cluster: str | None  # a column or "site()", for cluster-robust standard errors
    l2: float | None  # adds l2/2 * |b|^2 to the summed loss
    l1: float | None  # adds l1 * |b|_1
    offset: str | None  # a column, or an expression such as "log(days / 365)"
    weights: str | None  # a column
    event: str | float | None  # the value of a binary outcome that counts as 1
    complete: Sequence[str] | None  # further columns in which a row must have values
    where: str | None  # the cohort, as a condition in SQL


def parse_model(formula: str, **options: Unpack[ModelOptions]) -> Model:
    """Terms come multiplied out, in order of appearance. The dot is left for the sites' columns."""
    if unknown := sorted(options.keys() - ModelOptions.__optional_keys__):
        raise TypeError(f"{unknown[0]!r} is not an option of a model.")
    if len(formula) > LONGEST_FORMULA:
        raise FedglmError(
            "bad_formula",
            f"The formula is longer than {LONGEST_FORMULA:,} characters. Use '.' for all columns.",
        )
    l2, l1 = options.get("l2") or 0, options.get("l1") or 0
    for name, penalty in ("l2", l2), ("l1", l1):
        if not (math.isfinite(penalty) and penalty >= 0):
            raise bad_settings(f"The penalty {name} must be a number of 0 or more.")
    family, complete = options.get("family") or "binomial", options.get("complete") or ()
    complete = [complete] if isinstance(complete, str) else list(complete)
    texts = (options.get(name) for name in ("link", "cluster", "offset", "weights", "event"))
    if any(SURROGATE.search(str(text)) for text in (family, *texts, *complete)):
        raise bad_settings("An option is not valid Unicode. Use a UTF-8 terminal.")
    model = _Parser(formula).parse()
    model.family, model.l2, model.l1 = family, l2, l1
    if model.HasField("time"):
        model.family, model.intercept = "cox" if family == "binomial" else family, False
    model.link, model.firth = options.get("link") or "", bool(options.get("firth"))
    if (cluster := options.get("cluster")) is not None:
        if re.fullmatch(r"\s*site\s*\(\s*\)\s*", cluster):
            model.cluster.transform = Variable.SITE
        else:
            model.cluster.column = cluster.strip().strip("`")
    model.weights = (options.get("weights") or "").strip()
    model.complete.extend(complete)
    if (where := options.get("where")) is not None:
        model.where.CopyFrom(parse_cohort(where))
    if (event := options.get("event")) is not None:
        model.event = level_text(event).strip()
    if offset := options.get("offset"):
        if model.HasField("offset"):
            raise FedglmError(
                "bad_formula",
                "The offset is given both here and as an option. Keep one of them.",
                position=model.offset.position,
            )
        model.offset.CopyFrom(_offset_option(offset.strip()))
    return model


def _offset_option(text: str) -> Variable:
    """An expression as in offset(). A column's name needs no backticks, alone or within log()."""
    logged = re.fullmatch(r"log\((.+)\)", text)
    name = (logged[1] if logged else text).strip()
    if not re.fullmatch(r"[\w.]+(-[\w.]+)*", name):
        with suppress(FedglmError):  # it is then a name, such as `time (days)`
            tokens = Tokens(text)
            variable = read_side(tokens)
            if tokens.take("end") and term_of(variable).sources:
                variable.ClearField("position")  # which would point into the formula
                return variable
    return Variable(transform=Variable.LOG if logged else Variable.PLAIN, column=name.strip("`"))


def parse_cohort(where: str) -> Expression:
    from fedglm.common.expressions.sql import parse

    if not isinstance(where, str):
        raise TypeError("where must be text, such as 'age >= 65'.")
    condition = parse(where)
    if not columns_of(condition):
        raise invalid("The cohort's condition names no column. Only text goes in 'single quotes'.")
    return condition


def write_formula(model: Model) -> str:
    """Text that parses back to the same terms."""
    parts = [] if model.intercept or model.HasField("time") else ["+ 0"]
    for term in model.terms:
        parts.append(("- " if term.removed else "+ ") + ":".join(map(written, term.variables)))
    if model.HasField("offset"):
        parts.append(f"+ offset({written(model.offset)})")
    parts += [f"+ {special}" for special in written_specials(model)]
    return f"{written_outcome(model)} ~ {' '.join(parts).removeprefix('+ ') or 1}"


class _Parser:
    def __init__(self, formula: str) -> None:
        self.tokens = Tokens(formula)
        self.model = Model(intercept=True)
        self.variables = [Variable(transform=Variable.EVERY_COLUMN)]
        self.indices: dict[bytes, int] = {}
        self.added: set[int] = set()
        self.depth = 0
        self.formed = 0
        self.size = 0  # of the terms, in bytes

    def parse(self) -> Model:
        tokens = self.tokens
        if tokens.peek().kind in ("~", "end"):
            raise tokens.peek().error("A formula starts with the outcome, as in y ~ a + b.")
        if tokens.calls("Surv"):
            read_survival(tokens, self.model)
        else:
            self.model.outcome.CopyFrom(self.column_variable("The outcome"))
        tokens.expect("'~' after the outcome, as in y ~ a + b", "~")
        sign = tokens.take("+", "-")
        while True:
            self.summand(removed=sign is not None and sign.kind == "-")
            if tokens.take("end"):
                return self.model
            if tokens.peek().kind == ")":
                raise tokens.peek().error("This ')' closes nothing.")
            sign = tokens.expect("'+' (a name with spaces needs backticks)", "+", "-")
            if sign.kind == "+":
                sign = tokens.take("-") or sign  # R allows `a + -1`

    def summand(self, removed: bool) -> None:
        tokens, start = self.tokens, self.tokens.peek()
        if start.text in ("0", "1") and tokens.take("number"):
            self.model.intercept = (start.text == "1") != removed
        elif tokens.calls("offset") and not removed:
            if self.model.HasField("offset"):
                raise start.error("A model can have only one offset. Add them up: offset(a + b).")
            tokens.open_call()
            self.model.offset.CopyFrom(self.column_variable("An offset"))
            tokens.expect("')' to close offset(", ")")
        elif removed or not read_special(tokens, self.model):
            terms = self.product()
            # The removals below would also cancel what earlier terms asked for.
            if terms.excepted and (removed or self.added & {_DOT, *terms.excepted}):
                raise _beyond_the_dot(start)
            self.added |= set() if removed else terms.variables()
            self.add(terms.products, removed, start)
            # What the dot must not stand for: each product again, with one dot replaced.
            for index in sorted(terms.excepted):
                dotted = (product for product in terms.products if _DOT in product)
                self.add([(*product[1:], index) for product in dotted], True, start)

    def add(self, products: list[Product], removed: bool, start: Token) -> None:
        if len(self.model.terms) + len(products) > MOST_TERMS:
            raise start.error(f"The formula has more than {MOST_TERMS:,} terms.")
        for product in products:
            variables = sorted((self.variables[i] for i in product), key=lambda v: v.position)
            self.size += self.model.terms.add(variables=variables, removed=removed).ByteSize()
            if self.size > LARGEST_JOB:
                raise start.error(
                    f"Multiplied out, the formula is over {LARGEST_JOB >> 20} MiB. "
                    "Ask for fewer interactions, or use '.' for all columns."
                )

    def column_variable(self, role: str) -> Variable:
        start = self.tokens.peek()
        variable = read_side(self.tokens)
        if not term_of(variable).sources:
            raise start.error(f"{role} must be a column, or a function of one.")
        return variable

    def group(self) -> _Expansion:
        """A sum in brackets. As in R, a '-' there acts only within the brackets."""
        first = self.product()
        products, excepted = dict.fromkeys(first.products), set(first.excepted)
        while sign := self.tokens.take("+", "-"):
            right = self.product()
            if right.excepted or (sign.kind == "+" and excepted):
                raise _beyond_the_dot(sign)
            for product in right.products:
                if sign.kind == "+":
                    products[product] = None
                elif (_DOT,) in products and len(product) == 1 and product != (_DOT,):
                    products.pop(product, None)
                    excepted.add(product[0])
                elif product in products and not excepted:
                    del products[product]
                else:
                    raise sign.error("This '-' removes a term that is not within its brackets.")
        terms = _Expansion(list(products), frozenset(excepted))
        if excepted and (max(map(len, products)) > 1 or excepted & terms.variables()):
            raise _beyond_the_dot(self.tokens.peek())
        return terms

    def product(self) -> _Expansion:
        left = self.together()
        while operator := self.tokens.take("*", "/"):
            right = self.together()
            if operator.kind == "*":
                both = self.cross(left, right, operator)
                added = right.products + both.products
            elif _DOT in left.variables():
                raise operator.error("Write the columns out on the left of '/'.")
            else:
                self.spend(len(left.products), operator)
                both = self.cross(_Expansion([tuple(sorted(left.variables()))]), right, operator)
                added = both.products
            left = _Expansion(list(dict.fromkeys(left.products + added)), both.excepted)
        return left

    def together(self) -> _Expansion:
        left = self.power()
        while operator := self.tokens.take(":"):
            left = self.cross(left, self.power(), operator)
        return left

    def power(self) -> _Expansion:
        base = self.atom()
        operator = self.tokens.take("^")
        if operator is None:
            return base
        if len(base.products) == 1 and _DOT not in base.variables():
            # R silently reads x^2 as x, which is never what was meant.
            raise operator.error("'^' forms the interactions of a sum. For a square, use I(x**2).")
        products = base.products
        for _ in range(self.tokens.whole_number(HIGHEST_POWER, "A power must be") - 1):
            grown = self.multiply(base.products, products, operator)  # a:a is a, so a stays
            if grown == products:
                break
            products = grown
        return _Expansion(products, base.excepted)

    def atom(self) -> _Expansion:
        tokens, start = self.tokens, self.tokens.peek()
        if not tokens.bracket_holds(*CONDITIONS) and tokens.take("("):
            self.depth += 1
            if self.depth > DEEPEST_NESTING:
                raise start.error(f"Brackets are nested more than {DEEPEST_NESTING} deep.")
            terms = self.group()
            if tokens.peek().kind == "end":
                raise start.error("This '(' is never closed.")
            tokens.expect("'+' or ')'", ")")
            if not terms.products:
                raise start.error("No term is left within these brackets.")
            self.depth -= 1
            return terms
        if tokens.take("."):
            self.variables[_DOT].position = self.variables[_DOT].position or start.position
            return _Expansion([(_DOT,)])
        if start.kind == "number":
            raise start.error(
                "The only numbers that are terms are 0 and 1, outside any brackets. "
                "Put backticks around a column name that is a number."
            )
        variable = read_variable(tokens)
        variable.position = 0
        index = self.indices.setdefault(variable.SerializeToString(), len(self.variables))
        if index == len(self.variables):
            variable.position = start.position
            self.variables.append(variable)
        return _Expansion([(index,)])

    def cross(self, left: _Expansion, right: _Expansion, operator: Token) -> _Expansion:
        for one, other in (left, right), (right, left):
            if one.excepted and other.variables() & {_DOT, *one.excepted}:
                raise _beyond_the_dot(operator)
        self.spend(len(left.excepted) + len(right.excepted), operator)
        products = self.multiply(left.products, right.products, operator)
        return _Expansion(products, left.excepted | right.excepted)

    def spend(self, products: int, operator: Token) -> None:
        self.formed += products
        if self.formed > MOST_PRODUCTS:
            raise operator.error(
                f"Multiplying the formula out takes more than {MOST_PRODUCTS:,} products. "
                "Ask for fewer interactions."
            )

    def multiply(self, left: list[Product], right: list[Product], operator: Token) -> list[Product]:
        self.spend(len(left) * len(right), operator)
        products = [
            tuple(sorted([*one, *(i for i in other if i == _DOT or i not in one)]))
            for one in left
            for other in right
        ]
        if any(len(product) > HIGHEST_ORDER for product in products):
            raise operator.error(f"An interaction can have at most {HIGHEST_ORDER} variables.")
        return list(dict.fromkeys(products))


def _beyond_the_dot(token: Token) -> FedglmError:
    return token.error("(. - x) cannot be combined in this way. Write its columns out.")
