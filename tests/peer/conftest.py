import pytest

from fedglm.common.files import syncing


@pytest.fixture(autouse=True)
def without_syncing():
    token = syncing.set(False)
    yield
    syncing.reset(token)
