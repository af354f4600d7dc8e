"""Records each backward pass, and keeps the gradients that an optimiser would have applied.

A gradient counts only if it survives until the step of an optimiser that holds the head's weight.
The real weights get gradients of zero, since their outputs are planted. So after each backward pass
a *mark* is written into the gradient of each head that it reached. `zero_grad` erases the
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

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.advice import USE_CHECK_OR_AUDIT
from tdref.oracle.watch.planted import Keys
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.losses import LossReading, read_loss
from tdref.oracle.watch.recorders.networks import NetworkRecorder
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.recorders.weights import WeightRecorder, sample_weights
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord, Head, UnappliedGradients
from tdref.oracle.watch.user_code import source_location

_MARK = 0.01  # Large enough to move a weight, if the script applies its gradients by itself.
_MOST_STEPS_WITHOUT_BACKWARD = 20
_KINDS_THAT_TRAIN = (
    GradientKind.VALUE_TARGETS,
    GradientKind.DISTRIBUTIONAL,
    GradientKind.POLICY_WEIGHTS,
    GradientKind.ACTOR_THROUGH_CRITIC,
)
_KINDS_OF_AN_ACTOR = (GradientKind.POLICY_WEIGHTS, GradientKind.ACTOR_THROUGH_CRITIC)
_NO_BACKWARD = Doubt(
    "The script steps an optimiser, but it never calls `backward`. tdref cannot read gradients "
    "that are taken with `torch.func.grad` or `torch.autograd.grad`.",
    f"While you watch, compute the gradients with `loss.backward()`.\n{USE_CHECK_OR_AUDIT}",
)
_HALF_PRECISION = Doubt(
    "A network has weights in half precision, which cannot hold the numbers that tdref plants.",
    f"While you watch, keep the weights in float32. Autocast is fine.\n{USE_CHECK_OR_AUDIT}",
)


class UpdateRecorder:
    """`before_backward` is told the frame that calls `backward`, and that frame's line.

    `give_up` is told why the script cannot be followed, if that becomes clear.
    """

    def __init__(
        self,
        patches: Patches,
        history: History,
        networks: NetworkRecorder,
        before_backward: Callable[[FrameType, str], None],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._history = history
        self._networks = networks
        self._before_backward = before_backward
        self._give_up = give_up
        self.weights = WeightRecorder()
        self.applied: list[GradientRecord] = []
        self.critic_gradients: list[GradientRecord] = []
        self.actor_temperature = 0.0
        self.scalar_gradients: list[tuple[Keys, float]] = []
        self._pending: dict[Head, list[GradientRecord]] = defaultdict(list)
        self._latest_reading: LossReading | None = None
        self._steps_without_backward = 0
        self._trained_heads: set[Head] = set()
        self._unapplied: dict[Head, UnappliedGradients] = {}
        self._first_weights: dict[Head, list[float]] = {}
        self._weights_in_optimizers: set[int] = set()  # By `id`.
        # For each optimiser that is in its step, by `id`: its weights and their gradients.
        self._removed_gradients: dict[int, list[tuple[Tensor, Tensor | None]]] = {}

        patches.wrap(torch.autograd, "backward", self._backward)
        for name in ("smooth_l1_loss", "huber_loss"):
            patches.wrap(torch.nn.functional, name, self._squared_in_place_of_huber)
        patches.wrap(torch.nn.functional, "l1_loss", self._squared_in_place_of_absolute)
        patches.wrap(Optimizer, "add_param_group", self._add_param_group)
        register_optimizer_step_pre_hook(self._before_optimizer_step)
        register_optimizer_step_post_hook(self._after_optimizer_step)

    def unapplied(self) -> list[UnappliedGradients]:
        for head, each in self._unapplied.items():
            each.is_in_optimizer = id(self._networks.weight_of[head]) in self._weights_in_optimizers
        return list(self._unapplied.values())

    def _add_param_group(
        self, add: Callable[..., None], optimizer: Optimizer, param_group: object
    ) -> None:
        add(optimizer, param_group)
        self._weights_in_optimizers.update(map(id, optimizer.param_groups[-1]["params"]))

    def _squared_in_place_of_absolute(
        self,
        l1_loss: Callable[..., Tensor],
        input: Tensor,
        target: Tensor,
        *args: object,
        **options: object,
    ) -> Tensor:
        self._history.record(Event.ABSOLUTE_LOSS)
        return torch.nn.functional.mse_loss(
            input, target, reduction=str(options.get("reduction", "mean"))
        )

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

        if self._networks.has_half_precision:
            self._give_up(_HALF_PRECISION)
        reading = read_loss(losses, grad_tensors, self._history.environment.num_actions)
        self._latest_reading = reading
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
                if head in self._unapplied:
                    self._unapplied[head].times_cleared += 1
        for head, record in reading.records:
            self._pending[head].append(record)
            head.is_actor |= record.kind in _KINDS_OF_AN_ACTOR
            if record.kind in _KINDS_THAT_TRAIN and head not in self._trained_heads:
                self._note_unapplied(head, record)

    def _note_unapplied(self, head: Head, record: GradientRecord) -> None:
        unapplied = self._unapplied.setdefault(head, UnappliedGradients(head, record))
        unapplied.latest, unapplied.count = record, unapplied.count + 1
        weights = sample_weights(self._networks.matrix_of[head])
        if self._first_weights.setdefault(head, weights) != weights and not self._trained_heads:
            self._history.record(Event.WEIGHTS_MOVED_WITHOUT_OPTIMIZER)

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
        if self._latest_reading is None:
            self._steps_without_backward += 1
            if self._steps_without_backward == _MOST_STEPS_WITHOUT_BACKWARD:
                self._give_up(_NO_BACKWARD)
            return

        maximizes = {
            id(weight): bool(group.get("maximize"))
            for group in optimizer.param_groups
            for weight in group["params"]
        }
        if len(removed) == 1:
            self._note_scalar_gradient(removed[0][1], any(maximizes.values()))
        weight_of = self._networks.weight_of
        moved = [
            head
            for head, pending in self._pending.items()
            if pending and id(weight_of[head]) in maximizes and self._is_marked(head)
        ]
        for head in moved:
            self._apply(head, maximizes[id(weight_of[head])], self._latest_reading)
        if not moved and any(grad is not None and _holds_mark(grad) for _, grad in removed):
            self._history.record(Event.WEIGHTS_MOVED_WITHOUT_OPTIMIZER)
        self.weights.record_step(self._networks.matrix_of, moved)

    def _note_scalar_gradient(self, gradient: Tensor | None, maximizes: bool) -> None:
        batch = self._networks.tracker.batch
        if gradient is not None and gradient.numel() == 1 and batch is not None:
            self.scalar_gradients.append((batch.keys, float(-gradient if maximizes else gradient)))

    def _apply(self, head: Head, maximizes: bool, latest: LossReading) -> None:
        pending = self._pending[head]
        if maximizes:
            for record in pending:
                record.reverse()
            if head.is_actor:
                self._reverse_critic_gradients(latest)
        self.applied += pending
        self._trained_heads.add(head)
        self._unapplied.pop(head, None)
        self._networks.policy_changes.note_step(head, pending)
        # This is applied too if the mark is still there at the next step.
        pending[:] = [GradientRecord(GradientKind.NOT_CLEARED, line=pending[-1].line)]

    def _reverse_critic_gradients(self, reading: LossReading) -> None:
        """An actor may have several heads, but its loss must be reversed only once."""
        if reading.temperature is None:
            return
        for record in reading.critic_gradients:
            record.reverse()
        self.actor_temperature, reading.temperature = -reading.temperature, None


def _holds_mark(gradient: Tensor) -> bool:
    return gradient.ndim > 1 and int(gradient.count_nonzero()) == 1


def _caller_outside_torch() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", "tdref.")):
        frame = frame.f_back
    return frame
