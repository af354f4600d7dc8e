"""Right code, written plainly, for `test_mutants` to break."""

import numpy as np
import torch


def gae(rewards, values, next_values, gamma, lam, terminated, truncated):
    advantages = np.zeros_like(rewards)
    running = 0.0
    for t in reversed(range(len(rewards))):
        alive = 1.0 - terminated[t]
        goes_on = 1.0 - (terminated[t] or truncated[t])
        delta = rewards[t] + gamma * next_values[t] * alive - values[t]
        running = delta + gamma * lam * goes_on * running
        advantages[t] = running
    return advantages


def n_step_returns(rewards, values, next_values, gamma, n, terminated, truncated):
    returns = np.zeros_like(values)
    for t in range(len(rewards)):
        total = 0.0
        for k in range(n):
            last = t + k
            total += gamma**k * rewards[last]
            if terminated[last] or truncated[last] or last == len(rewards) - 1:
                break
        if not terminated[last]:
            total += gamma ** (k + 1) * next_values[last]
        returns[t] = total
    return returns


def sarsa_lambda(q, transitions, alpha, gamma, lam):
    q = q.copy()
    traces = np.zeros_like(q)
    for state, action, reward, next_state, next_action, terminated, truncated in transitions:
        target = reward
        if not terminated:
            target += gamma * q[next_state, next_action]
        delta = target - q[state, action]
        traces[state, action] += 1.0
        q += alpha * delta * traces
        traces *= gamma * lam
        if terminated or truncated:
            traces *= 0.0
    return q


def dqn_loss(
    network, target_network, states, actions, rewards, next_states, terminated, truncated, gamma
):
    estimates = network(states).gather(1, actions.unsqueeze(1)).squeeze(1)
    best = target_network(next_states).amax(1).detach()
    targets = rewards + gamma * (1.0 - terminated.double()) * best
    return torch.mean((targets - estimates) ** 2)
