"""Puts planted numbers in place of a tensor, in a way that lets their gradient be read later."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.autograd.graph import Node

from tdref.oracle.watch.planted import Floats, Keys
from tdref.oracle.watch.recorders.tensors import to_tensor, walk_graph
from tdref.oracle.watch.trace import Head


class PolicyOutput(Enum):
    """A planted output of a torch distribution, which belongs to no head."""

    LOG_PROB = auto()  # Of a stored action. Its gradient is the actor's weight.
    FRESH_LOG_PROB = auto()  # Of a reparametrised sample, as in SAC's entropy term.
    ENTROPY = auto()  # It keeps its value. Only the sign of its gradient is judged.


@dataclass(eq=False)
class PlantedOutput:
    """One output that was replaced while gradients were enabled."""

    source: Head | PolicyOutput
    keys: Keys  # The state of each row.
    actions: Floats | None  # The action of each row, if one came with the state.
    numbers: Floats  # [row, width]
    leaf: Tensor  # The same numbers. The loss's gradient is taken with respect to this tensor.
    trained_head: Head | None  # The head whose weights that gradient would move.
    policy_change: Floats | None = None  # The part of `numbers` that a changed policy adds.


class _Replace(torch.autograd.Function):
    """Returns `leaf` in place of `output`. The network behind `output` gets a zero gradient."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, output: Tensor, leaf: Tensor, planted: PlantedOutput | None
    ) -> Tensor:
        vars(ctx).update(planted_output=planted, leaf_shape=leaf.shape)
        return leaf.reshape(output.shape).clone()

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (gradient,) = gradients
        return torch.zeros_like(gradient), gradient.reshape(vars(ctx)["leaf_shape"]), None


def plant(
    output: Tensor,
    numbers: Floats,
    source: Head | PolicyOutput,
    keys: Keys,
    actions: Floats | None = None,
    trained_head: Head | None = None,
    policy_change: Floats | None = None,
) -> Tensor:
    """A tensor like `output` that holds `numbers`, plus any `policy_change`."""
    if policy_change is not None:
        numbers = numbers + policy_change
    leaf = to_tensor(numbers, like=output)
    if not output.requires_grad:
        return leaf.reshape(output.shape)
    planted = PlantedOutput(
        source, keys, actions, numbers, leaf.requires_grad_(), trained_head, policy_change
    )
    return _Replace.apply(output, leaf, planted)


def plant_constant(output: Tensor, numbers: Tensor) -> Tensor:
    """Like `plant`, for a value whose gradient must not count towards any head's target."""
    return _Replace.apply(output, numbers, None)


def planted_output_at(node: Node) -> PlantedOutput | None:
    return getattr(node, "planted_output", None)


def graph_up_to_planted_outputs(*tensors: Tensor) -> Iterator[Node]:
    return walk_graph(*tensors, stop_at=lambda node: hasattr(node, "planted_output"))
