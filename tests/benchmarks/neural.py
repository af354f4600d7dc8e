"""The losses beside plain torch: a forward and a backward pass.

Run `python -m tests.benchmarks.neural`.
"""

import functools

import torch
from torch import nn

import tdref
from tests.benchmarks.inputs import GAMMA, POINTS
from tests.benchmarks.timing import least_seconds, table

CLIP = 0.2
SIZES = [(64, 4, 64, 2), (256, 32, 256, 6), (4096, 32, 64, 6)]  # Batch, inputs, hidden, actions.


def plain_loss(next_values, network, states, actions, rewards, terminated):
    """The usual few lines, which check nothing."""
    with torch.no_grad():
        targets = rewards + GAMMA * next_values() * ~terminated
    estimates = network(states).gather(1, actions.unsqueeze(1)).squeeze(1)
    return nn.functional.mse_loss(estimates, targets) / 2


def action_value_losses(rows, inputs, hidden, actions):
    """For each loss, its name, the size, tdref's call and the plain one."""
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
        plain = functools.partial(plain_loss, next_values, network, **batch)
        yield loss.__name__, f"batch {rows:,}, {hidden} hidden units", ours, plain


def quantile_loss(rows):
    quantiles, targets = torch.randn(rows, POINTS, requires_grad=True), torch.randn(rows, POINTS)

    def plain():
        errors = targets[:, None, :] - quantiles[:, :, None]
        huber = torch.where(errors.abs() > 1, errors.abs() - 0.5, errors**2 / 2)
        tau = (torch.arange(POINTS)[:, None] + 0.5) / POINTS
        return ((tau - (errors < 0).float()).abs() * huber).sum(1).mean()

    ours = functools.partial(tdref.quantile_loss, quantiles, targets=targets)
    return "quantile_loss", f"batch {rows:,}, {POINTS} quantiles", ours, plain


def ppo_loss(rows, tokens):
    old_log_probs, advantages = -torch.rand(rows, tokens), torch.randn(rows, tokens)
    log_probs = (old_log_probs + CLIP * torch.randn(rows, tokens)).requires_grad_()
    mask = torch.arange(tokens) < torch.randint(tokens // 4, tokens + 1, (rows, 1))

    def plain():
        ratios = (log_probs - old_log_probs).exp()
        objectives = torch.min(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)
        return -(objectives * mask).sum() / mask.sum()

    given = {"old_log_probs": old_log_probs, "advantages": advantages, "mask": mask, "clip": CLIP}
    ours = functools.partial(tdref.ppo_loss, log_probs, **given)
    return "ppo_loss", f"{rows:,} × {tokens:,} tokens", ours, plain


def report():
    losses = [loss for size in SIZES for loss in action_value_losses(*size)]
    losses += [quantile_loss(32), quantile_loss(512), ppo_loss(8, 128), ppo_loss(500, 1000)]
    lines = []
    for name, size, ours, plain in losses:
        torch.testing.assert_close(ours(), plain())
        calls = {loss: lambda loss=loss: loss().backward() for loss in (ours, plain)}
        seconds = least_seconds(calls, rounds=10)
        times = [f"{1e6 * seconds[loss]:,.0f}" for loss in (ours, plain)]
        lines.append([f"`{name}`", size, *times, f"{seconds[plain] / seconds[ours]:.2f}"])
    return table(["Loss", "Size", "tdref, µs", "Plain torch, µs", "Ratio"], lines, left=2)


if __name__ == "__main__":
    print(report())
