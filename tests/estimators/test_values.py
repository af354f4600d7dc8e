"""Worked values, and the conventions for episode ends."""

from fractions import Fraction

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal

import tdref

pytestmark = pytest.mark.usefixtures("either_engine")

HALF = Fraction(1, 2)
TWO_STEPS = {"values": [4, 8], "next_values": [16, 32], "gamma": 0.5, "lam": 0.5}


@pytest.mark.parametrize(
    ("terminated", "truncated", "first"),
    [(0, 0, 7.5), (0, 1, 5), (1, 0, -3), (1, 1, -3)],
)
def test_each_kind_of_end(terminated, truncated, first):
    flags = {"terminated": [terminated, 0], "truncated": [truncated, 0]}
    assert_array_equal(tdref.gae([1, 2], **TWO_STEPS, **flags), [first, 10])
    total = tdref.gae_from_td_errors([1, 2], gamma=1, lam=1, **flags)[0]
    assert total == (1 if terminated or truncated else 3)
    rates = {"next_values": [16, 32], "gamma": 0.5, "lam": 0.25, **flags}
    mixed = 1 if terminated else 9 if truncated else 9 + (18 - 16) / 8
    assert tdref.lambda_returns([1, 2], **rates)[0] == mixed
    assert (
        tdref.q_lambda_returns([1, 2], next_q=[[16], [32]], gamma=0.5, lam=0.25, **flags)[0]
        == mixed
    )
    assert tdref.vtrace([1, 2], values=[4, 16], ratios=[1, 1], **rates)[0][0] == mixed
    assert tdref.retrace([1, 2], action_values=[4, 16], ratios=[1, 1], **rates)[0] == mixed
    common = {"next_q": [[16], [32]], "gamma": 1, "n": 2, **flags}
    for targets in (
        tdref.n_step_advantages([1, 2], values=[0, 0], next_values=[16, 32], gamma=1, n=2, **flags),
        tdref.sarsa_targets([1, 2], next_actions=[0, 0], **common),
        tdref.q_learning_targets([1, 2], **common),
        tdref.expected_sarsa_targets([1, 2], next_policy=[[1], [1]], **common),
        tdref.double_q_targets([1, 2], next_target_q=[[16], [32]], **common),
    ):
        assert targets[0] == (1 if terminated else 17 if truncated else 35)


def test_td_errors_need_no_time_axis():
    ones = np.ones((2, 3))
    assert_array_equal(
        tdref.td_errors(ones, values=ones, next_values=4 * ones, gamma=0.5), 2 * ones
    )
    assert tdref.td_errors(1.0, values=3.0, next_values=4.0, gamma=0.5) == 0


def test_ewma_of_temperatures():
    samples = [22, 24, 25]
    assert_array_equal(tdref.ewma(samples, lam=1), 0)
    assert_allclose(tdref.ewma(samples, lam=0.9), [2.2, 4.38, 6.442])
    assert_allclose(tdref.ewma(samples, lam=0.9, debias=True), [22, 4.38 / 0.19, 6.442 / 0.271])


def test_returns_without_a_critic_end_with_the_rollout():
    assert_array_equal(tdref.discounted_returns([0, 1], gamma=0.5), [0.5, 1])
    result = tdref.discounted_returns([1, 1, 1], gamma=1, terminated=[1, 0, 1], truncated=[1, 0, 0])
    assert_array_equal(result, [1, 2, 1])
    assert tdref.discounted_returns([1], gamma=1, terminated=[1]) == 1


@pytest.mark.parametrize(
    ("n", "expected"), [(1, [3, 6, 12]), (2, [4, 8, 12]), (10**30, [5, 8, 12])]
)
def test_windows_shorten_at_the_end(n, expected):
    result = tdref.n_step_returns([1, 2, 4], next_values=[4, 8, 16], gamma=0.5, n=n)
    assert_array_equal(result, expected)


def test_returns_use_the_second_critic_alone():
    arguments = {"next_values": [4, 8, 16], "gamma": 0.5, "n": 2}
    assert_array_equal(
        tdref.n_step_advantages([1, 2, 4], values=[1, 1, 1], **arguments), [3, 7, 11]
    )


def test_per_step_weights_apply_to_what_follows_their_row():
    result = tdref.gae_from_td_errors([0, 0, 1], gamma=[0.5, 0.25, 0], lam=[1, 0.5, 0])
    assert_array_equal(result, [1 / 16, 1 / 8, 1])


def test_tokens_skip_padding_and_gaps():
    nan = np.nan
    result = tdref.token_gae(
        [nan, 0, nan, 1, nan], values=[nan, 0, nan, 0, nan], mask=[0, 1, 0, 1, 0], gamma=1, lam=0.5
    )
    assert_array_equal(result, [0, 0.5, 0, 1, 0])


def test_vtrace_bootstraps_its_advantage_at_a_truncation():
    returns, advantages = tdref.vtrace([1, 2], ratios=[0.5, 3], truncated=[1, 0], **TWO_STEPS)
    assert_array_equal(returns, [6.5, 18])
    assert_array_equal(advantages, [2.5, 10])


def test_vtrace_has_two_clips():
    returns, advantages = tdref.vtrace([1, 2], ratios=[3, 3], rho_max=2, c_max=0.5, **TWO_STEPS)
    assert_array_equal(returns, [4 + 2 * 5 + (28 - 16) / 8, 8 + 2 * 10])
    assert_array_equal(advantages, [2 * (1 + 28 / 2 - 4), 2 * 10])


def test_vtrace_clips_at_one_by_default():
    assert_array_equal(tdref.vtrace([1, 2], ratios=[3, 3], **TWO_STEPS)[0], [4 + 5 + 2 / 4, 18])


def test_retrace_clips_the_next_rows_ratio():
    arguments = {"action_values": [0, 1], "next_values": [2, 4], "gamma": 0.5, "lam": 1}
    assert_array_equal(tdref.retrace([1, 1], ratios=[9, 0.5], **arguments), [2.5, 3])
    assert_array_equal(tdref.retrace([1, 1], ratios=[0, 9], **arguments), [3, 3])


def test_each_target_values_the_next_state_its_own_way():
    common = {"next_q": [[2, 8, 4]], "gamma": 0.5}
    assert tdref.sarsa_targets([1], next_actions=[0], **common) == 2
    assert tdref.q_learning_targets([1], **common) == 5
    assert tdref.q_learning_targets([1], legal=[[1, 0, 1]], **common) == 3
    assert tdref.q_learning_targets([1], legal=[[0, 1]], next_q=[[8, 2]], gamma=0.5) == 2
    assert tdref.expected_sarsa_targets([1], next_policy=[[0.5, 0.5, 0]], **common) == 3.5
    assert tdref.double_q_targets([1], next_target_q=[[9, 6, 9]], **common) == 4


def test_a_target_takes_one_step_unless_told():
    assert (
        tdref.double_q_targets([1, 2], next_q=[[0]] * 2, next_target_q=[[4], [8]], gamma=1)[0] == 5
    )


def test_nothing_about_a_terminal_successor_is_read():
    common = {"next_q": [[np.nan, np.nan]], "gamma": 0.5, "terminated": [True]}
    assert tdref.sarsa_targets([1], next_actions=[-1], **common) == 1
    assert tdref.q_learning_targets([1], legal=[[0, 0]], **common) == 1
    assert tdref.q_learning_targets([1], **common | {"next_q": [sympy.symbols("a b")]}) == 1
    assert tdref.expected_sarsa_targets([1], next_policy=[[0, 0]], **common) == 1


def test_an_impossible_action_may_be_worth_minus_infinity():
    arguments = {"next_q": [[2, -np.inf]], "next_policy": [[1, 0]], "gamma": 1}
    assert tdref.expected_sarsa_targets([1], **arguments) == 3


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_poison_stays_in_its_episode(poison, end):
    rewards, ones, flags = [1, 1, poison, 1], [1] * 4, {end: [0, 1, 0, 0]}
    common = {"next_values": ones, "gamma": 0.5, **flags}
    for result in (
        tdref.gae(rewards, values=ones, lam=0.5, **common),
        tdref.lambda_returns(rewards, lam=0.5, **common),
        tdref.n_step_returns(rewards, n=3, **common),
        tdref.discounted_returns(rewards, **common),
    ):
        assert_array_equal(np.isfinite(result), [True, True, False, True])


def test_fractions_are_exact():
    third = Fraction(1, 3)
    result = tdref.discounted_returns([0, 0, 1], gamma=third)
    assert result.tolist() == [Fraction(1, 9), third, 1]
    assert type(tdref.discounted_returns([third], gamma=1)[0]) is Fraction
    debiased = tdref.ewma([third, 2], lam=0, debias=True)
    assert [(type(x), x) for x in debiased] == [(Fraction, third), (Fraction, 2)]
    policy = [[third, 1 - third]]
    assert tdref.expected_sarsa_targets([0], next_q=[[1, 0]], next_policy=policy, gamma=1) == third


def test_symbols_give_the_formula():
    r, v, w, gamma = sympy.symbols("r v w gamma")
    (result,) = tdref.gae([r], values=[v], next_values=[w], gamma=gamma, lam=HALF)
    assert result == r + gamma * w - v


def test_a_policy_may_be_symbols():
    p, given = sympy.Symbol("p"), {"next_q": [[1, 2]], "gamma": 1}
    assert tdref.expected_sarsa_targets([0], next_policy=[[p, HALF]], **given) == p + 1


@pytest.mark.parametrize("total", [0.98, 1.02])
def test_a_policy_may_be_rounded(total):
    assert tdref.expected_sarsa_targets([0], next_q=[[1]], next_policy=[[total]], gamma=1) == total


def test_ratios_and_their_clips_may_be_zero_or_symbols():
    ratio, limit = sympy.symbols("ratio limit")
    given = {"values": [0], "next_values": [0], "gamma": 1, "lam": 1}
    assert tdref.vtrace([1], ratios=[ratio], rho_max=limit, **given)[0] == sympy.Min(ratio, limit)
    ones = dict.fromkeys(("rewards", "values", "next_values", "ratios"), np.ones(1))
    assert tdref.vtrace(**ones, gamma=1.0, lam=1.0, rho_max=limit)[1] == 1.0 * sympy.Min(1.0, limit)
    assert tdref.vtrace([1], ratios=[1], rho_max=0, **given)[0] == 0


def test_actions_and_group_ids_may_be_whole_floats():
    next_q, actions = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 0.0])
    targets = tdref.sarsa_targets(np.zeros(2), next_q=next_q, next_actions=actions, gamma=1.0)
    assert targets.tolist() == [2, 3]
    scores = np.array([1.0, 3.0])
    assert tdref.rloo_advantages(scores, groups=np.array([5.0, 5.0])).tolist() == [-2, 2]
    with pytest.raises(ValueError, match="expected whole numbers or strings"):
        tdref.rloo_advantages(scores, groups=np.array([0.5, 1.0]))
