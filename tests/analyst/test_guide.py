"""The examples in the README and in the analyst's pages, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
    return "".join(found).replace("\\\n", "")


@pytest.fixture
def follow(run, monkeypatch, capsys):
    def follow(page):
        for line in examples(page, "sh").replace(" && ", "\n").splitlines():
            match shlex.split(line, comments=True):
                case ["cd", folder]:
                    monkeypatch.chdir(folder)
                case ["fedglm", *arguments]:
                    done = run(*arguments)
                    assert done.status == 0, f"{line}: {done.err}"
        exec(examples(page, "python"), {})
        return capsys.readouterr().out

    return follow


def test_the_readmes_commands_are_the_tutorials():
    tutorial = " ".join(examples("docs/tutorial.md", "sh").split())
    lines = examples("README.md", "sh").splitlines()
    assert len(lines) == 2 and all(line in tutorial for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page, printed", [("README.md", "sex[T.male]"), ("docs/plans.md", "Wald test")]
)
def test_python_on_the_demos_files(run, capsys, page, printed):
    assert run("demo", "--data", ".").status == 0
    exec(examples(page, "python"), {})
    assert printed in capsys.readouterr().out


@pytest.mark.slow
def test_the_analysts_guide(follow):
    assert "Likelihood-ratio test" in follow("docs/analyst.md")
    assert len(Path("risks.csv").read_text().splitlines()) == 501
