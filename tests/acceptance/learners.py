"""Tabular methods and losses as a user would write them, with the switches of `estimators`."""

import numpy as np
import torch

from tests.acceptance.estimators import bootstrap_discount, misread, rows_of


def steps_of(faults, transitions):
    """Each transition, whether it bootstraps, whether it ends the episode, and if it is kept."""
    terminated = misread(faults, np.array([step.terminated for step in transitions], bool))
    truncated = misread(faults, np.array([step.truncated for step in transitions], bool))
    final = terminated | truncated if "truncation-as-termination" in faults else terminated
    if "terminal-bootstrap" in faults:
        final = final & ~terminated
    ends = terminated | truncated
    for name in ("trace-not-reset", "n-step-crosses-episode"):
        ends = ends & ~rows_of(faults, name, terminated, truncated)
    kept = ~(truncated & ~terminated & ("truncation-drops-step" in faults))
    return zip(transitions, ~final, ends, kept, strict=True)


def n_step_control(faults, q, transitions, alpha, gamma, n, next_value):
    q, window = q.copy(), []
    for t, (step, bootstraps, ended, kept) in enumerate(steps_of(faults, transitions)):
        window.append((step, kept))
        flush = (ended or t == len(transitions) - 1) and "n-step-tail-not-flushed" not in faults
        while window and (flush or len(window) == n):
            target = sum(gamma**k * each.reward for k, (each, _) in enumerate(window))
            if bootstraps:
                target += bootstrap_discount(faults, gamma, n, len(window)) * next_value(q, step)
            first, first_kept = window.pop(0)
            if first_kept:
                q[first.state, first.action] += alpha * (target - q[first.state, first.action])
        if ended:
            window.clear()
    return q


def greedy_value(q, step):
    return q[step.next_state].max()


def taken_value(q, step):
    return q[step.next_state, step.next_action]


def sarsa(faults, q, transitions, alpha, gamma, n):
    next_value = greedy_value if "sarsa-uses-max" in faults else taken_value
    return n_step_control(faults, q, transitions, alpha, gamma, n, next_value)


def q_learning(faults, q, transitions, alpha, gamma, n):
    return n_step_control(faults, q, transitions, alpha, gamma, n, greedy_value)


def expected_sarsa(faults, q, transitions, alpha, gamma, epsilon):
    def mean_value(q, step):
        return epsilon * q[step.next_state].mean() + (1 - epsilon) * greedy_value(q, step)

    next_value = greedy_value if "sarsa-uses-max" in faults else mean_value
    return n_step_control(faults, q, transitions, alpha, gamma, 1, next_value)


def double_q_learning(faults, q, transitions, alpha, gamma, coins):
    q = q.copy()
    for coin, (step, bootstraps, _, kept) in zip(coins, steps_of(faults, transitions), strict=True):
        own, other = q[int(coin)], q[1 - int(coin)]
        picker = other if "double-q-as-plain" in faults else own
        scorer = own if "double-q-as-plain:online" in faults else other
        target = step.reward
        if bootstraps:
            target += gamma * scorer[step.next_state, picker[step.next_state].argmax()]
        own[step.state, step.action] += kept * alpha * (target - own[step.state, step.action])
    return q


def with_traces(faults, q, transitions, alpha, gamma, lam, trace, next_value, cuts=False):
    q, traces = q.copy(), np.zeros_like(q)
    decay = lam if "decay-missing-gamma" in faults else gamma * lam
    for step, bootstraps, ended, kept in steps_of(faults, transitions):
        here = (step.state, step.action)[: q.ndim]
        target = step.reward + (gamma * next_value(q, step) if bootstraps else 0)
        explores = cuts and bootstraps and taken_value(q, step) < greedy_value(q, step)
        if "watkins-tie-not-greedy" in faults and bootstraps:
            explores = step.next_action != q[step.next_state].argmax()
        if trace == "clearing":
            traces[step.state] = 0
        traces[here] = traces[here] + 1 if trace == "accumulating" else 1
        if "trace-decayed-before-update" in faults:
            traces *= decay
        q += kept * alpha * (target - q[here]) * traces
        if "trace-decayed-before-update" not in faults:
            traces *= decay
        if "watkins-cut-after-update" in faults and bootstraps:
            explores = taken_value(q, step) < greedy_value(q, step)
        if ended or (explores and "watkins-trace-not-cut" not in faults):
            traces[:] = 0
    return q


def sarsa_lambda(faults, q, transitions, alpha, gamma, lam, trace):
    next_value = greedy_value if "sarsa-uses-max" in faults else taken_value
    return with_traces(faults, q, transitions, alpha, gamma, lam, trace, next_value)


def watkins_q_lambda(faults, q, transitions, alpha, gamma, lam, trace):
    return with_traces(faults, q, transitions, alpha, gamma, lam, trace, greedy_value, cuts=True)


def td_lambda(faults, values, transitions, alpha, gamma, lam, trace):
    def next_value(values, step):
        return values[step.next_state]

    return with_traces(faults, values, transitions, alpha, gamma, lam, trace, next_value)


def true_online_td_lambda(faults, values, transitions, alpha, gamma, lam):
    """Sutton and Barto's listing, with one-hot features."""
    weights, traces, old = values.copy(), np.zeros_like(values), 0.0
    decay = lam if "decay-missing-gamma" in faults else gamma * lam
    for step, bootstraps, ended, kept in steps_of(faults, transitions):
        x = np.eye(len(weights), dtype=weights.dtype)[step.state]
        value = weights[step.state]
        next_value = weights[step.next_state] if bootstraps else 0.0
        delta = kept * (step.reward + gamma * next_value - value)
        traces = decay * traces + (1 - alpha * decay * traces[step.state]) * x
        used = decay * traces if "trace-decayed-before-update" in faults else traces
        weights += alpha * (delta + value - old) * used - alpha * (value - old) * x
        old = next_value
        if ended:
            traces, old = np.zeros_like(traces), 0.0
    return weights


def loss(faults, q, actions, rewards, next_values, terminated, truncated, gamma, steps):
    terminated, truncated = terminated != 0, truncated != 0
    final = terminated | truncated if "truncation-as-termination" in faults else terminated
    if "terminal-bootstrap" in faults:
        final = final & ~terminated
    discounts = gamma if "n-step-gamma-not-powered" in faults else gamma ** steps.to(q.dtype)
    targets = rewards + discounts * next_values * ~final
    if "target-not-detached" not in faults:
        targets = targets.detach()
    estimates = q.gather(1, actions[:, None])
    if "shape-broadcast" not in faults:
        estimates = estimates.squeeze(1)
    if "huber-loss" in faults:
        return torch.nn.functional.smooth_l1_loss(*torch.broadcast_tensors(estimates, targets))
    return ((targets - estimates) ** 2).mean() / 2


def sarsa_loss(
    faults, network, states, actions, rewards, next_states, next_actions, terminated, truncated,
    gamma, steps,
):  # fmt: skip
    next_q = network(next_states)
    next_actions = next_q.argmax(1) if "sarsa-uses-max" in faults else next_actions
    next_values = next_q.gather(1, next_actions[:, None]).squeeze(1)
    rest = terminated, truncated, gamma, steps
    return loss(faults, network(states), actions, rewards, next_values, *rest)


def dqn_loss(
    faults, network, states, actions, rewards, next_states, terminated, truncated, gamma, steps,
    target_network=None,
):  # fmt: skip
    next_values = (target_network or network)(next_states).max(1).values
    rest = terminated, truncated, gamma, steps
    return loss(faults, network(states), actions, rewards, next_values, *rest)


def double_dqn_loss(
    faults, network, target_network, states, actions, rewards, next_states, terminated, truncated,
    gamma, steps,
):  # fmt: skip
    picker = target_network if "double-q-as-plain" in faults else network
    scorer = network if "double-q-as-plain:online" in faults else target_network
    greedy = picker(next_states).argmax(1, keepdim=True)
    next_values = scorer(next_states).gather(1, greedy).squeeze(1)
    rest = terminated, truncated, gamma, steps
    return loss(faults, network(states), actions, rewards, next_values, *rest)
