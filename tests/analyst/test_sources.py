import pandas as pd
import pytest

from fedglm.common.tables.frames import as_source
from fedglm.common.tables.readers import read_table
from fedglm.common.tables.source import Source


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (pd.Categorical(["b", None, "a"], categories=["unused", "b", "a"]), ["b", None, "a"]),
        (pd.Categorical([10, 2, None]), ["10", "2", None]),
        (pd.Categorical([2.0, 0.5, None]), ["2", "0.5", None]),
        (pd.Categorical([True, False, None]), ["True", "False", None]),
        (pd.cut([1, 7, 99], [0, 5, 10]), ["(0, 5]", "(5, 10]", None]),
        (pd.Categorical([None, None, None]), [None, None, None]),
    ],
)
def test_a_pandas_categorical_is_a_factor_whatever_its_levels(tmp_path, column, levels):
    table = read_table(Source(**as_source(pd.DataFrame({"x": column}), tmp_path / "t.parquet")))
    assert table.kinds == {"x": "text"}
    assert table.frame.collect()["x"].to_list() == levels
