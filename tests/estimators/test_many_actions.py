"""Tables of action values, whose loops depend on the number of actions."""

from fractions import Fraction
from functools import partial
from unittest.mock import Mock

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tdref
from tdref.maths import next_states, valuations

pytestmark = pytest.mark.usefixtures("small_limits")


@pytest.fixture(params=[5, 11, 9, 16, 19])
def actions(request, monkeypatch):
    """The first two get loops of their own, and the rest share those for any number."""
    monkeypatch.setattr(valuations, "MOST_UNROLLED", 11 * (request.param in (5, 11)))
    return request.param


def test_each_target_against_numpy(actions):
    rng, rows = np.random.default_rng(0), np.arange(150)
    online = rng.choice([-np.inf, -2, -1, -0.0, 0, 1], (len(rows), actions)) - (rows % 2)[:, None]
    online[rng.random(online.shape) < 0.02] = np.inf
    online[rng.random(online.shape) < 0.03], online[0] = np.nan, -np.inf
    target = rng.normal(size=online.shape)
    legal = rng.random(online.shape) < rng.random((len(rows), 1))
    legal[rows, rows % actions] = True
    best = [np.flatnonzero(some)[q[some].argmax()] for q, some in zip(online, legal, strict=True)]
    given = {"rewards": np.zeros(len(rows)), "gamma": 1.0}

    assert_array_equal(tdref.q_learning_targets(**given, next_q=online), online.max(1))
    double = tdref.double_q_targets(**given, next_q=online, next_target_q=target, legal=legal)
    assert_array_equal(double, target[rows, best])
    taken = tdref.sarsa_targets(**given, next_q=target, next_actions=best)
    assert_array_equal(taken, target[rows, best])
    policy = legal * rng.random(legal.shape)
    policy /= policy.sum(1, keepdims=True)
    unread = np.where(legal, target, np.nan)
    expected = tdref.expected_sarsa_targets(**given, next_q=unread, next_policy=policy)
    assert_allclose(expected, (policy * target).sum(1), rtol=0, atol=1e-14)


@pytest.mark.parametrize("row", range(6))
def test_the_first_bad_row_is_named_in_any_share(row, actions):
    bad = (np.arange(6) >= row).reshape(3, 2)
    given = {"rewards": np.zeros((3, 2)), "next_q": np.zeros((3, 2, actions)), "gamma": 1.0}
    good = np.repeat(~bad[..., None], actions, -1)
    negative = np.where(good, 1 / actions, np.r_[-0.5, [0] * (actions - 2), 1.5])
    for call in (
        partial(tdref.sarsa_targets, next_actions=actions * bad),
        partial(tdref.sarsa_targets, next_actions=-1 * bad),
        partial(tdref.double_q_targets, next_target_q=given["next_q"], legal=good),
        partial(tdref.expected_sarsa_targets, next_policy=good / actions),
        partial(tdref.expected_sarsa_targets, next_policy=negative),
    ):
        with pytest.raises(ValueError, match=rf"at \[{row // 2}, {row % 2}\]"):
            call(**given)


@pytest.mark.parametrize("stray", [0.5, np.nan, np.inf, -1e300])
def test_actions_as_floats(stray, monkeypatch):
    monkeypatch.setattr(valuations, "MOST_UNROLLED", 0)
    table = np.arange(20, dtype="f4").reshape(2, 10)
    call = partial(tdref.sarsa_targets, np.ones(2, "f4"), next_q=table, gamma=1.0)
    assert call(next_actions=[9.0, stray], terminated=[False, True]).tolist() == [10, 1]
    with pytest.raises(ValueError, match=r"at \[1\]"):
        call(next_actions=[9.0, stray], terminated=[False, False])


def test_float32_values_are_weighed_in_float64(monkeypatch):
    monkeypatch.setattr(valuations, "MOST_UNROLLED", 0)
    table = np.zeros((1, 24), "f4")
    table[0, ::8] = 2**30, 4, -(2**30)
    policy = np.zeros_like(table)
    policy[0, ::8] = 0.25, 0.5, 0.25
    given = {"rewards": np.zeros(1, "f4"), "next_q": table, "gamma": 1.0}
    assert tdref.expected_sarsa_targets(**given, next_policy=policy) == 2
    assert tdref.double_q_targets(**given, next_target_q=policy) == 0.25


def test_one_row_of_more_actions_than_a_tuple_may_hold():
    table = np.arange(1500.0)[None]
    assert tdref.sarsa_targets([0.0], next_q=table, next_actions=[1234], gamma=1.0) == 1234


def test_no_rows_of_fractions():
    table = np.empty((0, 9), int)
    assert tdref.q_learning_targets(table[:, 0], next_q=table, gamma=Fraction(1, 2)).size == 0


@pytest.mark.parametrize(
    ("count", "interpreted", "loop"), [(8, False, "_few"), (9, False, "_many"), (9, True, "_few")]
)
def test_scans_are_for_many_actions_in_compiled_code(count, interpreted, loop, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", interpreted)
    monkeypatch.setattr(valuations, "CACHED_BYTES", 10**6)
    monkeypatch.setattr(getattr(next_states.GREEDY, loop), "run", run := Mock(return_value=5))
    tdref.q_learning_targets(np.zeros(5), next_q=np.zeros((5, count)), gamma=1.0)
    # A scan keeps its block on the stack, so that must not grow with the table.
    assert (run.call_args.args[0][-1] == valuations.BLOCK) == (loop == "_many")


@pytest.mark.parametrize(("n", "error"), [(1.0, TypeError), (0, ValueError)])
def test_a_bad_n_is_named(n, error):
    with pytest.raises(error, match=r"^n is"):
        tdref.q_learning_targets(np.zeros(2), next_q=np.zeros((2, 3)), gamma=1.0, n=n)


def test_n_may_be_a_narrow_integer():
    given = {"rewards": np.ones(300), "next_q": np.zeros((300, 1)), "gamma": 1.0}
    assert tdref.q_learning_targets(**given, n=np.uint8(2)).tolist() == [2] * 299 + [1]
