"""The tutorial's commands as they are written, and then the operators' guides on its consortium."""

import io
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from service.support import closed_port, eventually

import fedglm
from fedglm.cli import main
from fedglm.common.service.credentials import Credentials

ROOT = Path(__file__).parents[2]
SITES = ["north", "east", "south"]


def examples(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def commands_by_heading(page):
    sections = (ROOT / "docs" / page).read_text().split("\n## ")[1:]
    found = {each.splitlines()[0]: "".join(examples(each, "sh")) for each in sections}
    return {heading: lines for heading, lines in found.items() if lines}


class Terminal:
    """Services run as processes, and other commands in this one."""

    def __init__(self, capsys, monkeypatch, port):
        self._capsys, self._monkeypatch, self._services = capsys, monkeypatch, {}
        self.meanings = {"~/": "", ":7443": f":{port}", "\\\n": "", " && ": "\n"}

    def type(self, lines, at=None):
        if at:
            self._monkeypatch.setenv("FEDGLM_DIR", at)
        for written, meant in self.meanings.items():
            lines = lines.replace(written, meant)
        return "".join(map(self._enter, lines.splitlines()))

    def _enter(self, line):
        match shlex.split(line, comments=True):
            case ["cd", folder]:
                self._monkeypatch.chdir(folder)
            case ["export", setting]:
                self._monkeypatch.setenv(*setting.split("="))
            case ["fedglm", "coordinator" | "site" as role, "--dir", folder, "2>", _, "&"]:
                self._start(role, folder)
            case ["fedglm", "coordinator"]:
                self._start("coordinator", os.environ["FEDGLM_DIR"])
            case ["fedglm", *arguments]:
                status, printed = main(arguments), self._capsys.readouterr()
                assert status == line.endswith("# fails"), f"{line}: {printed}"
                return printed.out
            case words:
                assert not words, line
        return ""

    def _start(self, role, folder):
        command = [sys.executable, "-m", "fedglm", role, "--dir", folder]
        self._services[folder] = subprocess.Popen(command)

        def is_healthy():
            time.sleep(0.2)  # asking without a pause would take the CPU that it needs to start
            return main(["health", "--dir", folder]) == 0

        eventually(is_healthy)
        self._capsys.readouterr()

    def stop(self, *folders):
        services = [self._services.pop(folder) for folder in folders or list(self._services)]
        for service in services:
            service.terminate()
        assert {service.wait(30) for service in services} <= {0}


@pytest.fixture
def terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FEDGLM_DIR", raising=False)
    monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n" * 20))
    with closed_port() as port:
        terminal = Terminal(capsys, monkeypatch, port)
    yield terminal
    terminal.stop()


@pytest.mark.slow
@pytest.mark.timeout(400)  # some fifty commands, on a machine that may be busy
def test_the_manual_leads_from_an_empty_folder_to_a_paper_and_through_recovery(terminal):
    follow_the_tutorial(terminal)
    check_the_papers()
    follow_the_operators_guides(terminal)


def follow_the_tutorial(terminal):
    page, printed = (ROOT / "docs/tutorial.md").read_text(), ""
    for lines in examples(page, "sh"):
        if request := re.search(r"Request (\w+), held", printed):
            terminal.meanings["REQUEST"] = request[1]
        printed += terminal.type(lines)
    definition, plan = examples(page, "toml")
    assert Path("study.toml").read_text().startswith(definition)
    assert Path("plan.toml").read_text() == plan
    fit, request = examples(page, "text")
    assert fit in printed and request.partition("\n")[2] in printed


def check_the_papers():
    for name in "paper.html", "real.html":
        html = Path(name).read_text()
        assert "would hold" not in html and "failed" not in html
        assert "Forest plot" in html and "Effect curve" in html
        assert "2.37 (1.98 to 2.85)" in html
    pooled = pd.concat(pd.read_csv(f"{site}.csv") for site in SITES)
    crude = smf.logit("I(1 * (readmitted == 'yes')) ~ smoker", pooled).fit(disp=0).params.iloc[1]
    saved = fedglm.load("models/readmission-crude-smoker.json")
    assert saved.params.iloc[1] == pytest.approx(crude, abs=1e-6)
    table = pd.read_csv("tables/readmission.csv")
    assert table["Crude: Odds ratio (95% CI)"][1].startswith(f"{np.exp(crude):.2f}")


def follow_the_operators_guides(terminal):
    coordinator, site = commands_by_heading("coordinator.md"), commands_by_heading("site.md")
    assert terminal.type(coordinator.pop("Invite members"), "coordinator").count("invited") == 2
    assert "south: connected" in terminal.type(coordinator.pop("Watch it"))

    assert "state: connected" in terminal.type(site.pop("Check it"), "north")
    assert "by statistics on study readmission" in terminal.type(site.pop("See what has left"))
    terminal.type(site.pop("Share a study"))
    terminal.type(site.pop("Grant and withdraw"))
    status = terminal.type("fedglm status")
    assert "elderly" in status and "linked" not in status

    terminal.type(coordinator.pop("Back up"), "coordinator")
    terminal.stop("coordinator")
    terminal.type(coordinator.pop("Restore"))
    terminal.type(coordinator.pop("Revoke a member, or replace its key"))
    terminal.type("fedglm join --new-key south-again.toml", "south")
    terminal.meanings["sha256:FINGERPRINT"] = Credentials.load(Path("south")).identity.fingerprint
    repin = site.pop("When a key is replaced")
    for name in SITES:
        terminal.type(repin, name)
    fit = "fedglm fit readmission --formula 'readmitted ~ age + sex' --timeout 60"
    assert "sex[T.male]" in terminal.type(fit, "analyst")
    assert terminal.type("fedglm jobs").count(" done ") == 3
    assert not coordinator and not site
