import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from inmemory import contexts, fit, fit_job, run_job
from statsmodels.stats.meta_analysis import combine_effects

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.results.result import Result
from fedglm.site_agent.control.requests import Requests


def hospital(rows, effect, seed):
    rng = np.random.default_rng(seed)
    x, drug = rng.normal(size=rows), rng.integers(0, 2, rows)
    y = rng.binomial(1, 1 / (1 + np.exp(-effect * drug - x / 2)))
    stage = rng.choice(["a", "b", "c"], rows)
    return {"y": y, "x": x, "drug": drug, "stage": stage, "days": rng.exponential(9, rows)}


def hospitals():
    return [hospital(600, 0.1, 1), hospital(300, 1.2, 2), hospital(200, -0.4, 3)]


def test_each_site_has_the_estimates_of_its_own_rows(tmp_path):
    tables = hospitals()
    result = Result(fit(tables, "y ~ drug + x + stage", by_site=True))
    own = [smf.logit("y ~ drug + x + stage", pd.DataFrame(each)).fit(disp=0) for each in tables]
    assert list(result.by_site["terms"]) == ["drug", "x", "stage[T.b]", "stage[T.c]"]
    for term, found in result.by_site["terms"].items():
        estimates, errors = np.array([(each.params[term], each.bse[term]) for each in own]).T
        assert [each["estimate"] for each in found["sites"].values()] == pytest.approx(estimates)
        assert [each["std_error"] for each in found["sites"].values()] == pytest.approx(errors)
        assert found["i_squared"] == pytest.approx(max(combine_effects(estimates, errors**2).i2, 0))
    result.report(tmp_path / "report.html")
    assert "stage, b, by site" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "site2" in result.summary().partition("own estimates")[2]


def test_a_cox_model_has_them_too():
    tables = hospitals()
    found = Result(fit(tables, "Surv(days, y) ~ x + strata(site())", by_site=True)).by_site
    alone = smf.phreg("days ~ x", pd.DataFrame(tables[1]), status=tables[1]["y"]).fit()
    assert found["terms"]["x"]["sites"]["site1"]["estimate"] == pytest.approx(alone.params[0])


def test_a_failed_fit_or_another_reference_is_left_out():
    tables = hospitals()
    tables[1]["stage"][tables[1]["stage"] == "a"] = "b"
    tables[2]["y"] = 1 * (tables[2]["x"] > 0)
    found = Result(fit(tables, "y ~ x + stage", by_site=True)).by_site
    assert found["sites"] == {"site0": "given", "site1": "given", "site2": "failed"}
    assert list(found["terms"]["x"]["sites"]) == ["site0", "site1"]
    assert list(found["terms"]["stage[T.b]"]["sites"]) == ["site0"]


def test_a_small_site_is_held_with_cover_until_its_steward_approves(tmp_path):
    sites = contexts(tmp_path, [*hospitals(), hospital(14, 0, 4)], rules=Rules())

    def states():
        return Result(run_job(fit_job("y ~ drug + x", by_site=True), sites).fit).by_site["sites"]

    assert list(states().values()) == ["given", "given", "cover", "held"]
    assert run_job(fit_job("y ~ x + stage"), sites).fit.converged
    requests = Requests(sites["site3"].directory)
    (request,) = requests.listed("held")
    requests.approve(request)
    assert {states()[site] for site in ("site2", "site3")} <= {"given", "failed"}


def test_a_penalty_is_refused():
    with pytest.raises(FedglmError, match="do not go with a penalty"):
        fit(hospitals(), "y ~ x", by_site=True, l2=1)


def test_a_site_whose_own_fit_is_at_the_edge_gives_no_estimates():
    tables = hospitals()
    tables[2]["y"] = tables[2]["y"] | (tables[2]["x"] > 0)
    found = Result(fit(tables, "y ~ x", link="identity", by_site=True)).by_site
    assert found["sites"]["site2"] == "failed"
