import gymnasium as gym
import numpy as np

import tdref


def train(alpha=0.1, gamma=0.9):
    env, q = gym.make("FrozenLake-v1"), np.zeros((16, 4))

    def choose(state):
        return env.action_space.sample() if np.random.rand() < 0.2 else q[state].argmax()

    for _ in range(1000):
        state, done = env.reset()[0], False
        action = choose(state)
        while not done:
            after, reward, terminated, truncated, _ = env.step(action)
            done, next_action = terminated or truncated, choose(after)
            rest = 0 if terminated else q[after, next_action]
            # next-action-stale: rest = 0 if terminated else q[after, action]
            error = reward + gamma * rest - q[state, action]
            q[state, action] += alpha * error
            # last-step-not-updated: q[state, action] += 0 if done else alpha * error
            state, action = after, next_action
            # next-action-redrawn: state, action = after, choose(after)


tdref.watch(train)
