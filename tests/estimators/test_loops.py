"""Large inputs take other loops than small ones. Each must give the exact loop's result."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdref

CRITIC = ("rewards", "values", "next_values", "terminated", "truncated")
CALLS = [
    ("gae", CRITIC, {"gamma": 0.75, "lam": 0.5}),
    ("gae", (*CRITIC, "gamma", "lam"), {}),
    ("vtrace", (*CRITIC, "ratios"), {"gamma": 0.75, "lam": 0.5}),
    ("token_gae", ("rewards", "values", "mask"), {"gamma": 0.75, "lam": 0.5}),
    ("ewma", ("samples",), {"lam": 0.5, "debias": True}),
    ("lambda_returns", ("rewards", *CRITIC[2:]), {"gamma": 0.75, "lam": 0.5}),
    ("n_step_advantages", CRITIC, {"gamma": 0.75, "n": 3}),
]


@pytest.mark.parametrize(("shape", "axis"), [((3, 811), 0), ((2, 61, 19), 1), ((29, 83), 1)])
@pytest.mark.parametrize(("name", "arrays", "scalars"), CALLS)
def test_large_floats_match_fractions(name, arrays, scalars, shape, axis):
    rng = np.random.default_rng(0)
    rates = {"terminated": 0.03, "truncated": 0.03, "mask": 0.8}
    drawn = {
        key: rng.random(shape) < rates[key] if key in rates else rng.integers(0, 9, shape) / 8
        for key in arrays
    }
    exact = {key: x if key in rates else np.vectorize(Fraction)(x) for key, x in drawn.items()}
    function = getattr(tdref, name)
    expected = np.array(function(**exact, **scalars, time_axis=axis), float)
    assert_allclose(function(**drawn, **scalars, time_axis=axis), expected, rtol=0, atol=1e-13)


def test_a_window_is_a_rollout_cut_short():
    rng = np.random.default_rng(1)
    rewards, next_values = rng.normal(size=(2, 300, 3))
    truncated = rng.random((300, 3)) < 0.1
    result = tdref.n_step_returns(
        rewards, next_values=next_values, truncated=truncated, gamma=0.9, n=5, time_axis=0
    )
    for t in range(300):
        rows = slice(t, t + 5)
        cut = {"next_values": next_values[rows], "truncated": truncated[rows]}
        expected = tdref.discounted_returns(rewards[rows], gamma=0.9, time_axis=0, **cut)[0]
        assert_allclose(result[t], expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("steps", [16, 17, 31, 100, 4001])
def test_blocks_along_time_keep_poison_in_its_episode(steps, poison):
    rng = np.random.default_rng(steps)
    shape = (4001 // steps, steps)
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


@pytest.mark.parametrize("actions", [5, 19])
def test_large_tables_of_action_values(actions):
    rng = np.random.default_rng(0)
    online, target = rng.normal(size=(2, 7001, actions))
    policy, legal = rng.dirichlet(np.ones(actions), 7001), rng.random(online.shape) < 0.5
    legal[:, 2], online[5, 3] = True, np.nan
    best = np.where(legal, online, -np.inf).argmax(1)
    given = {"rewards": np.zeros(7001), "next_q": online, "gamma": 1.0}
    assert_allclose(tdref.q_learning_targets(**given), online.max(1), rtol=0)
    double = tdref.double_q_targets(**given, next_target_q=target, legal=legal)
    assert_allclose(double, target[range(7001), best], rtol=0)
    expected = tdref.expected_sarsa_targets(**given, next_policy=policy)
    assert_allclose(expected, (policy * online).sum(1), rtol=0, atol=1e-14)
