"""Small subjects for the tests of the oracle's own behaviour."""

import numpy as np
import pytest

import tdref


def plain_gae(rewards, values, next_values, terminated, truncated, gamma, lam):
    advantages, running = np.zeros_like(rewards), 0
    for t in reversed(range(len(rewards))):
        delta = rewards[t] + gamma * next_values[t] * ~terminated[t] - values[t]
        running = delta + gamma * lam * running * ~(terminated[t] | truncated[t])
        advantages[t] = running
    return advantages


def ppo_gae(rewards, values, last_value, dones, gamma, lam):
    next_values = np.concatenate([values[1:], last_value[None]])
    return plain_gae(rewards, values, next_values, dones, dones, gamma, lam)


def compute_advantage(gamma, lmbda, td_delta):
    advantages = [0.0]
    for delta in td_delta[::-1]:
        advantages.append(gamma * lmbda * advantages[-1] + delta)
    return advantages[:0:-1]


def edited(edit):
    """The right GAE, with `edit(advantages, arguments)` applied to its result."""

    def subject(**arguments):
        return edit(tdref.gae(**arguments), arguments)

    return subject


def failure(subject, against=tdref.gae, **options):
    with pytest.raises(tdref.Mismatch) as raised:
        tdref.check(subject, against=against, **options)
    assert not raised.value.report.passed
    return raised.value.report


def amax_loss(network, states, actions, rewards, next_states, terminated, gamma, *, detach=True):
    next_values = network(next_states).amax(1)
    targets = rewards + gamma * ~terminated * (next_values.detach() if detach else next_values)
    return (network(states).gather(1, actions[:, None])[:, 0] - targets).square().mean()
