import datetime
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from fedglm.common.errors import FedglmError
from fedglm.common.tables import database
from fedglm.common.tables import table as source
from fedglm.common.tables.readers import check_source, fingerprint, read_table
from fedglm.common.tables.source import Source

PASSWORD = "correct-horse"


def values(location, query, ids=()):
    table = read_table(Source(location, query), ids)
    assert not table.faults
    return table.frame.collect().to_dict(as_series=False)


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "site #1?.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE people (id, dose, town)")
        rows = [(2**60 + 1, 1, "Bern"), (2, 1.234, None), (3, "NA", "None")]
        connection.executemany("INSERT INTO people VALUES (?, ?, ?)", rows)
    return path


@pytest.mark.parametrize("batch", [3, 1000])
def test_sqlite(sqlite, monkeypatch, batch):
    monkeypatch.setattr(database, "_BATCH_CELLS", batch)
    for location in (str(sqlite), f"sqlite:///{sqlite}"):
        assert values(location, "SELECT * FROM people;", ["id"]) == {
            "id": [str(2**60 + 1), "2", "3"],
            "dose": [1, 1.234, None],
            "town": ["Bern", None, "None"],
        }
    assert fingerprint(Source(str(sqlite), "SELECT 1")) is None


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM people", "SELECT 1; DROP TABLE people", "VACUUM INTO '{}'", "ATTACH '{}' AS b"],
)
def test_sqlite_writes_nothing(sqlite, query):
    before = sqlite.read_bytes()
    with pytest.raises(FedglmError, match="one valid SELECT"):
        values(str(sqlite), query.format(sqlite.with_name("copy.db")))
    assert sqlite.read_bytes() == before
    assert list(sqlite.parent.iterdir()) == [sqlite]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (None, "--query"),
        ("SELECT * FROM people WHERE 0", "no rows"),
    ],
)
def test_queries_that_give_no_table(sqlite, query, cause):
    with pytest.raises(FedglmError, match=cause):
        values(str(sqlite), query)


def test_columns_of_one_name_are_refused_when_used(sqlite):
    table = read_table(Source(str(sqlite), "SELECT id, id FROM people"))
    assert "same name" in table.faults["id"].message


def test_endless_queries_are_stopped(sqlite, monkeypatch):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    monkeypatch.setattr(source, "MOST_CELLS", 1000)
    with pytest.raises(FedglmError, match="cells"):
        values(str(sqlite), endless.format("i"))
    monkeypatch.setattr(database, "LONGEST_QUERY_SECONDS", 0)
    with pytest.raises(FedglmError, match="seconds"):
        values(str(sqlite), endless.format("max(i)"))


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://ann:{}@db.invalid/x",
        "postgres://ann:a/{}?@db.invalid/x",
        "postgresql://db.invalid/x?password={}",
        "postgresql://db.invalid/x?user=ann&%70assword={}",
        "postgresql://db.invalid/x?sslpassword={}",
        "host=db.invalid password={}",
        "mysql://ann:{}@db.invalid/x",
    ],
)
def test_a_password_in_the_address_is_refused_unrepeated(location):
    with pytest.raises(FedglmError, match="pgpass") as caught:
        check_source(Source(location.format(PASSWORD), "SELECT 1"))
    assert PASSWORD not in repr(caught.value)


def test_other_addresses():
    check_source(Source("postgresql://ann@db.invalid:5432/x?sslmode=verify-full", "SELECT 1"))
    with pytest.raises(FedglmError, match="local file"):
        check_source(Source("s3://bucket.invalid/table.parquet"))


@pytest.fixture(scope="module")
def server():
    """A throwaway PostgreSQL that listens only on a socket in its own folder."""
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb:
        assert not os.environ.get("CI"), "CI must have PostgreSQL installed"
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "-U",
            "ann",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-N",
            "-E",
            "UTF8",
            "--no-locale",
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -h '' -p 5432 -k {folder}")
        try:
            url = f"postgresql://ann@/postgres?host={folder}&port=5432"
            with psycopg.connect(url, password=PASSWORD) as connection:
                connection.execute(
                    """CREATE TABLE people (id numeric, dose numeric, level float8, died boolean,
                                            day date, seen timestamptz, town char(8));
                    INSERT INTO people VALUES
                        (12345678901234567890, 1.234, 'NaN', true, '2024-01-31',
                         '2024-01-31 10:05+01', 'Zürich'),
                        (2, NULL, 2.5, false, NULL, NULL, NULL);
                    CREATE FUNCTION wipe() RETURNS int LANGUAGE sql
                        AS 'DELETE FROM people RETURNING 1'"""
                )
            yield url
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(server, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return server


def test_postgres(postgres):
    assert values(postgres, "SELECT * FROM people WHERE id::text LIKE '%2%';", ["id"]) == {
        "id": ["12345678901234567890", "2"],
        "dose": [1.234, None],
        "level": [None, 2.5],
        "died": [True, False],
        "day": [datetime.date(2024, 1, 31), None],
        "seen": [datetime.datetime(2024, 1, 31, 9, 5), None],
        "town": ["Zürich", None],
    }


def test_postgres_password_from_a_file(server, tmp_path, monkeypatch):
    (tmp_path / "pgpass").write_text(f"*:*:*:ann:{PASSWORD}\n")
    (tmp_path / "pgpass").chmod(0o600)
    monkeypatch.delenv("PGPASSWORD", raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    assert values(server, "SELECT 1 AS x") == {"x": [1]}


def test_a_wrong_password_reaches_no_error(server, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "wrong-horse")
    with pytest.raises(FedglmError, match="cannot connect") as caught:
        values(server, "SELECT 1 AS x")
    assert "horse" not in repr(caught.value)


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM people RETURNING id", "SELECT wipe()", "SELECT 1; COMMIT; DELETE FROM people"],
)
def test_postgres_writes_nothing(postgres, query):
    with pytest.raises(FedglmError, match="one valid SELECT"):
        values(postgres, query)
    assert values(postgres, "SELECT count(*) FROM people") == {"count": [2]}


def test_a_cell_in_the_servers_error_stays_private(postgres):
    with pytest.raises(FedglmError) as caught:
        values(postgres, "SELECT town::int FROM people")
    assert "Zürich" not in caught.value.message
    assert "Zürich" in caught.value.private


def test_sqlite_text_stays_text_but_for_its_dates(sqlite):
    query = "SELECT '042' AS code, 'NA' AS region, '2024-01-31' AS day"
    expected = {"code": ["042"], "region": ["NA"], "day": [datetime.date(2024, 1, 31)]}
    assert values(str(sqlite), query) == expected


@pytest.mark.parametrize("with_log", [False, True])
def test_sqlite_in_wal_mode_in_a_read_only_folder(tmp_path, with_log):
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(tmp_path / "t.db", isolation_level=None)) as writer:
            writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7 AS x")
            if not with_log:
                writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            names = ["t.db", "t.db-wal"][: 1 + with_log]
            for name in names:
                Path(shutil.copy(tmp_path / name, folder)).chmod(0o444)
        Path(folder).chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            assert values(f"{folder}/t.db", "SELECT x FROM t") == {"x": [7]}
        finally:
            os.seteuid(user)
        assert sorted(file.name for file in Path(folder).iterdir()) == names


@pytest.mark.parametrize("style", ["German", "SQL,DMY", "Postgres,MDY"])
def test_postgres_dates_in_any_style(postgres, monkeypatch, style):
    monkeypatch.setenv("PGOPTIONS", f"-c DateStyle={style} -c extra_float_digits=-12")
    assert values(postgres, "SELECT day, seen, 1.2345678::float8 AS x FROM people LIMIT 1") == {
        "day": [datetime.date(2024, 1, 31)],
        "seen": [datetime.datetime(2024, 1, 31, 9, 5)],
        "x": [1.2345678],
    }


def test_an_infinite_date_spoils_only_its_column(postgres):
    query = "SELECT day, 'infinity'::date AS until, '-infinity'::timestamptz AS since FROM people"
    table = read_table(Source(postgres, query))
    assert (list(table.faults), table.kinds["day"]) == (["until", "since"], "date")
    assert "NULLIF" in table.faults["until"].message


def test_postgres_declares_strings_and_orders(postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute("CREATE TYPE grade AS ENUM ('low', 'high')")
    query = "SELECT 'high'::grade AS grade, '042' AS code, 5.7::real AS lab, 2::money AS fee"
    assert values(postgres, query) == {"grade": ["high"], "code": ["042"], "lab": [5.7], "fee": [2]}
    assert read_table(Source(postgres, query)).codings["grade"].order == ("low", "high")
