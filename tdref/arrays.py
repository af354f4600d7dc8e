"""Checks and conversions for single arguments."""

import numbers
import sys
from collections.abc import Iterable
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tdref.arguments import ARGUMENTS, COUNT, FLAG, RATE, SIZE, Kind

Array: TypeAlias = Any  # A NumPy or JAX array, a torch tensor, or anything that NumPy can read.


def _is_instance(module: str, name: str, value: object) -> bool:
    """A program that has such a value has imported its module, so tdref need not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


is_tensor = partial(_is_instance, "torch", "Tensor")
is_jax = partial(_is_instance, "jax", "Array")
is_symbolic = partial(_is_instance, "sympy", "Expr")


def is_exact(value: object) -> bool:
    """Whether `value` is a fraction or a SymPy expression."""
    if isinstance(value, numbers.Rational):
        return not isinstance(value, int | np.integer)
    return is_symbolic(value)


def is_unknown(value: object) -> bool:
    return is_symbolic(value) and bool(getattr(value, "free_symbols", None))


def exact(number: Any) -> Any:
    """Integers become fractions, so that a division stays exact."""
    return Fraction(int(number)) if isinstance(number, int | np.integer) else number


def exact_array(array: np.ndarray) -> np.ndarray:
    return np.array([*map(exact, array.ravel().tolist())], dtype=object).reshape(array.shape)


def wants_exact(given: Iterable[np.ndarray], scalars: Iterable[Any], *, has_floats: bool) -> bool:
    """Exact arrays and symbols ask for an exact result. So does a fraction without floats."""
    asks = is_unknown if has_floats else is_exact
    return any(array.dtype == object for array in given) or any(map(asks, scalars))


def dtype_name(value: Array) -> str:
    return str(value.dtype).split(".")[-1] if is_tensor(value) else value.dtype.name


def has_axes(value: Any) -> bool:
    if isinstance(value, (int, float, list, tuple)):
        return isinstance(value, (list, tuple))
    return len(getattr(value, "shape", ())) > 0


def shape_of(name: str, value: Array) -> tuple[int, ...]:
    return tuple((value if hasattr(value, "shape") else to_numpy(name, value)).shape)


def refuse_unusual(name: str, value: Any) -> None:
    """Refuse arrays that are more than a block of numbers."""
    if is_tensor(value):
        if type(value).__name__ == "DTensor":
            raise TypeError(f"{name} is a DTensor; pass its .full_tensor() or its .to_local()")
        if value.is_nested or value.layout != sys.modules["torch"].strided:
            raise TypeError(f"{name} is a nested or sparse tensor; expected a dense one")
    elif isinstance(value, (list, tuple)):
        for part in value if value and has_axes(value[0]) else {type(x): x for x in value}.values():
            refuse_unusual(name, part)
    elif _is_instance("numpy.ma", "MaskedArray", value):
        raise TypeError(f"{name} holds a masked array, whose mask would be lost; pass a plain one")


def to_numpy(name: str, value: Array) -> np.ndarray:
    """`value` as real numbers in a NumPy array, shared where possible.

    The dtype is `object` only if some entry is a fraction or a SymPy expression.
    """
    refuse_unusual(name, value)
    try:
        if is_tensor(value):
            is_narrow = value.is_floating_point() and value.element_size() < 4
            value = (value.float() if is_narrow else value).numpy(force=True)  # As for bfloat16.
        elif isinstance(value, (list, tuple)) and value and has_axes(value[0]):
            value = [np.asarray(x) if is_tensor(x) else x for x in value]  # NumPy 1.24 needs it.
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as a rectangular array: {error}") from None
    if array.dtype != object:
        if array.dtype.kind not in "fiub" and "float" not in array.dtype.name:
            raise TypeError(f"{name} has dtype {array.dtype}; expected real numbers")
        return array
    for entry in array.flat:
        if not (isinstance(entry, numbers.Real | np.bool_) or is_symbolic(entry)):
            raise TypeError(f"{name} holds {entry!r:.60}; expected real numbers")
    return array if any(map(is_exact, array.flat)) else array.astype(np.float64)


def like(template: Array, result: np.ndarray, dtype: str | None = None) -> Array:
    """Floats as the kind of array that `template` is: in `dtype`, or else in its own floats."""
    if result.dtype == object:
        return result
    if not (is_tensor(template) or is_jax(template)):
        return result.astype(dtype or result.dtype, copy=False)
    dtype = dtype or dtype_name(template if "float" in dtype_name(template) else result)
    if is_jax(template):
        return _to_jax(template, result, dtype)
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(result)
    return to_device(tensor.to(getattr(torch, dtype, tensor.dtype)), template.device)


def widest_float_on(device: Any) -> str:
    """The widest float dtype that a torch device has. Apple's MPS has no float64."""
    return "float32" if device.type == "mps" else "float64"


def to_device(tensor: Array, device: Any) -> Array:
    """Move a tensor. If the device has no float64, narrow it first, since the move would fail."""
    if widest_float_on(device) == "float32" and dtype_name(tensor) == "float64":
        tensor = tensor.float()
    return tensor.to(device)


def _to_jax(template: Array, result: np.ndarray, dtype: str) -> Array:
    jax, devices = sys.modules["jax"], template.devices()
    result = result.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False)
    return jax.device_put(result, *devices if template.committed and len(devices) == 1 else ())


def as_flags(name: str, array: np.ndarray) -> np.ndarray:
    """Booleans, from booleans or from numbers that are all 0 or 1."""
    if array.dtype == bool:
        return array
    flags = np.asarray(array == 1)
    if np.count_nonzero(flags) != np.count_nonzero(array != 0):
        raise ValueError(
            f"{name} holds {array[~flags & (array != 0)][0]}; expected {FLAG.expected}"
        )
    return flags


def checked(name: str, value: Any, kind: Kind | None = None) -> Any:
    """One Python number, fraction or symbol, of `kind` or of the kind that the name has."""
    kind = kind or ARGUMENTS[name].kind
    if kind.whole:
        if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
            raise TypeError(f"{name} is {value!r}; expected {kind.expected}")
        value = int(value)
    elif type(value) not in (float, int) and not is_exact(value):
        array = to_numpy(name, value)
        if array.ndim or array.dtype == bool:
            came = f"has shape {array.shape}" if array.ndim else f"is {value!r}"
            raise TypeError(f"{name} {came}; expected one number")
        value = array.item()
    if not is_unknown(value) and not kind.low <= value <= kind.high:
        raise ValueError(f"{name} is {value}; expected {kind.expected}")
    return value


unit_interval = partial(checked, kind=RATE)
non_negative = partial(checked, kind=SIZE)
positive_integer = partial(checked, kind=COUNT)


def same_shape(name: str, shape: tuple[int, ...], other: str, expected: tuple[int, ...]) -> None:
    """Refuse shapes that differ: a broadcast would be silently wrong."""
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape} but {other} has shape {expected}; they must agree exactly"
        )


def checked_axis(time_axis: Any, shape: tuple[int, ...]) -> int:
    """The axis of time, which one axis implies and more must name."""
    if not shape:
        raise ValueError("the inputs are single numbers; expected arrays with a time axis")
    if time_axis is None:
        if len(shape) == 1:
            return 0
        raise ValueError(
            f"time_axis is needed for inputs of shape {shape}: "
            "pass time_axis=0 for [time, batch], or time_axis=1 for [batch, time]"
        )
    if isinstance(time_axis, bool) or not isinstance(time_axis, (int, numbers.Integral)):
        raise TypeError(f"time_axis is {time_axis!r}; expected an integer")
    if not -len(shape) <= int(time_axis) < len(shape):
        raise ValueError(f"time_axis is {time_axis}, but the inputs have shape {shape}")
    return int(time_axis) % len(shape)
