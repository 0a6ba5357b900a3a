import csv
import io
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import fedglm
from fedglm.cli import build_parser

FORMULA = "readmitted ~ age + sex + hba1c + cholesterol"


@pytest.fixture
def files(hospitals, tmp_path):
    for site, table in hospitals.items():
        table.to_csv(tmp_path / f"{site}.csv", index=False, sep=";", decimal=",")
    return [f"{site}.csv" for site in hospitals]


@pytest.fixture
def joined(run, consortium, monkeypatch):
    monkeypatch.setenv("FEDGLM_DIR", str(consortium.analyst_dir))
    return run


def test_simulate_prints_the_documented_object_and_writes_both_files(run, files, fitted):
    outputs = ["--json", "--save", "m.json", "--report", "r.html", "--decimal", ","]
    done = run("simulate", *files, "--formula", FORMULA, *outputs)
    assert (done.status, done.err) == (0, "")
    assert (done.json["partition"], done.json["method"]) == ("horizontal", "newton")
    assert [term["estimate"] for term in done.json["terms"]] == pytest.approx(list(fitted.params))
    assert fedglm.load("m.json").to_dict() == done.json
    assert run("report", "m.json").status == 0
    assert Path("m.html").read_text() == Path("r.html").read_text()
    documented = (Path(__file__).parents[2] / "docs/results.md").read_text()
    assert not [key for key in [*done.json, *done.json["terms"][0]] if f"`{key}`" not in documented]


def test_a_local_cell_is_quoted_on_the_terminal_but_not_in_the_json(run, files, hospitals):
    north = hospitals["north"].astype({"bmi": object})
    north.loc[3, "bmi"] = "heavy\x1b[2J"
    north.to_csv("north.csv", index=False)
    done = run("simulate", *files, "--formula", "readmitted ~ bmi", "--json")
    assert (done.status, done.json["error"]["reason"]) == (1, "bad_data")
    assert done.json["error"]["site"] == "north"
    assert "heavy" in done.err and "heavy" not in done.out and "\x1b" not in done.err


def test_describe_local_files_and_a_study(run, files, consortium, pooled):
    local = run("describe", *files, "--json").json
    age = next(column for column in local["columns"] if column["name"] == "age")
    assert (age["mean"], age["std_dev"]) == pytest.approx((pooled.age.mean(), pooled.age.std()))
    shown = run("describe", "study", "--dir", consortium.analyst_dir).out
    assert f"female ({(pooled.sex == 'female').sum()})" in shown


def test_demo_matches_its_pooled_fit(run):
    done = run("demo")
    differences = re.findall(r"Largest difference (\S+)\. ", done.out)
    assert done.status == 0 and len(differences) == 3
    assert max(map(float, differences)) < 1e-5
    assert "laboratory" in done.out


def test_demo_data_never_replaces_other_files(run):
    assert run("demo", "--data", "tables").status == 0
    Path("tables/north.csv").write_text("mine")
    assert run("demo", "--data", "tables").status == 1
    assert Path("tables/north.csv").read_text() == "mine"


def test_a_detached_job_is_watched_listed_and_compared(joined, fitted):
    model = ["--formula", "readmitted ~ age", "--complete", "cholesterol"]
    job = joined("fit", "study", *model, "--detach").out.strip()
    watched = joined("watch", job[:8], "--json").json
    assert watched == joined("result", job, "--json").json
    listed = joined("jobs", "--json").json["jobs"][0]
    assert (listed["id"], listed["state"], listed["formula"]) == (job, "done", "readmitted ~ age")
    assert job[:8] in joined("jobs").out
    assert "already ended" in joined("cancel", job).out
    fitted.save("larger.json")
    test = joined("compare", "larger.json", job, "--json").json
    assert (test["df"], test["statistic"]) == (3, watched["deviance"] - fitted.deviance)
    assert "on 3 df" in joined("compare", job, "larger.json").out
    assert joined("result", "zzz", "--json").json["error"]["reason"] == "not_found"


def test_a_job_that_waits_for_a_site_can_be_cancelled(joined, consortium):
    consortium.stop("east")
    try:
        job = joined("fit", "study", "--formula", FORMULA, "--detach", "--json").json["job_id"]
        assert "fedglm watch" in joined("result", job).err
        assert joined("cancel", job, "--json").json["state"] == "cancelled"
        assert joined("watch", job, "--json").json["error"]["reason"] == "cancelled"
    finally:
        consortium.start("east")


def test_a_vertical_fit_its_shares_and_its_scores(joined, consortium):
    assert "vertical" in joined("studies").out
    fit = joined("fit", "linked", "--formula", "readmitted ~ .", "--l2", 2, "--json").json
    counts = {site["site"]: (site["matched"], site["unmatched"]) for site in fit["sites"]}
    assert counts == {"north": (880, 20), "east": (880, 0), "south": (880, 20)}
    assert re.search(r"north +880 +20 +0\n.*duality gap", joined("result", fit["job_id"]).out, re.S)
    east = consortium.directory("east")
    (share,) = joined("models", "--dir", east, fit["job_id"], "--json").json["models"]
    assert share["terms"] == [term for term in fit["terms"] if term["site"] == "east"]
    assert "sex[T.male]" in joined("models", "--dir", east).out
    scored = joined("score", "linked", fit["job_id"][:8], "--to", "east", "--json").json
    assert scored["n"] == len((east / scored["file"]).read_text().splitlines()) - 1 == 880
    scoring = joined("jobs", "--json").json["jobs"][0]["id"]
    assert "nothing to write" in joined("result", scoring, "--tables", "tables").err


def test_an_unwritable_file_does_not_lose_the_fit(joined, fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    done = joined("result", fitted.job_id, "--save", "absent/m.json", "--json")
    assert (done.status, done.json["n"]) == (1, fitted.nobs)
    rescued = re.search(r"saved as (\S+)", done.json["error"]["message"])[1]
    assert fedglm.load(rescued).fit == fitted.fit


def test_an_output_never_replaces_an_input(run, files):
    before = Path("north.csv").read_bytes()
    assert run("simulate", *files, "--formula", FORMULA, "--report", "./north.csv").status == 1
    assert Path("north.csv").read_bytes() == before


def test_predict_keeps_ids_and_rows(run, fitted):
    fitted.save("m.json")
    Path("new.csv").write_text(
        "ID,age,sex,hba1c,cholesterol\n007,70,male,6,5\n=1+1,,male,6,5\n9,40,female,5,5\n"
    )
    done = run("predict", "m.json", "new.csv", "--id", "id")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert [row["ID"] for row in rows] == ["007", "'=1+1", "9"]
    assert float(rows[2]["linear_predictor"]) == pytest.approx(fitted.params @ [1, 40, 0, 5, 5])
    assert rows[1]["prediction"] == "" and "1 row with a missing value" in done.err
    assert run("predict", "m.json", "new.csv", "--id", "age").out.splitlines()[3].startswith("40,-")


def test_predict_keeps_text_from_running_in_a_spreadsheet(run, fitted):
    fitted.save("m.json")
    ids = ["=A1", "+A1", "-A1", "@A1", "-5", "a=b"]
    rows = "".join(f"{each},70,male,6,5\n" for each in ids)
    Path("new.csv").write_text(f"@id,age,sex,hba1c,cholesterol\n{rows}")
    lines = csv.reader(io.StringIO(run("predict", "m.json", "new.csv", "--id", "@id").out))
    assert [line[0] for line in lines] == ["'@id", "'=A1", "'+A1", "'-A1", "'@A1", "-5", "a=b"]


def test_predict_does_not_write_over_its_mapping(run):
    done = run("predict", "m.json", "new.csv", "--mapping", "own.toml", "--out", "own.toml")
    assert done.status == 1 and "own.toml is already used by this command" in done.err


def test_no_rows_give_no_predictions(run, fitted, pooled):
    fitted.save("m.json")
    Path("new.csv").write_text("id,age,sex,hba1c,cholesterol\n")
    done = run("predict", "m.json", "new.csv", "--id", "id")
    assert (done.status, done.out) == (0, "id,linear_predictor,prediction\n")
    assert fitted.predict(pooled[:0]).empty
    Path("new.csv").write_text("id,age,sex\n")
    assert "no column 'hba1c'" in run("predict", "m.json", "new.csv").err


def test_a_formula_error_has_a_caret_and_no_traceback(run):
    done = run("simulate", "a.csv", "--formula", "y ~ a + * b")
    assert (done.status, done.out) == (1, "")
    assert done.err.endswith("\n  y ~ a + * b\n          ^\n")


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "simulate a.csv",
        "simulate a.csv --formula y~x --l2 nan",
        "simulate a.csv --formula y~x --max-rounds 2.5",
        "fit study --formula y~x",
        "fit --dir d study --formula y~x --detach --save m.json",
        "describe study",
    ],
)
def test_wrong_usage_exits_with_2(run, arguments):
    done = run(*arguments.split())
    assert (done.status, done.out) == (2, "")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fedglm", "--version"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_every_command_has_its_function():
    (commands,) = build_parser()._subparsers._group_actions
    for name, parser in commands.choices.items():
        assert pkgutil.resolve_name(parser.get_default("handler")).__name__ == name
