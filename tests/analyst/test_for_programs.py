"""What the command offers to programs in other languages, such as the R package."""

import io
import json
import sys

import numpy as np
import pytest
from samples import by_rows, people, pooled

from fedglm.cli import main


def test_a_fit_its_intervals_and_its_predictions(tmp_path, monkeypatch, capsys):
    def ask(*words):
        given = io.BytesIO(json.dumps([*words, "--json"]).encode())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(given))
        assert main(["--arguments-from-stdin"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    table, formula = people(), "y ~ age"
    for name, part in zip("ab", by_rows(table, 2), strict=True):
        part.write_csv(f"{name}.csv")
    table.write_csv("all.csv")
    names = ["--name", "Zürich", "--name", "b: 2"]
    fit = ask("simulate", "a.csv", "b.csv", *names, "--formula", formula, "--save", "m.json")
    assert {site["site"] for site in fit["sites"]} == {"Zürich", "b: 2"}

    expected = pooled(table, formula)
    terms = ask("intervals", "m.json", "--level", "0.8")["terms"]
    limits = np.array([[term["ci_low"], term["ci_high"]] for term in terms])
    assert limits == pytest.approx(expected.conf_int(0.2).to_numpy(), rel=1e-6)
    predicted = ask("predict", "m.json", "all.csv")["prediction"]
    assert predicted == pytest.approx(list(expected.fittedvalues), rel=1e-6)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--arguments-from-stdin"], "JSON list of strings"),
        (["intervals", "m.json", "--level", "95"], "between 0 and 1"),
        (["simulate", "a", "b", "--name", "a", "--formula", "y ~ x"], "a name of its own"),
    ],
)
def test_wrong_arguments_are_named(words, cause, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'["fit", 1]')))
    with pytest.raises(SystemExit):
        main(words)
    assert cause in capsys.readouterr().err
