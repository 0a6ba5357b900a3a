"""Whole fits through the nodes' real code, in memory, against fits to the pooled rows."""

import numpy as np
import polars as pl
import pytest
from inmemory import estimates
from peer.neighbours import Neighbours, random_links, results, slow, the_error, unequal_sites
from samples import assert_same_fit, by_rows, people, pooled
from sklearn.linear_model import LogisticRegression

from fedglm.common.protocol.rules import NO_RULES

TABLES = unequal_sites()
EVERYONE = pl.concat(TABLES.values())
FORMULA = "y ~ " + " + ".join(EVERYONE.columns[1:])
GRAPHS = {"ring": "ring", "star": "star", "complete": "complete", "random": random_links(1, TABLES)}


@pytest.mark.sampled
@pytest.mark.parametrize("graph", [slow("ring"), "star", "complete", "random"])
def test_every_one_of_eight_unequal_sites_ends_at_the_pooled_fit(tmp_path, graph):
    oracle = pooled(EVERYONE, FORMULA)
    fits = results(Neighbours(tmp_path, TABLES, GRAPHS[graph]).fit(FORMULA))
    assert len(fits) == 8
    for fit in fits:
        assert fit.converged and fit.rounds <= 35
        assert_same_fit(fit, oracle)
        assert fit.aic == pytest.approx(oracle.aic)


def test_peers_carry_a_site_that_has_no_rows(tmp_path):
    table = people()
    tables = dict(zip("ac", by_rows(table, 2), strict=True))
    tables["b"] = pl.DataFrame(tables["a"]).with_columns(age=pl.lit(None, pl.Float64))
    for fit in results(Neighbours(tmp_path, tables).fit("y ~ age + arm")):
        assert_same_fit(fit, pooled(table, "y ~ age + arm"))


def test_admm_reaches_the_answer_without_the_solver_that_confirms_it(tmp_path):
    ring = Neighbours(tmp_path, TABLES)
    history = results(ring.fit(FORMULA))[0].history
    admm_rounds = max(n for n, step in enumerate(history, 1) if not step.HasField("loss"))
    oracle = dict(pooled(EVERYONE, FORMULA).params)
    for fit in results(ring.fit(FORMULA, max_rounds=admm_rounds)):
        assert not fit.converged
        assert estimates(fit) == pytest.approx(oracle, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 11))
def test_other_tables_and_random_graphs_need_no_tuning(tmp_path, seed):
    tables = unequal_sites(seed)
    oracle = pooled(pl.concat(tables.values()), FORMULA)
    for graph in "ring", random_links(seed, tables):
        for fit in results(Neighbours(tmp_path, tables, graph, NO_RULES).fit(FORMULA)):
            assert fit.converged and fit.rounds <= 35
            assert_same_fit(fit, oracle)


@pytest.mark.sampled
@pytest.mark.parametrize(("l1", "l2"), [(0, 40), (6, 0), (6, 10)])
def test_ridge_and_lasso_agree_with_scikit_learn(tmp_path, l1, l2):
    random = np.random.default_rng(3)
    x = random.normal(size=(400, 6)) + np.repeat(random.normal(0, 0.5, (4, 6)), 100, axis=0)
    y = (random.random(400) < 1 / (1 + np.exp(x[:, 1] - x[:, 0]))).astype(int)
    oracle = LogisticRegression(
        C=1 / (l1 + l2), l1_ratio=l1 / (l1 + l2), solver="saga", tol=1e-12, max_iter=100_000
    ).fit(x, y)
    expected = np.append(oracle.intercept_, oracle.coef_)
    assert (0 in expected) == bool(l1)
    tables = by_rows(pl.DataFrame(x).with_columns(y=y), 4)
    for fit in results(Neighbours(tmp_path, tables).fit("y ~ .", l1=l1, l2=l2)):
        found = np.array(list(estimates(fit).values()))
        assert found == pytest.approx(expected, abs=1e-7)
        assert list(found == 0) == list(expected == 0)
        assert fit.converged and not fit.covariance


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("family", "options", "theirs"),
    [
        ("poisson", {"offset": "exposure"}, {"offset": "exposure"}),
        ("gaussian", {"weights": "weight"}, {"var_weights": "weight"}),
        ("binomial", {"weights": "weight"}, {"var_weights": "weight"}),
        ("binomial", {"robust": True}, {"cov_type": "HC0"}),
    ],
)
def test_families_weights_offsets_and_robust_errors(tmp_path, family, options, theirs):
    table, formula = people(family=family), "y ~ age + sex + arm"
    for fit in results(Neighbours(tmp_path, by_rows(table)).fit(formula, family=family, **options)):
        assert_same_fit(fit, pooled(table, formula, family, **theirs))


def test_levels_that_only_some_sites_hold_are_agreed(tmp_path):
    table = people()
    tables = [table.filter(arm=arm) for arm in "abc"]
    for fit in results(Neighbours(tmp_path, tables, "star").fit("y ~ age + arm")):
        assert_same_fit(fit, pooled(table, "y ~ age + arm"))


@pytest.mark.parametrize("sites", [1, 2])
def test_the_smallest_graphs(tmp_path, sites):
    for fit in results(Neighbours(tmp_path, by_rows(people(), sites)).fit("y ~ age + sex")):
        assert_same_fit(fit, pooled(people(), "y ~ age + sex"))


def test_an_aliased_column_has_no_estimate(tmp_path):
    table = people().with_columns(months=12 * pl.col("age"))
    expected = {**pooled(table, "y ~ age").params, "months": None}
    for fit in results(Neighbours(tmp_path, by_rows(table)).fit("y ~ age + months")):
        assert estimates(fit) == pytest.approx(expected)


def test_cross_validation_chooses_one_penalty_for_all(tmp_path):
    ring = Neighbours(tmp_path, by_rows(people()))
    fits = results(ring.fit("y ~ age + sex", cv="l2", folds=2, penalties=[1, 1e6]))
    assert [fit.layout.model.l2 for fit in fits] == [1, 1, 1]
    plain = results(ring.fit("y ~ age + sex", l2=1))[0]
    assert estimates(fits[0]) == pytest.approx(estimates(plain))


@pytest.mark.parametrize(
    "marker", [slow(pl.col("y") + pl.col("dose") / 100), pl.col("y") * pl.col("z")]
)
def test_separation_is_an_error_at_every_site(tmp_path, marker):
    table = people().with_columns(z=pl.col("age") > 52).with_columns(marker=marker)
    error = the_error(Neighbours(tmp_path, by_rows(table)).fit("y ~ sex + marker"))
    assert error.reason == "separation" and "marker" in error.message


def test_bad_data_names_its_site_and_keeps_the_cell_there(tmp_path):
    tables = by_rows(people())
    ages = tables[1]["age"].cast(str).scatter(7, "ask Dr X")
    tables[1] = tables[1].with_columns(age=ages)
    ends = Neighbours(tmp_path, tables).fit("y ~ age")
    assert the_error(ends).reason == "bad_data"
    assert {end.site for end in ends.values()} == {"site1"}
    assert not any("Dr X" in end.message for end in ends.values())
    assert not ends["site0"].private and not ends["site2"].private
