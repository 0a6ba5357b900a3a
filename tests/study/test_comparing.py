"""Which columns are flagged or left out, and that honest ones are not."""

import numpy as np
import polars as pl
import pytest
from inmemory import fit_job

from fedglm.common.protocol.rules import Rules
from fedglm.common.study.flags import flags_of
from fedglm.common.study.profiles import profile
from fedglm.common.tables.identifying import identifying
from fedglm.common.tables.table import Table
from fedglm.protos.job_pb2 import Describe, Job
from fedglm.results.description import Description
from fedglm.results.result import Result
from fedglm.site_agent.rows.profiling import profiles
from fedglm.site_agent.rows.reading import StudyTable


def hospital(seed, size=300):
    """Each has its own case mix."""
    draw = np.random.default_rng(seed)
    severity = draw.uniform(-1, 1)
    stages = np.exp(severity * np.arange(4))
    return {
        "y": draw.binomial(1, 0.35 + 0.15 * severity, size),
        "age": draw.normal(58 + 20 * severity, draw.uniform(5, 15), size).clip(18, 104).round(),
        "sex": draw.binomial(1, 0.5 + 0.3 * severity, size),
        "rare": draw.binomial(1, 0.05 + 0.045 * severity, size),
        "stage": draw.choice([1, 2, 3, 4], size, p=stages / stages.sum()),
        "ecog": draw.choice([0, 1, 2, 3], size, p=stages / stages.sum()),
        "crp": draw.lognormal(2 + 0.8 * severity, 1, size).round(1),
        "visits": draw.poisson(3 + 2.5 * severity, size),
        "cost": draw.binomial(1, 0.6, size) * draw.lognormal(6 + severity / 2, 1, size).round(),
        "change": draw.normal(3 * severity, 3, size).round(),
        "spo2": draw.normal(95 + 2 * severity, 2, size).round().clip(max=100),
        "body_weight": draw.lognormal(4.35 + 0.12 * severity, 0.2, size).round(1),
        "temp": draw.normal(37.5 + severity, 0.7, size).round(1),
    }


def flagged(tables, name):
    series = {site: pl.Series(table[name], nan_to_null=True) for site, table in tables.items()}
    flags = flags_of(name, {site: profile(each, Rules()) for site, each in series.items()})
    return [(flag.kind, list(flag.sites)) for flag in flags]


def test_case_mix_raises_no_flag():
    for seed in range(40):
        sizes = {"a": 25, "b": 80, "c": 300, "d": 1500}
        tables = {s: hospital([seed, size], size) for s, size in sizes.items()}
        assert not [(seed, name, f) for name in tables["a"] if (f := flagged(tables, name))]


def test_children_and_the_very_heavy_are_not_taken_for_other_units():
    draw = np.random.default_rng(0)
    medians = {"children": 30, "teens": 55, "adults": 78, "bariatric": 120}
    tables = {site: {"weight": m * draw.lognormal(0, 0.2, 300)} for site, m in medians.items()}
    for site in ("children", "teens", "bariatric"):
        assert not flagged({name: tables[name] for name in (site, "adults")}, "weight")


def every(step, value):
    return lambda cells: np.where(np.arange(len(cells)) % step, cells, value)


@pytest.mark.parametrize(
    ("name", "spoil", "kind"),
    [
        ("age", lambda cells: cells * 12, "scale"),
        ("age", lambda cells: cells * 365, "scale"),
        ("body_weight", lambda cells: cells * 2.2046, "scale"),
        ("temp", lambda cells: cells * 1.8 + 32, "scale"),
        ("age", every(20, -99), "spike"),
        ("age", every(20, 999), "spike"),
        ("crp", every(20, -9), "spike"),
        ("spo2", every(5, 0), "spike"),
        ("sex", every(20, 9), "spike"),
        ("sex", lambda cells: cells + 1, "coding"),
        ("crp", lambda cells: cells * 0, "constant"),
        ("crp", lambda cells: np.where(np.arange(len(cells)) % 4, np.nan, cells), "missing"),
    ],
)
def test_a_fault_is_flagged_at_its_site(name, spoil, kind):
    for seed in range(10):
        tables = {site: hospital([seed, ord(site)]) for site in "abc"}
        tables["b"][name] = spoil(tables["b"][name])
        assert flagged(tables, name) == [(kind, ["b"])], seed


def test_a_profile_tells_of_no_small_group():
    ages = hospital(0)["age"]
    assert not profile(pl.Series([-99.0] * 4 + list(ages)), Rules()).spikes
    assert not profile(pl.Series([-99.0] * 9 + list(ages)), Rules(min_group=10)).spikes
    assert not profile(pl.Series(ages[:19]), Rules()).ListFields()
    assert len({str(profile(pl.Series([1] * k + [0] * (99 - k)), Rules())) for k in range(5)}) == 1


def test_describe_and_a_fit_say_so(job_on):
    tables = {site: hospital(ord(site)) for site in "abc"}
    tables["b"]["age"] *= 12
    found = Description(job_on(Job(describe=Describe()), tables))
    assert [(flag["column"], flag["sites"]) for flag in found.flags] == [("age", ["b"])]
    assert "'age' is many times larger at b than at a, c" in found.summary()
    result = Result(job_on(fit_job("y ~ age"), tables))
    assert result.flags == found.flags and "Check the data: 'age'" in result.summary()
    assert not Result(job_on(fit_job("y ~ sex"), tables)).flags


@pytest.mark.parametrize("name", ["^b$", "*"])
@pytest.mark.parametrize("kind", [pl.Float64, pl.Boolean])
def test_a_name_that_looks_like_a_pattern_is_described_and_fitted(job_on, tmp_path, name, kind):
    own, path = hospital(0), tmp_path / "site.csv"
    frame = pl.DataFrame(own).select("y", pl.when(pl.col("age") % 9 > 0).then("sex").cast(kind))
    path.write_text(frame.write_csv().replace("sex", name))
    assert name in Description(job_on(Job(describe=Describe()), [path, path])).summary()
    assert job_on(fit_job(f"y ~ `{name}`"), [path, path]).converged


def left_out(**columns):
    frame = pl.DataFrame(columns)
    kinds = {each.name: "text" if each.dtype == pl.String else "number" for each in frame}
    return list(identifying(Table(frame.lazy(), kinds, len(frame)), kinds))


def test_ids_and_free_text_are_left_out():
    draw, rows = np.random.default_rng(0), np.arange(200)
    columns = {
        "a": 3 * rows + 1,
        "b": draw.permutation(1000)[:200] * 1.0,
        "c": draw.integers(10**8, 10**9, 200),
        "d": [f"P{row:04}" for row in rows],
        "e": [f"{row:05}" for row in rows],
        "note": [f"seen by nurse {row // 2 + row % 3} at bed {row}" for row in rows],
        "PatientID": draw.integers(0, 10**5, 200),
        "patient": rows // 3,
    }
    assert left_out(**columns) == list(columns)


def test_measurements_that_are_all_different_stay():
    for seed in range(20):
        draw = np.random.default_rng(seed)
        assert not left_out(
            weight=draw.normal(size=200),
            grams=draw.choice(np.arange(1500, 5000), 200, replace=False),
            income=np.unique(draw.lognormal(11, 1, 300).round())[:200],
            day=np.arange(200),
            hospital_id=draw.integers(0, 12, 200),
            stored_as_text=[f"{each:.3f}" for each in draw.normal(size=200)],
            diagnosis=[f"I{each}" for each in draw.integers(0, 30, 200)],
        )


def test_a_large_sorted_table_is_profiled_from_end_to_end(study_of):
    rows = np.arange(60_000)
    study = study_of({"y": rows // 30_000, "x": rows % 7}, where="x < 3")
    assert list(profiles(StudyTable(study), ["y"], Rules())["y"].codes) == [0, 1]
