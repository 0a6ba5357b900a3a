"""Behaviour of libraries on which fedglm relies, and which they do not promise."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from inmemory import fit_job

from fedglm.common.crypto.masks import RandomStream
from fedglm.common.errors import FedglmError
from fedglm.common.tables.readers import read_table
from fedglm.common.tables.source import Source


def test_a_job_serialises_to_the_same_bytes_under_every_protobuf():
    """Sites compare digests of these bytes, and need not run the same version."""
    job = fit_job("y ~ cut(x, [1])", l2=1, robust=True)
    job.id, job.deadline = "j", 2
    assert job.SerializeToString(deterministic=True).hex() == (
        "0a016a2100000000000000402a3b0a310a050a0179400112130a110a017810053a0800"
        "0000000000f03f40051801220862696e6f6d69616c29000000000000f03f12046175746f1801"
    )


def test_a_mask_stream_goes_on_in_the_middle_of_a_block():
    stream = RandomStream(bytes(32))
    pieces = np.concatenate([stream.words(size) for size in (1, 0, 3, 20_001)])
    assert np.array_equal(pieces, RandomStream(bytes(32)).words(len(pieces)))
    assert pieces[:2].tobytes().hex() == "dc95c078a2408989ad48a21492842087"  # AES-256 of zeros


def test_sqlite_is_kept_from_taking_a_misspelt_name_for_text(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "t.db")) as database:
        database.executescript(
            """CREATE TABLE t ("a ""`b", consent); INSERT INTO t VALUES (1, '"yes"'), (2, 'no');"""
        )
    query = """SELECT "a ""`b" -- it's one name\nFROM t /* " */ WHERE "consent" = '"yes"'"""
    assert read_table(Source(str(path), query)).frame.collect().to_dicts() == [{'a "`b': 1}]
    with pytest.raises(FedglmError) as caught:
        read_table(Source(str(path), """SELECT * FROM t WHERE "consnet" <> 'no'"""))
    assert caught.value.private == "no such column: consnet"
