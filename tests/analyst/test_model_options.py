"""The options for links, families, Firth and clusters, through a standing consortium."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import fedglm


def test_a_link_from_the_command_to_a_prediction(consortium, pooled, run):
    where = "--dir", consortium.analyst_dir
    saving = "--save", "model.json", "--report", "report.html", "--json"
    answer = run(
        "fit", "study", *where, "--formula", "readmitted ~ age", "--link", "cloglog", *saving
    )
    family = sm.families.Binomial(sm.families.links.CLogLog())
    theirs = smf.glm("y ~ age", pooled.assign(y=1 * (pooled.readmitted == "yes")), family=family)
    theirs = theirs.fit(tol=1e-13)
    assert answer.json["ratio_name"] == "hazard ratio"
    assert answer.json["terms"][1]["ratio"] == pytest.approx(np.exp(theirs.params["age"]))
    predicted = fedglm.load("model.json").predict(pooled).to_numpy()
    assert predicted == pytest.approx(theirs.fittedvalues.to_numpy(), rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("readmitted ~ age", {"firth": True}, "Firth"),
        ("readmitted ~ age", {"cluster": "site()"}, "3 clusters by site()"),
        ("readmitted ~ sex", {"cluster": "months"}, "clusters by months"),
        ("bmi ~ age", {"family": "gamma", "link": "log"}, "Mean ratio"),
        ("visits ~ age", {"family": "negative_binomial"}, "Std. error of theta"),
    ],
)
def test_a_model_is_saved_whole_and_reported(analyst, tmp_path, formula, options, words):
    result = analyst.fit("study", formula, **options)
    result.save(tmp_path / "model.json")
    loaded = fedglm.load(tmp_path / "model.json")
    assert loaded.to_dict() == result.to_dict()
    assert options.items() <= loaded.to_dict().items()
    loaded.report(tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text()
