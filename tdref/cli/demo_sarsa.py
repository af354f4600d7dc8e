"""Sarsa in a corridor, with one bug. `tdref demo` watches this script."""

import random


class Corridor:
    def reset(self) -> int:
        self.position = 0
        return self.position

    def step(self, action: int) -> tuple[int, float, bool]:
        self.position = max(self.position + (1 if action else -1), 0)
        return self.position, -1.0, self.position == 5


def train(alpha: float = 0.1, gamma: float = 0.9, epsilon: float = 0.2) -> None:
    env, q = Corridor(), [[0.0, 0.0] for _ in range(6)]

    def choose(state: int) -> int:
        greedy = q[state].index(max(q[state]))
        return random.randrange(2) if random.random() < epsilon else greedy

    for _ in range(500):
        state, done = env.reset(), False
        while not done:
            action = choose(state)
            next_state, reward, done = env.step(action)
            target = reward + gamma * q[next_state][choose(next_state)]
            q[state][action] += alpha * (target - q[state][action])
            state = next_state


if __name__ == "__main__":
    train()
