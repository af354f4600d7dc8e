"""Records each backward pass, and keeps the gradients that an optimiser would have applied.

A gradient counts only if it survives until the step of an optimiser that holds the head's weight.
The real weights get gradients of zero, since their outputs are planted. So after each backward pass
a tiny *mark* is written into the gradient of each head that it reached. `zero_grad` erases the
mark. If the mark is still there at an optimiser's step, that step would have applied the gradient.

Optimisers move no weight: their gradients are taken away for the duration of the step.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from types import FrameType

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.losses import LossReading, read_loss
from tdref.oracle.watch.recorders.networks import NetworkRecorder
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord, Head
from tdref.oracle.watch.user_code import source_location

_MARK = 1e-20


class UpdateRecorder:
    """`before_backward` is told the frame that calls `backward`, and that frame's line."""

    def __init__(
        self,
        patches: Patches,
        history: History,
        networks: NetworkRecorder,
        before_backward: Callable[[FrameType, str], None],
    ) -> None:
        self._history = history
        self._networks = networks
        self._before_backward = before_backward
        self.applied: list[GradientRecord] = []
        self.critic_gradients: list[GradientRecord] = []
        self.actor_temperature = 0.0
        self._pending: dict[Head, list[GradientRecord]] = defaultdict(list)
        # For each optimiser that is in its step, by `id`: its weights and their gradients.
        self._removed_gradients: dict[int, list[tuple[Tensor, Tensor | None]]] = {}

        patches.wrap(torch.autograd, "backward", self._backward)
        for name in ("smooth_l1_loss", "huber_loss"):
            patches.wrap(torch.nn.functional, name, self._squared_in_place_of_huber)
        register_optimizer_step_pre_hook(self._before_optimizer_step)
        register_optimizer_step_post_hook(self._after_optimizer_step)

    def _squared_in_place_of_huber(
        self,
        huber: Callable[..., Tensor],
        input: Tensor,
        target: Tensor,
        *args: object,
        **kwargs: object,
    ) -> Tensor:
        """Both losses have the same target, but the linear part of Huber's loss would hide it."""
        reduction = str(kwargs.get("reduction", "mean"))
        is_between_quantiles = reduction == "none" and max(input.ndim, target.ndim) > 2
        if args or is_between_quantiles:
            return huber(input, target, *args, **kwargs)
        self._history.record(Event.HUBER_LOSS)
        return torch.nn.functional.mse_loss(input, target, reduction=reduction) / 2

    def _backward(
        self,
        backward: Callable[..., None],
        tensors: Tensor | Sequence[Tensor],
        grad_tensors: Tensor | Sequence[Tensor] | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        losses = [tensors] if isinstance(tensors, Tensor) else list(tensors)
        if not self._history.is_main_process or not all(loss.requires_grad for loss in losses):
            return backward(tensors, grad_tensors, *args, **kwargs)
        frame = _caller_outside_torch()
        line = source_location(frame.f_code.co_filename, frame.f_lineno)
        self._before_backward(frame, line)

        reading = read_loss(losses, grad_tensors, self._history.environment.num_actions)
        self._keep_until_step(reading, line)
        backward(tensors, grad_tensors, *args, **kwargs)
        for head in reading.reached_heads:
            gradient = self._networks.weight_of[head].grad
            if gradient is not None:
                gradient.data[(0,) * gradient.ndim] = _MARK
        return None

    def _keep_until_step(self, reading: LossReading, line: str) -> None:
        for record in (*reading.critic_gradients, *(record for _, record in reading.records)):
            record.round, record.line = self._history.current_round(), line
        self.critic_gradients += reading.critic_gradients
        if reading.temperature is not None:
            self.actor_temperature = reading.temperature
        for head in reading.reached_heads:
            if not self._is_marked(head):  # Its earlier gradients were cleared.
                self._pending[head].clear()
        for head, record in reading.records:
            self._pending[head].append(record)

    def _is_marked(self, head: Head) -> bool:
        gradient = self._networks.weight_of[head].grad
        return gradient is not None and bool(gradient.any())

    def _before_optimizer_step(self, optimizer: Optimizer, *arguments: object) -> None:
        """An optimiser skips a weight that has no gradient, and keeps its state for it too."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._removed_gradients.setdefault(id(optimizer), [(each, each.grad) for each in weights])
        for weight in weights:
            weight.grad = None

    def _after_optimizer_step(self, optimizer: Optimizer, *arguments: object) -> None:
        removed = self._removed_gradients.pop(id(optimizer), [])
        for weight, gradient in removed:
            if gradient is not None:
                weight.grad = gradient
        if any(group.get("maximize") for group in optimizer.param_groups):
            self._history.record(Event.MAXIMIZING_OPTIMIZER)

        stepped = {id(weight) for weight, _ in removed}
        for head in self._networks.heads:
            pending = self._pending[head]
            if pending and id(self._networks.weight_of[head]) in stepped and self._is_marked(head):
                self.applied += pending
                # This is applied too if the mark is still there at the next step.
                pending[:] = [GradientRecord(GradientKind.NOT_CLEARED, line=pending[-1].line)]


def _caller_outside_torch() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", "tdref.")):
        frame = frame.f_back
    return frame
