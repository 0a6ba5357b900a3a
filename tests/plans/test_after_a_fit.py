"""Standardised risks and validation, against statsmodels and scikit-learn on the pooled rows."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from inmemory import fit_job, run_job
from sklearn.metrics import brier_score_loss, roc_auc_score
from statsmodels.tools.numdiff import approx_fprime

from fedglm.analyst.follow_ups import evaluating, leaving_sites_out, standardising
from fedglm.analyst.request import build_fit
from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.results.validated import Validated

BINOMIAL = sm.families.Binomial()
MODEL = "death ~ treated * sex + age + stage"


def assert_performs(found, y, risk, auc_within):
    y, risk = np.asarray(y), np.asarray(risk)
    score = np.log(risk / (1 - risk))
    line = sm.GLM(y, sm.add_constant(score), BINOMIAL).fit(tol=1e-12)
    shift = sm.GLM(y, np.ones(len(y)), BINOMIAL, offset=score).fit(tol=1e-12)
    assert (found.n, found.events) == (len(y), y.sum())
    assert found.calibration_slope[:2] == pytest.approx((line.params[1], line.bse[1]), abs=1e-5)
    assert found.calibration_intercept[:2] == pytest.approx([*shift.params, *shift.bse], abs=1e-5)
    assert found.brier.estimate == pytest.approx(brier_score_loss(y, risk), abs=1e-7)
    assert found.auc.estimate == pytest.approx(roc_auc_score(y, risk.round(12)), abs=auc_within)
    wins = (1 + np.sign(np.subtract.outer(risk[y == 1], risk[y == 0]).round(12))) / 2
    delong = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    assert found.auc.std_error == pytest.approx(delong**0.5, rel=10 * auc_within)


@pytest.mark.parametrize(("exposure", "link"), [("treated", "logit"), ("stage", "probit")])
def test_standardised_risks_are_those_of_g_computation(study, people, exposure, link):
    item = {"name": "Risks", "formula": MODEL, "exposure": exposure, "link": link}
    found = study()(standardise=[item])["Risks"]
    family = sm.families.Binomial(getattr(sm.families.links, link.capitalize())())
    pooled = smf.glm(MODEL, people, family=family).fit(tol=1e-12)
    levels = sorted(people[exposure].unique())
    designs = [pooled._transform_predict_exog(people.assign(**{exposure: v}))[0] for v in levels]

    def figures(beta):
        risks = np.array([family.fitted(design @ beta).mean() for design in designs])
        return np.concatenate([risks, risks[1:] - risks[0], risks[1:] / risks[0]])

    gradient = approx_fprime(pooled.params.values, figures, centered=True)
    errors = np.sqrt(np.diag(gradient @ pooled.cov_params().values @ gradient.T))
    ours = [*found.risks.values(), *found.differences.values(), *found.ratios.values()]
    np.testing.assert_allclose([e.estimate for e in ours], figures(pooled.params.values), atol=1e-6)
    np.testing.assert_allclose([each.std_error for each in ours], errors, rtol=1e-4)


@pytest.mark.parametrize("task", [partial(standardising, exposure="sex"), leaving_sites_out])
def test_sites_are_not_asked_for_estimates_that_the_result_would_not_show(task):
    with pytest.raises(FedglmError, match="Leave out --by-site"):
        task(build_fit(MODEL, by_site=True))


def test_an_exposure_that_another_term_reads_is_refused(study):
    item = {"formula": "death ~ treated + I(treated * age)", "exposure": "treated"}
    with pytest.raises(FedglmError, match="reads the same column"):
        study()(standardise=[item])


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_a_saved_model_is_evaluated_on_other_rows(study, people, tmp_path, link):
    run = study()
    saved = run(model=[{"formula": MODEL, "where": "marker > 0", "link": link}])["model 1"]
    saved.save(tmp_path / "model.json")
    item = {"model": str(tmp_path / "model.json"), "where": "marker < 0 AND stage <> 'I'"}
    exposed = {"formula": MODEL, "where": "marker > 0", "exposure": "sex"}
    plan = run(evaluate=[item], standardise=[exposed])
    assert f"Cohort: {item['where']}" in plan["evaluate 1"].summary()
    assert "Cohort: marker > 0" in plan["standardise 1"].summary()
    found = plan["evaluate 1"].overall
    rows = people[(people.marker < 0) & (people.stage != "I")]
    assert_performs(found, rows.death, saved.predict(rows), auc_within=0.005)


def test_each_site_is_predicted_from_the_others(study, people):
    found = study(Rules(round_results=False))(leave_site_out=[{"formula": MODEL}])
    for site, own in people.groupby("place"):
        pooled = smf.glm(MODEL, people.drop(own.index), family=BINOMIAL).fit(tol=1e-12)
        assert_performs(found["leave_site_out 1"].sites[site], own.death, pooled.predict(own), 1e-6)


def test_a_level_that_one_site_alone_has_leaves_that_site_unpredicted(study, people):
    table = people.assign(
        stage=people.stage.mask((people.place != "site1") & (people.stage == "I"), "II")
    )
    sites = study(table=table)(leave_site_out=[{"formula": MODEL}])["leave_site_out 1"].sites
    assert [name for name, each in sites.items() if each.auc is None] == ["site1"]
    assert "do not determine" in sites["site1"].problem


def test_leaving_sites_out_needs_each_sites_own_rows_to_pass(study, people):
    rare = (people.index < 3) | ((people.place != "site0") & (people.index % 4 == 0))
    run = study(Rules(), people.assign(rare=rare.astype(int)))
    model = {"name": "Pooled", "formula": "death ~ age + rare"}
    with pytest.raises(FedglmError, match="held") as held:
        run(model=[model], leave_site_out=[{"name": "By site", "like": "Pooled"}])
    assert "'By site'" in held.value.message and "Pooled" not in held.value.message
    assert run(model=[model])["Pooled"].converged


def supplied(run, intercept, slope):
    fit = run_job(fit_job("death ~ age"), run.sites).fit
    fit.coefficients[0].estimate, fit.coefficients[1].estimate = intercept, slope
    return Validated(run_job(evaluating(fit, None), run.sites).validated)


def test_an_ordinary_supplied_model_is_clear_and_gets_few_digits(study, people):
    found = supplied(study(Rules()), -3.1, 0.04).overall
    exact = brier_score_loss(people.death, 1 / (1 + np.exp(3.1 - 0.04 * people.age)))
    assert 1e-9 < abs(found.brier.estimate - exact) < 0.01 * found.brier.std_error


def test_coefficients_that_make_an_exact_cut_point_are_held(study):
    with pytest.raises(FedglmError, match="all but certain"):
        supplied(study(Rules()), -61_370, 1000)


def test_risks_that_rest_on_the_oldest_few_are_held(study, people):
    table = people.assign(age=people.age.mask(people.index.isin([5, 450, 1000]), 130))
    with pytest.raises(FedglmError, match="held") as held:
        supplied(study(Rules(), table), -14.9 - 0.15 * 20, 0.15)
    assert "all but certain" not in held.value.message


def test_a_mean_below_zero_has_no_ratio_and_is_not_called_the_reference(study, people):
    table = people.assign(change=people.marker + people.stage.map({"I": 2, "II": 4, "III": -2}))
    item = {"name": "Means", "formula": "change ~ stage", "family": "gaussian", "exposure": "stage"}
    (exhibit,) = study(table=table)(standardise=[item])["Means"].exhibits()
    ratios = {row[0]: row[3] for row in exhibit.grid.rows}
    assert (ratios["I"], ratios["III"]) == ("reference", "")
    assert float(ratios["II"].split()[0]) == pytest.approx(2, abs=0.2)


def test_an_exposure_may_have_the_name_of_a_heading(study, people):
    item = {"name": "Risks", "formula": "death ~ p + age", "exposure": "p"}
    (exhibit,) = study(table=people.assign(p=people.sex))(standardise=[item])["Risks"].exhibits()
    header = exhibit.csv().decode("utf-8-sig").splitlines()[0].split(",")
    assert (header[0], header[-1]) == ("p", "p-2")
