"""A policy file never fails open, and those that 0.1.0 wrote still open."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from msgspec.structs import replace
from service.support import COUNT, SITES, consortium, eventually, refused, run

from fedglm.common.errors import FedglmError
from fedglm.common.protocol.rules import Rules
from fedglm.protos.job_pb2 import Job
from fedglm.site_agent.control.approval import Approval
from fedglm.site_agent.control.audit import Audit
from fedglm.site_agent.control.policy import load_study, save_study, study_path
from fedglm.site_agent.rows.reading import open_table
from fedglm.site_agent.service import pinning
from fedglm.site_agent.service.site import Site

RELEASED = Path(__file__).parents[1] / "released"
TABLE = "id,age,consent\na,17,yes\nb,50,no\nc,60,yes\n"


@pytest.fixture
def site(tmp_path, monkeypatch, running):
    """With the policies of 0.1.0, and no agent."""
    shutil.copytree(RELEASED / "studies", tmp_path / "studies")
    (tmp_path / "north.csv").write_text(TABLE)
    monkeypatch.chdir(tmp_path)
    north = Site.load(running.directory("north"))
    return Site(tmp_path, north.settings, north.credentials, Audit(tmp_path))


def edit(site, name, old, new):
    path = study_path(site.directory, name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_version_1_opens_whole(site):
    listed = load_study(site.directory, "listed")
    assert (listed.id_column, listed.columns, listed.release) == ("id", ("age",), ("gram",))
    assert (listed.data.encoding, listed.rules) == ("cp1250", Rules(max_power=2))
    assert (list(listed.sites), list(listed.analysts)) == (["north", "south"], ["statistics"])
    assert open_table(listed).frame.collect().rows() == [("a", 17), ("c", 60)]


def test_pinning_does_not_stop_a_job_that_was_approved_before_it(site):
    before = load_study(site.directory, "open")
    approval = Approval(site.directory, Job(analyst="statistics"), before, deadline=0)
    assert pinning.pin_columns(site, before).identifiers
    approval.check_still_holds()
    edit(site, "open", "min_rows = 250", "min_rows = 251")
    with refused("policy"):
        approval.check_still_holds()


def test_version_1_has_its_columns_pinned_once(site):
    before = load_study(site.directory, "open")
    pinning.pin_after_upgrade(site)
    pl.read_csv("north.csv").with_columns(hiv=1).write_csv("north.csv")
    pinning.pin_after_upgrade(site)
    after = load_study(site.directory, "open")
    assert after == replace(before, version=2, columns=("age", "consent"), identifiers=("id",))
    assert after.rules == Rules(min_rows=250, min_group=20)
    assert pinning.pin_columns(site, before).columns == after.columns
    assert "hiv" not in open_table(after).kinds
    (entry,) = site.audit.entries()
    assert (entry["event"], entry["by"], entry["policy"]) == ("policy", "pinning", after.digest)
    assert entry["terms"]["columns"] == ["age", "consent"]
    assert study_path(site.directory, "listed").read_bytes() == (
        (RELEASED / "studies/listed.toml").read_bytes()
    )


def test_a_table_that_cannot_be_read_is_pinned_later(site):
    Path("north.csv").unlink()
    pinning.pin_after_upgrade(site)
    study = load_study(site.directory, "open")
    assert study.columns is None
    Path("north.csv").write_text(TABLE)
    assert pinning.pin_columns(site, study).columns == ("age", "consent")


def test_pinning_undoes_no_change_by_the_operator(site):
    study = load_study(site.directory, "open")
    save_study(site.directory, replace(study, analysts={}))
    pinning.pin_columns(site, study)
    assert load_study(site.directory, "open").analysts == {}
    study_path(site.directory, "open").unlink()
    with refused("policy", "withdrawn"):
        pinning.pin_columns(site, study)
    assert not study_path(site.directory, "open").exists()


@pytest.mark.parametrize("name", ["open", "listed"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_file_cut_at_any_byte_is_refused_or_has_every_term(site, name, version):
    path = study_path(site.directory, name)
    if version == 2:
        save_study(site.directory, load_study(site.directory, name))
    whole, text = load_study(site.directory, name), path.read_bytes()
    opened = []
    for length in range(len(text)):
        path.write_bytes(text[:length])
        try:
            assert load_study(site.directory, name) == whole
            opened.append(text[length:])
        except FedglmError as error:
            assert error.reason == "bad_settings"
    assert opened == [b"\n"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('columns = [\n    "age",\n]', "", "must list the `columns`"),
        ("consent = 'yes'\"\n", '"\n', "empty"),
        ('id_column = "id"', 'id_column = " "', "empty"),
        ("[end]", "[end]\nmin_rows = 500", "does not end"),
        ("version = 2", "", "unknown field `end`"),
        ("version = 2", "version = 3", "Upgrade"),
    ],
)
def test_an_edit_that_would_lose_a_term_is_refused(site, old, new, cause):
    save_study(site.directory, load_study(site.directory, "listed"))
    edit(site, "listed", old, new)
    with refused("bad_settings", cause):
        load_study(site.directory, "listed")


def test_an_empty_list_of_columns_is_not_all_of_them(site):
    edit(site, "listed", '"age",', "")
    pinning.pin_after_upgrade(site)
    assert list(open_table(load_study(site.directory, "listed")).kinds) == ["id"]


def test_an_upgraded_agent_pins_the_columns_when_it_starts():
    with consortium() as running:
        north = running.directory(SITES[0])
        running.stop(SITES[0])
        path = study_path(north, "study")
        text = path.read_text().replace("version = 2", "version = 1")
        path.write_text(text.replace('columns = "unpinned"', "").replace("[end]", ""))
        running.start(SITES[0])
        assert eventually(lambda: load_study(north, "study").columns) == ("y", "x", "z")
        with running.client() as client:
            assert run(client).n == COUNT
