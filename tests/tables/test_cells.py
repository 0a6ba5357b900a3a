import csv
import datetime
import io
import random

import pytest


@pytest.fixture
def column(read):
    """Reads cells as column x, and gives the table and the column."""

    def column(*cells, separator="\t", **options):
        rows = [("n", "x"), *((i, f'"{cell}"') for i, cell in enumerate(cells))]
        table = read("".join(f"{n}{separator}{x}\n" for n, x in rows), **options)
        return table, table.frame.collect()["x"].to_list()

    return column


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "12,345,678", "1,234"], [1234.5, 12345678, 1234]),
        (["1.234,5", "12.345.678", "1.234"], [1234.5, 12345678, 1234]),
        (["1\u00a0234,5", "1 234"], [1234.5, 1234]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["\u22122.5", "(3.5)", "4.5-", "+1"], [-2.5, -3.5, -4.5, 1]),
        (["1E+03", "2,5e-1", ",5"], [1000, 0.25, 0.5]),
        (["\uff11\uff12.\uff15", "7"], [12.5, 7]),
        (["01", "09", "12", "100"], [1, 9, 12, 100]),
        (["$1,200.50", "-$3", "($4.00)"], [1200.5, -3, -4]),
        (["12,50 €", "1.000 €"], [12.5, 1000]),
    ],
)
def test_spellings_of_numbers(column, cells, numbers):
    table, found = column(*cells)
    assert (found, table.kinds["x"], table.faults) == (numbers, "number", {})


def test_spellings_of_missing_among_numbers(column):
    gaps = [
        "",
        " ",
        "NA",
        "na",
        "N/A",
        "NaN",
        "NULL",
        "null",
        ".",
        ".a",
        "#N/A",
        "#DIV/0!",
        "?",
        "-",
    ]
    table, found = column("1.5", *gaps)
    assert (found, table.kinds["x"]) == ([1.5] + [None] * len(gaps), "number")


def test_text_keeps_words_that_can_be_levels(column):
    levels = ["None", "null", "Na", "-", "missing", "unknown", "Inf"]
    table, found = column(*levels, "NA", "", "?", "NULL")
    assert (found, table.kinds["x"]) == (levels + [None] * 4, "text")


def test_an_empty_column(column):
    table, found = column("", "NA")
    assert (found, table.kinds["x"]) == ([None, None], "empty")


@pytest.mark.parametrize("word", ["<5", "None", "about 3", "10²", "1,2,3", "4-", "(4)"])
def test_numbers_with_some_words_are_mixed(column, word):
    table, found = column("1", "2.0", word, "NA")
    assert (found, table.kinds["x"]) == (["1", "2.0", word, None], "mixed")
    assert table.words == {"x": f"{word!r} in line 4"}


def test_measurements_with_units_are_mixed_but_a_few_doses_are_levels(column):
    assert column(*(f"{i}%" for i in range(20)))[0].kinds["x"] == "mixed"
    assert column(*["10 mg", "20 mg"] * 10)[0].kinds["x"] == "text"


def test_line_numbers_count_titles_and_empty_rows(read):
    assert read("Title\n\nx,y\n1,1\n\n2,1\nlots,1\n3,1\n").words == {"x": "'lots' in line 7"}


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1.234", "12.345"], "--decimal"),
        (["1,234", "999"], "--decimal"),
        (["1.25", "1,25"], "mixes decimal points and decimal commas"),
        (["1.25", "-Inf"], "infinite"),
        (["1.25", "1e999"], "infinite"),
        (["$125", "€125"], "several currencies"),
        (["$125", "-"], "zero or missing"),
        (["01/02/2024", "03/04/2024"], "either the day or the month"),
        (["13/02/2024", "02/13/2024"], "two forms or orders"),
        (["13/02/24", "14/02/24"], "two digits"),
        (["13.02.24", "14FEB24"], "two digits"),
        (["31/02/2024", "13/01/2024"], "impossible dates"),
        (["2024-01-31", "2024-02-01", "45322"], "among its dates"),
        (["2024-02-01", "13/01/2024"], "swapped day and month"),
        (["1", "1,2", "2,3"], "answers in a list"),
    ],
)
def test_doubt_is_a_fault_of_that_column_alone(column, cells, cause):
    table, _ = column(*cells)
    assert list(table.faults) == ["x"]
    assert cause in table.faults["x"].message
    assert not any(cell in table.faults["x"].message for cell in cells if cell != "-")


def test_what_settles_the_decimal_mark(column, read):
    assert column("1.234", decimal=".")[1] == [1.234]
    assert column("1.234", decimal=",")[1] == [1234]
    assert column("1,234", decimal=".")[1] == [1234]
    assert column("1,234", decimal=",")[1] == [1.234]
    assert column("1.234", separator=",")[1] == [1.234]
    assert "x" in column("1,234", separator=",")[0].faults
    assert read("x;y\n1,234;2,5\n").frame.collect().row(0) == (1.234, 2.5)
    assert list(read("x;y\n1.234;2,5\n").faults) == ["x"]
    assert list(read('x,y\n1.234,"26,5"\n').faults) == ["x"]
    assert read("x;y\n1,234;2.5\n").frame.collect().row(0) == (1234, 2.5)


@pytest.mark.parametrize("answer", ["1,2", "2,1", "3,11"])
def test_a_list_of_answers_decides_nothing_for_other_columns(read, answer):
    table = read(f'height,race\n1.606,1\n1.870,"{answer}"\n')
    assert list(table.faults) == ["race"]
    assert table.frame.collect()["height"].to_list() == [1.606, 1.87]


@pytest.mark.parametrize("height", ["1.606", "1,606"])
def test_a_list_of_answers_leaves_another_column_in_doubt(read, height):
    assert list(read(f"height;race\n{height};1\n{height};1,2\n").faults) == ["height", "race"]


@pytest.mark.parametrize(
    "codes", [["0042", "042", "250"], ["042", "142"], ["038.9", "38.9"], ["01", "1"], ["1" * 17]]
)
def test_codes_keep_their_leading_zeros(column, codes):
    table, found = column(*codes)
    assert (found, table.kinds["x"], table.faults) == (codes, "mixed", {})
    assert "leading zeros" in table.words["x"]


@pytest.mark.parametrize(
    ("name", "cells", "refused"),
    [
        ("visit_date", (45322, 45323.5), True),
        ("AdmitDate", (45322, 45323), True),
        ("Geburtsdatum", (21000, 33000), True),
        ("adm", (45322, 45323), True),
        ("admission_cost", (45322, 45323), False),
        ("income", (45322, 45323), False),
        ("candidate", (45322, 45323), False),
        ("days_to_date", (12, 400), False),
    ],
)
def test_dates_saved_as_serial_numbers(read, name, cells, refused):
    table = read(f"n,{name}\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert list(table.faults) == [name] * refused


@pytest.mark.parametrize(
    ("cell", "hour"),
    [
        ("1/31/2024 9:05 PM", 21),
        ("1/31/2024 12:05:00 AM", 0),
        ("1/31/2024 12:05 pm", 12),
        ("31JAN2024:09:05:00", 9),
        ("2024-01-31T09:05:00Z", 9),
        ("2024-01-31 09:05:00+02", 7),
        ("2024-01-31T09:35:00-03:30", 13),
    ],
)
def test_times_of_day(column, cell, hour):
    table, found = column(cell)
    assert (found, table.kinds["x"]) == ([datetime.datetime(2024, 1, 31, hour, 5)], "date")


def test_a_list_of_answers_is_not_taken_for_a_decimal(read):
    text = 'x,y,answers\n1.5,2.5,"1,2"\n2.5,3.5,3\n'
    assert list(read(text).faults) == ["answers"]
    assert read(text, decimal=".").frame.collect()["answers"].to_list() == ["1,2", "3"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["31.01.2024", "01.02.2024"],
        ["31 Jan 2024", "1 February 2024"],
        ["31JAN2024", "01-feb-2024"],
        ["Jan 31, 2024", "February 1, 2024"],
        ["2024-01-31 00:00:00", "2024-02-01T00:00"],
    ],
)
def test_spellings_of_dates(column, cells):
    table, found = column(*cells, "NA")
    assert (found, table.faults) == (
        [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), None],
        {},
    )


def test_booleans_in_any_case(column):
    assert column("true", "False", "TRUE", "")[1] == [True, False, True, None]


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["00123", " 123 ", "NA", "12E3", ""], ["00123", "123", "NA", "12E3", None]),
        (["12345678901234567890123"], ["12345678901234567890123"]),
        (["123.0", "124.0"], ["123", "124"]),
        (["99999", "1e+05"], ["99999", "100000"]),
        (["12.345.678", "7.654.321"], ["12.345.678", "7.654.321"]),
    ],
)
def test_ids_stay_exact(column, cells, ids):
    table, found = column(*cells, ids=[" X "])
    assert (found, table.kinds["x"], table.faults) == (ids, "text", {})


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        ("1.23E+11", "spreadsheet"),
        ("1,23E+11", "spreadsheet"),
        ("1,234", "thousands"),
        ("1.234", "thousands"),
    ],
)
def test_damaged_ids_are_a_fault(column, damaged, cause):
    fault = column("17", damaged, ids=["x"])[0].faults["x"]
    assert cause in fault.message
    assert damaged not in fault.message
    assert fault.private == f"{damaged!r} in line 3"


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(60))
def test_random_tables_survive_random_ways_of_saving(read, seed):
    rng = random.Random(seed)
    mark, group = rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0")])
    missing = rng.choice(["", "NA", "#N/A", "NULL", "."])
    date_format = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y"])

    def number(places):
        value = round(rng.gauss(0, 10 ** rng.randint(0, 6)), places)
        return value, f"{value:,.{places}f}".translate({44: group, 46: mark})

    def word():
        value = rng.choice(["a, b", "c; d", "é", 'say "no"', "None", "two\nlines", "x|y"])
        return value, value

    def date():
        value = datetime.date(2000, 1, 1) + datetime.timedelta(rng.randrange(9000))
        return value, value.strftime(date_format)

    makers = [lambda: number(0), lambda: number(2), lambda: number(3), word, date]
    rows = rng.choice([5, 30, 300])
    table = {
        "id": [(f"{i:04}",) * 2 for i in range(rows)],
        "dose": [(26.5, f"26{mark}5")] * rows,  # shows which mark is the decimal one
    }
    for i, make in enumerate(rng.choices(makers, k=rng.randint(1, 6))):
        table[f"v{i}"] = [(None, missing) if rng.random() < 0.1 else make() for _ in range(rows)]
    names = rng.sample(list(table), len(table))

    out = io.StringIO()
    writer = csv.writer(
        out,
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows(rng.choice([[], [["Export"], []]]))
    writer.writerow(names)
    for i in range(rows):
        writer.writerow(table[name][i][1] for name in names)
        writer.writerows([[]] * (rng.random() < 0.01))
    writer.writerows(rng.choice([[], [[], ["End of report"]]]))

    content = out.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    found = read(content, ["id"], decimal="," if group == "." else None)
    assert not found.faults
    assert found.frame.collect().to_dict(as_series=False) == {
        name: [value for value, _ in table[name]] for name in names
    }
