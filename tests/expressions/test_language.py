"""What an expression means, and what is refused."""

import random
from datetime import date, datetime

import polars as pl
import pytest
from sqlglot import Dialect

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.r_rules import translate_r
from fedglm.common.expressions.sql import MOST_BRACKETS, parse
from fedglm.common.expressions.translation import row_filter, translate
from fedglm.common.expressions.tree import DEEPEST, E, apply, columns_of
from fedglm.common.expressions.writing import to_sql
from fedglm.common.tables.table import Coding, Table

COLUMNS = {
    "age": ("number", [17, 49, 80, None]),
    "dose": ("number", [-2.5, 0.0, 2.5, None]),
    "opted_out": ("boolean", [True, False, None, False]),
    "admitted": ("date", [date(2023, 12, 31), date(2024, 1, 1), date(2024, 3, 1), None]),
    "seen": (
        "date",
        [datetime(2024, 1, 1, 12), datetime(2024, 1, 1), None, datetime(1969, 1, 1, 9)],
    ),
    "town": ("text", ["Bern", "O'Hare 5%", "zürich", None]),
    "written": ("text", ["2024-01-05", "unknown", "01/02/2024", "2024-02-30"]),
    "crp": ("mixed", ["5", "<3", "10.5", None]),
    "sex": ("number", [1.0, 2.0, 9.0, None]),
    "health": ("text", ["poor", "fair", "good", None]),
    "nothing": ("empty", pl.Series([None] * 4, dtype=pl.String)),
    "long": ("number", [2**60, 2**60 + 1, 0, None]),
    "^b$": ("number", [1, 0, 0, 0]),
    "b": ("number", [0, 1, 0, 0]),
    "*": ("number", [0, 0, 1, 0]),
    "comment": ("text", ["a", None, None, None]),
}
FRAME = pl.DataFrame({name: cells for name, (_, cells) in COLUMNS.items()})
TABLE = Table(
    FRAME.lazy(),
    {name: kind for name, (kind, _) in COLUMNS.items()},
    4,
    codings={
        "sex": Coding(labels={"1": "male", "2": "female"}, partial=True),
        "health": Coding(order=("poor", "fair", "good")),
    },
)


def kept(text):
    keep = row_filter(parse(text), TABLE, TABLE.kinds).expr
    return FRAME.with_row_index().filter(keep)["index"].to_list()


def computed(tree):
    return FRAME.with_columns(translate(tree, TABLE, TABLE.kinds).expr)["value"].to_list()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("opted_out IS NOT TRUE", [1, 2, 3]),
        ("NOT opted_out", [1, 3]),
        ("opted_out = 'FALSE' AND opted_out = 0 AND opted_out IN ('no')", [1, 3]),
        ("AGE >= 18", [1, 2]),
        ("age / 49 = 1 AND age % 49 = 0 AND LOG10(age + 951) = 3", [1]),
        ("admitted >= DATE '2024-01-01' AND admitted >= '2024-01-01'", [1, 2]),
        ("admitted IN ('2024-01-01', DATE '2024-03-01')", [1, 2]),
        ("seen <= '2024-01-01'", [1, 3]),
        ("CAST(seen AS DATE) IN ('2024-01-01', '1969-01-01')", [0, 1, 3]),
        ("seen > admitted + 1", [0]),
        ("town = 'O''Hare 5%' OR town ILIKE 'ZÜ_ich'", [1, 2]),
        ("town LIKE '%!%' ESCAPE '!'", [1]),
        ("town <> 'zu\u0308rich' AND town NOT LIKE 'zu\u0308%'", [0, 1]),
        ("town NOT LIKE 'b%'", [0, 1, 2]),
        ("town BETWEEN 'A' AND 'P'", [0, 1]),
        ("age NOT IN (17, dose)", [1, 2]),
        ("CAST(crp AS NUMERIC) > 6 OR crp = '<3'", [1, 2]),
        ("CAST(written AS DATE) >= '2024-01-01'", [0]),
        ("sex = 2 AND sex = 'female'", [1]),
        ("sex NOT IN ('male')", [1, 2]),
        ("sex LIKE '%male'", [0, 1]),
        ("nothing IS NOT TRUE AND (nothing > 1 OR nothing = 'a' OR age = 17)", [0]),
        (f"CAST(long AS TEXT) = '{2**60 + 1}'", [1]),
        ('"^b$" = 1 OR "*" = 1', [0, 2]),
        ("comment IS NOT NULL -- as agreed", [0]),
    ],
)
def test_a_filter_keeps_the_rows_that_it_says(text, rows):
    assert kept(text) == rows
    assert kept(to_sql(parse(text))) == rows


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("age / 2", [8.5, 24.5, 40, None]),
        ("1 / dose", [-0.4, None, 0.4, None]),
        ("1 / (1 / dose)", [-2.5, None, 2.5, None]),
        ("dose % 2", [-0.5, 0, 0.5, None]),
        ("ROUND(dose)", [-3, 0, 3, None]),
        ("ROUND(age + 8, -1)", [30, 60, 90, None]),
        ("LN(dose) IS NULL", [True, True, False, True]),
        ("LOG10(dose * 400) + LOG(2, 8)", [None, None, 6, None]),
        ("dose ^ 2", [6.25, 0, 6.25, None]),
        ("admitted - DATE '2024-01-01'", [-1, 0, 60, None]),
        ("seen - admitted", [1.5, 0, None, None]),
        ("admitted + 1", [date(2024, 1, 1), date(2024, 1, 2), date(2024, 3, 2), None]),
        ("admitted + 1e300", [None] * 4),
        ("EXTRACT(YEAR FROM admitted) + MONTH(admitted)", [2035, 2025, 2027, None]),
        ("CAST(sex AS TEXT)", ["male", "female", "9", None]),
        ("CAST(opted_out AS INTEGER)", [1, 0, None, 0]),
        ("CASE sex WHEN 'male' THEN 0 WHEN 2 THEN 1 END", [0, 1, None, None]),
        ("COALESCE(NULLIF(age, 80), -1)", [17, 49, -1, -1]),
        ("UPPER(SUBSTRING(town FROM 2 FOR 2))", ["ER", "'H", "ÜR", None]),
    ],
)
def test_values(text, cells):
    assert computed(parse(text)) == cells


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("18 <= age < 80", "chains"),
        ("town <> 'Bern '", "trimmed"),
        ("town NOT IN ('Basel', ' Bern')", "trimmed"),
        ("age = dose = opted_out", "chains"),
        ("(0 <= age) < 1", "no order"),
        ("age >= 18 opted_out", "left over"),
        ("(age >= +18 opted_out)", "left over"),
        ("age > 1 AMD town = 'Bern'", "left over"),
        ("age > 1; town = 'Bern'", "left over"),
        ("age BETWEEN 1 2", "needs AND"),
        ("CASE WHEN opted_out 1 END = 1", "needs a THEN"),
        ("age NOT NULL", "missing"),
        ("age IN (1,,2)", "missing"),
        ("age IN ()", "not supported"),
        ("age > 1 NOT", "missing"),
        ("town = 'a' 'b'", "not supported"),
        ("town = 'Bern", "not closed"),
        ("opted_out IS NOT TRU", "IS takes"),
        ("age IS TRUE", "not true or false"),
        ("age", "not true or false"),
        ("admitted >= '01/02/2024'", "year first"),
        ("admitted >= DATE '2024-02-30'", "year first"),
        ("admitted >= 2024-01-01", "a date is needed"),
        ("written >= '2024-01-01'", "are text"),
        ("written >= 'Jan 5 2024'", "are text"),
        ("written > town", "are text"),
        ("crp > 5", "text is needed"),
        ("age = '18'", "a number is needed"),
        ("age IN (1, 'x')", "a number is needed"),
        ("opted_out <> 'ture'", "true or false is needed"),
        ("sex <> 'Female'", "no label"),
        ("CAST(sex AS TEXT) <> '2'", "by its labels"),
        ("sex > 'male'", "with IN"),
        ("health >= 'fair'", "with IN"),
        ("age <> NULL", "IS NULL"),
        ("age NOT IN (1, NULL)", "IS NULL"),
        ("ROW_NUMBER() OVER (ORDER BY age) < 3", "one row"),
        ("age > AVG(age)", "one row"),
        ("age IN (SELECT 1)", "not supported"),
        ("admitted < CURRENT_DATE", "would change"),
        ("LOG(age) > 1", "base"),
        ("LOG(age, 10) > 1", "base first"),
        ("-age ^ 2 > 1", "two ways"),
        ("CAST(dose AS INTEGER) = 2", "FLOOR or ROUND"),
        ("CAST(dose AS NUMERIC(2, 0)) = 2", "not supported"),
        ("TRIM(LEADING 'B' FROM town) = 'ern'", "not supported"),
        ("age BETWEEN SYMMETRIC 80 AND 18", "not supported"),
        ("town LIKE 'a\\%'", "ESCAPE"),
        (f"long = {2**60}", "too many digits"),
        ("age < 1e999", "too large"),
        ("t.age > 1", "double quotes"),
        ('town <> "Bern"', "no column"),
        ("'age' <> 'x'", "names no column"),
        ("-- age > 1", "empty"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(FedglmError, match=cause):
        kept(text)


def test_a_column_that_is_not_usable_is_neither_read_nor_hinted_at():
    with pytest.raises(FedglmError, match="no column") as caught:
        translate(parse("AGE"), TABLE, ["dose"])
    assert "age" not in caught.value.private
    tree = parse("AGE > dose OR age > dose")
    assert columns_of(tree) == ["AGE", "dose", "age"]
    assert row_filter(tree, TABLE, TABLE.kinds).columns == ("age", "dose")


def test_canonical_text():
    text = "not(a is null)and((b+1)*2.0>=-3 or c not in('x'))and \"d e\"::date='2024-01-01'"
    assert to_sql(parse(text)) == (
        "a IS NOT NULL AND ((b + 1) * 2 >= -3 OR c NOT IN ('x')) "
        "AND CAST(\"d e\" AS DATE) = '2024-01-01'"
    )


def test_a_column_named_like_any_keyword_is_written_so_that_it_reads_back():
    for word in Dialect.get_or_raise("postgres").tokenizer_class.KEYWORDS:
        tree = parse(f'"{word}" - 1 > "{word}" AND CASE WHEN a THEN "{word}" ELSE "{word}" END')
        assert parse(to_sql(tree)) == tree


def test_large_expressions_that_people_write():
    assert kept(f"age IN ({', '.join(map(str, range(50, 5_000)))})") == [2]
    assert kept(" OR ".join(f"age = {n}" for n in range(50, 1_000))) == [2]
    assert kept(" + ".join(["age"] * 250) + " = 4250") == [0]
    assert kept(f"CASE age {' '.join(f'WHEN {n} THEN {n}' for n in range(250))} END = 17") == [0]
    assert kept("ABS(" * MOST_BRACKETS + "age" + ")" * MOST_BRACKETS + " = 17") == [0]
    assert kept(f"town NOT ILIKE '{'_%k' * 333}'") == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5_000 + "b" + ")" * 5_000,
        "NOT " * 200 + "b",
        "b" + " + 1 - 1" * 2_000,
        "b" + " + b" * 4_000,
        "DATE(" * 23 + "seen" + ")" * 23,
        "NULLIF(" * 20 + "b" + ", 1)" * 20,
        "CASE " * 20 + "b" + " WHEN 1 THEN 1 WHEN 2 THEN 2 WHEN 3 THEN 3 END" * 20,
    ],
    ids=range(7),
)
def test_text_past_the_limits_is_refused(text):
    with pytest.raises(FedglmError, match=r"too large|brackets|cannot be read"):
        parse(text)


def test_a_tree_that_is_too_deep_is_refused():
    tree = E(column="age")
    for _ in range(DEEPEST - 1):
        tree = apply(E.NEGATE, tree)
    assert computed(tree)[0] == -17
    with pytest.raises(FedglmError, match="too large"):
        computed(apply(E.NEGATE, tree))


@pytest.mark.sampled
@pytest.mark.parametrize("translate", [translate, translate_r])
def test_any_tree_is_computed_row_by_row_or_refused(translate):
    draw = random.Random(0)
    leaves = [
        *(E(column=name) for name in [*COLUMNS, "absent"]),
        *(E(number=n) for n in (0, 1, -1, 2, 0.5, 1e308, -1e308, float("nan"))),
        *(E(text=text) for text in ("", "male", "true", "2024-01-01", "%\\", "(")),
        *(E(date=text) for text in ("0001-01-01", "9999-12-31 23:59:59", "soon")),
        *(E(boolean=True), apply(E.NULL), E(), E(operator=999)),
    ]
    sound, used = [apply(E.SUBSTRING, E(column="town"), E(number=2))], {E.SUBSTRING}
    for _ in range(12_000):
        pools = [draw.choice([leaves, sound]) for _ in range(draw.choice([1, 1, 2, 2, 3]))]
        tree = apply(draw.choice(E.Operator.values()), *map(draw.choice, pools))
        try:
            translation = translate(tree, TABLE, TABLE.kinds)
        except FedglmError:
            continue
        whole = FRAME.with_columns(translation.expr)["value"]
        assert whole[2:3].equals(FRAME[2:3].with_columns(translation.expr)["value"]), to_sql(tree)
        assert translation.type != "number" or whole.is_finite().all(), to_sql(tree)
        used.add(tree.operator)
        if tree.ByteSize() < 80:
            sound.append(tree)
    lacking = set() if translate is translate_r else set(range(E.IF_ELSE, E.ROUND_TO_EVEN + 1))
    assert used == set(E.Operator.values()) - {E.NULL} - lacking
