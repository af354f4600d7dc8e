"""Calls a NumPy function from inside a compiled JAX program."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import jax
import numpy as np

# Arrays, or any nesting of them in tuples, dictionaries and dataclasses. JAX has no type for it.
Tree: TypeAlias = Any
# An operand of a callback: a JAX array while the script is traced, and a NumPy array on the host.
Operand: TypeAlias = Any


@dataclass(frozen=True)
class HostFunction:
    """`function` is called with the `constants`, and then with the NumPy form of the arrays.

    Equal instances share their compiled code, so a script that does not use `jit` compiles it once.
    """

    function: Callable[..., Tree]
    constants: tuple[object, ...] = ()

    calls: ClassVar[int] = 0
    _lock: ClassVar[threading.Lock] = threading.Lock()  # XLA may run two callbacks at once.

    def __call__(self, *arrays: Tree) -> Tree:
        with self._lock:
            HostFunction.calls += 1
            return self.function(*self.constants, *jax.tree.map(np.asarray, arrays))

    def add_to_program(
        self,
        results_like: Tree,
        *arrays: Tree,
        under_vmap: Literal["broadcast_all", "expand_dims"] = "broadcast_all",
    ) -> Tree:
        """Under `vmap` it is still one call, and each array has a leading axis for each `vmap`.

        With "expand_dims", that axis has length 1 in an array that is not mapped. No gradient
        passes through the call, and XLA leaves it out if its results are not used.
        """
        shapes = jax.tree.map(
            lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype), results_like
        )
        constant_arrays = jax.lax.stop_gradient(arrays)
        return jax.pure_callback(self, shapes, *constant_arrays, vmap_method=under_vmap)
