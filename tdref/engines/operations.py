"""The operations other than + − × ÷ that an estimator's formula may use.

A formula runs on many kinds of number: floats, fractions, SymPy symbols, torch tensors, JAX arrays,
and the placeholder objects of the proofs and engines. Each operation here works on all of them.
The `compiled_as` decorator gives the version that Numba compiles.
"""

import math
import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from tdref.arrays import is_jax, is_symbolic, is_tensor
from tdref.engines.jit import compiled_as

Number: TypeAlias = Any  # Any of the kinds of number above.


def _array_module(number: Number) -> ModuleType | None:
    """`torch` for a tensor, `jax.numpy` for a JAX array, and otherwise None."""
    if is_tensor(number):
        return sys.modules["torch"]
    if is_jax(number):
        return sys.modules["jax.numpy"]
    return None


@compiled_as(lambda number, limit: limit if number > limit else number)
def clip(number: Number, limit: Number) -> Number:
    """The smaller of the two. A NaN `number` stays NaN."""
    if hasattr(number, "clipped"):  # Placeholders implement the operation themselves.
        return number.clipped(limit)
    if hasattr(limit, "as_limit_of"):
        return limit.as_limit_of(number)
    if xp := _array_module(number) or _array_module(limit):
        return xp.where(number > limit, limit, number)
    if isinstance(number, np.ndarray) or isinstance(limit, np.ndarray):
        return np.where(number > limit, limit, number)
    if is_symbolic(number) or is_symbolic(limit):
        return sys.modules["sympy"].Min(number, limit)
    return limit if number > limit else number


@compiled_as(lambda number, divisor: number / divisor if divisor != 0 else 0.0)
def quotient(number: Number, divisor: Number) -> Number:
    """`number / divisor`, or 0 where `divisor` is 0."""
    if xp := _array_module(divisor):
        safe_divisor = xp.where(divisor == 0, 1, divisor)  # Otherwise the gradient would be NaN.
        return xp.where(divisor == 0, 0, number / safe_divisor)
    return 0 if divisor == 0 else number / divisor


@compiled_as(lambda number: 0.0 if number <= 0 else math.sqrt(number))
def root(number: Number) -> Number:
    """The square root. At 0 and below it is 0, and so is its gradient."""
    if xp := _array_module(number):
        safe_number = xp.where(number <= 0, 1, number)  # Otherwise the gradient would be NaN.
        return xp.where(number <= 0, 0, xp.sqrt(safe_number))
    if hasattr(number, "rooted"):  # The proofs' placeholders implement the operation themselves.
        return number.rooted()
    if is_symbolic(number):
        return sys.modules["sympy"].sqrt(number)
    return 0 if number <= 0 else math.sqrt(number)
