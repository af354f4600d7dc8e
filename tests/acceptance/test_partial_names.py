"""Beside a fault that has no name, one that has is still named, and the report shows the rest."""

from itertools import product

import numpy as np
import pytest
import torch

from tests.acceptance import estimators
from tests.acceptance.subjects import SLOW, explains_only_a_part, reproduced, sampled, verdict


def n_step_sarsa(q, transitions, alpha, gamma, n, skips=True):
    """Bootstraps at a terminal step, and learns nothing from an episode shorter than n."""
    q, episode = q.copy(), []
    for t, step in enumerate(transitions):
        episode.append(step)
        ends = step.terminated or step.truncated or t == len(transitions) - 1
        if len(episode) >= n or (ends and not skips):
            start = max(len(episode) - n, 0)
            for k in range(start, len(episode) if ends else start + 1):
                target = q[step.next_state, step.next_action]
                for later in reversed(episode[k:]):
                    target = later.reward + gamma * target
                entry = episode[k].state, episode[k].action
                q[entry] += alpha * (target - q[entry])
        episode = [] if ends else episode
    return q


@pytest.mark.parametrize("seed", sampled(range(10), default_every=None, slow_every=10))
def test_n_step_sarsa_with_a_named_fault_and_another(seed):
    def subject(q, transitions, alpha, gamma, n):
        return n_step_sarsa(q, transitions, alpha, gamma, n)

    report = verdict(subject, "sarsa", seed=seed)
    assert report.faults == ["terminal-bootstrap"], report
    assert explains_only_a_part(report)
    # What remains is the other fault: the expected value has the named one in it.
    finding = report.counterexample
    assert finding.case.shape[0] < finding.case.n
    named_alone = n_step_sarsa(**finding.inputs, skips=False)[finding.position]
    assert finding.expected == pytest.approx(named_alone)
    assert reproduced(finding, subject)[finding.position] == finding.got


UNNAMED = {
    "clips large rewards": lambda rewards, ended: rewards.clip(None, 4),
    "loses the reward of row 100": lambda rewards, ended: rewards * (np.arange(len(ended)) != 100),
    "loses the reward of a first row that ends": lambda rewards, ended: (
        rewards * ~(ended & (np.arange(len(ended)) == 0))
    ),
}
NAMED = ("truncation-as-termination", "decay-missing-gamma", "stale-last-value", None)


@pytest.mark.parametrize(
    "faults", sampled(product(NAMED, UNNAMED), default_every=10, slow_every=4), ids=str
)
def test_gae_gets_the_name_that_it_has_and_no_other(faults):
    name, unnamed = faults
    names = [name] if name else []

    def subject(rewards, values, next_values, gamma, lam, terminated, truncated):
        rewards = UNNAMED[unnamed](rewards, terminated | truncated)
        return estimators.gae(
            names, rewards, values, next_values, gamma, lam, terminated, truncated
        )

    report = verdict(subject, "gae")
    assert not report.passed
    assert report.faults == names, report
    assert explains_only_a_part(report) == bool(name)


@pytest.mark.slow
def test_a_fault_that_agrees_with_a_named_one_at_one_value_of_a_scalar_gets_no_name():
    def subject(rewards, next_values, gamma, n):
        """Discounts the bootstrap once too seldom: at n = 2 that is γ, not powered."""
        returns = np.zeros_like(rewards)
        for t in range(len(rewards)):
            window = rewards[t : t + n]
            rest = gamma ** max(len(window) - 1, 1) * next_values[t + len(window) - 1]
            returns[t] = window @ gamma ** np.arange(len(window)) + rest
        return returns

    report = verdict(subject, "n_step_returns")
    assert (report.passed, report.faults) == (False, [])


def dqn_loss_with(penalty):
    def subject(network, states, actions, rewards, next_states, terminated, gamma):
        estimates = network(states).gather(1, actions[:, None])[:, 0]
        targets = rewards + gamma * ~terminated * network(next_states).detach().amax(1)
        return penalty(targets - estimates).mean()

    return subject


@pytest.mark.parametrize("penalty", [torch.abs, pytest.param(torch.positive, marks=SLOW)])
def test_a_loss_that_equals_a_huber_loss_only_on_large_errors_gets_no_name(penalty):
    report = verdict(dqn_loss_with(penalty), "dqn_loss", max_steps=24)
    assert (report.verdict, report.faults) == ("mismatch", [])


@SLOW
def test_a_huber_loss_is_named_beside_another_fault():
    def ignoring_large_errors(errors):
        return torch.nn.functional.huber_loss(errors * (errors.abs() < 6), torch.zeros_like(errors))

    report = verdict(dqn_loss_with(ignoring_large_errors), "dqn_loss", max_steps=24)
    assert report.faults == ["huber-loss"]
    assert explains_only_a_part(report)
