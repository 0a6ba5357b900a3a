"""A held job gives the coordinator and the other sites no count of 1 to 4, and nobody's value."""

import numpy as np
import polars as pl
import pytest
from disclosure.standing import ROW, Standing, patients, without
from scipy import stats

from fedglm.common.arrays import packed_size, unpack
from fedglm.common.crypto.masks import WIDE, RandomStream
from fedglm.common.disclosure import hidden
from fedglm.common.releases import BY_LABEL, Protection, Stage

TABLE = patients()
FORMULA = "sbp ~ a + b"


def cell_of(size):
    """`a` and `b` share so many people, who are all at the first site."""
    shared = (ROW % 3 == 0) & (3 * size > ROW)
    return TABLE.with_columns(
        a=(shared | ROW.is_between(100, 199)) * 1, b=(shared | (ROW >= 450)) * 1
    )


def from_sites(study, label):
    return [
        data
        for sender, _, kind, data in study.messages
        if kind == label and sender != "coordinator"
    ]


def in_the_open(study):
    """All that is not masked, keyed or drawn afresh for the attempt."""
    fresh = {"hello", "plan", "group_key", "glance", "common", "standing", "inquiry", "levels"}
    return sorted(
        message
        for message in study.messages
        if message[2] not in fresh
        and (
            message[0] == "coordinator" or BY_LABEL[message[2]].terms.protection == Protection.NONE
        )
    )


def test_what_can_be_read_is_the_same_for_every_small_count(tmp_path):
    views, shapes = [], []
    for size in 1, 2, 3, 4:
        study = Standing(tmp_path / str(size), cell_of(size))
        assert study.held(FORMULA)
        sent = {label for sender, _, label, _ in study.messages if sender != "coordinator"}
        assert all(BY_LABEL[label].terms.stage < Stage.CLEARED for label in sent)
        views.append(in_the_open(study))
        shapes.append(
            sorted((*m[:3], len(m[3])) for m in study.messages if m[2] not in ("hello", "plan"))
        )
    assert views[1:] == views[:-1] and shapes[1:] == shapes[:-1]


def test_the_tests_show_one_zero_at_a_place_that_does_not_tell_the_count(tmp_path):
    study, places = Standing(tmp_path, cell_of(2)), set()
    for _ in range(8):
        study.held(FORMULA)
        total = sum(np.frombuffer(data, np.uint64) for data in from_sites(study, "hidden_counts"))
        (zero,) = np.flatnonzero(total % hidden.PRIME == 0)
        assert np.sum(total % hidden.PRIME < 1000) == 1
        places.add((zero // 5, zero % 5))
    assert len({cell for cell, _ in places}) > 1 and len({k for _, k in places}) > 1


@pytest.mark.parametrize("count", [0, 3, 5, 700])
def test_a_blinded_count_is_zero_where_it_is_barred_and_uniform_elsewhere(count):
    barred, parts = [np.tile(np.arange(1, 5), (500, 1))], [count - count // 3, count // 3, 0]
    sent = [
        hidden.blind(np.full(500, part), barred, RandomStream(bytes(32)), seat, 3)
        for seat, part in enumerate(parts)
    ]
    assert len(hidden.failed(sum(sent), [4] * 500)) == 500 * (count == 3)
    for words in [*sent, sum(sent) % hidden.PRIME]:
        assert stats.kstest(words[words > 0] / hidden.PRIME, "uniform").pvalue > 1e-4


def test_a_row_in_doubt_is_scrambled_afresh_and_is_one_of_a_full_batch(tmp_path):
    study, seen = Standing(tmp_path, without(TABLE, "lab", 77)), []
    study.fit("sbp ~ 1")
    for _ in range(2):
        assert study.held("sbp ~ 1", complete=["lab"])
        first = [
            next(d for s, _, k, d in study.messages if (s, k) == (n, "scrambled"))
            for n in study.sites
        ]
        total = WIDE.decode(
            sum(np.frombuffer(d, np.uint32).reshape(16, -1).astype(int) for d in first)
        )
        size = next(d for d in range(99) if packed_size(d) + hidden.BATCH * d == len(total))
        rows = total[packed_size(size) :].reshape(hidden.BATCH, size)
        assert np.all(rows != 0) and not np.isclose(rows, TABLE["sbp"][77]).any()
        assert hidden.pooled_leverages(unpack(total[: packed_size(size)]), rows)[
            0
        ] == pytest.approx(1)
        seen.append(rows[0])
    assert not np.isclose(*seen).any()


def test_no_message_holds_a_persons_value(tmp_path):
    table = TABLE.with_columns(cost=pl.when(ROW == 9).then(98765.4321).otherwise("kg"))
    study = Standing(tmp_path, table)
    assert "almost exactly: cost" in study.held("sbp ~ cost")
    everything = b"".join(data for *_, data in study.messages)
    for value in [*table["sbp"], 98765.4321]:
        assert np.float64(value).tobytes() not in everything


@pytest.mark.parametrize("seed", range(5))
def test_pooled_leverage_equals_the_plain_one(seed):
    draw = np.random.default_rng(seed)
    vectors = np.c_[np.ones(200), draw.normal(size=(200, 4)), np.arange(200) < 3]
    vectors = np.c_[vectors, vectors[:, :2] * (np.arange(200) != 7)[:, None], vectors[:, 2:4]]
    size = hidden.dimension(vectors.shape[1], 7)
    mixed = vectors @ hidden.scrambling(RandomStream(draw.bytes(32)), vectors.shape[1], size)
    plain = np.diag(vectors @ np.linalg.pinv(vectors))
    assert hidden.pooled_leverages(mixed.T @ mixed, mixed[:8]) == pytest.approx(plain[:8])
