"""Sums over sealed rows against the same sums in the clear."""

import numpy as np
import pytest
from scipy.special import expit
from sealed.wired import Wired

from fedglm.common.crypto.shares import blocks
from fedglm.common.crypto.shares.series import LARGEST_BOUND
from fedglm.common.errors import FedglmError

ROW_ERROR = 2e-8  # of a row's probability, with its rounding, as docs/sealed.md promises


def check(columns, widths, outcome, beta, offset=None):
    """Every answer is as close as the promised error of each row allows."""
    eta = columns @ beta + (0 if offset is None else offset)
    residual, n = expit(eta) - outcome, len(outcome)
    loss = np.logaddexp(0, np.where(outcome, -eta, eta)).sum()

    async def ask(rows):
        answers = [await rows.evaluate(beta, hessian) for hessian in (False, True)]
        # Rounding the columns to words moves eta, which is a change of data and not noise.
        moved = (1 + np.linalg.norm(beta)) * 2.0**-31 * n**0.5
        slack = n * (ROW_ERROR + 10 * moved)
        assert rows.gram == pytest.approx(columns.T @ columns, abs=slack)
        for answer in answers:
            assert answer.gradient == pytest.approx(residual @ columns, abs=slack)
        hessian = (columns.T * expit(eta) * expit(-eta)) @ columns
        assert answers[1].hessian == pytest.approx(hessian, abs=slack)
        losses = [await rows.loss(beta), *(answer.loss for answer in answers)]
        assert losses == pytest.approx([loss] * 3, abs=slack + n * ROW_ERROR * np.abs(eta).max())
        # The solver relies on the declared noise to tell a real rise in the loss from rounding.
        assert np.ptp(losses) <= n * rows.noise.loss
        assert await rows.brier(beta) == pytest.approx(np.mean(residual**2), abs=slack / n)

    wired = Wired(columns, widths, outcome, offset)
    wired.run(ask)
    return wired


@pytest.mark.parametrize("widths", [[2, 3], [0, 4], [3, 0], [1, 0, 7, 2], [1] * 9], ids=str)
@pytest.mark.parametrize("rows", [1, 2, 300])
def test_sums_agree_for_any_split(widths, rows):
    rng = np.random.default_rng(rows)
    columns, beta = rng.uniform(-1, 1, (rows, sum(widths))), rng.normal(size=sum(widths))
    check(columns, widths, rng.integers(0, 2, rows) * 1.0, beta, rng.normal(size=rows))


def test_many_blocks_larger_than_the_links_hold_do_not_deadlock(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_WORDS", 4000)
    monkeypatch.setattr("fedglm.common.protocol.link.CHUNK_BYTES", 256)
    rng = np.random.default_rng(0)
    columns, outcome = rng.normal(size=(1100, 5)), rng.integers(0, 2, 1100) * 1.0
    wired = check(columns, [2, 1, 2], outcome, rng.normal(size=5) / 3)
    padded = [data for *_, label, data in wired.messages if label == "sealed_padded"]
    words = np.frombuffer(b"".join(padded), np.uint64)
    assert len(padded) > 500
    assert len(np.unique(words)) == len(words)


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_possible_sums_do_not_wrap(sign):
    rows = 4096  # a power of four, at which the scales have no slack
    ones, spike = np.ones(rows), np.eye(1, rows)[0] * rows**0.5
    columns, outcome = np.c_[ones, -spike, -ones, spike], ones * (sign < 0)
    check(columns, [2, 2], outcome, np.array([sign * 30.0, 0, 0, 0]))  # every residual is 1
    check(columns, [2, 2], outcome, np.array([1e-9, 0, 0, 0]))  # every weight is the largest


def test_a_linear_predictor_at_the_limit_is_exact_and_past_it_is_refused():
    columns = np.c_[[1, -1, 0, 1, 1e-4], [1, -1, 0, -1, 1e-4]]
    outcome, beta = np.array([0.0, 0, 1, 1, 0]), np.full(2, LARGEST_BOUND / 2 - 0.01)
    check(columns, [1, 1], outcome, beta)
    for factor in (1.01, 1e100):
        with pytest.raises(FedglmError, match="16,384") as refusal:
            Wired(columns, [1, 1], outcome).run(lambda rows, by=factor: rows.loss(by * beta))
        assert refusal.value.reason == "too_large"


def test_an_offset_off_the_log_odds_scale_is_refused():
    with pytest.raises(FedglmError, match="offset") as refusal:
        Wired(np.ones((2, 2)), [1, 1], np.ones(2), np.array([0, 1e6])).run(None)
    assert refusal.value.reason == "too_large"


@pytest.mark.parametrize("beta", [[np.nan, 0], [1, np.inf]])
def test_a_site_refuses_coefficients_that_do_not_fit(beta):
    with pytest.raises(FedglmError, match="coefficients") as refusal:
        Wired(np.eye(2), [1, 1], np.ones(2)).run(lambda rows: rows.loss(np.array(beta)))
    assert refusal.value.reason == "protocol"


def bound_told(columns, beta, offset=None):
    wired = check(np.array(columns, float), [1, 1], np.ones(len(columns)), np.array(beta), offset)
    return {int.from_bytes(m[3], "little") for m in wired.messages if m[1:3] == (0, "sealed_bound")}


@pytest.mark.parametrize(("beta", "bound"), [([0, 3.9], 8), ([4.1, 1], 12), ([700, 9], 1040)])
def test_sites_are_told_only_a_sum_of_powers_of_two(beta, bound):
    assert bound_told([[1, 1], [-1, 1]] * 10, beta) == {bound}


def test_large_parts_that_cancel_need_no_long_series():
    assert bound_told([[1, -1], [-1, 1]], [1e5, 1e5 + 1], np.array([30.0, 0])) == {2 + 32 + 4}
