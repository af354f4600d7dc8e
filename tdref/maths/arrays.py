"""Checks and conversions for single arguments."""

import numbers
import sys
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from tdref.maths.compiled import compiled

Array: TypeAlias = Any  # A NumPy array, a torch tensor, or anything that NumPy can read.


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor. A program that has one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_symbolic(value: object) -> bool:
    """Whether `value` is a SymPy expression. A program that has one has imported SymPy."""
    sympy = sys.modules.get("sympy")
    return sympy is not None and isinstance(value, sympy.Expr)


def is_exact(value: object) -> bool:
    """Whether `value` is a fraction or a SymPy expression."""
    if isinstance(value, numbers.Rational):
        return not isinstance(value, int | np.integer)
    return is_symbolic(value)


def exact(number: Any) -> Any:
    """Integers become fractions, so that a division stays exact."""
    return Fraction(int(number)) if isinstance(number, int | np.integer) else number


def exact_array(array: np.ndarray) -> np.ndarray:
    entries = np.array([*map(exact, array.ravel().tolist())], dtype=object)
    return entries.reshape(array.shape)


def wants_exact(given: Iterable[np.ndarray], scalars: Iterable[Any], *, has_floats: bool) -> bool:
    """Exact arrays and symbols ask for an exact result. So does a fraction without floats."""
    return any(array.dtype == object for array in given) or any(
        type(scalar) is not float and is_exact(scalar) and not (has_floats and _is_known(scalar))
        for scalar in scalars
    )


def float_name(value: Array) -> str | None:
    """The name of an array's or tensor's floating-point dtype, if it has one."""
    dtype = value.dtype
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    return name if "float" in name else None


def to_numpy(name: str, value: Array) -> np.ndarray:
    """`value` as real numbers in a NumPy array, shared where possible.

    The dtype is `object` only if some entry is a fraction or a SymPy expression.
    """
    if is_tensor(value):
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16.
        value = value.numpy(force=True)
    elif type(value) is not np.ndarray and np.ma.isMaskedArray(value):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; expected a plain one")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as a rectangular array: {error}") from None
    if array.dtype.kind in "fiub":
        return array
    if array.dtype != object:
        if float_name(array) is None:
            raise TypeError(f"{name} has dtype {array.dtype}; expected real numbers")
        return array
    for entry in array.flat:
        if not (isinstance(entry, numbers.Real | np.bool_) or is_symbolic(entry)):
            raise TypeError(f"{name} holds {entry!r:.60}; expected real numbers")
    return array if any(map(is_exact, array.flat)) else array.astype(np.float64)


def like(template: Array, result: np.ndarray) -> Array:
    """`result` on the device of `template` if that is a tensor, and unchanged otherwise."""
    if not is_tensor(template) or result.dtype == object:
        return result
    tensor = sys.modules["torch"].from_numpy(result)
    dtype = template.dtype if template.is_floating_point() else tensor.dtype
    return tensor.to(template.device, dtype)


def as_flags(name: str, array: np.ndarray) -> np.ndarray:
    """Booleans, from booleans or from numbers that are all 0 or 1."""
    if array.dtype == bool:
        return array
    flags = np.asarray(array == 1)
    stray = array[~flags & (array != 0)]
    if stray.size:
        raise ValueError(
            f"{name} holds {stray[0]}; expected booleans, or numbers that are all 0 or 1 "
            "(a discount is not a flag)"
        )
    return flags


def _count_strays(flags: np.ndarray) -> int:
    strays = 0
    for i in range(flags.size):
        strays += (flags[i] != 0) & (flags[i] != 1)
    return strays


count_stray_flags = compiled(_count_strays, allocates=False)


def real_scalar(name: str, value: Any) -> Any:
    """`value` as a Python number, a fraction or a SymPy expression."""
    if type(value) in (float, int) or is_exact(value):
        return value
    array = to_numpy(name, value)
    if array.ndim or array.dtype == bool:
        came = f"has shape {array.shape}" if array.ndim else f"is {value!r}"
        raise TypeError(f"{name} {came}; expected one number")
    return array.item()


def _is_known(value: Any) -> bool:
    return not getattr(value, "free_symbols", None)


def unit_interval(name: str, value: Any) -> Any:
    """One number from 0 to 1, or a symbol."""
    value = real_scalar(name, value)
    if _is_known(value) and not 0 <= value <= 1:
        raise ValueError(f"{name} is {value}; expected a number from 0 to 1")
    return value


def non_negative(name: str, value: Any) -> Any:
    """One number of at least 0, or a symbol."""
    value = real_scalar(name, value)
    if _is_known(value) and not value >= 0:
        raise ValueError(f"{name} is {value}; expected a number of at least 0")
    return value


def all_in_unit_interval(name: str, array: np.ndarray) -> None:
    """Refuse an array with an entry that is NaN, below 0 or above 1."""
    if array.size:
        for entry in array.flat if array.dtype == object else (array.min(), array.max()):
            unit_interval(f"an entry of {name}", entry)


def positive_integer(name: str, value: Any) -> int:
    """One whole number of at least 1."""
    if isinstance(value, bool) or not isinstance(value, int | numbers.Integral):
        raise TypeError(f"{name} is {value!r}; expected a whole number of at least 1")
    if value < 1:
        raise ValueError(f"{name} is {value}; expected a whole number of at least 1")
    return int(value)


def same_shape(name: str, shape: tuple[int, ...], other: str, expected: tuple[int, ...]) -> None:
    """Refuse shapes that differ: a broadcast would be silently wrong."""
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape} but {other} has shape {expected}; they must agree exactly"
        )
