"""Works out from a loss's derivatives what it asks of each planted output.

Suppose that a loss is a weighted squared error, w·(V − y)². Its gradient in the output V is
g = 2w·(V − y) and its curvature is h = 2w, so the target is y = V − g/h. That holds whatever the
weights, the batch size and the reduction are, and it needs no knowledge of the script's code.

The curvature comes from two Hessian-vector products. If the Hessian is diagonal, its product with
ones is that diagonal, and its product with a random vector is the diagonal times that vector. If
the two disagree, the rows are coupled, as they are when a target was not detached.

The gradient at a log-probability needs no curvature: it is minus the weight that the actor gets.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import Node

from tdref.oracle.watch.planted import DISTRIBUTION_AMPLITUDE, Floats, Keys
from tdref.oracle.watch.recorders.planted_outputs import (
    PlantedOutput,
    PolicyOutput,
    graph_up_to_planted_outputs,
    planted_output_at,
)
from tdref.oracle.watch.recorders.tensors import to_numpy, to_tensor, walk_graph
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head

# Relative to the largest entry: far above the rounding of float32, and far below a real effect.
_ROUNDING = 1e-4
_FAINTEST_COUPLING = 1e-6


@dataclass
class LossReading:
    """What one backward pass asks of the script's networks."""

    records: list[tuple[Head, GradientRecord]] = field(default_factory=list)  # With the head moved.
    reached_heads: set[Head] = field(default_factory=set)  # All that get a gradient, even zero.
    critic_gradients: list[GradientRecord] = field(default_factory=list)
    temperature: float | None = None  # The weight of log π in a loss where Q has weight 1.


class _Group(NamedTuple):
    """All the calls of one head in one loss, with their rows joined."""

    outputs: list[PlantedOutput]
    gradient_tensor: Tensor
    gradient: Floats  # [row, width]
    keys: Keys
    numbers: Floats
    actions: Floats | None


@torch.enable_grad()
def read_loss(
    losses: Sequence[Tensor], loss_weights: Tensor | Sequence[Tensor] | None, num_actions: int
) -> LossReading:
    graph = list(graph_up_to_planted_outputs(*losses))
    outputs = list(filter(None, map(planted_output_at, graph)))
    reading = LossReading(
        reached_heads={each.trained_head for each in outputs if each.trained_head}
    )
    if not outputs:
        return reading
    leaves = [output.leaf for output in outputs]
    gradients = torch.autograd.grad(
        losses, leaves, loss_weights, create_graph=True, allow_unused=True
    )
    log_probs = [output.leaf for output in outputs if output.source is PolicyOutput.LOG_PROB]

    entropy_weight = critic_weight = 0.0
    for group in _groups(outputs, gradients):
        first = group.outputs[0]
        if first.source is PolicyOutput.FRESH_LOG_PROB:
            entropy_weight += float(group.gradient.mean(axis=1).sum())
            continue
        record = _read_group(group, log_probs, num_actions)
        if record is None:
            continue
        record.head = first.source if isinstance(first.source, Head) else None
        record.broadcast = _broadcast_operation(graph, first)
        if record.kind is GradientKind.LINEAR and record.head and record.head.takes_actions:
            reading.critic_gradients.append(record)
            critic_weight += abs(float(record.values.sum()))
            for actor in _actors_behind(graph, group):
                reading.records.append((actor, GradientRecord(GradientKind.ACTOR_THROUGH_CRITIC)))
                reading.reached_heads.add(actor)
        if first.trained_head:
            reading.records.append((first.trained_head, record))
    if critic_weight:
        reading.temperature = entropy_weight / critic_weight
    return reading


def _groups(outputs: list[PlantedOutput], gradients: Sequence[Tensor | None]) -> list[_Group]:
    members: dict[object, list[tuple[PlantedOutput, Tensor]]] = defaultdict(list)
    # The graph is walked from the loss backwards, so this restores the order of the calls.
    for output, gradient in zip(outputs[::-1], gradients[::-1], strict=True):
        if gradient is None or (output.source is PolicyOutput.LOG_PROB and not gradient.any()):
            continue
        members[output.source, output.trained_head, gradient.shape[1]].append((output, gradient))
    return [_join(each) for each in members.values()]


def _join(members: list[tuple[PlantedOutput, Tensor]]) -> _Group:
    outputs = [output for output, _ in members]
    gradient = torch.cat([gradient for _, gradient in members])
    actions = [output.actions for output in outputs if output.actions is not None]
    return _Group(
        outputs=outputs,
        gradient_tensor=gradient,
        gradient=to_numpy(gradient).astype(float),
        keys=np.concatenate([output.keys for output in outputs]),
        numbers=np.concatenate([output.numbers for output in outputs]),
        actions=np.concatenate(actions) if len(actions) == len(outputs) else None,
    )


def _read_group(group: _Group, log_probs: list[Tensor], num_actions: int) -> GradientRecord | None:
    gradient, head = group.gradient, group.outputs[0].source
    if not gradient.any():
        return None
    if not np.isfinite(gradient).all():
        return GradientRecord(GradientKind.UNSUPPORTED)
    if not isinstance(head, Head):
        weights = -gradient.mean(axis=1)
        return GradientRecord(GradientKind.POLICY_WEIGHTS, group.keys, weights, group.actions)

    # Adding a constant to all logits changes no probability, so their gradients sum to 0.
    sums_to_zero = (abs(gradient.sum(axis=1)) <= _ROUNDING * abs(gradient).max()).all()
    if head.width == num_actions > 1 and sums_to_zero:
        return _read_softmax_policy(group)
    if head.amplitude == DISTRIBUTION_AMPLITUDE and (gradient != 0).sum(axis=1).max() > 1:
        return _read_distribution(group, head, num_actions)
    try:
        return _read_values(group, head, log_probs)
    except RuntimeError:  # Some operation in the loss has no second derivative.
        return GradientRecord(GradientKind.UNSUPPORTED)


def _read_softmax_policy(group: _Group) -> GradientRecord:
    """A policy that is written by hand. With the weight w, its gradient is −w·(one_hot − p).

    The action that was played is not known here, so each row gets the w that each action would
    mean.
    """
    probs = np.exp(group.numbers) / np.exp(group.numbers).sum(axis=1, keepdims=True)
    negative_entropy = (probs * np.log(probs)).sum(axis=1, keepdims=True)
    entropy_gradient = probs * (np.log(probs) - negative_entropy)
    return GradientRecord(
        GradientKind.POLICY_WEIGHTS,
        group.keys,
        values=-group.gradient / (1 - probs),
        entropy_weights=entropy_gradient / (1 - probs),
    )


def _read_distribution(group: _Group, head: Head, num_actions: int) -> GradientRecord:
    """The gradient lies in the outputs of one action, which shows how the outputs are laid out."""
    rows = group.gradient.any(axis=1)
    for atoms_first in (False, True):
        head.atoms_first = atoms_first
        by_action = head.split_by_action(group.gradient[rows], num_actions)
        is_trained = by_action.any(axis=2)
        if (is_trained.sum(axis=1) == 1).all():
            actions = is_trained.argmax(axis=1)
            return GradientRecord(
                GradientKind.DISTRIBUTIONAL,
                group.keys[rows],
                values=by_action[is_trained],
                actions=actions[:, None].astype(float),
                columns=actions,
            )
    return GradientRecord(GradientKind.UNSUPPORTED)


def _read_values(group: _Group, head: Head, log_probs: list[Tensor]) -> GradientRecord:
    gradient = group.gradient
    probe = np.random.default_rng(0).uniform(1, 2, gradient.shape)
    curvature, _ = _hessian_times(np.ones_like(gradient), group, log_probs)
    probed, depends_on_policy = _hessian_times(probe, group, log_probs)
    if depends_on_policy and not head.takes_actions:
        return GradientRecord(GradientKind.POLICY_LOSS_IN_CRITIC)
    if not probed.any():
        return GradientRecord(GradientKind.LINEAR, group.keys, gradient)
    off_diagonal = abs(probed - curvature * probe)
    if off_diagonal.max() > _ROUNDING * abs(probed).max():
        return _read_coupling(group, off_diagonal)
    if ((gradient != 0) & (curvature <= 0)).any():
        return GradientRecord(GradientKind.UNSUPPORTED)

    # A state value that is on its target still counts. An action that was not taken does not.
    rows, columns = np.nonzero(curvature > 0 if head.width == 1 else gradient)
    targets = group.numbers[rows, columns] - gradient[rows, columns] / curvature[rows, columns]
    actions = None if group.actions is None else group.actions[rows]
    if head.width > 1:
        actions = columns[:, None].astype(float)
    return GradientRecord(GradientKind.VALUE_TARGETS, group.keys[rows], targets, actions, columns)


def _read_coupling(group: _Group, off_diagonal: Floats) -> GradientRecord:
    """List the most strongly coupled state first, and then the states that it is coupled to."""
    strongest = (off_diagonal == off_diagonal.max()).astype(float)
    hessian_column, _ = _hessian_times(strongest, group, [])
    is_coupled = (abs(hessian_column) > _FAINTEST_COUPLING * abs(hessian_column).max()).any(axis=1)
    has_gradient = group.gradient.any(axis=1)
    if is_coupled[has_gradient].all() and has_gradient.sum() > 2:
        return GradientRecord(GradientKind.UNSUPPORTED)  # Such as the square root of a mean.
    first = group.keys[off_diagonal.max(axis=1).argmax()]
    return GradientRecord(GradientKind.COUPLED_ROWS, np.r_[first, group.keys[is_coupled]])


def _hessian_times(vector: Floats, group: _Group, log_probs: list[Tensor]) -> tuple[Floats, bool]:
    """The Hessian-vector product, and whether the gradient depends on any of the `log_probs`."""
    if not group.gradient_tensor.requires_grad:
        return np.zeros_like(vector), False
    leaves = [output.leaf for output in group.outputs]
    parts = torch.autograd.grad(
        group.gradient_tensor,
        leaves + log_probs,
        to_tensor(vector, like=group.gradient_tensor),
        retain_graph=True,
        materialize_grads=True,
    )
    product = to_numpy(torch.cat(parts[: len(leaves)])).astype(float)
    return product, any(part.any() for part in parts[len(leaves) :])


def _actors_behind(graph: list[Node], critic: _Group) -> list[Head]:
    """The heads that chose a critic's actions, from the same states that the critic was given."""
    batches = {output.keys.tobytes() for output in critic.outputs}
    critic_nodes = [node for node in graph if planted_output_at(node) in critic.outputs]
    actors = [
        output.trained_head
        for output in map(planted_output_at, walk_graph(*critic_nodes))
        if output and output not in critic.outputs and output.keys.tobytes() in batches
    ]
    return [head for head in dict.fromkeys(actors) if head and not head.is_hidden]


def _broadcast_operation(
    graph: list[Node], output: PlantedOutput
) -> Literal["sum", "product"] | None:
    """The nearest operation that turns this output into a term of shape [batch, batch]."""
    rows, width = output.numbers.shape
    if rows <= 2 or rows == width:  # Then such a shape can be meant.
        return None
    readers: dict[Node | None, list[Node]] = defaultdict(list)
    for node in graph:
        for earlier, _ in node.next_functions:
            readers[earlier].append(node)
    queue = [node for node in graph if planted_output_at(node) is output]
    for node in queue:
        if any(list(result.shape).count(rows) > 1 for result in node._input_metadata):
            return "product" if node.name().startswith("Mul") else "sum"
        queue += readers.pop(node, ())
    return None
