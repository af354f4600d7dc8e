"""Code in the shapes that RL libraries use passes if it is right, and is named if it is not."""

import numpy as np
import pytest
import torch

from tests.acceptance.subjects import SWEEP, quick_if, verdict


def gae_with_discounts(rewards, values, next_values, discounts, truncated, lam, stops=True):
    advantages, running = np.zeros_like(rewards), 0
    for t in reversed(range(len(rewards))):
        delta = rewards[t] + discounts[t] * next_values[t] - values[t]
        running = delta + discounts[t] * lam * running * (not (truncated[t] and stops))
        advantages[t] = running
    return advantages


@pytest.mark.parametrize("flags", ["truncated", quick_if(False, "dones")])
def test_beside_a_flag_for_time_limits_discounts_are_zero_only_at_terminations(flags):
    options = {"names": {"truncated": flags}, "fixed": {"gamma": 0.9}, "max_steps": 130}
    assert verdict(gae_with_discounts, "gae", **options).passed


def test_discounts_beside_a_flag_that_is_ignored():
    def leaking(rewards, values, next_values, discounts, truncated, lam):
        return gae_with_discounts(rewards, values, next_values, discounts, truncated, lam, False)

    assert verdict(leaking, "gae", max_steps=8).faults == ["episode-boundary-leak"]


def test_discounts_alone_cannot_show_a_time_limit():
    def alone(rewards, values, next_values, discounts, lam):
        never = np.zeros(len(rewards), bool)
        return gae_with_discounts(rewards, values, next_values, discounts, never, lam)

    assert verdict(alone, "gae", max_steps=8).faults == ["truncation-as-termination"]


def loss_on_a_copy(reduce, masks_terminals=True):
    """The target is a copy of the network's output, with the entry of the action replaced."""

    def loss(network, states, actions, rewards, next_states, terminated, gamma):
        predicted = network(states)
        with torch.no_grad():
            goes_on = ~terminated if masks_terminals else 1
            targets = predicted.clone()
            best = network(next_states).amax(1)
            targets[torch.arange(len(actions)), actions] = rewards + gamma * goes_on * best
        return reduce((predicted - targets).square())

    return loss


@pytest.mark.parametrize(
    "reduce",
    [
        pytest.param(torch.mean, id="mean"),
        pytest.param(lambda squares: 0.3 * squares.mean(), id="scaled", marks=pytest.mark.slow),
        pytest.param(lambda squares: squares.mean(1).sum(), id="sum", marks=pytest.mark.slow),
    ],
)
def test_a_loss_may_be_a_mean_over_all_actions(reduce):
    assert verdict(loss_on_a_copy(reduce), "dqn_loss", max_steps=24).passed


@pytest.mark.slow
def test_a_fault_is_named_in_a_mean_over_all_actions():
    report = verdict(loss_on_a_copy(torch.mean, masks_terminals=False), "dqn_loss", max_steps=24)
    assert report.faults == ["terminal-bootstrap"]


def centred_by_group(scores, groups):
    return scores - np.array([scores[groups == group].mean() for group in groups])


@pytest.mark.parametrize(
    "after_centring", [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=SWEEP)]
)
def test_one_deviation_for_the_batch_is_a_convention_that_keeps_group_means(after_centring):
    def advantages(scores, groups):
        centred = centred_by_group(scores, groups)
        spread = (centred if after_centring else scores).std(ddof=1) if len(scores) > 1 else 0
        return centred / (spread + 1e-4)

    report = verdict(advantages, "grpo_advantages", max_steps=48)
    assert report.faults == ["scaled-by-batch-deviation"]
    assert "easy" not in str(report)
    assert verdict(advantages, "grpo_advantages", variant=report.faults, max_steps=48).passed
    if not after_centring:
        wider_name = "statistics-of-whole-batch"
        assert verdict(advantages, "grpo_advantages", variant=wider_name, max_steps=48).passed


def standardized(rows):
    centred = rows - rows.mean(-1, keepdims=True)
    return centred / (rows.std(-1, ddof=1, keepdims=True) + 1e-6) if rows.shape[-1] > 1 else centred


@pytest.mark.parametrize(
    ("sorts", "faults"),
    [
        (True, ["statistics-of-whole-batch"]),
        quick_if(False, False, ["statistics-of-whole-batch", "groups-cut-by-position"]),
    ],
)
def test_uneven_groups_that_fall_back_to_the_batch(sorts, faults):
    def advantages(scores, groups):
        sizes = np.unique(groups, return_counts=True)[1]
        if sizes.min() != sizes.max():
            return standardized(scores)
        order = np.argsort(groups) if sorts else np.arange(len(scores))
        result = np.empty_like(scores)
        result[order] = standardized(scores[order].reshape(len(sizes), -1)).ravel()
        return result

    assert verdict(advantages, "grpo_advantages", max_steps=48).faults == faults


@pytest.mark.parametrize(
    ("flag", "faults"),
    [
        ("terminated", ["last-value-used-twice"]),
        quick_if(False, "dones", ["truncation-as-termination", "last-value-used-twice"]),
    ],
)
def test_a_backward_scan_that_starts_with_the_last_value(flag, faults):
    def returns(rewards, next_q, done, gamma, lam):
        best = next_q.max(-1)
        next_value = best[-1] * ~done[-1]
        result = [rewards[-1] + gamma * next_value]
        for t in reversed(range(len(rewards) - 1)):
            mixed = next_value + lam * (result[-1] - next_value)
            result.append(rewards[t] + gamma * ~done[t] * mixed)
            next_value = best[t - 1]
        return result[::-1]

    report = verdict(returns, "q_lambda_returns", names={"done": flag}, max_steps=24)
    assert report.faults == faults
