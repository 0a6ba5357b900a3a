"""fedglm as a user gets it: installed from a wheel or from git, and run away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from contextlib import ExitStack
from pathlib import Path

import pytest
from samples import by_rows, people, pooled
from service.support import closed_port, eventually

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def files_under(folder):
    """Links are not followed."""
    return {
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder)
        for name in names
        if Path(parent).name != "__pycache__" and not name.startswith(".")
    }


def package_files():
    return {
        Path(*package.split("."), file)
        for package, folder in FOLDERS.items()
        for file in files_under(ROOT / folder)
    }


def run(*arguments, cwd):
    done = subprocess.run(arguments, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_folder_is_listed_as_a_package():
    packages = {".".join(file.parent.parts) for file in package_files() if file.suffix == ".py"}
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted(packages)


@pytest.fixture
def source(tmp_path):
    """A copy, since a build leaves files behind and takes up those of an earlier one."""
    copy = tmp_path / "source"
    for folder in FOLDERS.values():
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=caches)
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, copy)
    return copy


def wheel(source):
    """By way of the source archive, so that it is tested too."""
    run(sys.executable, "-m", "build", cwd=source)
    (built,) = source.glob("dist/*.whl")
    return built


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]:
        run("git", *author, *command, cwd=source)
    return f"git+{source.as_uri()}"


def fit_in_a_new_consortium(program, folder, tables, formula):
    with ExitStack() as stack:

        def fedglm(command, party, *arguments):
            return run(program, command, "--dir", party, *arguments, cwd=folder)

        def start(command, party):
            arguments = [program, command, "--dir", party]
            process = stack.enter_context(subprocess.Popen(arguments, cwd=folder, env=ENVIRONMENT))
            stack.callback(process.terminate)
            health = [program, "health", "--dir", party]
            eventually(lambda: subprocess.call(health, cwd=folder, env=ENVIRONMENT) == 0)

        fedglm("init", "hub", "--address", f"127.0.0.1:{stack.enter_context(closed_port())}")
        start("coordinator", "hub")
        for name in *tables, "analyst":
            role = [] if name in tables else ["--analyst"]
            fedglm("invite", "hub", name, *role, "--out", "invitation")
            fedglm("join", name, "invitation")
        for name, table in tables.items():
            table.write_csv(folder / f"{name}.csv")
            members = ["--sites", ",".join(tables), "--analysts", "analyst"]
            fedglm("share", name, "trial", f"{name}.csv", *members, "--yes")
            start("site", name)
        model = ["--formula", formula, "--json", "--report", "report.html"]
        return json.loads(fedglm("fit", "analyst", "trial", *model))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("packaged", [wheel, git_url])
def test_an_installed_fedglm_is_whole_and_runs_a_study(packaged, source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    install = ["--python", home / "bin/python", "install", "--no-compile", packaged(source)]
    run(sys.executable, "-m", "pip", *install, cwd=tmp_path)
    (installed,) = home.glob("lib/*/site-packages/fedglm")
    assert {"fedglm" / file for file in files_under(installed)} == package_files()
    shutil.rmtree(source)

    work = tmp_path / "work"
    work.mkdir()
    for folder in set(FOLDERS.values()) - {"fedglm"}:
        assert not (installed.parent / folder).exists()
        (work / f"{folder}.py").write_text("raise SystemExit('The user\\'s own file was run.')\n")
    # With -m, Python looks in the current folder first.
    demo = run(home / "bin/python", "-m", "fedglm", "demo", cwd=work)
    assert "gram" in demo and "admm" in demo

    table, formula = people(n=20_000), "y ~ age + sex"  # so that rounding is slight
    tables = dict(zip(["north", "south"], by_rows(table, 2), strict=True))
    fit = fit_in_a_new_consortium(home / "bin/fedglm", work, tables, formula)
    estimates = {row["term"]: row["estimate"] for row in fit["terms"]}
    assert estimates == pytest.approx(pooled(table, formula).params.to_dict(), rel=1e-6)
    assert "<style>" in (work / "report.html").read_text()
