import json
from datetime import date, datetime

import pytest

from fedglm.common.errors import FedglmError


def frame(version=1, **columns):
    described = [
        {"name": name, "type": kind, "values": values, "levels": levels}
        for name, (kind, values, *levels) in columns.items()
    ]
    return json.dumps({"fedglm_table": version, "columns": described}).encode()


def test_each_column_keeps_its_type(read):
    table = read(
        frame(
            x=("number", ["0.30000000000000004", None]),
            n=("integer", ["9007199254740993", "-1"]),
            flag=("boolean", ["TRUE", None]),
            day=("date", ["-1", "19753.5"]),
            moment=("time", ["90.5", None]),
            code=("text", ["NA", "042"], "NA", "042"),
        )
    )
    assert table.frame.collect().to_dict(as_series=False) == {
        "x": [0.1 + 0.2, None],
        "n": [2**53 + 1, -1],
        "flag": [True, None],
        "day": [date(1969, 12, 31), date(2024, 1, 31)],
        "moment": [datetime(1970, 1, 1, 0, 1, 30, 500_000), None],
        "code": ["NA", "042"],
    }
    assert table.codings["code"].order == ("NA", "042")
    assert not table.faults


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (("text", ["a", ""]), "blank text"),
        (("text", ["a", "a "]), "outer spaces"),
        (("other", [None, None]), "a list"),
        (("number", ["1", "Inf"]), "infinite"),
        (("date", ["1", "Inf"]), "infinite"),
        (("time", ["1", "-Inf"]), "infinite"),
    ],
)
def test_a_column_that_would_change_its_meaning_is_refused_only_if_used(read, column, cause):
    faults = read(frame(x=column, y=("integer", ["1", "2"]))).faults
    assert list(faults) == ["x"] and cause in faults["x"].message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (frame(x=("number", ["1"]))[:-9], "cut short"),
        (frame(x=("number", ["1"]), y=("number", ["1", "2"])), "damaged"),
        (frame(version=2, x=("tensor", [])), "Upgrade"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(FedglmError, match=cause):
        read(content)
