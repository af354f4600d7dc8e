"""Losses for a torch network that maps a batch of states to action values of shape [B, actions].

Each loss is the mean of δ²/2 with the target held constant, so its gradient is the semi-gradient.
`actions`, `rewards` and `terminated` have shape [B]. For an m-step loss, `rewards` holds each row's
discounted sum, `next_states` the state after it, and `steps` how many rewards were summed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from tdref.arrays import Array, non_negative, unit_interval
from tdref.engines.batch import Batch, States
from tdref.extras import require
from tdref.maths.control_steps import half_squared_error, m_step_target, quantile_weight, updated

if TYPE_CHECKING:
    from torch import Tensor, nn

Network: TypeAlias = Callable[[States], "Tensor"]


def sarsa_loss(
    network: Network,
    *,
    states: States,
    actions: Array,
    rewards: Array,
    next_states: States,
    next_actions: Array,
    terminated: Array,
    gamma: float,
    steps: int | Array | None = None,
) -> Tensor:
    """The loss against the value of the action that was taken next."""
    batch = Batch(network, states, actions, rewards, next_states, terminated)
    return _loss(batch, batch.next_value_of(next_actions, network), gamma, steps)


def dqn_loss(
    network: Network,
    *,
    states: States,
    actions: Array,
    rewards: Array,
    next_states: States,
    terminated: Array,
    gamma: float,
    target_network: Network | None = None,
    steps: int | Array | None = None,
) -> Tensor:
    """The loss against the largest next value, by `target_network` if there is one."""
    batch = Batch(network, states, actions, rewards, next_states, terminated)
    scorer = network if target_network is None else target_network
    return _loss(batch, batch.next_q(scorer).amax(1, keepdim=True), gamma, steps)


def double_dqn_loss(
    network: Network,
    *,
    target_network: Network,
    states: States,
    actions: Array,
    rewards: Array,
    next_states: States,
    terminated: Array,
    gamma: float,
    steps: int | Array | None = None,
) -> Tensor:
    """The loss where `network` picks the next action and `target_network` scores it.

    Of tied actions, the first is picked.
    """
    batch = Batch(network, states, actions, rewards, next_states, terminated)
    greedy = batch.next_q(network).max(1, keepdim=True).indices
    return _loss(batch, batch.next_q(target_network).gather(1, greedy), gamma, steps)


def _loss(batch: Batch, next_values: Tensor, gamma: float, steps: int | Array | None) -> Tensor:
    gamma = float(unit_interval("gamma", gamma))
    going_on = m_step_target(batch.rewards, next_values, gamma, batch.step_counts(steps), False)
    ended = m_step_target(batch.rewards, next_values, gamma, 1, True)
    targets = ended.where(batch.terminated, going_on)
    return half_squared_error(targets, batch.estimates).mean()


def quantile_loss(quantiles: Tensor, *, targets: Array, kappa: float = 1) -> Tensor:
    """QR-DQN's loss: summed over the quantiles, and averaged over the targets and the batch.

    Args:
        quantiles: [B, N] estimates for the actions taken. Entry i stands for τ = (i + ½)/N.
        targets: [B, M] samples of the target, such as `quantile_targets` gives. They are held
            constant.
        kappa: The knee of the Huber loss, which is divided by it. 0 gives the absolute error.
    """
    torch = require("torch", extra="torch")
    kappa = float(non_negative("kappa", kappa))
    if not isinstance(quantiles, torch.Tensor):
        raise TypeError(f"quantiles is a {type(quantiles).__name__}; expected a torch tensor")
    quantiles = quantiles.to(torch.promote_types(quantiles.dtype, torch.float32))
    targets = torch.as_tensor(targets, dtype=quantiles.dtype, device=quantiles.device).detach()
    shapes = tuple(quantiles.shape), tuple(targets.shape)
    if any(len(shape) != 2 or 0 in shape for shape in shapes) or len(quantiles) != len(targets):
        raise ValueError(
            f"quantiles has shape {shapes[0]} and targets {shapes[1]}; "
            "expected [batch, quantiles] and [batch, targets], none of them empty"
        )
    count = quantiles.shape[1]
    tau = (torch.arange(count, dtype=targets.dtype, device=targets.device)[:, None] + 0.5) / count
    pairs = torch.broadcast_tensors(quantiles[:, :, None], targets[:, None, :])
    # Huber's loss over its knee is what torch calls the smooth L1 loss.
    sizes = torch.nn.functional.smooth_l1_loss(*pairs, reduction="none", beta=kappa)
    weights = quantile_weight(tau, pairs[1] < pairs[0])
    return (weights * sizes).sum() / targets.numel()


def semi_gradient_step(network: nn.Module, *, loss: Tensor, alpha: float) -> None:
    """Change the weights in place by w += α·δ·∇q, averaged over the rows of `loss`.

    `loss` comes from one of the losses above. No optimiser is needed, and `.grad` is left alone.
    """
    torch = require("torch", extra="torch")
    alpha = float(non_negative("alpha", alpha))
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    if not (weights and isinstance(loss, torch.Tensor) and loss.requires_grad and loss.ndim == 0):
        raise ValueError("loss must be a scalar tensor with a gradient in the network's weights")
    slopes = torch.autograd.grad(loss, weights, allow_unused=True)
    if all(slope is None for slope in slopes):
        raise ValueError("loss does not depend on this network's weights")
    with torch.no_grad():
        for weight, slope in zip(weights, slopes, strict=True):
            if slope is not None:  # The slope of δ²/2 is −δ∇q.
                weight.copy_(updated(weight, -slope, alpha))
