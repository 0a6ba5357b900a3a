import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from inmemory import DEFAULT_RULES, contexts, fit_job, run_job

from fedglm.analyst.tabulation import build_table1
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.common.tabulation.hiding import hide, marks
from fedglm.results.table1 import Table1


def people(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.choice(["drug", "placebo"], rows)
    return pl.DataFrame(
        {
            "arm": arm,
            "age": np.round(rng.normal(60, 11, rows) + 4 * (arm == "drug")),
            "crp": pl.Series(rng.lognormal(1, 0.6, rows)).scatter(range(0, rows, 15), None),
            "stage": rng.choice(["I", "II", "III"], rows, p=[0.5, 0.3, 0.2]),
            "died": rng.binomial(1, 0.3, rows),
        }
    )


def sites_of(folder, frame, rules=DEFAULT_RULES, cuts=(500, 780)):
    edges = itertools.pairwise([0, *cuts, len(frame)])
    return contexts(folder, [frame[start:end] for start, end in edges], rules=rules)


def table(sites, **options):
    return Table1(run_job(build_table1(**options), sites).table1)


@pytest.mark.parametrize("cuts", [(500, 780), (450,)])
def test_every_figure_is_that_of_the_pooled_rows(tmp_path, cuts):
    frame = people()
    found = table(sites_of(tmp_path, frame, cuts=cuts), by="arm", where="age >= 40")
    pooled = pd.DataFrame(frame.to_dict(as_series=False)).query("age >= 40")
    groups = dict(list(pooled.groupby("arm")))
    assert found.groups == {name: len(rows) for name, rows in groups.items()}
    for name, rows in [*groups.items(), (None, pooled)]:
        cells = {c: row.groups.get(name, row.overall) for c, row in found.columns.items()}
        for column in "age", "crp":
            cell, values = cells[column], rows[column].dropna()
            assert (cell.mean, cell.std_dev) == pytest.approx((values.mean(), values.std()))
            assert cell.missing in (len(rows) - len(values), None)
            exact = np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf")
            error = found.columns[column].quantile_error
            assert np.abs(exact - [cell.q1, cell.median, cell.q3]).max() <= error
            assert error < (exact[2] - exact[0]) / 20
        assert cells["stage"].counts == rows["stage"].value_counts().to_dict()
        assert cells["died"].percents["1"] == pytest.approx(100 * rows["died"].mean())
    for column, freedom in ("age", 1), ("died", 0):
        a, b = (rows[column] for rows in groups.values())
        spread = np.sqrt((a.var(ddof=freedom) + b.var(ddof=freedom)) / 2)
        assert found.columns[column].smd == pytest.approx(abs(a.mean() - b.mean()) / spread)


def test_ordinary_tables_and_models_need_no_approval(tmp_path):
    sites = sites_of(tmp_path, people(), Rules())
    for by in "arm", None, "site()":
        found = table(sites, by=by)
        assert all(row.overall for row in found.columns.values())
    assert run_job(fit_job("died ~ arm + age + crp + stage"), sites).fit.n == 840


def test_a_table_and_a_fit_that_differ_by_one_person_are_not_both_given(tmp_path):
    frame = people().with_columns(bmi=pl.Series(np.linspace(20, 35, 900)).scatter(7, None))
    sites = sites_of(tmp_path, frame, Rules())
    run_job(fit_job("died ~ age + bmi"), sites)
    with pytest.raises(FedglmError) as raised:
        table(sites, by="arm", columns=["age"])
    assert raised.value.reason == "held"
    assert table(sites, by="arm", columns=["age"], complete=["bmi"]).n == 899


def with_a_small_cell():
    frame = people()
    rare = np.flatnonzero((frame["arm"] == "drug") & (frame["stage"] == "III"))[2:]
    return frame.with_columns(frame["stage"].scatter(rare, "II"))


def test_a_small_cell_is_hidden_with_others_and_a_second_table_cannot_fill_them(tmp_path):
    sites = sites_of(tmp_path, with_a_small_cell(), Rules())
    overall = table(sites, columns=["stage"]).columns["stage"].overall
    row = table(sites, by="arm", columns=["stage"]).columns["stage"]
    assert row.overall == overall
    assert None not in overall.counts.values()
    hidden = [
        [level for level, n in cell.counts.items() if n is None] for cell in row.groups.values()
    ]
    assert hidden[0] == hidden[1]
    assert len(hidden[0]) == 2
    assert "III" in hidden[0]
    with pytest.raises(FedglmError) as raised:
        table(sites, columns=["age"], where=f"arm = 'drug' AND stage = '{hidden[0][0]}'")
    assert raised.value.reason == "held"


def test_a_table_turned_on_its_side_is_judged_with_the_first(tmp_path):
    sites = sites_of(tmp_path, with_a_small_cell(), Rules())
    table(sites, by="arm", columns=["stage"])
    # Its own cohort is large, and so is each of its cells.
    with pytest.raises(FedglmError) as raised:
        table(sites, columns=["arm"], where="stage <> 'III'")
    assert raised.value.reason == "held"


def test_a_few_missing_values_cannot_be_worked_out_from_the_levels(tmp_path):
    frame = people()
    sites = sites_of(tmp_path, frame.with_columns(frame["stage"].scatter([1, 2], None)))
    cell = table(sites, columns=["stage"]).columns["stage"].overall
    assert cell.missing is None
    assert list(cell.counts.values()).count(None) == 1


def test_a_small_group_has_no_quartiles_and_a_tiny_one_nothing(tmp_path):
    frame = people().with_columns(ward=pl.Series(["a"] * 885 + ["b"] * 12 + ["c"] * 3))
    found = table(sites_of(tmp_path, frame), by="ward", columns=["age"])
    assert (found.n, found.groups) == (None, {"a": 885, "b": 12, "c": None})
    assert found.held
    row = found.columns["age"]
    assert row.overall.mean is row.groups["c"].mean is row.groups["b"].median is None
    assert row.groups["b"].mean == pytest.approx(frame["age"][885:897].mean())


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(60))
def test_nobody_stands_out_among_what_is_shown(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([0, 1, 3, 6, 12, 30, 200], rng.integers(2, 6, 2))
    counts[rng.integers(len(counts), size=counts.shape[1]), range(counts.shape[1])] += 5

    def floors(values):
        return np.array([0, *marks(5)])[np.searchsorted(marks(5), values, "right")][None]

    hidden, untotalled = hide(floors(counts), floors(counts.sum(axis=1)), 5)
    row, column = np.repeat(np.indices(counts.shape).reshape(2, -1), counts.ravel(), axis=1)
    shown = [column == each for each in range(counts.shape[1])]
    shown += [row == each for each in np.flatnonzero(~untotalled)]
    shown += [(row == r) & (column == c) for r, c in np.argwhere(~hidden)]
    vectors = np.array(shown, float).T
    assert np.einsum("ij,ji->i", vectors, np.linalg.pinv(vectors)).max() < 0.25


def test_a_column_that_cannot_be_summarised_is_named(tmp_path):
    frame = people()
    seen = [frame.with_columns(seen=pl.col(name)) for name in ("age", "age", "stage")]
    sites = contexts(tmp_path, seen)
    assert "'seen'" in table(sites).to_dict()["skipped"][0]
    for options, words in ({"columns": ["seen"]}, "'seen'"), ({"by": "amr"}, "'amr'"):
        with pytest.raises(FedglmError, match=words):
            table(sites, **options)
