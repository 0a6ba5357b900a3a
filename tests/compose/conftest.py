import pytest
from compose.engine import ROOT, project
from compose.images import built
from service.support import closed_port


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    with built(tmp_path_factory.mktemp("images")) as names:
        yield names


@pytest.fixture(scope="module")
def demo(images):
    """`docker compose up`, once the analyst has printed its fits."""
    with closed_port() as steward, closed_port() as analyst:
        ports = {"FEDGLM_STEWARD_PORT": str(steward), "FEDGLM_ANALYST_PORT": str(analyst)}
    with project([ROOT / "docker-compose.yml"], images | ports) as running:
        running.compose("up", "--detach")
        running["analyst"].finish()
        yield running
