"""Takes the derivatives of a torch loss in each planted output.

`gradient_reading.py` works out from them what the loss asks of that output.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import Node

from tdref.oracle.watch.planted import Floats, Keys
from tdref.oracle.watch.recorders.gradient_reading import (
    Curvature,
    OutputRows,
    random_probe,
    read_gradient,
)
from tdref.oracle.watch.recorders.planted_outputs import (
    PlantedOutput,
    PolicyOutput,
    graph_up_to_planted_outputs,
    planted_output_at,
)
from tdref.oracle.watch.recorders.tensors import to_numpy, to_tensor, walk_graph
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head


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
    source = group.outputs[0].source
    return read_gradient(
        OutputRows(group.keys, group.numbers, group.gradient, group.actions),
        source if isinstance(source, Head) else None,
        num_actions,
        partial(_curvature, group, log_probs),
    )


def _curvature(group: _Group, log_probs: list[Tensor]) -> Curvature | None:
    probe = random_probe(group.gradient.shape)
    try:
        times_ones, _ = _hessian_times(np.ones_like(probe), group, log_probs)
        times_probe, depends_on_policy = _hessian_times(probe, group, log_probs)
    except RuntimeError:  # Some operation in the loss has no second derivative.
        return None

    def strongest_column() -> Floats:
        off_diagonal = abs(times_probe - times_ones * probe)
        return _hessian_times((off_diagonal == off_diagonal.max()).astype(float), group, [])[0]

    return Curvature(times_ones, probe, times_probe, strongest_column, depends_on_policy)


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
