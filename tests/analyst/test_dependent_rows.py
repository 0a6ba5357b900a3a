"""Cox models and random intercepts, through a standing consortium over gRPC."""

import numpy as np
import pytest

import fedglm


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("Surv(years, readmitted) ~ age + sex + strata(site())", {"event": "yes"}, "Proportional"),
        ("readmitted ~ age + sex + (1 | site())", {}, "Median odds ratio"),
        ("bmi ~ age + sex + (1 | site())", {"family": "gaussian"}, "Intraclass correlation"),
    ],
)
def test_from_the_command_to_the_report(consortium, pooled, run, tmp_path, formula, options, words):
    model, page = tmp_path / "model.json", tmp_path / "report.html"
    flags = [f"--{name}={value}" for name, value in options.items()]
    flags += "--save", model, "--report", page, "--json"
    answer = run("fit", "study", "--dir", consortium.analyst_dir, "--formula", formula, *flags)
    loaded = fedglm.load(model)
    assert loaded.to_dict() == answer.json and loaded.formula == formula
    assert words in page.read_text() and words in loaded.summary()
    slope = loaded.params["age"]
    assert loaded.contrast({"age": 70}, {"age": 60}).estimate == pytest.approx(10 * slope)
    linear = [loaded.predict(pooled.assign(age=age), "linear") for age in (60, 70)]
    assert np.allclose((linear[1] - linear[0]).dropna(), 10 * slope)
