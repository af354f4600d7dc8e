"""The tabular methods as a textbook lists them: dense traces, whole episodes, no step function."""

import numpy as np


def episodes(transitions):
    episode = []
    for t, move in enumerate(transitions):
        episode.append(move)
        if move.terminated or move.truncated or t == len(transitions) - 1:
            yield episode
            episode = []


def _n_step(q, transitions, alpha, gamma, n, bootstrap):
    q = q.copy()
    for episode in episodes(transitions):
        for t, move in enumerate(episode):
            window = episode[t : t + n]
            target = sum(gamma**i * later.reward for i, later in enumerate(window))
            if not window[-1].terminated:
                target += gamma ** len(window) * bootstrap(q[window[-1].next_state], window[-1])
            q[move.state, move.action] += alpha * (target - q[move.state, move.action])
    return q


def sarsa(q, *, transitions, alpha, gamma, n=1):
    return _n_step(q, transitions, alpha, gamma, n, lambda row, move: row[move.next_action])


def q_learning(q, *, transitions, alpha, gamma, n=1):
    return _n_step(q, transitions, alpha, gamma, n, lambda row, move: max(row))


def expected_sarsa(q, *, transitions, alpha, gamma, epsilon):
    def mean(row, move):
        return (1 - epsilon) * max(row) + epsilon * sum(row) / len(row)

    return _n_step(q, transitions, alpha, gamma, 1, mean)


def double_q_learning(q, *, transitions, alpha, gamma, coins):
    q = q.copy()
    for (s, a, r, after, _, terminated, _), coin in zip(transitions, coins, strict=True):
        target = r if terminated else r + gamma * q[1 - coin, after, np.argmax(q[coin, after])]
        q[coin, s, a] += alpha * (target - q[coin, s, a])
    return q


def sarsa_lambda(q, *, transitions, alpha, gamma, lam, trace="accumulating", watkins=False):
    q = q.copy()
    for episode in episodes(transitions):
        traces = np.zeros_like(q)
        for s, a, r, after, next_action, terminated, _ in episode:
            taken = 0 if terminated else q[after, next_action]
            next_value = max(q[after]) if watkins and not terminated else taken
            delta = r + gamma * next_value - q[s, a]
            if trace == "clearing":
                traces[s] = 0
            traces[s, a] = traces[s, a] + 1 if trace == "accumulating" else 1
            q += alpha * delta * traces
            traces *= gamma * lam if taken == next_value else 0
    return q


def watkins_q_lambda(q, **arguments):
    return sarsa_lambda(q, **arguments, watkins=True)


def td_lambda(values, *, transitions, **arguments):
    moves = [move._replace(action=0, next_action=0) for move in transitions]
    return sarsa_lambda(values[:, None], transitions=moves, **arguments)[:, 0]


def true_online_td_lambda(values, *, transitions, alpha, gamma, lam):
    """By its definition, the online λ-return algorithm: redo the episode at each horizon."""
    for episode in episodes(transitions):
        first, bootstraps = values, []
        for horizon, newest in enumerate(episode, 1):
            bootstraps.append(0 if newest.terminated else values[newest.next_state])
            targets, rest = [], bootstraps[-1]
            for t in reversed(range(horizon)):
                rest = episode[t].reward + gamma * ((1 - lam) * bootstraps[t] + lam * rest)
                targets.insert(0, rest)
            values = first.copy()
            for move, target in zip(episode, targets, strict=False):
                values[move.state] += alpha * (target - values[move.state])
    return values
