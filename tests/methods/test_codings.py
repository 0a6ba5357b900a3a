"""Sites that code a column alike, differently, or with honest differences."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
import statsmodels.api as sm
from inmemory import contexts, estimates, fit, fit_job, run_job

from fedglm.analyst.tabulation import build_describe, build_table1
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.agreement import agree_layout
from fedglm.common.protocol.rules import Rules
from fedglm.formula.parser import parse_model
from fedglm.inference.prediction import predictions
from fedglm.protos.attempt_pb2 import Survey, Values
from fedglm.protos.job_pb2 import Describe, Job, Score
from fedglm.results.model_file import read_model, write_model

RNG = np.random.default_rng(0)
GROUP, Y = RNG.integers(0, 3, 400), RNG.integers(0, 2, 400)
HALVES = slice(200), slice(200, None)
SMOKING = {1: "Never", 2: "Former", 3: "Current"}
NAMES = ["Intercept", "g[T.Former]", "g[T.Current]"]


def oracle(*columns, y=Y):
    x = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    return pytest.approx(sm.Logit(y, x).fit(disp=0).params, abs=1e-6)


def half(index, levels=(1, 2, 3), **more):
    rows = HALVES[index]
    return pl.DataFrame({"y": Y[rows], "g": np.array(levels)[GROUP[rows]]}).with_columns(**more)


@pytest.fixture
def sav(tmp_path):
    def sav(frame, **labels):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.sav"
        pyreadstat.write_sav(frame, path, variable_value_labels=labels)
        return path

    return sav


def refusal(tables, formula="y ~ g", **options):
    with pytest.raises(FedglmError) as caught:
        fit(tables, formula, **options)
    assert caught.value.reason == "bad_data"
    return caught.value.message


@pytest.mark.parametrize("build", [build_table1, build_describe])
def test_a_tables_cohort_takes_no_codes_that_differ_between_sites(sav, tmp_path, build):
    swapped = {3: "Never", 2: "Former", 1: "Current"}
    sites = contexts(tmp_path, [sav(half(0), g=SMOKING), sav(half(1, (3, 2, 1)), g=swapped)])
    with pytest.raises(FedglmError, match="codes cannot be used as one number"):
        run_job(build(where="g = 3"), sites)
    found = run_job(build(where="g = 'Current'"), sites)
    assert max(found.description.rows, found.table1.sizes[1]) == sum(GROUP == 2)


def test_labels_match_labels_codes_and_words(sav):
    first = sav(half(0), g=SMOKING)
    for second in (sav(half(1), g=SMOKING), half(1), half(1, list(SMOKING.values()))):
        found = estimates(fit([first, second], "y ~ g"))
        assert (list(found), list(found.values())) == (NAMES, oracle(GROUP == 1, GROUP == 2))


@pytest.mark.parametrize(
    "term",
    ["C(g, ref=3)", "C(g, ref='Current')", "C(g, levels=[3, 1, 2])"],
)
def test_a_level_goes_by_its_label_or_its_code(sav, term):
    found = estimates(fit([sav(half(0), g=SMOKING), half(1)], f"y ~ {term}"))
    assert list(found.values()) == oracle(GROUP == 0, GROUP == 1)


@pytest.mark.parametrize("merge", ["['Former', 'Current']", "[2, 3]"])
def test_merging_labelled_levels(sav, merge):
    formula = f"y ~ C(g, merge={{'Ever': {merge}}})"
    found = estimates(fit([sav(half(0), g=SMOKING), half(1)], formula))
    assert list(found.values()) == oracle(GROUP > 0)


def test_other_codes_for_the_same_labels(sav):
    other = sav(half(1, (3, 2, 1)), g={3: "Never", 2: "Former", 1: "Current"})
    tables = [sav(half(0), g=SMOKING), other]
    assert list(estimates(fit(tables, "y ~ g")).values()) == oracle(GROUP == 1, GROUP == 0)
    for formula in ("y ~ log(g)", "y ~ cut(g, [2])", "y ~ C(g, levels=[1, 2, 3])"):
        message = refusal(tables, formula)
        assert "1 = 'Never'" in message
        assert "1 = 'Current'" in message


def test_codings_that_no_file_explains(sav):
    first = sav(half(0), g=SMOKING)
    for formula in ("y ~ g", "y ~ C(g)"):
        assert "1 = 'Never'" in refusal([first, half(1, (0, 1, 2))], formula)
    german = sav(half(1), g={1: "Nie", 2: "Früher", 3: "Aktuell"})
    assert "1 = 'Nie'" in refusal([first, german])


def test_the_event_is_the_second_code(sav):
    labels = {0: "Survived", 1: "Died", 2: "Unknown"}
    tables = [sav(half(0), y=labels), sav(half(1), y=labels)]
    result = fit(tables, "y ~ g")
    assert (result.layout.event, list(estimates(result).values())) == ("Died", oracle(GROUP + 1))
    assert fit(tables, "y ~ g", event="0").layout.event == "Survived"
    tables[1] = sav(half(1, y=1 - pl.col("y")), y={0: "Died", 1: "Survived"})
    assert "--event" in refusal(tables)
    assert list(estimates(fit(tables, "y ~ g", event="Died")).values()) == oracle(GROUP + 1)


def test_a_labelled_0_and_1(sav):
    first, labels = sav(half(0, (0, 1, 1)), g={0: "female", 1: "male"}), {0: "male", 1: "female"}
    for second, term in (
        (half(1, (0, 1, 1)), "g"),
        (sav(half(1, (1, 0, 0)), g=labels), "g[T.male]"),
        (half(1, ("female", "male", "male")), "g[T.male]"),
    ):
        found = estimates(fit([first, second], "y ~ g"))
        assert (list(found)[1], list(found.values())) == (term, oracle(GROUP > 0))


def test_rows_of_weight_0_are_not_missing():
    weight = pl.Series([0, 0, *[None] * 5, *[1] * 193])
    result = fit([half(0, w=weight), half(1, w=1)], "y ~ g", weights="w")
    assert (result.n, result.incomplete) == (393, 5)


def test_a_model_of_version_1_predicts_as_it_did():
    """Its terms are labels, labelled 0 and 1, and strings of numbers, dates and booleans."""
    folder = Path(__file__).parents[1] / "released" / "model"
    found = predictions(read_model(folder / "model.json"), folder / "people.sav")
    before = [-0.189324, -0.161807, 0.028667, 0.466822, -0.149471, -0.151487, -0.048935, 0.256523]
    assert found["linear_predictor"].to_list() == pytest.approx(before, abs=1e-6)


def test_joint_scoring_reads_codes_by_their_labels(sav, tmp_path):
    ids, z = pl.int_range(200), pl.Series(np.sin(np.arange(200)))
    tables = [sav(half(0, id=ids), g=SMOKING), half(0, id=ids, z=z).select("id", "z")]
    sites = contexts(tmp_path, tables, "id")
    result = run_job(fit_job("y ~ g + z", "gram", l2=1), sites).fit
    job = Job(score=Score(fit_id=result.job_id, recipient="site0"))
    run_job(job, sites)
    scores = pl.read_csv(tmp_path / "site0" / "scores" / f"{job.id}.csv")["linear_predictor"]
    design = np.column_stack([np.ones(200), GROUP[:200] == 1, GROUP[:200] == 2, z])
    assert scores.to_numpy() == pytest.approx(design @ list(estimates(result).values()), abs=1e-6)


def test_labelled_numbers(sav):
    tables = [sav(half(index), g=SMOKING) for index in (0, 1)]
    assert list(estimates(fit(tables, "y ~ log(g)")).values()) == oracle(np.log(GROUP + 1))
    mean = estimates(fit(tables, "g ~ 1", family="gaussian"))["Intercept"]
    assert mean == pytest.approx(GROUP.mean() + 1)
    tables[1] = sav(half(1), g={1: "Never", 3: "Current"})
    assert list(estimates(fit(tables, "y ~ g")).values()) == oracle(GROUP + 1)


def test_a_rare_label_stays_at_its_site(sav):
    rare = half(0, g=pl.when(pl.int_range(200) == 0).then(4).otherwise("g"))
    tables = [sav(rare, g=SMOKING | {4: "Pipe", 5: "Unused"}), half(1)]
    layout = fit(tables, "y ~ log(g)", rules=Rules()).layout
    assert sorted(layout.labels["g"].by_code.values()) == sorted(SMOKING.values())


def test_a_saved_model_reads_labels_codes_and_words(sav, tmp_path):
    tables = [sav(half(index), g=SMOKING) for index in (0, 1)]
    write_model(fit(tables, "y ~ g"), tmp_path / "model.json")
    model = read_model(tmp_path / "model.json")
    recoded = sav(half(0, (3, 2, 1)), g={3: "Never", 2: "Former", 1: "Current"})
    rates = [Y[group == GROUP].mean() for group in GROUP[:200]]
    for table in (tables[0], half(0), half(0, list(SMOKING.values())), recoded):
        assert predictions(model, table)["prediction"].to_list() == pytest.approx(rates)
    with pytest.raises(FedglmError, match="other labels"):
        predictions(fit(tables, "y ~ log(g)"), recoded)


def test_declared_orders():
    def table(index, order):
        return half(index, list(SMOKING.values())).cast({"g": pl.Enum(order)})

    order = list(SMOKING.values())
    assert list(estimates(fit([table(0, order), half(1, order)], "y ~ g"))) == NAMES
    opposed = [table(0, order), table(1, order[::-1])]
    assert "'Current', 'Former', 'Never' at site1" in refusal(opposed)
    assert "C(g)[T.Current]" in estimates(fit(opposed, "y ~ C(g, ref='Never')"))


def test_booleans_and_dates():
    flags = [half(index, (False, True, True)) for index in (0, 1)]
    assert list(estimates(fit(flags, "y ~ g"))) == ["Intercept", "g[T.TRUE]"]
    for formula in ("y ~ g", "y ~ C(g)"):
        assert "'FALSE', 'TRUE'" in refusal([flags[0], half(1, (0, 1, 1))], formula)
    days = [half(index, g=pl.date(2024, 1, "g")) for index in (0, 1)]
    assert "holds dates" in refusal(days)
    assert f"C(g)[T.{datetime.date(2024, 1, 2)}]" in estimates(fit(days, "y ~ C(g)"))


def agreed_levels(*held):
    outcome = Values(kind="number", levels=["0", "1"])
    surveys = {
        f"site{index}": Survey(
            variables={"y": outcome, "g": Values(kind="text", levels=levels.split())}
            if levels
            else {}
        )
        for index, levels in enumerate(held)
    }
    layout = agree_layout(parse_model("y ~ g + site()"), surveys, Rules(), 100)
    return {name: levels.names for name, levels in layout.levels.items()}


@pytest.mark.parametrize(
    "held",
    [
        ("N Y", "no yes"),
        ("F M unknown", "female male unknown"),
        ("M", "female male"),
        ("C Fo N", "current former never other"),
        ("Frau Mann", "female male"),
        ("Bern Zürich", "Bern ZÃ¼rich"),
        ("Bern Zürich", "Bern Zurich"),
        ("жен муж другое", "æåí ìóæ"),
        ("0 1", "1 2"),
        ("042 7", "42 7"),
    ],
)
def test_rival_codings_are_refused_with_both_named(held):
    with pytest.raises(FedglmError, match=r"at site0.* at site1"):
        agreed_levels(*held)


@pytest.mark.parametrize(
    "held",
    [
        ("north south", "north south east"),
        ("north south", "north east"),
        ("north", "south"),
        ("I II", "III IV V"),
        ("A B O", "AB O"),
        ("2019 2020", "2021 2022"),
        ("0042 042", "042"),
        ("north south", "east west", "north east"),
    ],
)
def test_honest_differences_fit(held):
    assert agreed_levels(*held)["g"] == sorted(set(" ".join(held).split()))


def test_rival_lists_that_are_honest_fit_as_the_refusal_says():
    tables = [half(0, ("north", "south", "south")), half(1, ("east", "west", "west"))]
    remedy = "C(g, levels=['east', 'north', 'south', 'west'])"
    assert remedy in refusal(tables)
    assert len(estimates(fit(tables, f"y ~ {remedy}"))) == 4


@pytest.mark.parametrize("method", ["newton", "admm"])
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + site()", "y ~ g * site()"])
def test_one_site_carries_another_that_has_no_rows(formula, method):
    alone = estimates(fit([half(0)], "y ~ g"))
    found = estimates(fit([half(0), half(1).clear()], formula, method))
    assert found == pytest.approx(alone, abs=1e-5)


def test_a_site_without_rows_has_no_say():
    assert agreed_levels("a b", "", "a b")["site()"] == ["site0", "site2"]
    with pytest.raises(FedglmError, match="No row"):
        agreed_levels("", "")


@pytest.mark.parametrize("dtype", [pl.Null, pl.Float64, pl.String])
def test_the_others_carry_a_site_whose_column_is_all_missing(dtype):
    empty = half(0, g=pl.lit(None, dtype))
    found = estimates(fit([half(0), empty, half(1)], "y ~ g"))
    assert list(found.values()) == oracle(GROUP + 1)
    assert "No row" in refusal([empty, empty])


def test_the_others_carry_a_site_whose_table_has_no_rows(tmp_path):
    (tmp_path / "empty.csv").write_text("y,g\n")
    for empty in (half(0).clear(), tmp_path / "empty.csv"):
        found = estimates(fit([half(0), empty, half(1)], "y ~ g"))
        assert list(found.values()) == oracle(GROUP + 1)


def test_a_column_that_linked_sites_share(sav):
    ids = {"id": pl.int_range(200)}
    first = sav(half(0, **ids), g=SMOKING)

    def second(levels):
        return half(0, levels, **ids, z=pl.Series(np.sin(np.arange(200)))).drop("y")

    reversed_labels = {3: "Never", 2: "Former", 1: "Current"}
    words = list(SMOKING.values())
    for table in (second((1, 2, 3)), second(words), sav(second((3, 2, 1)), g=reversed_labels)):
        assert list(estimates(fit([first, table], "y ~ g + z", id="id", l2=1)))[:3] == NAMES
    other = sav(second((1, 2, 3)), g=reversed_labels)
    message = refusal([first, other], "y ~ g + z", id="id", l2=1)
    assert "1 = 'Never'" in message
    assert "1 = 'Current'" in message


def test_describe_names_labels_in_order_and_the_new_kinds(sav, tmp_path):
    more = {"flag": pl.col("y") == 1, "day": pl.date(2024, 1, "g")}
    tables = [sav(half(0), g=SMOKING), half(1, **more, g=pl.col("g").replace_strict(SMOKING))]
    found = run_job(Job(describe=Describe()), contexts(tmp_path, tables)).description
    assert {c.name: (c.kind, [level.name for level in c.levels]) for c in found.columns} == {
        "y": ("number", []),
        "g": ("text", list(SMOKING.values())),
        "flag": ("boolean", ["FALSE", "TRUE"]),
        "day": ("date", []),
    }
    assert [level.count for level in found.columns[1].levels] == np.bincount(GROUP).tolist()
