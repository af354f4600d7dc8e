"""The arguments of one estimator call, checked against each other and laid out for the loops."""

import math
import numbers
import sys
from typing import Any

import numpy as np

from tdref.maths import arrays
from tdref.maths.arrays import Array

FLOAT32, FLOAT64, BOOL, EXACT = map(np.dtype, (np.float32, np.float64, bool, object))


class Rollout:
    """Flat arrays of one length and one dtype, and the way back to the caller's kind of array.

    `data` holds the arrays by name, `weights` the arguments from 0 to 1 that may be one number or
    one for each row, and `constants` checked scalars. `numbers` lists all three in that order.
    `tables` are arrays with one more axis, for actions, which comes last.
    """

    __slots__ = (
        "dtype", "flags", "numbers", "order", "result_dtype", "shape", "size", "tables", "tensor",
    )  # fmt: skip

    def __init__(
        self,
        data: dict[str, Array],
        weights: dict[str, Any],
        flags: dict[str, Array | None],
        constants: tuple[Any, ...] = (),
        tables: dict[str, Array] | None = None,
    ) -> None:
        self.tensor: Any = None
        self.result_dtype: Any = None
        self.tables: list[np.ndarray] = []
        arguments = (data, weights, flags, constants, tables or {})
        if not (self._lay_out(*arguments) or self._lay_out_tensors(*arguments)):
            self._convert(*arguments)

    def _lay_out_tensors(
        self, data: Any, weights: Any, flags: Any, constants: Any, tables: Any
    ) -> bool:
        self.tensor = next(iter(data.values()))
        if not arrays.is_tensor(self.tensor):
            return False
        try:
            data = {name: tensor.numpy() for name, tensor in data.items()}
            flags = {name: flag if flag is None else flag.numpy() for name, flag in flags.items()}
            tables = tables and {name: tensor.numpy() for name, tensor in tables.items()}
        except (AttributeError, RuntimeError, TypeError):  # Not all are plain tensors on the CPU.
            return False
        return self._lay_out(data, weights, flags, constants, tables)

    def _lay_out(self, data: Any, weights: Any, flags: Any, constants: Any, tables: Any) -> bool:
        """Take the arguments as they are, if they need no conversion. Small calls live on this."""
        flat: list[Any] = []
        shape = dtype = None
        for array in data.values():
            if type(array) is not np.ndarray:
                return False
            if shape is None:
                shape, dtype = array.shape, array.dtype
                if (dtype is not FLOAT32 and dtype is not FLOAT64) or array.flags.fnc:
                    return False
            elif array.shape != shape or array.dtype is not dtype:
                return False
            flat.append(array.ravel())
        for weight in weights.values():
            if type(weight) is not float or not 0 <= weight <= 1:
                return False
            flat.append(weight)
        for constant in constants:
            if type(constant) not in (int, float):
                return False
            flat.append(float(constant))
        flat_flags = []
        for flag in flags.values():
            if flag is not None:
                if type(flag) is not np.ndarray or flag.shape != shape:
                    return False
                flag = flag.ravel()
                if flag.dtype is not BOOL and (
                    flag.dtype is not dtype or arrays.count_stray_flags(flag)
                ):
                    return False
            flat_flags.append(flag)
        for table in tables.values():
            if (
                type(table) is not np.ndarray
                or table.dtype is not dtype
                or not table.ndim
                or table.shape[:-1] != shape
            ):
                return False
            self.tables.append(table.reshape(flat[0].size, table.shape[-1]))
        self.numbers: tuple[Any, ...] = tuple(flat)
        self.flags: tuple[Any, ...] = tuple(flat_flags)
        self.shape: Any = shape
        self.dtype: Any = dtype
        self.size: int = flat[0].size
        self.order: Any = "C"
        return True

    def _convert(
        self,
        data: dict[str, Array],
        weights: dict[str, Any],
        flags: dict[str, Array | None],
        constants: tuple[Any, ...],
        tables: dict[str, Array],
    ) -> None:
        per_step = {name: weight for name, weight in weights.items() if _has_axes(weight)}
        scalars = {
            name: arrays.unit_interval(name, weight)
            for name, weight in weights.items()
            if name not in per_step
        }
        numeric = data | per_step | tables
        given = numeric | {name: flag for name, flag in flags.items() if flag is not None}
        plain = {name: arrays.to_numpy(name, value) for name, value in given.items()}
        self.tensor = _first_tensor(given)

        lead = next(iter(data))
        self.shape, self.size = plain[lead].shape, plain[lead].size
        for name, array in plain.items():
            if name not in tables:
                arrays.same_shape(name, array.shape, lead, self.shape)
            elif array.shape[:-1] != self.shape or not array.ndim:
                raise ValueError(
                    f"{name} has shape {array.shape} but {lead} has shape {self.shape}; "
                    "expected that shape and one more axis, for actions, at the end"
                )
        for name in per_step:
            arrays.all_in_unit_interval(name, plain[name])

        self._choose_dtype(numeric, plain, (*scalars.values(), *constants))
        # A transposed view is read in its own memory order rather than copied.
        self.order = "F" if plain[lead].flags.fnc and not tables else "C"
        scalar = arrays.exact if self.dtype is EXACT else float
        self.numbers = (
            *(
                scalar(scalars[name]) if name in scalars else self._flat(plain[name])
                for name in data | weights
            ),
            *map(scalar, constants),
        )
        self.flags = tuple(
            self._flat_flags(name, plain[name]) if name in plain else None for name in flags
        )
        self.tables = [
            self._flat(plain[name]).reshape(self.size, plain[name].shape[-1]) for name in tables
        ]

    def _choose_dtype(
        self, numeric: dict[str, Array], plain: dict[str, np.ndarray], scalars: tuple[Any, ...]
    ) -> None:
        floats = [
            value if self.tensor is not None and arrays.is_tensor(value) else plain[name]
            for name, value in numeric.items()
            if plain[name].size and plain[name].dtype.kind not in "iubO"
        ] or [value for value in numeric.values() if _is_empty_floats(value)]
        given = map(plain.__getitem__, numeric)
        if arrays.wants_exact(
            given, scalars if self.tensor is None else (), has_floats=bool(floats)
        ):
            self.dtype = EXACT
            return
        dtypes = {array.dtype for array in floats} or {FLOAT64}
        widest = max(dtypes, key=lambda dtype: dtype.itemsize)
        if widest.itemsize < 4 and len(set(map(arrays.float_name, floats))) > 1:
            widest = FLOAT32  # Neither of float16 and bfloat16 holds the other.
        self.dtype = FLOAT32 if widest.itemsize <= 4 else FLOAT64
        if widest.itemsize != self.dtype.itemsize:
            self.result_dtype = widest

    def _flat(self, array: np.ndarray) -> np.ndarray:
        if self.dtype is EXACT:
            return arrays.exact_array(array.ravel(self.order))
        return np.asarray(array, self.dtype, self.order).ravel(self.order)

    def _flat_flags(self, name: str, array: np.ndarray) -> np.ndarray:
        flat = array.ravel(self.order)
        if flat.dtype == self.dtype != EXACT and not arrays.count_stray_flags(flat):
            return flat  # The loops read 0.0 and 1.0 too, which saves a copy.
        return arrays.as_flags(name, flat)

    def extents(self, time_axis: int | None) -> tuple[int, int, int]:
        """How many entries lie outside the time axis in memory, along it, and inside it."""
        shape = self.shape
        if type(time_axis) is not int or not -len(shape) <= time_axis < len(shape):
            time_axis = checked_axis(time_axis, shape)
        steps = shape[time_axis]
        outer = math.prod(shape[:time_axis])
        inner = self.size and self.size // (outer * steps)
        return (outer, steps, inner) if self.order == "C" else (inner, steps, outer)

    def restore(self, flat: np.ndarray) -> Array:
        """A flat result in the shape, dtype and kind of array that the caller gave."""
        result = flat.reshape(self.shape) if self.order == "C" else flat.reshape(self.shape[::-1]).T
        if self.tensor is None or self.dtype is EXACT:
            return result if self.result_dtype is None else result.astype(self.result_dtype)
        torch, dtype = sys.modules["torch"], self.result_dtype
        if dtype is None and self.tensor.is_cpu:
            return torch.from_numpy(result)
        if isinstance(dtype, np.dtype):
            dtype = getattr(torch, dtype.name, None)
        return torch.from_numpy(result).to(self.tensor.device, dtype)


def _has_axes(value: Any) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def _is_empty_floats(value: Any) -> bool:
    """An empty array still has a dtype to keep, which an empty list does not."""
    return hasattr(value, "dtype") and arrays.float_name(value) is not None


def _first_tensor(given: dict[str, Array]) -> Any:
    tensors = {name: value for name, value in given.items() if arrays.is_tensor(value)}
    first = next(iter(tensors), "")
    for name, tensor in tensors.items():
        if tensor.device != tensors[first].device:
            raise ValueError(
                f"{name} is on {tensor.device} but {first} is on {tensors[first].device}; "
                "expected one device"
            )
    return tensors.get(first)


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
    if isinstance(time_axis, bool) or not isinstance(time_axis, numbers.Integral):
        raise TypeError(f"time_axis is {time_axis!r}; expected an integer")
    if not -len(shape) <= int(time_axis) < len(shape):
        raise ValueError(f"time_axis is {time_axis}, but the inputs have shape {shape}")
    return int(time_axis)
