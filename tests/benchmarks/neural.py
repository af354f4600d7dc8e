"""The losses beside plain torch: a forward and a backward pass of a small network.

Run `python -m tests.benchmarks.neural`.
"""

import functools
import random
import time

import torch
from torch import nn

import tdref

GAMMA = 0.99
SIZES = [(64, 4, 64, 2), (256, 32, 256, 6), (4096, 32, 64, 6)]  # Batch, inputs, hidden, actions.


def plain_loss(next_values, network, states, actions, rewards, terminated):
    """The usual few lines, which check nothing."""
    with torch.no_grad():
        targets = rewards + GAMMA * next_values() * ~terminated
    estimates = network(states).gather(1, actions.unsqueeze(1)).squeeze(1)
    return nn.functional.mse_loss(estimates, targets) / 2


def pairs(rows, inputs, hidden, actions):
    """For each loss, tdref's call and the plain one."""
    torch.manual_seed(0)
    network, target = (
        nn.Sequential(
            *(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()),
            nn.Linear(hidden, actions),
        )
        for _ in range(2)
    )
    batch = {
        "states": torch.randn(rows, inputs),
        "actions": torch.randint(actions, (rows,)),
        "rewards": torch.randn(rows),
        "terminated": torch.rand(rows) < 0.05,
    }
    after, next_actions = torch.randn(rows, inputs), torch.randint(actions, (rows,))
    losses = {
        tdref.sarsa_loss: (
            {"next_actions": next_actions},
            lambda: network(after).gather(1, next_actions.unsqueeze(1)).squeeze(1),
        ),
        tdref.dqn_loss: ({"target_network": target}, lambda: target(after).max(1).values),
        tdref.double_dqn_loss: (
            {"target_network": target},
            lambda: target(after).gather(1, network(after).argmax(1, keepdim=True)).squeeze(1),
        ),
    }
    for loss, (extra, next_values) in losses.items():
        ours = functools.partial(loss, network, next_states=after, gamma=GAMMA, **batch, **extra)
        yield loss.__name__, ours, functools.partial(plain_loss, next_values, network, **batch)


def median_microseconds(losses, rounds=400):
    """The calls take turns in random order, so that a busy moment costs each the same."""
    seconds = torch.zeros(rounds, len(losses), dtype=torch.float64)
    for turn in range(rounds):
        for column, loss in random.sample(list(enumerate(losses)), len(losses)):
            start = time.perf_counter()
            loss().backward()
            seconds[turn, column] = time.perf_counter() - start
    return (seconds.median(0).values * 1e6).tolist()


def report():
    lines = [
        "| Loss | Batch × hidden units | tdref, µs | Plain torch, µs | Plain ÷ tdref |",
        "|---|---|--:|--:|--:|",
    ]
    for size in SIZES:
        for name, ours, plain in pairs(*size):
            torch.testing.assert_close(ours(), plain())
            mine, theirs = median_microseconds([ours, plain])
            lines.append(
                f"| `{name}` | {size[0]} × {size[2]} | {mine:.0f} | {theirs:.0f} "
                f"| {theirs / mine:.2f} |"
            )
    return "\n".join(lines)


if __name__ == "__main__":
    print(report())
