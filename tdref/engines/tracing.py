"""Questions about tensors and JAX arrays that may be traced.

Under `jax.jit`, `torch.compile`, `vmap` and the like, the library records the operations on an
array and runs them later. Such an array is traced: its shape is known, but its numbers cannot be
read. torch and JAX are taken from `sys.modules`, so that tdref never imports either itself.
"""

import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tdref import arrays
from tdref.arrays import Array

Result = TypeVar("Result")


def is_torch_compiling() -> bool:
    """Whether `torch.compile` is recording the current call."""
    compiler = sys.modules.get("torch.compiler")
    if compiler is None or "torch._dynamo" not in sys.modules:  # `torch.compile` imports that.
        return False
    return compiler.is_compiling()


def untraced(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, hidden from `torch.compile`, which cannot follow a call into Numba."""
    if "torch._dynamo" in sys.modules:  # Only then can `torch.compile` be running.
        return sys.modules["torch.compiler"].disable(function)
    return function


def is_traced(value: object) -> bool:
    """Whether `value` is an array whose numbers cannot be read now."""
    if arrays.is_jax(value):
        return isinstance(value, sys.modules["jax"].core.Tracer)
    return arrays.is_tensor(value) and _is_traced_tensor(value)


def _is_traced_tensor(tensor: Array) -> bool:
    torch = sys.modules["torch"]
    if is_torch_compiling() or tensor.is_meta or torch.jit.is_tracing():
        return True
    try:
        tensor.detach().data_ptr()
    except RuntimeError:  # Under `torch.vmap` and `torch.func`, a tensor has no memory of its own.
        return True
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def any_known_true(flags: Array | bool) -> bool:
    """Whether any of `flags` is true. Traced flags cannot be read, so they give False."""
    if is_traced(flags):
        return False
    return bool(flags.any() if hasattr(flags, "any") else flags)


def forbid_gradient(array: Array, message: str) -> Array:
    """Return `array`, but raise `ValueError(message)` if a gradient is wanted for it."""
    if type(array) is np.ndarray:
        return array
    if arrays.is_tensor(array):
        if array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError(message)
        return array
    if not (arrays.is_jax(array) and is_traced(array)):
        return array

    # A JAX array has no `requires_grad`. So it passes through an identity function whose
    # derivative raises the error when JAX asks for it.
    jax = sys.modules["jax"]

    def derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        if not isinstance(tangents[0], jax.custom_derivatives.SymbolicZero):
            raise ValueError(message)
        return primals[0], tangents[0]

    identity = jax.custom_jvp(lambda array: array)
    identity.defjvp(derivative, symbolic_zeros=True)
    return identity(array)
