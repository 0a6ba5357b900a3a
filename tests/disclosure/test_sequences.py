"""Whatever an analyst is given over a random series of jobs and changes isolates nobody."""

import numpy as np
import polars as pl
import pytest
from disclosure.standing import ROW, Standing

from fedglm.site_agent.control import ledger
from fedglm.site_agent.disclosure import history, review, table_versions
from fedglm.site_agent.disclosure.counting import Counting

PEOPLE = 260
# Each term's columns, worked out apart from the product's code. Yes/no columns are boolean.
TERMS = {
    "age": lambda t: [t["age"]],
    "cost": lambda t: [t["cost"]],
    "I(cost^2)": lambda t: [t["cost"] ** 2],
    "lab": lambda t: [t["lab"]],
    "hiv": lambda t: [t["hiv"] == 1],
    "smoker": lambda t: [t["smoker"] == 1],
    "cut(age, [60])": lambda t: [t["age"] >= 60],
    "cut(age, [61])": lambda t: [t["age"] >= 61],
    "cut(age, [88])": lambda t: [t["age"] >= 88],
    "age:hiv": lambda t: [t["age"] * t["hiv"]],
}
COHORTS = {
    None: lambda t: np.ones(PEOPLE, bool),
    "age >= 40": lambda t: t["age"] >= 40,
    "age >= 41": lambda t: t["age"] >= 41,
    "hiv = 0": lambda t: t["hiv"] == 0,
    "smoker = 0 OR age < 80": lambda t: (t["smoker"] == 0) | (t["age"] < 80),
}


def population(draw):
    people = {
        "age": draw.integers(30, 90, PEOPLE) * 1.0,
        "cost": draw.lognormal(0, 1.6, PEOPLE),
        "lab": draw.normal(size=PEOPLE),
        "hiv": draw.binomial(1, 0.3, PEOPLE) * 1.0,
        "smoker": draw.binomial(1, 0.1, PEOPLE) * 1.0,
        "sbp": draw.normal(130, 15, PEOPLE),
    }
    people["lab"][draw.choice(PEOPLE, draw.integers(1, 9), replace=False)] = np.nan
    return people


def restart():
    for memory in ledger._entry, review._memory, review._spans, table_versions._latest:
        memory.cache_clear()


def series(folder, seed, steps=16):
    """The vectors of the jobs that ran, over everyone who was ever in a table; and how many ran."""
    draw = np.random.default_rng(seed)
    people, listed = population(draw), np.arange(PEOPLE) < 200
    homes = draw.choice(3, PEOPLE, p=[0.6, 0.38, 0.02]) if seed % 2 else np.arange(PEOPLE) % 2

    def tables():
        table = pl.DataFrame(people, nan_to_null=True)
        return [table.filter(listed & (homes == site)) for site in np.unique(homes)]

    study, vectors, ran = Standing(folder, tables()), [], 0
    for step in range(steps):
        event = draw.random()
        if event < 0.15:
            listed[np.flatnonzero(~listed)[: draw.choice([1, 3, 20])]] = True
        elif event < 0.25 and step > 0.7 * steps:
            listed[draw.integers(200)] = False
        if event < 0.25:
            study.share(tables())
        if draw.random() < 0.3:
            restart()
        terms = list(draw.choice(list(TERMS), draw.integers(1, 3), replace=False))
        terms = terms[:1] if all(term.startswith("cut") for term in terms) else terms
        where = list(COHORTS)[draw.integers(len(COHORTS))]
        if not study.held(f"sbp ~ {' + '.join(terms)}", where=where):
            columns = [np.ones(PEOPLE, bool), people["sbp"]]
            columns += [column for term in terms for column in TERMS[term](people)]
            rows = listed & COHORTS[where](people) & ~np.isnan(np.array(columns, float)).any(axis=0)
            vectors += [np.where(rows, column, False).astype(column.dtype) for column in columns]
            ran += 1
    return vectors, ran


def highest_leverage(vectors):
    matrix = np.array(vectors, float).T
    left, strengths, _ = np.linalg.svd(matrix / (1e-30 + np.linalg.norm(matrix, axis=0)), False)
    return (left[:, strengths > 1e-9] ** 2).sum(axis=1).max()


def isolates(vectors):
    yes_no = [each for each in vectors if each.dtype == bool]
    return highest_leverage(vectors) >= 0.9 or highest_leverage(yes_no) > 0.25 - 1e-9


@pytest.mark.sampled
@pytest.mark.parametrize(
    "seed", [0, 1, 2, 3, *(pytest.param(s, marks=pytest.mark.slow) for s in range(4, 40))]
)
def test_nobody_is_isolated(tmp_path, seed):
    vectors, ran = series(tmp_path, seed)
    assert 0 < ran < 16
    assert not isolates(vectors)


def limit_off(which):
    real = review.limits
    return lambda rules: real(rules)._replace(**{which: np.inf})


NOTHING = np.zeros(0, np.uint64)
GUARDS = {
    "leverage": (review, "limits", limit_off("of_all")),
    "leverage among yes/no vectors": (review, "limits", limit_off("of_yes_no")),
    "the record": (history.History, "record", lambda *_: None),
    "versions of a table": (
        table_versions.Version,
        "_overlap",
        lambda *_: table_versions.Overlap(None, NOTHING),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("guard", GUARDS)
def test_without_any_one_guard_somebody_is(tmp_path, guard, monkeypatch):
    monkeypatch.setattr(*GUARDS[guard])
    assert any(isolates(series(tmp_path / str(seed), seed)[0]) for seed in range(12))


def test_without_the_count_of_cells_a_small_one_passes(tmp_path, monkeypatch):
    people = pl.DataFrame(population(np.random.default_rng(0))).drop("lab")
    table = people.with_columns(a=(ROW < 60) * 1, b=ROW.is_between(59, 150) * 1)
    assert Standing(tmp_path / "on", table).held("sbp ~ a + b")
    monkeypatch.setattr(Counting, "breaches", lambda *_: ())
    assert not Standing(tmp_path / "off", table).held("sbp ~ a + b")
