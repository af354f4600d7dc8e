"""Conversions between torch and NumPy, and a walk over autograd's graph."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.graph import Node


def to_numpy(tensor: Tensor) -> NDArray[np.floating]:
    """The numbers in float32, or in float64 if float32 cannot hold them. It may share memory."""
    dtype = torch.float64 if tensor.element_size() > 4 else torch.float32
    # It moves before it converts, since Apple's GPUs have no float64.
    return tensor.detach().cpu().to(dtype).numpy()


def to_tensor(numbers: NDArray[np.floating], like: Tensor) -> Tensor:
    """The numbers with the dtype and device of `like`. It converts before it moves."""
    return torch.from_numpy(numbers).to(like.dtype).to(like.device)


def is_under_function_transform() -> bool:
    """Whether `torch.func.grad` or a like transform is active. Its tensors cannot be read."""
    return torch._C._functorch.peek_interpreter_stack() is not None


def walk_graph(
    *starts: Tensor | Node, stop_at: Callable[[Node], object] = lambda node: False
) -> Iterator[Node]:
    """The operations that computed `starts`, nearest first. It goes no further than `stop_at`."""
    queue = deque(start.grad_fn if isinstance(start, Tensor) else start for start in starts)
    seen: set[Node] = set()
    while queue:
        node = queue.popleft()
        if node is None or node in seen:
            continue
        seen.add(node)
        yield node
        if not stop_at(node):
            queue.extend(earlier for earlier, _ in node.next_functions)
