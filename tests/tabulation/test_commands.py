import json

import polars as pl
import pytest
from tabulation.test_linked import people, polars, with_a_small_cell
from tabulation.test_survival_curves import followed

from fedglm.cli import main
from fedglm.testing import Consortium


@pytest.mark.slow
def test_tables_curves_and_sites_estimates_in_a_standing_consortium(tmp_path, capsys):
    frame = followed(1800).with_columns(ward=pl.Series(["<b>east"] * 900 + ["=west"] * 900))
    tables = {name: frame[start::3] for start, name in enumerate(["north", "south", "east"])}
    with Consortium(tables) as consortium:

        def run(*words, at=consortium.analyst_dir, status=0):
            assert main([*map(str, words), "--dir", str(at)]) == status
            return capsys.readouterr().out

        files = ["--report", tmp_path / "table.html", "--tables", tmp_path]
        table = json.loads(run("table1", "study", "--by", "ward", "--json", *files))
        assert table["groups"] == {"<b>east": 900, "=west": 900}
        assert "<b>east" not in (tmp_path / "table.html").read_text(encoding="utf-8")
        assert pl.read_csv(tmp_path / "table-1-by-ward.csv")["Overall"][0] == "1,800"

        text = run("survival", "study", "--formula", "Surv(days, died) ~ arm")
        assert "Log-rank" in text
        job = json.loads(run("jobs", "--json"))["jobs"][0]
        assert run("result", job["id"], "--report", tmp_path / "curves.html") == text
        assert "Number at risk" in (tmp_path / "curves.html").read_text(encoding="utf-8")

        fit = json.loads(run("fit", "study", "--formula", "died ~ x", "--by-site", "--json"))
        assert fit["by_site"]["sites"] == dict.fromkeys(tables, "given")

        held = run("table1", "study", "--columns", "x", "--where", "x < 0.123", "--json", status=1)
        assert json.loads(held)["error"]["reason"] == "held"
        north = consortium.directory("north")
        assert "summarise x, for people with x < 0.123" in " ".join(
            run("requests", at=north).split()
        )


def test_a_linked_table_in_a_standing_consortium(tmp_path, capsys):
    frame = polars(with_a_small_cell())
    tables = {"clinic": frame["id", "arm", "age"], "lab": frame["id", "crp", "stage"][:850]}
    with Consortium(tables, "id") as consortium:

        def run(*words, at=consortium.analyst_dir, status=0):
            assert main([*map(str, words), "--dir", str(at)]) == status
            return capsys.readouterr().out

        assert json.loads(run("describe", "study", "--json"))["rows"] == 850
        text = run("table1", "study", "--by", "arm", "--report", tmp_path / "table.html")
        placebo = people()[:850].query("arm == 'placebo'")
        assert f"{placebo['crp'].mean():.2f} ({placebo['crp'].std():.2f})" in text
        assert "arm: placebo" in (tmp_path / "table.html").read_text(encoding="utf-8")

        few = "table1", "study", "--by", "arm", "--columns", "age", "--where", "stage = 'III'"
        assert json.loads(run(*few, "--json", status=1))["error"]["reason"] == "held"
        for site in tables:
            run("approve", "--all", "--yes", at=consortium.directory(site))
        assert json.loads(run(*few, "--json"))["groups"]["drug"] is None
