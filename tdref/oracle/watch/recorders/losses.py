"""Takes the derivatives of a torch loss in each planted output.

`gradient_reading.py` works out from them what the loss asks of that output.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import Node

from tdref.oracle.watch.planted import Floats, Keys, log_softmax
from tdref.oracle.watch.recorders.gradient_reading import (
    Curvature,
    OutputRows,
    gradient_of_dueling_sum,
    is_dueling_pair,
    random_probe,
    read_distribution,
    read_gradient,
    with_entropy_bonus,
)
from tdref.oracle.watch.recorders.planted_outputs import (
    PlantedOutput,
    PolicyOutput,
    graph_up_to_planted_outputs,
    planted_output_at,
)
from tdref.oracle.watch.recorders.tensors import to_numpy, to_tensor, walk_graph
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head

_LOWEST_PPO_BOUND = 0.1  # A clamp with a lower bound than this only guards a logarithm.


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

    @property
    def rows(self) -> OutputRows:
        return OutputRows(self.keys, self.numbers, self.gradient, self.actions)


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

    entropy_weight = critic_weight = entropy_slope = 0.0
    groups = _groups(outputs, gradients)
    value_streams = _find_value_streams(groups, num_actions)
    for index, group in enumerate(groups):
        first = group.outputs[0]
        if first.source is PolicyOutput.FRESH_LOG_PROB:
            entropy_weight += float(group.gradient.mean(axis=1).sum())
            continue
        if first.source is PolicyOutput.ENTROPY:
            entropy_slope += float(group.gradient.mean())
            continue
        if index in value_streams.values():
            continue
        if index in value_streams:
            record = _read_dueling_sum(group, groups[value_streams[index]], log_probs, num_actions)
        else:
            record = _read_group(group, log_probs, num_actions)
        if record is None:
            continue
        record.head = first.source if isinstance(first.source, Head) else None
        record.broadcast = _broadcast_operation(graph, first)
        if record.kind is GradientKind.POLICY_WEIGHTS:
            _add_ratios(record, group, graph)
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
    kept = with_entropy_bonus([record for _, record in reading.records], entropy_slope)
    reading.records = [(head, record) for head, record in reading.records if record in kept]
    _note_zero_policy_gradient(reading, outputs, gradients)
    return reading


def _note_zero_policy_gradient(
    reading: LossReading, outputs: list[PlantedOutput], gradients: Sequence[Tensor | None]
) -> None:
    moved = {head for head, _ in reading.records}
    for output, gradient in zip(outputs, gradients, strict=True):
        head = output.trained_head
        is_read = output.source is PolicyOutput.LOG_PROB and gradient is not None
        if is_read and head is not None and head not in moved:
            reading.records.append((head, GradientRecord(GradientKind.ZERO_POLICY_GRADIENT)))
            moved.add(head)


def _find_value_streams(groups: list[_Group], num_actions: int) -> dict[int, int]:
    """From the index of each dueling network's advantage stream to that of its value stream."""
    heads = [index for index, each in enumerate(groups) if isinstance(each.outputs[0].source, Head)]
    return {
        first: second
        for first, second in permutations(heads, 2)
        if is_dueling_pair(groups[first].rows, groups[second].rows, num_actions)
    }


def _read_dueling_sum(
    advantages: _Group, values: _Group, log_probs: list[Tensor], num_actions: int
) -> GradientRecord | None:
    """For streams that are added outside any module, or that give a distribution's logits."""
    head, value_stream = advantages.outputs[0].source, values.outputs[0].source
    assert isinstance(head, Head) and isinstance(value_stream, Head)
    gradient = gradient_of_dueling_sum(advantages.rows, values.rows, num_actions)
    record: GradientRecord | None
    if value_stream.width > 1:
        record = read_distribution(advantages.rows._replace(gradient=gradient), head, num_actions)
    else:  # V has the curvature of the sum, and is as far from its own target as the sum is.
        record = _read_group(values, log_probs, num_actions)
        if (
            record
            and record.kind is GradientKind.VALUE_TARGETS
            and len(record.keys) == len(gradient)
        ):
            record.columns = abs(gradient).argmax(axis=1)
            record.actions = record.columns[:, None].astype(float)
            centred = advantages.numbers - advantages.numbers.mean(axis=1, keepdims=True)
            record.values = record.values + centred[np.arange(len(centred)), record.columns]
        elif record and record.kind is GradientKind.VALUE_TARGETS:
            record = GradientRecord(GradientKind.UNSUPPORTED)
    if record:
        record.value_stream = value_stream
    return record


def _add_ratios(record: GradientRecord, group: _Group, graph: list[Node]) -> None:
    changes = [
        np.zeros_like(each.numbers) if each.policy_change is None else each.policy_change
        for each in group.outputs
    ]
    change = np.concatenate(changes)
    old_numbers = group.numbers - change
    if record.head is None:
        record.log_probs, record.log_ratios = old_numbers.sum(axis=1), change.sum(axis=1)
    else:
        record.log_probs = log_softmax(old_numbers)
        record.log_ratios = log_softmax(group.numbers) - record.log_probs
    if len(group.outputs) == 1:
        record.clipped_ratios = _clipped_ratios(graph, group.outputs[0])


def _clipped_ratios(graph: list[Node], output: PlantedOutput) -> Floats | None:
    """The numbers that are computed from a policy's output and then clamped to bounds around 1."""
    for node in _operations_after(graph, output):
        low, high = getattr(node, "_saved_min", None), getattr(node, "_saved_max", None)
        if (
            isinstance(low, float)
            and isinstance(high, float)
            and _LOWEST_PPO_BOUND < low < 1 < high
        ):
            ratios = to_numpy(node._saved_self).astype(float).ravel()  # type: ignore[attr-defined]
            return ratios if len(ratios) == len(output.keys) else None
    return None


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
        group.rows,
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
    for node in _operations_after(graph, output):
        if any(list(result.shape).count(rows) > 1 for result in node._input_metadata):
            return "product" if node.name().startswith("Mul") else "sum"
    return None


def _operations_after(graph: list[Node], output: PlantedOutput) -> Iterator[Node]:
    """The operations that read this output, directly or not, nearest first."""
    readers: dict[Node | None, list[Node]] = defaultdict(list)
    for node in graph:
        for earlier, _ in node.next_functions:
            readers[earlier].append(node)
    queue = [node for node in graph if planted_output_at(node) is output]
    for node in queue:
        yield node
        queue += readers.pop(node, ())
