"""Full disks, damaged databases, and what an earlier version stored."""

import json
import resource
import shutil
from pathlib import Path

import pytest
from service.support import COUNT, command, consortium, eventually, refused, run

from fedglm.coordinator.storage.state import State
from fedglm.protos.result_pb2 import Outcome

RELEASED = Path(__file__).parents[1] / "released" / "coordinator"


@pytest.fixture
def hub(tmp_path):
    assert command("init", tmp_path, "--address", "127.0.0.1:1") == 0
    return tmp_path


def test_the_jobs_and_settings_of_the_first_release_open_whole(hub):
    shutil.copytree(RELEASED, hub, dirs_exist_ok=True)
    for _ in ("migrating", "migrated"):
        with State(hub) as state:
            (job_id,) = state.jobs.ids_of("analyst")
            fit = Outcome.FromString(b"".join(state.jobs.outcome_pieces(job_id))).fit
            assert (fit.job_id, fit.n, round(fit.deviance, 2)) == (job_id, 400, 468.35)
            assert len(state.members.everyone()) == 3
            assert list(state.studies.named("study", "analyst")[0].sites) == ["north", "south"]
            assert state.settings.memory_bytes == 4 * 10**9


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"x" * 999, "not a database")])
def test_a_database_that_is_none_is_named(hub, capsys, content, cause):
    (hub / "coordinator.db").write_bytes(content)
    for name in ("members", "status"):
        assert command(name, hub) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_party_that_can_store_nothing_is_not_healthy(capsys):
    with consortium() as running, running.client() as client:
        hub, pid = running.directory("coordinator"), running.pid("coordinator")
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, before[1]))
        assert command("health", hub) == 1
        assert "Nothing can be stored" in capsys.readouterr().err
        assert command("doctor", hub) == 1
        with refused("bad_settings", "disk has room"):
            run(client)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
        assert command("health", hub) == 0
        assert run(client).n == COUNT

        site = running.directory("north")
        eventually(lambda: command("health", site) == 0)
        capsys.readouterr()
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
        try:
            statuses = [command("health", site), command("doctor", site, "--json")]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        said = capsys.readouterr()
        assert statuses == [1, 1] and "Nothing can be stored" in said.err
        assert [c["check"] for c in json.loads(said.out)["checks"] if not c["passed"]] == ["disk"]
