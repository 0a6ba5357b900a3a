import random

import patsy
import pytest

from fedglm import FedglmError
from fedglm.analyst.request import build_fit
from fedglm.formula.parser import parse_model, write_formula
from fedglm.protos.model_pb2 import Merge, Variable


def terms(formula):
    return " ".join(
        "-" * term.removed + ":".join(variable.column or "." for variable in term.variables)
        for term in parse_model(formula).terms
    )


def only(right):
    (term,) = parse_model(f"y ~ {right}").terms
    (variable,) = term.variables
    variable.position = 0
    return variable


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a + b:c", "a b:c"),
        ("a*b*c", "a b a:b c a:c b:c a:b:c"),
        ("a*b - a", "a b a:b -a"),
        ("(a + b):(c + d)", "a:c a:d b:c b:d"),
        ("(a + b + c)^2", "a a:b a:c b b:c c"),
        ("(a + b)**5", "a a:b b"),
        ("a/b/c", "a a:b a:b:c"),
        ("(a + b)/c", "a b a:b:c"),
        ("b + a:b + a:a", "b b:a a"),
        ("a + (b + a - a)", "a b"),
        (". - id", ". -id"),
        (".^2", ".:."),
        ("(. - id)^2", ".:. -.:id"),
        ("arm * (. - id)", "arm . arm:. -id -arm:id"),
        ("arm + (. - id)^2", "arm .:. -.:id"),
        ("`a + b` +\n body.mass + größe + 年齢 + उम्र + 2nd", "a + b body.mass größe 年齢 उम्र 2nd"),
        ("log + C + site + offset", "log C site offset"),
    ],
)
def test_products_are_multiplied_out(right, expected):
    assert terms(f"y ~ {right}") == expected


@pytest.mark.parametrize(
    ("right", "intercept"),
    [("a", True), ("1", True), ("0 + a", False), ("a - 1", False), ("-1 + a", False),
     ("a + -1", False), ("0 + a + 1", True)],
)  # fmt: skip
def test_intercept(right, intercept):
    assert parse_model(f"y ~ {right}").intercept is intercept


def test_functions_and_their_options():
    factor = Variable.FACTOR
    assert only("factor(x)") == Variable(column="x", transform=factor)
    assert only("I(x^2)") == only("I(x**2)") == Variable(column="x", transform="POWER", power=2)
    assert only("site(ref='north')") == Variable(transform="SITE", reference="north")
    assert only("cut(x, c(-1, 2.5))") == Variable(column="x", transform="CUT", cuts=[-1, 2.5])
    assert only("C(x, ref=2.0, levels=[2, -.5, 1e3, 'n'], merge={'n': [3, \"04\"]})") == Variable(
        column="x",
        transform=factor,
        reference="2",
        levels=["2", "-0.5", "1000", "n"],
        merges=[Merge(level="n", values=["3", "04"])],
    )


def test_outcome_offset_and_options():
    model = parse_model("log(y) ~ a + offset(log(t))", event=1.0, complete=["b"], weights="w")
    assert (model.outcome.column, model.outcome.transform) == ("y", Variable.LOG)
    assert (model.offset.column, model.offset.transform) == ("t", Variable.LOG)
    assert (model.event, model.complete, model.weights) == ("1", ["b"], "w")
    assert parse_model("y ~ a", offset="log(t)").offset == Variable(column="t", transform="LOG")
    assert parse_model("y ~ a", offset="time (days)").offset.column == "time (days)"
    with pytest.raises(FedglmError, match="both"):
        parse_model("y ~ offset(t)", offset="t")


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("§", "starts with the outcome"),
        ("y §a", "'~'"),
        ("y ~ a +§", "the formula ends"),
        ("y ~ body §mass", "backticks"),
        ("y ~ §(a + b", "never closed"),
        ("y ~ a§)", "closes nothing"),
        ("y ~ §`a", "never closed"),
        ("y ~ §'a'", "backticks"),
        ("y ~ x§^2", "I(x**2)"),
        ("y ~ (a + b)^§0.5", "whole number"),
        ("y ~ §Log(x)", "Did you mean log()"),
        ("y ~ log(§C(x))", "within another function"),
        ("y ~ §I(2 + 2)", "names no column"),
        ("y ~ age §> 50", "within I()"),
        ("y ~ I(18 <= age §< 80)", "Join two comparisons"),
        ("y ~ §ifelse(a, b)", "ifelse() has the wrong number"),
        ("y ~ I(a §%in% b)", "%in% takes a list of constants"),
        ("y ~ pmin(a, b, §na.rm=TRUE)", "takes no na.rm="),
        ("y ~ §ns(x, 3, knots=[1, 2, 3])", "one fewer"),
        ("y ~ §ns(x, knots=[1], boundary=[2, 3])", "between them"),
        ("y ~ §ns(x * (z > 1), 3)", "only for arithmetic"),
        ("y ~ cut(x, [1], right=§yes)", "TRUE or FALSE"),
        ("y ~ §__import__('os')", "no function"),
        ("y ~ §(x | ward)", "(1 | site())"),
        ("y ~ a:§offset(t)", "on its own"),
        ("y ~ cut(x, §[2, 1])", "increase"),
        ("y ~ cut(x, [§1e999])", "too large"),
        ("y ~ C(x, §ref=3, levels=[1, 2])", "not among"),
        ("y ~ C(x, §levels=[1, 1.0])", "twice"),
        ("y ~ C(x, §base=1)", "ref="),
        ("y ~ C(x, ref=§\u2018a\u2019)", "plain quotes"),
        ("y ~ (a §- b):c", "not within"),
        ("y ~ (. - a)§:(a + b)", "columns out"),
        ("y ~ a + §(. - a)", "columns out"),
        ("§site() ~ a", "outcome must be"),
    ],
)
def test_errors_point_at_the_place(marked, words):
    with pytest.raises(FedglmError) as caught:
        parse_model(marked.replace("§", ""))
    assert (caught.value.reason, caught.value.position) == ("bad_formula", marked.index("§") + 1)
    assert words in caught.value.message


def test_the_caret_stands_under_the_fault_after_wide_characters():
    with pytest.raises(FedglmError) as caught:
        build_fit("y ~ 年齢 + )")
    assert caught.value.__notes__ == ["  y ~ 年齢 + )\n             ^"]


def test_thousands_of_plain_terms():
    assert len(parse_model("y ~ " + " + ".join(f"x{i}" for i in range(5000))).terms) == 5000


@pytest.mark.parametrize(
    "right",
    [
        "(" * 1000 + "a" + ")" * 1000,
        "*".join(f"x{i}" for i in range(40)),
        "(" + "+".join(f"x{i}" for i in range(300)) + ")^3",
        ".^100",
        "a+" * 600_000 + "a",
    ],
    ids=["nesting", "product", "power", "dot", "length"],
)
def test_limits(right):
    with pytest.raises(FedglmError) as caught:
        parse_model(f"y ~ {right}")
    assert caught.value.reason == "bad_formula"


def test_random_formulas_have_the_terms_that_patsy_finds():
    rng = random.Random(1)

    def expression(depth):
        if depth == 0:
            return rng.choice("abcde")
        joined = f" {rng.choice('++:*/')} ".join(expression(rng.randrange(depth)) for _ in range(2))
        return rng.choice([joined, f"({joined})", f"(({joined} + f + g)**2)"])

    for _ in range(300):
        formula = f"y ~ {expression(3)} - {expression(1)}"
        ours = set()
        for term in parse_model(formula).terms:
            columns = frozenset(variable.column for variable in term.variables)
            (ours.discard if term.removed else ours.add)(columns)
        theirs = patsy.ModelDesc.from_formula(formula).rhs_termlist
        assert ours == {frozenset(f.code for f in t.factors) for t in theirs if t.factors}, formula


def test_fuzzed_text_gives_a_model_or_a_placed_error():
    rng = random.Random(2)
    seeds = [
        "log(y) ~ 0 + (. - a)^2 + b/c*`d e` - 1 + offset(log(t))",
        "y ~ C(x, ref='a', levels=['a', 2], merge={'a': [1, -3.5]}):cut(z, [1, 2e3]) + I(x**2)",
        "y > 1 ~ ns(log(a, 2), df=3) + addNA(ifelse(a %in% c(1:3) | !b, round(a / -2, 1), NA))",
    ]
    pieces = [*"()[]{}+-*/:^~=,.`'\" 019e\0\x1b\udc80²", "site(", "C(", "c(", "ref=", "9" * 5000]
    accepted = 0
    for _ in range(4000):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text) + 1)
            text = text[:start] + rng.choice(["", *pieces]) + text[start + rng.randrange(4) :]
        try:
            accepted += bool(parse_model(text).SerializeToString())
        except FedglmError as error:
            assert error.reason == "bad_formula"
            assert 1 <= error.position <= len(text) + 1
    assert accepted > 100


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "(a/n) ~ I(-a^2 * (b - 1)) + (x >= 1e+05) + ifelse(!is.na(x) & `NA` > 1, NA, x%%2)",
        "y ~ addNA(x) + addNA(cut(a/b, [1], right=TRUE)) + ns(x, 2, knots=[1], boundary=[0, 3])",
        "log(`a b`) ~ 0 + . - `2` + I(x**2):site(ref='n') + offset(log(t))",
        "y ~ cut(x, [-1, 2.5]) + C(z, ref=\"o'k\", levels=[\"o'k\", 'b'], merge={'b': ['1', '2']})",
    ],
)
def test_a_model_is_written_as_it_was_read(formula):
    assert write_formula(parse_model(formula)) == formula


@pytest.mark.parametrize("text", ["log(days / 365)", "log(a) + b", "a - b", "0.5 * `a b`"])
def test_the_offset_option_takes_an_expression(text):
    as_term = parse_model(f"y ~ x + offset({text})").offset
    as_term.ClearField("position")
    assert parse_model("y ~ x", offset=text).offset == as_term


@pytest.mark.parametrize("name", ["person-years", "person years", "2019", "time (days)"])
def test_the_offset_option_takes_a_name_without_backticks(name):
    assert parse_model("y ~ x", offset=name).offset == Variable(column=name)
    assert parse_model("y ~ x", offset=f"log({name})").offset.column == name


def test_a_function_of_r_that_is_missing_names_its_stand_in():
    with pytest.raises(FedglmError, match="--weights trials"):
        parse_model("cbind(deaths, n - deaths) ~ x")
