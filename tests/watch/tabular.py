"""Tabular scripts, and environments for them. A script is right unless it is given a bug's name."""

import random
from collections import defaultdict

import numpy as np


class Grid:
    """Written by hand, with a three-value step. Two of its sixteen squares end the task."""

    n_actions = 4

    def reset(self):
        self.square = 0
        return self.square

    def step(self, action):
        row, column = divmod(self.square, 4)
        row = min(max(row + (action == 0) - (action == 1), 0), 3)
        column = min(max(column + (action == 2) - (action == 3), 0), 3)
        self.square = 4 * row + column
        return self.square, float(self.square == 15), self.square in (6, 15)


def lake():
    import gymnasium

    return gymnasium.make("FrozenLake-v1")


def start(env):
    result = env.reset()
    return result[0] if isinstance(result, tuple) else result


def play(env, action):
    """(next state, reward, terminated, truncated), whichever API the environment has."""
    state, reward, done, *rest = env.step(action)
    if len(rest) == 2:
        return state, reward, done, rest[0]
    truncated = bool(rest) and rest[0].get("TimeLimit.truncated", False)
    return state, reward, done and not truncated, truncated


def explore(values, epsilon=0.3):
    return random.randrange(len(values)) if random.random() < epsilon else int(np.argmax(values))


def one_step(*bugs, make=lake, episodes=2000):
    """Q-learning, unless `bugs` names another method."""
    env, alpha, gamma, epsilon = make(), 0.25, 0.9, 0.3
    q = np.random.uniform(-1, 0, (16, 4)) if "random start" in bugs else np.zeros((16, 4))
    if "rows in a dictionary" in bugs:
        q = defaultdict(lambda: np.zeros(4))
    elif "lists" in bugs:
        q = [[0] * 4 for _ in range(16)]
    elif "float32" in bugs:
        q = q.astype(np.float32)
    visits = np.zeros((16, 4))
    for episode in range(episodes):
        state, done = start(env), False
        action = explore(q[state])
        while not done:
            following, reward, terminated, truncated = play(env, action)
            done, next_action = terminated or truncated, explore(q[following])
            row = q[state if "own state" in bugs else following]
            value = max(row)
            if "sarsa" in bugs:
                value = row[action if "stale action" in bugs else next_action]
            elif "expected" in bugs:
                epsilon = 1 / (episode + 1) if "falling epsilon" in bugs else epsilon
                value = (1 - epsilon) * max(row) + epsilon * np.mean(row)
            elif "minimum" in bugs:
                value = min(row)
            elif "legal actions" in bugs:
                value = max(row[:3])
            if (done if "time limits end" in bugs else terminated) and "no mask" not in bugs:
                value = 0
            if "pays for losing" in bugs and terminated:
                reward = -20
            elif "shaped" in bugs:
                reward += np.sin(following)
            elif "scaled" in bugs:
                reward /= 10
            visits[state, action] += 1
            rate = alpha
            if "averages" in bugs:
                rate = 1 / visits[state, action]
            elif "falls with visits" in bugs:
                rate = visits[state, action] ** -0.7
            elif "falls with episodes" in bugs:
                rate = max(0.05, 0.99**episode)
            old = q[state][action]
            error = reward + (1 if "no discount" in bugs else gamma) * value - old
            error += old if "nothing subtracted" in bugs else 0
            if not (done and "ends lost" in bugs) and not (truncated and "limits lost" in bugs):
                q[state][action] += -rate * error / 64 if "wrong sign" in bugs else rate * error
            state, action = following, explore(q[following]) if "redrawn" in bugs else next_action


def pairs(*bugs):
    """Sarsa on a dictionary of pairs, which updates each step only after the next one."""
    env, q, alpha, gamma = Grid(), {}, 0.5, 0.95
    for _ in range(1000):
        state, done, previous = env.reset(), False, None
        while not done:
            action = explore([q.get((state, a), 0.0) for a in range(4)])
            following, reward, done = env.step(action)
            if previous:
                pair, earned = previous
                target = earned + gamma * q.get((state, action), 0.0)
                q[pair] = (1 - alpha) * q.get(pair, 0.0) + alpha * target
            previous, state = ((state, action), reward), following
        if "ends lost" not in bugs:
            q[previous[0]] = (1 - alpha) * q.get(previous[0], 0.0) + alpha * reward


def double(*bugs):
    env, alpha, gamma = lake(), 0.25, 0.9
    first, second = np.zeros((16, 4)), np.zeros((16, 4))
    for _ in range(2000):
        state, done = start(env), False
        while not done:
            action = explore(first[state] + second[state])
            following, reward, terminated, truncated = play(env, action)
            own, other = (first, second) if random.random() < 0.5 else (second, first)
            chooser = other if "as plain" in bugs else own
            value = other[following, chooser[following].argmax()] * (not terminated)
            own[state, action] += alpha * (reward + gamma * value - own[state, action])
            state, done = following, terminated or truncated


def n_step(*bugs, n=3):
    env, q, alpha, gamma = lake(), np.zeros((16, 4)), 0.25, 0.9
    for _ in range(2000):
        state, done, window = start(env), False, []
        action = explore(q[state])
        while not done:
            following, reward, terminated, truncated = play(env, action)
            done, next_action = terminated or truncated, explore(q[following])
            window.append((state, action, reward))
            if done and len(window) < n and "short episodes lost" in bugs:
                break
            while len(window) == n or (done and window and "not flushed" not in bugs):
                power = 1 if "not powered" in bugs else n if "short window" in bugs else len(window)
                target = sum(gamma**k * row[2] for k, row in enumerate(window))
                target += gamma**power * q[following, next_action] * (not terminated)
                entry = window.pop(0)[:2]
                q[entry] += alpha * (target - q[entry])
            state, action = following, next_action


def with_traces(*bugs):
    """Sarsa(λ), unless `bugs` names Watkins's method."""
    env, q, alpha, gamma, lam = lake(), np.zeros((16, 4)), 0.1, 0.9, 0.8
    traces = np.zeros_like(q)
    for _ in range(2000):
        state, done = start(env), False
        action = explore(q[state])
        if "not reset" not in bugs:
            traces = np.zeros_like(q)
        while not done:
            following, reward, terminated, truncated = play(env, action)
            done, next_action = terminated or truncated, explore(q[following])
            is_greedy = q[following, next_action] == q[following].max()
            value = q[following].max() if "watkins" in bugs else q[following, next_action]
            error = reward + gamma * value * (not terminated) - q[state, action]
            if "clearing" in bugs:
                traces[state] = 0
            is_replaced = "replacing" in bugs or "clearing" in bugs
            traces[state, action] = 1 if is_replaced else traces[state, action] + 1
            decay = lam if "no gamma" in bugs else gamma * lam
            q = q + alpha * error * (traces * decay if "decayed first" in bugs else traces)
            traces *= decay
            if "watkins" in bugs and not is_greedy and "not cut" not in bugs:
                traces[:] = 0
            state, action = following, next_action


def prediction(*bugs):
    """TD(λ) on state values, or true online TD(λ)."""
    env, values, alpha, gamma, lam = Grid(), np.zeros(16), 0.1, 0.9, 0.7
    for _ in range(1000):
        state, done, traces, old = env.reset(), False, np.zeros(16), 0.0
        while not done:
            following, reward, done = env.step(random.randrange(4))
            error = reward + gamma * values[following] - values[state]
            if "true online" in bugs:
                drift, old = values[state] - old, values[following]
                traces[state] = (1 - alpha) * traces[state] + 1
                values += alpha * (error + drift) * traces
                values[state] -= alpha * drift
            else:
                traces[state] += 1
                values += alpha * error * traces
            traces *= gamma * lam
            state = following


def monte_carlo(*bugs):
    env, gamma = lake() if "time limits" in bugs else Grid(), 0.9
    q, returns = defaultdict(lambda: [0.0] * 4), defaultdict(list)
    for _ in range(1000):
        state, done, episode, total = start(env), False, [], 0.0
        while not done:
            action = explore(q[state], epsilon=0.5)
            following, reward, terminated, truncated = play(env, action)
            episode.append((state, action, reward))
            state, done = following, terminated or truncated
        for t, (state, action, reward) in reversed(list(enumerate(episode))):
            later, total = total, reward + gamma * total
            if "every visit" in bugs:
                target = later if "own reward lost" in bugs else total
                q[state][action] += 0.1 * (target - q[state][action])
            elif (state, action) not in [row[:2] for row in episode[:t]]:
                returns[state, action].append(total)
                q[state][action] = np.mean(returns[state, action])


def discretised(*bugs):
    """Q-learning on CartPole. Terminal states share their rows with other states."""
    import gymnasium

    env, q, alpha, gamma = gymnasium.make("CartPole-v1"), np.zeros((6, 6, 2)), 0.2, 0.95

    def row(observation):
        return tuple(np.clip((observation[2:] * [15, 1.5] + 3).astype(int), 0, 5))

    for _ in range(2000):
        state, done = row(start(env)), False
        while not done:
            action = explore(q[state])
            observation, reward, terminated, truncated = play(env, action)
            done = terminated or truncated
            is_masked = (
                done if "time limits end" in bugs else terminated
            ) and "no mask" not in bugs
            target = reward + gamma * q[row(observation)].max() * (not is_masked)
            q[state][action] += alpha * (target - q[state][action])
            state = row(observation)
