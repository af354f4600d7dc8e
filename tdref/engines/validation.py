"""Checks an estimator's arguments against the table in `tdref.arguments`, and against each other.

A row is one timestep of one sequence. The first argument, usually `rewards`, has one entry for each
row, and every other array must agree with its shape exactly. Nothing is broadcast, because a
broadcast between [B] and [B, 1] gives a wrong result and no error.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdref import arrays
from tdref.arguments import ARGUMENTS, COUNT, FLAG, GRID, INDEX, PROBABILITY, TERM
from tdref.arrays import Array
from tdref.engines.call import Dimensions, Everywhere, Shape, axes_of, extra_axes_of
from tdref.engines.spec import EstimatorSpec

Reader = Callable[[str, Any], Any]


def is_array_argument(name: str, value: Any) -> bool:
    """Whether `value` is to be read as an array. `gamma`, for example, may also be one number."""
    argument = ARGUMENTS[name]
    if isinstance(value, Everywhere) or (value is None and argument.kind is FLAG):
        return False
    if argument.axes:
        return True
    return argument.per_row and arrays.has_axes(value)


def read_arguments(
    arguments: dict[str, Any], read_array: Reader, read_single: Reader
) -> dict[str, Any]:
    """Each argument through the reader for its form. `Everywhere` and absent flags stay as is."""
    inputs = {}
    for name, value in arguments.items():
        if is_array_argument(name, value):
            inputs[name] = read_array(name, value)
        elif ARGUMENTS[name].axes:
            inputs[name] = value
        else:
            inputs[name] = read_single(name, value)
    return inputs


def read_number(name: str, value: Any) -> Any:
    """One checked number. It may come as an array of one entry, as `log_alpha.exp()` does."""
    if arrays.has_axes(value):
        array = arrays.to_numpy(name, value)
        if array.size == 1:
            value = array.ravel()[0]
    return arrays.checked(name, value)


def check_dimensions(
    spec: EstimatorSpec, shapes: dict[str, Shape], n: int | None, time_axis: int | None
) -> Dimensions:
    """The dimensions of a call whose array arguments have `shapes`, which must fit together."""
    first = spec.names[0]
    shape = shapes[first]
    lengths: dict[str, tuple[int, str]] = {}  # Of each extra axis, and who had that axis first.
    for name, found in shapes.items():
        if extra_axes_of(name):
            _check_extra_axes(name, found, first, shape, lengths)
        elif name not in spec.per_sequence:
            arrays.same_shape(name, found, first, shape)

    axis = 0
    if time_axis is not None or spec.over.uses_time(n):
        axis = arrays.checked_axis(time_axis, shape)
    for name in spec.per_sequence:
        check_per_sequence(name, shapes[name], shape, axis)
    return Dimensions(shape, {name: length for name, (length, _) in lengths.items()}, axis, n)


def _check_extra_axes(
    name: str, found: Shape, first: str, shape: Shape, lengths: dict[str, tuple[int, str]]
) -> None:
    """Check an argument such as `next_q`, and add the lengths of its extra axes to `lengths`."""
    axes = extra_axes_of(name)
    has_rows = "row" in axes_of(name)
    leading = shape if has_rows else ()
    if len(found) != len(leading) + len(axes) or found[: len(leading)] != leading:
        start = f"{shape}, like {first}, and one more" if has_rows else "one"
        end = "s, then one for ".join(axes)
        raise ValueError(f"{name} has shape {found}; expected {start} axis for {end}s")
    for axis, length in zip(axes, found[len(leading) :]):
        expected, other = lengths.setdefault(axis, (length, name))
        if length != expected:
            raise ValueError(
                f"{name} has shape {found} but {other} has {expected} {axis}s; "
                f"give both the same number of {axis}s"
            )
        if ARGUMENTS[name].kind is GRID and length < 2:
            raise ValueError(f"{name} has shape {found}; expected at least two {axis}s")
        if length == 0 and math.prod(shape) > 0:
            raise ValueError(f"{name} has shape {found}; expected at least one {axis}")


def check_per_sequence(name: str, found: Shape, shape: Shape, time_axis: int) -> Shape:
    """Check one number for each sequence. Return its shape with a time axis of length 1."""
    before, after = shape[:time_axis], shape[time_axis + 1 :]
    if found not in ((*before, *after), (*before, 1, *after)):
        raise ValueError(
            f"{name} has shape {found}; for tokens of shape {shape}, expected one "
            f"number for each sequence: {(*before, *after)}"
        )
    return (*before, 1, *after)


def holds_real_numbers(name: str) -> bool:
    """Whether the argument's dtype affects the result's. That of flags and indices does not."""
    return not ARGUMENTS[name].kind.whole


def widest_float(dtype_names: Iterable[str]) -> str | None:
    """The float dtype that holds all the given float dtypes, or None if there are none."""
    floats = {name for name in dtype_names if "float" in name}
    if len(floats) < 2:
        return next(iter(floats), None)
    for name in ("float128", "float64"):
        if name in floats:
            return name
    return "float32"  # Also for float16 with bfloat16, since neither holds the other.


def first_foreign_array(arguments: dict[str, Any]) -> Array | None:
    """The first tensor, or else the first JAX array. All tensors must be on one device."""
    tensors = [(name, value) for name, value in arguments.items() if arrays.is_tensor(value)]
    if not tensors:
        return next((value for value in arguments.values() if arrays.is_jax(value)), None)
    first_name, first = tensors[0]
    for name, tensor in tensors:
        if tensor.device != first.device:
            raise ValueError(
                f"{name} is on {tensor.device} but {first_name} is on {first.device}; "
                "move them to one device"
            )
    return first


def has_entries_to_check(name: str) -> bool:
    """Any real number is a valid reward or value.

    Probabilities are checked as they are read, because a terminated row may hold anything.
    """
    return ARGUMENTS[name].kind is not TERM and ARGUMENTS[name].kind is not PROBABILITY


def check_entries(name: str, array: NDArray) -> NDArray:
    """Raise an error for an entry that is out of range. Return the array, with flags as `bool`."""
    kind = ARGUMENTS[name].kind
    if kind is FLAG:
        return arrays.as_flags(name, array)
    if kind is INDEX:
        return _as_indices(name, array)
    if kind is COUNT:
        return _as_counts(name, array)
    if kind is GRID:
        _check_rising(name, array)
    elif array.size:
        _check_range(name, array)
    return array


def _as_indices(name: str, array: NDArray) -> NDArray:
    """Buffers often store actions as floats. Their range is checked as they are read."""
    if array.dtype.kind in "iu" and array.dtype.isnative:
        return array
    array = array.astype(float)
    if ARGUMENTS[name].is_label:
        not_whole = array[~np.isfinite(array) | (array != array.round())]
        if not_whole.size:
            raise ValueError(f"{name} holds {not_whole[0]}; expected whole numbers or strings")
    return array


def check_integer_dtype(name: str, dtype_name: str) -> None:
    if "int" not in dtype_name:
        raise TypeError(f"{name} has dtype {dtype_name}; expected an array of integers")


def _as_counts(name: str, array: NDArray) -> NDArray:
    if array.size:
        check_integer_dtype(name, array.dtype.name)
        arrays.checked(f"an entry of {name}", int(array.min()), COUNT)
    if array.dtype.name == "uint64":  # Its largest values would wrap around to negative ones.
        array = np.minimum(array, np.uint64(np.iinfo(np.int64).max))
    return array.astype(np.int64, copy=False)


def _check_rising(name: str, array: NDArray) -> None:
    if array.dtype == object:
        known = np.array([entry for entry in array if not arrays.is_unknown(entry)], object)
    else:
        known = array
    is_finite = known.size == 0 or (known[0] > -math.inf and known[-1] < math.inf)
    if not (is_finite and all((known[:-1] < known[1:]).tolist())):
        raise ValueError(f"{name} holds {array}; expected {GRID.expected}")


def _check_range(name: str, array: NDArray) -> None:
    """NaN is refused in a setting such as `gamma`, but allowed in data such as `ratios`."""
    kind, is_setting = ARGUMENTS[name].kind, ARGUMENTS[name].per_row
    entries = array.ravel("K")  # In the order of memory, which needs no copy.
    candidates: Iterable[Any]
    if array.dtype == object:
        candidates = entries
    else:
        least = entries.item(entries.argmin())  # NaN if any is. `min` is slower on small arrays.
        if is_setting:
            candidates = (least, entries.item(entries.argmax()))
        else:
            candidates = (np.fmin.reduce(entries) if math.isnan(least) else least,)  # Skips NaN.
    for entry in candidates:
        if is_setting or entry == entry:
            arrays.checked(f"an entry of {name}", entry, kind)
