"""Random filters select the rows that a database selects, or are refused."""

import random
import re
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import polars as pl
import psycopg
import pytest
from tables.test_database import postgres, server  # noqa: F401

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.sql import parse
from fedglm.common.expressions.writing import to_sql
from fedglm.common.tables import records
from fedglm.common.tables.source import Source
from fedglm.site_agent.control.policy import Study
from fedglm.site_agent.rows.reading import StudyTable

DAYS = [date(2023, 12, 30) + timedelta(days) for days in range(5)]
CELLS = {
    "age": [-7, 0, 1, 2, 18, 49, 80],
    "dose": [-2.5, -0.25, 0.0, 0.5, 1.0, 2.5, 49.0],
    "town": ["Bern", "bern", "Basel", "O'Hare", "a_b", "a%b", "a.b", "Zug x"],
    "consent": [True, False],
    "admitted": DAYS,
    "seen": [datetime(2024, 1, day, hour) for day in (1, 2) for hour in (0, 12)],
}
ROWS = 90
# Each letter in braces stands for a random expression: a condition, a number, text or a date.
LEAVES = {
    "c": ["consent", "age > 1", "town = 'Bern'", "dose IS NULL"],
    "n": ["age", "AGE", '"dose"', "dose", "0", "1", "2", "-2.5", "49", ".5", "1.8e1"],
    "t": ["town", "Town", "town", "'Bern'", "'bern'", "'O''Hare'", "'a'"],
    "d": ["admitted", "admitted", "'2024-01-01'", "'2023-12-31'"],
    "o": ["=", "<>", "!=", "<", "<=", ">", ">="],
    "p": ["'B%'", "'%a%'", "'_ern'", "'a.b'", "'a_b'", "'a!%%' ESCAPE '!'", "'%'"],
    "x": ["", "NOT"],
}
FORMS = {
    "c": "{c} AND {c}; {c} OR {c}; {c} OR {c} AND {c}; NOT {c}; ({c}); {n} {o} {n}; {n} {o} {n};"
    "{t} {o} {t}; admitted {o} {d}; {n} {x} BETWEEN {n} AND {n}; {n} {x} IN (1, 2, 49);"
    "{n} {x} IN ({n}, {n}); {t} {x} IN ('Bern', 'a_b'); {t} {x} LIKE {p}; {n} IS {x} NULL;"
    "({c}) IS {x} TRUE; ({c}) IS {x} FALSE; ({c}) IS {x} NULL; {n} IS {x} DISTINCT FROM {n};"
    "({c}) = ({c}); CASE WHEN {c} THEN {c} ELSE {c} END; COALESCE({c}, {c}); {c} IS {x} TRUE",
    "n": "{n} + {n}; {n} - {n}; {n} * {n}; ({n}); - {n}; ABS({n}); COALESCE({n}, {n});"
    "(dose / NULLIF({n}, 0)); NULLIF({n}, {n}); LENGTH({t}); (age % 7); CAST({c} AS INTEGER);"
    "CASE WHEN {c} THEN {n} WHEN {c} THEN {n} END; CASE {t} WHEN {t} THEN {n} ELSE {n} END",
    "t": "LOWER({t}); UPPER({t}); TRIM(SUBSTR({t}, 4)); SUBSTR({t}, 2, 2); COALESCE({t}, {t});"
    "NULLIF({t}, {t}); CAST(age AS TEXT)",
}
SQLITE_FORMS = {"n": "(dose / {n}); ROUND(dose)"}
POSTGRES_FORMS = {
    "c": "{t} {x} ILIKE {p}; seen {o} {d}; seen::date {o} {d}; admitted + age {o} {d};"
    "admitted {x} BETWEEN DATE '2023-12-31' AND {d}; consent = 'yes'",
    "n": "(admitted - DATE '2024-01-01'); EXTRACT(YEAR FROM admitted); EXTRACT(DAY FROM seen);"
    "FLOOR({n}); CEIL({n}); POWER(dose, 2); SQRT(ABS(dose)); ROUND(dose::numeric, 1)",
}


def filters(seed, count, more):
    draw = random.Random(seed)

    def grow(kind, depth):
        if kind not in FORMS or depth <= 0 or (depth < 3 and draw.random() < 0.4):
            return draw.choice(LEAVES[kind])
        form = draw.choice(f"{FORMS[kind]};{more.get(kind, '')}".strip(";").split(";"))
        start, *rest = form.strip().split("{")
        return start + "".join(grow(part[0], depth - 1) + part[2:] for part in rest)

    for _ in range(count):
        yield grow("c", 3), False
        words = grow("c", 3).split()  # and one with a slip of the hand
        place = draw.randrange(len(words))
        words[place : place + 1] = draw.choice([[], [words[place]] * 2, [draw.choice(words)]])
        yield " ".join(words), True


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_MOST_ROWS_A_CHUNK", 37)
    draw = random.Random(1)
    cells = {name: draw.choices([*values, None], k=ROWS) for name, values in CELLS.items()}
    frame = pl.DataFrame({"place": range(ROWS), **cells})
    frame.write_parquet(tmp_path / "t.parquet", row_group_size=25)
    return frame, Source(str(tmp_path / "t.parquet"))


def compare(source, filters, select):
    compared, asked, wrong = 0, 0, []
    for text, slipped in filters:
        asked += not slipped
        try:
            opened = StudyTable(Study(name="s", data=source, where=text, sites={}, analysts={}))
        except FedglmError:
            continue
        chunks = list(opened.records(["place"], at_once=slipped))
        ours = [place for chunk in chunks for place in chunk.frame["place"]]
        assert len(chunks) == 3
        for written in text, to_sql(parse(text)):
            try:
                theirs = select(f"SELECT place FROM t WHERE {written} ORDER BY place")
            except (sqlite3.Error, psycopg.Error) as error:
                # PostgreSQL alone takes no 1 for TRUE, and no IS straight after IS DISTINCT FROM.
                if not re.search('types boolean and integer|at or near "IS"', str(error)):
                    wrong.append(f"{written}: {error}")
            else:
                wrong += [written] * (ours != [place for (place,) in theirs])
        compared += not slipped
    assert not wrong, "\n".join(sorted(wrong, key=len))
    assert compared > 0.75 * asked


@pytest.mark.parametrize("count", [200, pytest.param(3_000, marks=pytest.mark.slow)])
def test_against_sqlite(table, count):
    frame, source = table
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA case_sensitive_like = ON")
        database.execute(f"CREATE TABLE t ({', '.join(frame.columns)})")
        rows = frame.cast({"admitted": pl.String, "seen": pl.String}).rows()
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        compare(source, filters(2, count, SQLITE_FORMS), database.execute)


@pytest.mark.parametrize("count", [150, pytest.param(2_000, marks=pytest.mark.slow)])
def test_against_postgres(table, postgres, count):  # noqa: F811
    frame, source = table
    with psycopg.connect(postgres, autocommit=True) as database:
        database.execute(
            "CREATE TEMPORARY TABLE t (place int, age int, dose float8, town text, "
            "consent boolean, admitted date, seen timestamp)"
        )
        database.cursor().executemany(f"INSERT INTO t VALUES (%s{', %s' * 6})", frame.rows())
        compare(source, filters(3, count, POSTGRES_FORMS), database.execute)
