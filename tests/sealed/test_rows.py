"""Sums over sealed rows against the same sums in the clear."""

import numpy as np
import pytest
from scipy.special import expit
from sealed.wired import Wired

from fedglm.common.crypto.shares import blocks
from fedglm.common.crypto.shares.series import LARGEST_BOUND
from fedglm.common.errors import FedglmError
from fedglm.protos.sealed_pb2 import SealedRange

ROW_ERROR = 2e-8  # of a row's probability, with its rounding, as docs/sealed.md promises


def wired(columns, widths, outcome, offset=None):
    """The last site holds the outcome, and the first any offset. There is no intercept."""
    names = [f"x{j}" for j in range(columns.shape[1])]
    held = np.split(np.arange(len(names)), np.cumsum(widths)[:-1])
    tables = [{names[j]: columns[:, j] * 1.0 for j in own} for own in held]
    for site, table in enumerate(tables):
        table |= {"id": np.arange(len(outcome)), f"spare{site}": np.arange(len(outcome)) % 2}
    tables[-1]["y"] = outcome
    if offset is not None:
        tables[0]["o"] = offset
    options = {"l2": 1e-9} | ({} if offset is None else {"offset": "o"})  # a ridge keeps aliases
    return Wired(tables, f"y ~ 0 + {' + '.join(names)}", options)


def check(columns, widths, outcome, beta, offset=None):
    """Every answer is as close as the promised error of each row allows."""
    job, kept = wired(columns, widths, outcome, offset), ~np.isnan(columns).any(axis=1)
    columns, outcome = columns[kept], outcome[kept]
    eta = columns @ beta + (0 if offset is None else offset[kept])
    residual, n = expit(eta) - outcome, len(outcome)
    expected = np.logaddexp(0, np.where(outcome, -eta, eta)).sum()

    async def ask(loss):
        scale = loss.moments.scaling.scale
        x, at = columns / scale, beta * scale
        answers = [await loss.evaluate(at, hessian) for hessian in (False, True)]
        # Rounding the columns to words moves eta, which is a change of data and not noise.
        moved = (1 + np.linalg.norm(at)) * 2.0**-31 * n**0.5
        slack = n * (ROW_ERROR + 10 * moved)
        assert n * loss.moments.gram == pytest.approx(x.T @ x, abs=slack)
        for answer in answers:
            assert answer.gradient == pytest.approx(residual @ x, abs=slack)
        assert answers[1].hessian == pytest.approx((x.T * expit(eta) * expit(-eta)) @ x, abs=slack)
        losses = [await loss.loss(at), *(answer.loss for answer in answers)]
        assert losses == pytest.approx([expected] * 3, abs=slack + n * ROW_ERROR * abs(eta).max())
        # The solver relies on the declared noise to tell a real rise in the loss from rounding.
        assert np.ptp(losses) <= n * loss.noise.loss
        assert await loss.brier(at) == pytest.approx(np.mean(residual**2), abs=slack / n)
        assert await loss.meat(at) == pytest.approx((x.T * residual**2) @ x, abs=slack)

    job.run(ask)
    return job


def alternating(rows):
    return np.arange(rows) % 2


@pytest.mark.sampled
@pytest.mark.parametrize("widths", [[2, 3], [0, 4], [3, 0], [1, 0, 7, 2], [1] * 9], ids=str)
@pytest.mark.parametrize(("rows", "gaps"), [(2, 0), (300, 0), (300, 40)])
def test_sums_agree_for_any_split(widths, rows, gaps):
    rng = np.random.default_rng(rows)
    columns, beta = rng.uniform(-1, 1, (rows, sum(widths))), rng.normal(size=sum(widths))
    columns[rng.integers(0, rows, gaps), rng.integers(0, sum(widths), gaps)] = np.nan
    check(columns, widths, alternating(rows), beta, rng.normal(size=rows))


def test_many_blocks_larger_than_the_links_hold_do_not_deadlock(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_WORDS", 1000)
    monkeypatch.setattr("fedglm.common.protocol.link.CHUNK_BYTES", 256)
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(1100, 5))
    columns[::9, 2] = np.nan
    job = check(columns, [2, 1, 2], alternating(1100), rng.normal(size=5) / 3)
    padded = [data for *_, label, data in job.messages if label == "sealed_padded"]
    words = np.frombuffer(b"".join(padded), np.uint64)
    assert len(padded) > 500
    assert len(np.unique(words)) == len(words)


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_possible_sums_do_not_wrap(sign):
    rows = 4096  # a power of four, at which the scales have no slack
    ones, spike = np.ones(rows), np.eye(1, rows)[0] * rows**0.5
    columns, outcome = np.c_[ones, -spike, -ones, spike], (np.arange(rows) > 0) == (sign < 0)
    check(columns, [2, 2], 1 * outcome, np.array([sign * 30.0, 0, 0, 0]))  # residuals are 1
    check(columns, [2, 2], 1 * outcome, np.array([1e-9, 1e-9, 0, 0]))  # weights are the largest


def test_a_linear_predictor_at_the_limit_is_exact_and_past_it_is_refused():
    columns = np.c_[[1.0, 1, 0, 1, 0], [1, 1, 0, 0, 1]]
    outcome, beta = np.array([0, 0, 1, 1, 0]), np.full(2, LARGEST_BOUND / 2 - 0.01)
    check(columns, [1, 1], outcome, beta)
    for factor in (1.01, 1e100):
        with pytest.raises(FedglmError, match="16,384") as refusal:
            check(columns, [1, 1], outcome, factor * beta)
        assert refusal.value.reason == "too_large"


@pytest.mark.parametrize("beta", [[np.nan, 0], [1, np.inf]])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_site_refuses_coefficients_that_do_not_fit(beta):
    with pytest.raises(FedglmError, match="coefficients") as refusal:
        wired(np.eye(2), [1, 1], alternating(2)).run(lambda loss: loss.loss(np.array(beta)))
    assert refusal.value.reason == "protocol"


def range_told(columns, beta):
    job = check(np.array(columns, float), [1, 1], alternating(len(columns)), np.array(beta))
    (told,) = {data for _, to, label, data in job.messages if (to, label) == (0, "sealed_range")}
    return SealedRange.FromString(told)


@pytest.mark.parametrize(("beta", "bound"), [([0, 3.9], 8), ([4.1, 1], 10), ([700, 600], 2048)])
def test_sites_are_told_only_a_sum_of_round_sizes(beta, bound):
    assert range_told([[1, 1], [0, 1], [1, 0]] * 20, beta) == SealedRange(bound=bound)


@pytest.mark.parametrize("size", [700, -700, 5e6])
def test_one_sites_large_part_is_cut_off_and_needs_no_long_series(size):
    columns = [[1, 1], [1, 0], [0, 1], [0, 0], [0, 1]] * 4
    assert range_told(columns, [size, 9]).bound == 12 + 12 + 20


def test_large_parts_that_cancel_need_no_long_series():
    assert range_told([[1, 1], [0, 0]], [1e5, -1e5 - 1.5]).bound == 2


@pytest.mark.parametrize("rows", [3000, pytest.param(260_000, marks=pytest.mark.slow)])
def test_the_declared_noise_covers_the_loss_of_every_short_series(rows):
    rng = np.random.default_rng(0)
    columns = np.c_[rng.random(rows) < 0.3, rng.random(rows) < 0.5]  # so errors do not average out

    async def ask(loss):
        beta = np.array([1.0, -4.0])
        exact = await loss.loss(beta)
        for digits in range(3, 8):
            loss._digits_at = lambda beta, digits=digits: digits
            assert abs((await loss.evaluate(beta, False)).loss - exact) <= rows * loss.noise.loss

    wired(columns, [1, 1], alternating(rows)).run(ask)
