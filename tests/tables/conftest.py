import pytest

from fedglm.common.tables.readers import read_table
from fedglm.common.tables.source import Source


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes as a file and reads it."""

    def read(content, ids=(), name="site.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(Source(str(path), **options), ids)

    return read
