"""Plants a number in each output of the script's networks, for each state.

A fresh network cannot tell hypotheses apart: its target copy equals it, and one twin is always the
smaller. A planted output depends on the layer and the state alone, and is known for every state.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tdref.oracle.scripts.following import Follower, StateRows, as_array
from tdref.oracle.scripts.history import History
from tdref.oracle.scripts.patches import Patches
from tdref.oracle.scripts.states import planted

_SMALL = 1 / 8  # Values this small keep errors inside a Huber loss's knee and PPO's value clip.


@dataclass(eq=False)
class Head:
    """A layer whose outputs are planted."""

    seed: int
    width: int
    size: float = _SMALL
    weight: Any = None
    hidden: bool = False  # Another layer reads it, so it need not be planted.
    takes_actions: bool = True  # Whether they have come with the states in every call.
    unchosen: int = 0  # Its calls with actions that no network had just picked for those states.
    fed: Any = None  # The actions in its latest call.
    actions_last: bool = False  # Of a distribution: whether it is laid out as [atom, action].

    def by_action(self, outputs: np.ndarray, choices: int) -> np.ndarray:
        """[row, action, atom]"""
        if self.actions_last:
            return outputs.reshape(len(outputs), -1, choices).swapaxes(1, 2)
        return outputs.reshape(len(outputs), choices, -1)

    def at(self, keys: np.ndarray, width: int | None = None) -> np.ndarray:
        return self.size * planted(self.seed, keys, width or self.width)


@dataclass(eq=False)
class Planting:
    """One planted output. `leaf` is [row, width], and gets its gradient."""

    head: Head
    batch: StateRows
    leaf: torch.Tensor
    owner: Head | None  # The layer whose weight that gradient would reach.
    actions: np.ndarray | None


class Plant(torch.autograd.Function):
    """Stands in for an output. The network behind it gets a gradient of zero."""

    @staticmethod
    def forward(ctx: Any, output: Any, leaf: Any, call: Planting | None) -> Any:
        ctx.call, ctx.leaf_shape = call, leaf.shape
        return leaf.reshape(output.shape).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return torch.zeros_like(gradient), gradient.reshape(ctx.leaf_shape), None


class Networks:
    def __init__(self, patches: Patches, history: History) -> None:
        self._patches, self._history = patches, history
        self.heads: list[Head] = []
        self.follower = Follower(history)
        self._head_of: dict[Any, Head] = {}
        self._kept: dict[Any, Any] = {}  # Holding a tensor keeps its id and its address its own.
        self._input: Any = None
        self._depth = 0
        self._planted: list[tuple[Head, Any]] = []  # In the outermost call so far.
        self._last: Head | None = None
        self._chosen = deque[bytes](maxlen=8)  # The latest batches that came without actions.

        patches.wrap_methods(torch.nn.Module, forward=self._forward)
        # The hooks need plain Python.
        patches.wrap(torch, "compile", _uncompiled)
        patches.wrap(torch.jit, "script", _uncompiled)
        patches.wrap(torch._functorch.apis, "vmap_impl", _looped)

    def keep(self, tensors: Any) -> None:
        """Put these back as they are now, at the end."""
        for tensor in tensors:
            if tensor is None or id(tensor) in self._kept or torch.nn.parameter.is_lazy(tensor):
                continue
            if (place := (tensor.data_ptr(), tensor.numel(), tensor.is_leaf)) not in self._kept:
                self._kept |= {id(tensor): tensor, place: tensor.detach()}
                gradient = tensor.grad if tensor.is_leaf else None
                saved = tensor.detach().clone(), None if gradient is None else gradient.clone()
                self._patches.callback(_restore, tensor, *saved)

    def _forward(self, forward: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
        follower = self.follower
        if torch._C._functorch.peek_interpreter_stack() is not None:  # Under `torch.func.grad`.
            return forward(module, *args, **kwargs)
        if not self._depth:
            self._history.listen()
            self._planted, self._input = [], None
        self.keep((*module._parameters.values(), *module._buffers.values()))
        is_new = tensors and tensors[0] is not self._input and tensors[0].numel()
        if is_new and follower.see(module, self._depth > 0, *tensors[:2]):
            self._input, self._last = tensors[0], None
        start = len(self._planted)
        self._depth += 1
        try:
            output = forward(module, *args, **kwargs)
        finally:
            self._depth -= 1
        # As in `(values, hidden state)`.
        first = output[0] if type(output) is tuple and output else output
        if follower.batch is None or not isinstance(first, torch.Tensor):
            return output
        if first.is_floating_point() and first.shape[:-1].numel() == len(follower.batch.keys):
            if tensors and not module._modules:
                head = self._layer(module, tensors[0], first)
            else:
                head = self._dueling(start, first)
            if head and not head.hidden:
                first = self._plant_head(head, first)
        if not self._depth:
            follower.tag(first)
        return (first, *output[1:]) if type(output) is tuple else first

    def _layer(self, module: Any, x: Any, output: Any) -> Head | None:
        matrices = (vars(module).get("weight"), *module._parameters.values())
        used = next((w for w in matrices if isinstance(w, torch.Tensor) and w.ndim > 1), None)
        weight = used if used is None or used.is_leaf else used._base  # Of a stack of networks.
        if weight is None or used is None or not output.ndim:
            return None
        last, task = self._last, self._history.task
        if last and x.ndim and task.choices != last.width == x.shape[-1] >= 16:
            last.hidden = True
        elif last and x.ndim and 0 < x.shape[-1] - last.width == len(task.half_ranges):
            self._join(last, as_array(x).reshape(-1, x.shape[-1]))
        # A functional call swaps weights in one module, and a soft update may swap their storage.
        names = (id(used), ("at", used.data_ptr()))
        head = self._head_of.get(names[0]) or self._head_of.get(names[1])
        if head is None:
            head = self._new_head(output.shape[-1], weight)
            self._kept[head] = used, used.detach()
            self._head_of |= dict.fromkeys(names, head)
        if weight.requires_grad and not head.weight.requires_grad:
            head.weight = weight
        self._last, self._trains = head, weight.requires_grad
        return head

    def _join(self, last: Head, rows: np.ndarray) -> None:
        """A critic may join the actions to its first layer's features, outside any `forward`."""
        batch: Any = self.follower.batch
        if batch.actions is None and last.width >= 16 and len(rows) == len(batch.keys):
            features, numbers = rows[:, : last.width].ravel(), last.at(batch.keys).ravel()
            if features.std() and np.corrcoef(features, numbers)[0, 1] > 0.7:
                batch.actions = rows[:, last.width :].copy()

    def _dueling(self, start: int, output: Any) -> Head | None:
        """A module that adds a state's value to its advantages is one head."""
        parts = {head.width: (head, y) for head, y in self._planted[start:] if not head.hidden}
        if not output.ndim or output.shape[-1] == 1 or not {1, output.shape[-1]} <= parts.keys():
            return None
        head, advantages = parts[output.shape[-1]]
        shift = as_array(output).reshape(-1, head.width) - advantages
        if not shift.any() or np.ptp(shift, axis=1).max() > 1e-5:
            return None
        del self._planted[start:]
        if head not in self._head_of:
            self._head_of[head] = self._new_head(head.width, head.weight)
        return self._head_of[head]

    def _new_head(self, width: int, weight: Any) -> Head:
        choices = self._history.task.choices
        is_distribution = choices and width > 2 * choices and width % choices == 0
        size = 1 if is_distribution else _SMALL
        self.heads.append(Head(len(self.heads) + 2, width, size, weight))
        return self.heads[-1]

    def _plant_head(self, head: Head, output: Any) -> Any:
        batch: Any = self.follower.batch
        batch.is_used |= head.width < 16 or head.width % (self._history.task.choices or 10**9) == 0
        if batch.actions is None:
            head.takes_actions = False
            self._chosen.append(batch.keys.tobytes())
        else:
            head.unchosen += batch.keys.tobytes() not in self._chosen
            head.fed = batch.actions
        numbers = head.at(batch.keys)
        self._planted.append((head, numbers))
        return plant(output, numbers, head, batch, head if self._trains else None, batch.actions)


def _uncompiled(_: Any, function: Any = None, *__: Any, **___: Any) -> Any:
    return (lambda later: later) if function is None else function


def _looped(vmap: Any, f: Any, ins: Any, outs: Any, *rest: Any, **kwargs: Any) -> Any:
    """`vmap` as a loop, where it runs over whole arguments."""
    args = rest[2:]
    axes = ins if isinstance(ins, tuple) else [ins] * len(args)
    pairs = [(arg, axis) for arg, axis in zip(args, axes, strict=False) if axis is not None]
    if not all(isinstance(axis, int) and hasattr(arg, "unbind") for arg, axis in pairs):
        return vmap(f, ins, outs, *rest, **kwargs)
    size = pairs[0][0].shape[pairs[0][1]]
    # A TensorDict is written to by the module that reads it.
    parts = [
        [arg.copy() if hasattr(arg, "batch_size") else arg for _ in range(size)]
        if axis is None
        else arg.unbind(axis)
        for arg, axis in zip(args, axes, strict=True)
    ]
    results = [f(*each, **kwargs) for each in zip(*parts, strict=True)]
    if not isinstance(results[0], tuple):
        return torch.stack(results, outs[0] if isinstance(outs, tuple) else outs)
    outs = outs if isinstance(outs, tuple) else [outs] * len(results[0])
    return tuple(map(torch.stack, zip(*results, strict=True), outs))


def plant(output: Any, numbers: np.ndarray, head: Head, batch: StateRows, *rest: Any) -> Any:
    leaf = torch.from_numpy(numbers).to(output)
    if not output.requires_grad:
        return leaf.reshape(output.shape)
    return Plant.apply(output, leaf.requires_grad_(), Planting(head, batch, leaf, *rest))


def _restore(tensor: Any, numbers: Any, gradient: Any) -> None:
    with torch.inference_mode(tensor.is_inference()):
        if tensor.shape == numbers.shape and not torch.equal(tensor, numbers.to(tensor)):
            tensor.data.copy_(numbers)
    if tensor.is_leaf and (gradient is None or gradient.device == tensor.device):
        tensor.grad = gradient
