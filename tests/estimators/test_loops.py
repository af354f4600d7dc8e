"""Large inputs take other loops than small ones. Each must give the exact loop's result."""

from fractions import Fraction
from functools import partial
from unittest.mock import Mock

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdref
from tdref.maths import returns, rows, sweeps, windows
from tdref.maths.compiled import step
from tdref.maths.rollout import Rollout

CRITIC = ("rewards", "values", "next_values", "terminated", "truncated")
CALLS = [
    ("gae", CRITIC, {"gamma": 0.75, "lam": 0.5}),
    ("gae", (*CRITIC, "gamma", "lam"), {}),
    ("vtrace", (*CRITIC, "ratios"), {"gamma": 0.75, "lam": 0.5}),
    ("token_gae", ("rewards", "values", "mask"), {"gamma": 0.75, "lam": 0.5}),
    ("ewma", ("samples",), {"lam": 0.5, "debias": True}),
    (
        "retrace",
        ("action_values", *CRITIC[::2], "terminated", "ratios"),
        {"gamma": 0.75, "lam": 0.5},
    ),
    ("ewma", ("samples",), {"lam": 0.5}),
    ("lambda_returns", ("rewards", *CRITIC[2:]), {"gamma": 0.75, "lam": 0.5}),
    ("n_step_advantages", CRITIC, {"gamma": 0.75, "n": 3}),
]


def problem(call, shape, axis):
    """Float arguments bound to a function, and the exact result."""
    (name, arrays, scalars), rng = CALLS[call], np.random.default_rng(call)
    rates = {"terminated": 0.06, "truncated": 0.06, "mask": 0.8}
    drawn = {
        key: rng.random(shape) < rates[key] if key in rates else rng.integers(0, 9, shape) / 8
        for key in arrays
    }
    exact = {key: x if key in rates else np.vectorize(Fraction)(x) for key, x in drawn.items()}
    function = getattr(tdref, name)
    expected = np.array(function(**exact, **scalars, time_axis=axis), float)
    return partial(function, **drawn, **scalars, time_axis=axis), expected


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 5, 19), 1), ((3, 7, 3), 1), ((4, 17, 3), 1), ((7, 19), 1), ((5, 16), 1), ((7, 9), 1)],
)
@pytest.mark.parametrize("call", range(len(CALLS)))
def test_each_loop_matches_fractions(call, shape, axis, small_limits):
    compute, expected = problem(call, shape, axis)
    assert_allclose(compute(), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("shape", "axis"), [((3, 811), 0), ((2, 61, 19), 1), ((29, 83), 1)])
@pytest.mark.parametrize("call", range(len(CALLS)))
def test_large_floats_match_fractions(call, shape, axis):
    compute, expected = problem(call, shape, axis)
    assert_allclose(compute(), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "shape",
    [
        (6, 5, 1),
        (4, 17, 1),
        (2, 17, 3),
        (3, 16, 15),
        (3, 16, 2),
        (2, 3, 17),
        (40, 1, 1),
        (31, 2, 1),
        (23, 3, 2),
        (9, 2, 7),
        (8, 1, 15),
        (7, 33, 1),
    ],
)
@pytest.mark.parametrize("vector_size", [0, 2048])
def test_a_sweep_visits_each_row_once(shape, vector_size, small_limits, monkeypatch):
    """The result replaces the input, so a second visit would show, as would none."""
    monkeypatch.setattr(sweeps, "VECTOR_SIZE", vector_size)
    ones = np.ones(shape)
    rollout = Rollout({"errors": ones}, {"gamma": 1.0, "lam": 1.0}, {"one": None, "other": None})
    returns._ERROR_SUMS.run(rollout, *shape, output=ones.ravel())
    assert_allclose(ones, np.ones(shape).cumsum(1)[:, ::-1], rtol=0)


@pytest.mark.parametrize(("shape", "tile"), [((2, 9, 3), 4), ((11, 9), 20), ((7, 9, 2), 60)])
@pytest.mark.parametrize("n", [1, 2, 4, 9])
def test_a_window_is_a_rollout_cut_short(n, shape, tile, small_limits, monkeypatch):
    monkeypatch.setattr(windows, "TILE", tile)
    rng = np.random.default_rng(1)
    rewards, next_values = rng.normal(size=(2, *shape))
    rewards[1, 0] = np.nan  # A tile that holds several rollouts must not let it into another.
    terminated, truncated = rng.random((2, *rewards.shape)) < 0.1
    given = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
    common = {"gamma": 0.9, "time_axis": 1}
    expected = np.empty(rewards.shape)
    for t in range(9):
        cut = {key: x[:, t : t + n] for key, x in (given | {"next_values": next_values}).items()}
        expected[:, t] = tdref.discounted_returns(**cut, **common)[:, 0]
    for result in (
        tdref.n_step_returns(**given, next_values=next_values, n=n, **common),
        tdref.q_learning_targets(**given, next_q=next_values[..., None], n=n, **common),
    ):
        assert_allclose(result, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("steps", [3, 16, 17, 31, 100, 401])
def test_blocks_along_time_keep_poison_in_its_episode(steps, poison, small_limits):
    rng = np.random.default_rng(steps)
    shape = (401 // steps, steps)
    terminated, truncated = rng.random((2, *shape)) < 0.04
    rewards = np.where(rng.random(shape) < 0.01, poison, rng.normal(size=shape))
    next_values = np.where(terminated, np.nan, rng.normal(size=shape))
    given = {"next_values": next_values, "terminated": terminated, "truncated": truncated}
    result = tdref.discounted_returns(rewards, gamma=0.9, time_axis=1, **given)
    expected = np.empty(shape)
    for b, t in np.ndindex(shape):
        t = steps - 1 - t
        rest = next_values[b, t] if truncated[b, t] or t == steps - 1 else expected[b, t + 1]
        expected[b, t] = rewards[b, t] + (0 if terminated[b, t] else 0.9 * rest)
    assert_allclose(result, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("shape", "loop"),
    [
        ((1, 16, 16), "_across_batch"),
        ((3, 16, 1), "_along_time"),
        ((3, 2, 1), "_along_time"),
        ((3, 16, 15), "_along_time"),
    ],
)
def test_a_layout_takes_the_loop_made_for_it(shape, loop, small_limits, monkeypatch):
    monkeypatch.setattr(getattr(returns._ERROR_SUMS, loop), "whole", taken := Mock(return_value=0))
    tdref.gae_from_td_errors(np.ones(shape), gamma=1.0, lam=1.0, time_axis=1)
    assert taken.call_count == 3


@pytest.mark.parametrize(
    ("n", "in_place", "entries"), [(1, False, 8), (2, False, 16), (2, True, 0)]
)
def test_windows_are_shared_by_their_work_unless_in_place(n, in_place, entries, monkeypatch):
    monkeypatch.setattr(returns.RETURNS._loop, "run", run := Mock())
    zeros = np.zeros(8)
    if in_place:
        tdref.q_learning_targets(zeros, next_q=zeros[:, None], gamma=1.0, n=n)
    else:
        tdref.n_step_returns(zeros, next_values=zeros, gamma=1.0, n=n)
    assert run.call_args.args[1:] == (8, entries)
    assert run.call_args.args[0][-1] == 8  # A tile lies on the stack, so it must stay small.


def test_blocks_are_not_used_with_the_compiler_switched_off(small_limits, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    monkeypatch.setattr(returns, "_ERROR_SUMS", sweeps.Sweep(rows.error_sum_row))
    assert tdref.gae_from_td_errors(np.ones(20), gamma=1.0, lam=1.0)[0] == 20


@pytest.mark.parametrize(
    ("shape", "strips"), [((200, 16), 1), ((2, 3000), 2), ((1024, 511), 1), ((512, 512), 2)]
)
def test_short_rows_are_split_only_in_a_long_rollout(shape, strips, monkeypatch):
    monkeypatch.setattr(returns._ERROR_SUMS._across_batch, "run", run := Mock())
    tdref.gae_from_td_errors(np.empty(shape), gamma=1.0, lam=1.0, time_axis=0)
    assert run.call_args.args[1] == strips


@pytest.mark.parametrize("carries", [2, 3])
def test_a_sweep_may_carry_any_number_of_numbers(carries, small_limits):
    @step
    def delayed(row, terminated, truncated, carry):
        return carry[-1:], row + carry[:-1]

    samples = np.arange(80.0).reshape(5, 16)
    rollout = Rollout({"samples": samples}, {}, {"one": None, "other": None})
    result = sweeps.Sweep(delayed, carries=carries, forward=True).run(rollout, 1, 5, 16)
    assert_allclose(result, np.r_[np.zeros((carries, 16)), samples[:-carries]], rtol=0)
