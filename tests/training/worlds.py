"""Small environments for the tests."""

import gymnasium as gym
import numpy as np


class Table(gym.Env):
    """Follows a published table. `rows[s][a]` lists (chance, next state, reward, terminated)."""

    def __init__(self, rows, first_state=0, first_action=0, start=0):
        self.observation_space = gym.spaces.Discrete(len(rows), start=first_state)
        self.action_space = gym.spaces.Discrete(len(rows[0]), start=first_action)
        self.P = {
            first_state + s: {
                first_action + a: [(p, first_state + to, r, end) for p, to, r, end in outcomes]
                for a, outcomes in enumerate(row)
            }
            for s, row in enumerate(rows)
        }
        self.initial_state_distrib = np.eye(len(rows))[start]
        self.true_table, self.start = self.P, first_state + start
        self.history = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.start
        return self.state, {}

    def step(self, action):
        outcomes = self.true_table[self.state][action]
        drawn = self.np_random.choice(len(outcomes), p=[outcome[0] for outcome in outcomes])
        _, after, reward, terminated = outcomes[drawn]
        self.history.append((self.state, action, reward, after, terminated))
        self.state = after
        return after, reward, terminated, False, {}


def to(state, reward=0, terminated=False):
    return [(1.0, state, reward, terminated)]


def end(reward=0):
    return to(0, reward, True)


# Action 0 stays at a cost, and action 1 moves on. Q* at γ = ½ is below.
CORRIDOR = [[to(0, -1), to(1)], [to(1, -1), to(2)], [to(0, -1), end(8)]]
CORRIDOR_Q = [[0, 2], [1, 4], [0, 8]]


def stepped(env):
    """Behind a wrapper that tdref does not know, so that it is stepped through its API."""
    return gym.Wrapper(env)
