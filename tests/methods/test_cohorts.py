"""A cohort gives the fit of its rows alone."""

import numpy as np
import polars as pl
import pytest

from fedglm.common.errors import FedglmError
from fedglm.common.expressions.sql import parse
from fedglm.common.model.selection import parts
from tests.inmemory import estimates, fit


def people(size=900):
    random = np.random.default_rng(1)
    frame = pl.DataFrame(
        {
            "age": random.integers(20, 90, size),
            "dose": random.integers(0, 9, size),
            "ward": random.choice(["a", "b", "c"], size),
            "y": random.integers(0, 2, size),
        }
    )
    return frame.with_columns(pl.col("ward").replace("c", None))


def split(frame):
    return list(frame.iter_slices(len(frame) // 3 + 1))


@pytest.mark.parametrize("method", ["newton", "admm"])
def test_a_cohort_is_chosen_before_transforms_and_its_columns_may_be_missing(method):
    frame = people()
    where = "DOSE > 0 AND (ward = 'a' OR age >= 50)"
    kept = frame.filter(pl.col("dose") > 0, (pl.col("ward") == "a") | (pl.col("age") >= 50))
    result = fit(split(frame), "y ~ age + log(dose)", method, where=where)
    assert (result.n, result.incomplete) == (len(kept), 0)
    expected = estimates(fit(split(kept), "y ~ age + log(dose)"))
    assert estimates(result) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("where", "words"),
    [("agee > 1", "Did you mean"), ("ward > 1", "text is needed"), ("1 = 1", "names no column")],
)
def test_a_cohort_that_does_not_suit_the_tables_is_refused(where, words):
    with pytest.raises(FedglmError, match=words):
        fit(split(people()), "y ~ age", where=where)


def test_a_condition_splits_at_each_and():
    found = parts(parse("a > 1 AND (b < 2 AND (c = 1 OR a = 2))"))
    assert [part.columns for part in found] == [["a"], ["b"], ["c", "a"]]
