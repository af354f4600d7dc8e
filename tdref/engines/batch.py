"""A replay batch for the DQN and Sarsa losses: validated tensors, and the network's Q-values.

The losses accept lists, NumPy arrays or tensors. `Batch` checks their shapes, moves them to the
network's device, and picks Q(s, a) for the actions taken. It also keeps the next state of a
terminated transition, which may hold anything, out of the network.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tdref.arrays import Array, to_device, to_numpy
from tdref.extras import require

if TYPE_CHECKING:
    from torch import Tensor

States: TypeAlias = Any  # An array of observations, or a dict or tuple of such arrays.
QNetwork: TypeAlias = Callable[[States], "Tensor"]


@cache
def _torch() -> Any:
    return require("torch", extra="torch")


class Batch:
    """B transitions. Creating it runs the network on `states`.

    Attributes:
        estimates: Q(s, a), of shape [B, 1]. Only this has a gradient.
        rewards: The rewards, of shape [B, 1].
        terminated: The flags as booleans, of shape [B, 1].
        next_states: The next states, in which a terminated row holds its own state instead.
    """

    def __init__(
        self,
        network: QNetwork,
        states: States,
        actions: Array,
        rewards: Array,
        next_states: States,
        terminated: Array,
    ) -> None:
        torch = _torch()
        states = _as_input(network, states)
        q = network(states)
        if not (isinstance(q, torch.Tensor) and q.ndim == 2 and q.shape[1]):
            got = f"shape {list(q.shape)}" if isinstance(q, torch.Tensor) else type(q).__name__
            raise ValueError(f"network(states) must be a tensor of shape [B, actions], got {got}")
        self.shape, self.device = q.shape, q.device
        # Half precision would round the target, and overflow on its square.
        self.dtype = torch.float64 if q.dtype == torch.float64 else torch.float32
        self.estimates = self._pick(self._widened(q), "actions", self._column("actions", actions))
        self.rewards = self._widened(self._column("rewards", rewards))
        self.terminated = self._flags(self._column("terminated", terminated))
        self.next_states = self._without_terminal(_as_input(network, next_states), states)

    def next_q(self, network: QNetwork) -> Tensor:
        """The action values of the next states, as constants."""
        with _torch().no_grad():
            q = network(self.next_states)
        if q.shape != self.shape:
            raise ValueError(
                f"the action values of next_states have shape {list(q.shape)}, "
                f"but those of states have shape {list(self.shape)}"
            )
        return self._widened(q.detach() if q.requires_grad else q)

    def next_value_of(self, next_actions: Array, network: QNetwork) -> Tensor:
        """The value of each next action. That of a terminal row is not read."""
        column = self._column("next_actions", next_actions).masked_fill(self.terminated, 0)
        return self._pick(self.next_q(network), "next_actions", column)

    def step_counts(self, steps: Array | None) -> Tensor | int:
        """For n-step targets, how many rewards each row sums: one number, or one for each row."""
        if steps is None:
            return 1
        counts = _as_tensor("steps", steps)
        counts = self._widened(self._column("steps", counts) if counts.ndim else counts)
        wrong = (counts < 1) | (counts.frac() != 0)
        if wrong.any():
            raise ValueError(f"steps must be whole numbers, 1 or more, got {counts[wrong][0]:g}")
        return counts

    def _column(self, name: str, values: Array) -> Tensor:
        """An argument of shape [B] as a constant tensor of shape [B, 1] on the network's device."""
        column = _as_tensor(name, values)
        if column.shape != self.shape[:1]:
            raise ValueError(
                f"{name} has shape {list(column.shape)}, but network(states) has shape "
                f"{list(self.shape)}: expected [{self.shape[0]}]"
            )
        if column.requires_grad:
            column = column.detach()
        if column.device != self.device:
            column = to_device(column, self.device)
        return column.unsqueeze(1)

    def _widened(self, values: Tensor) -> Tensor:
        return values if values.dtype == self.dtype else values.to(self.dtype)

    def _flags(self, column: Tensor) -> Tensor:
        if column.dtype == _torch().bool:
            return column
        flags = column.bool()
        if not column.equal(flags.to(column.dtype)):
            wrong = column[column != flags][0]
            raise ValueError(f"terminated must hold Booleans, or only 0 and 1, got {wrong:g}")
        return flags

    def _pick(self, q: Tensor, name: str, actions: Tensor) -> Tensor:
        """Each row's entry of `q` for its action. An action out of range raises a clear error."""
        if actions.dtype != _torch().int64:
            if len(actions) and (actions.is_floating_point() or actions.dtype == _torch().bool):
                raise TypeError(f"{name} has dtype {actions.dtype}; expected integers")
            actions = actions.long()
        if q.is_cpu:  # On a GPU a bad index is fatal, so there it is checked first.
            with suppress(RuntimeError, IndexError):
                return q.gather(1, actions)
        out_of_range = actions[(actions < 0) | (actions >= q.shape[1])]
        if len(out_of_range):
            raise ValueError(
                f"{name} holds {out_of_range[0]}, "
                f"out of range for a network with {q.shape[1]} actions"
            )
        return q.gather(1, actions)

    def _without_terminal(self, next_states: States, states: States) -> States:
        """Put each terminal row's own state in place of its next one.

        Masking the network's output would not do: batch normalisation spreads NaN to other rows.
        """
        if _parts(states) != _parts(next_states):
            raise ValueError(
                f"states holds {_parts(states)} but next_states {_parts(next_states)}; "
                "expected the same parts"
            )
        if isinstance(states, Mapping):
            return {key: self._without_terminal(next_states[key], states[key]) for key in states}
        if isinstance(states, tuple):
            rebuild = getattr(states, "_make", tuple)  # A named tuple keeps its names.
            return rebuild(map(self._without_terminal, next_states, states))
        if next_states.shape != states.shape or states.shape[:1] != self.shape[:1]:
            raise ValueError(
                f"states has shape {list(states.shape)} and next_states {list(next_states.shape)}"
                f": expected one shape, with the {self.shape[0]} rows of network(states)"
            )
        terminated = self.terminated
        if states.ndim != 2 or states.device != self.device:
            terminated = terminated.to(states.device).view(-1, *[1] * (states.ndim - 1))
        return states.where(terminated, next_states)


def _parts(states: States) -> str | set[str]:
    """The structure of `states`, to compare and to print."""
    if isinstance(states, _torch().Tensor):
        return "one tensor"
    return set(states) if isinstance(states, Mapping) else f"a tuple of {len(states)}"


def _as_tensor(name: str, values: Array) -> Tensor:
    torch = _torch()
    if isinstance(values, torch.Tensor) and not values.is_complex():
        return values
    array = to_numpy(name, values)
    dtype = array.dtype.newbyteorder("=") if array.dtype.kind in "biuf" else np.float64
    return torch.from_numpy(array.astype(dtype, order="C"))  # Torch cannot share every view.


def _as_input(network: QNetwork, states: States) -> States:
    """The network's input. Tensors are unchanged; other arrays get its device and precision."""
    torch = _torch()
    if isinstance(states, torch.Tensor):
        return states
    if isinstance(states, Mapping):
        return {key: _as_input(network, part) for key, part in states.items()}
    if isinstance(states, tuple) and all(isinstance(part, torch.Tensor) for part in states):
        return states
    tensor = _as_tensor("states and next_states", states)
    weight = next(network.parameters(), None) if isinstance(network, torch.nn.Module) else None
    if weight is None:
        return tensor
    if tensor.is_floating_point():
        tensor = tensor.to(weight.dtype)
    return tensor.to(weight.device)
