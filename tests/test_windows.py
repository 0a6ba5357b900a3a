"""What only Windows refuses, imitated. tests/service/test_harness.py removes what it lacks."""

from pathlib import Path

import pytest

from fedglm.common import files, identifiers
from fedglm.common.errors import FedglmError
from fedglm.site_agent.control.policy import study_path


def test_a_study_is_not_named_as_no_file_can_be(tmp_path, monkeypatch):
    assert study_path(tmp_path, "a:b").name == "a:b.toml"
    monkeypatch.setattr(identifiers, "_ON_WINDOWS", True)
    for name in "a:b", "why?", "AUX", "com1.v2":
        with pytest.raises(FedglmError, match="On Windows"):
            study_path(tmp_path, name)
    assert study_path(tmp_path, "control (2)").name == "control (2).toml"


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(), PermissionError()], Path.replace

    def while_open(new, old):
        if refusals:
            raise refusals.pop()
        return replace(new, old)

    monkeypatch.setattr(files, "_REPLACE_RETRIES", 5)
    monkeypatch.setattr(Path, "replace", while_open)
    files.write_private(tmp_path / "policy", b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"]
