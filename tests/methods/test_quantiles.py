"""Knots from pooled quantiles, and the counts that they come from."""

from copy import deepcopy

import numpy as np
import pytest
from inmemory import estimates, fit
from methods.derived import patients, sites

from fedglm.common.errors import FedglmError
from fedglm.common.model.quantiles import counts_on, grid, merges
from fedglm.common.study.knots import OpenKnots
from fedglm.formula.parser import parse_model
from fedglm.results.result import Result

PATIENTS = patients()


def knots_of(term, frame=PATIENTS, **options):
    (found,) = Result(fit(sites(frame), f"y ~ {term}", **options)).knots.values()
    return found["knots"], found["boundary"]


def test_merged_counts_are_never_small_hide_the_ends_and_stay_close():
    random, points = np.random.default_rng(0), grid()
    for _ in range(400):
        values = random.lognormal(0, random.uniform(0.01, 3), random.integers(1, 150))
        counts = counts_on(points, values * random.choice([-1, 1, 1], len(values)))
        merged = merges(counts, 5)
        assert merged.sum() == (len(values) if len(values) >= 5 else 0)
        assert not np.any((merged > 0) & (merged < 5))
        if len(values) >= 10:
            first, last = np.flatnonzero(merged)[[0, -1]]
            assert min(counts[: first + 1].sum(), counts[last:].sum()) >= 5
            assert np.abs(np.cumsum(merged - counts)).max() < 5


def test_a_declared_step_refines_the_grid():
    assert 7.35 not in grid()
    assert {7.35, -7.35, 120.0} <= {*grid(0.01)}


@pytest.mark.parametrize("method", ["newton", "admm"])
def test_knots_are_pooled_quantiles_and_the_result_reports_them(method):
    frame = PATIENTS.with_columns(PATIENTS["age"].clone().scatter(0, 115))
    result = Result(fit(sites(frame), "y ~ ns(age, 4) * smoker", method))
    found = result.to_dict()["knots"]["ns(age, 4)"]
    assert found["knots"] == pytest.approx(np.quantile(frame["age"], [0.25, 0.5, 0.75]), abs=1)
    assert found["boundary"] == pytest.approx([20, 89], abs=2)
    assert "boundary knots at" in result.summary()
    assert estimates(fit(sites(frame), result.formula)) == pytest.approx(
        estimates(result.fit), abs=1e-4
    )


def test_a_cohort_moves_the_knots_only_by_what_it_says_of_their_own_column():
    assert knots_of("ns(age, 3)", where="weight > 90") == knots_of("ns(age, 3)")
    knots, boundary = knots_of("ns(age, 2)", where="weight > 60 AND age >= 60")
    assert [boundary[0], *knots] == pytest.approx([60, 74], abs=1.5)


def test_given_parts_are_kept_and_tied_knots_move_apart():
    assert knots_of("ns(age, knots=[50])")[0] == [50]
    assert knots_of("ns(age, df=2, boundary=[20, 40])") == (pytest.approx([30], abs=1), [20, 40])
    assert knots_of("ns(nodes, 3)") == ([1, np.quantile(PATIENTS["nodes"], 2 / 3)], [0, 8])
    with pytest.raises(FedglmError, match="subtract a round number"):
        knots_of("ns(age + 20000, 3)")


def test_the_linked_site_that_has_the_column_gives_the_knots():
    frame = PATIENTS.with_row_index("id")
    tables = [frame.select("id", "y"), frame.select("id", "weight", "height")]
    result = Result(fit(tables, "y ~ ns(weight / height^2, 2)", "gram", id="id", l2=1))
    median = (frame["weight"] / frame["height"] ** 2).median()
    assert result.knots["ns(weight/height^2, 2)"]["knots"] == [round(median)]


def test_a_site_takes_only_knots_that_are_open_and_on_the_grid():
    knots = OpenKnots(parse_model("y ~ ns(age, 2, boundary=[20, 80])"), None)
    placed = knots.placed(counts_on(grid(), np.arange(100.0)).astype(float))
    assert knots.allows(placed)
    for field, values in (
        ("knots", [50.5]),
        ("knots", [40, 50]),
        ("knots", []),
        ("boundary", [10, 80]),
    ):
        altered = deepcopy(placed)
        getattr(altered.terms[0].variables[0], field)[:] = values
        assert not knots.allows(altered)
