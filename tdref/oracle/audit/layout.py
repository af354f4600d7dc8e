"""Saved arrays, checked against each other and turned into [time, column]."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tdref import arrays
from tdref.arrays import checked_axis
from tdref.oracle.form import EPSILON, Form

MAX_STEPS = 10**8
FINEST = EPSILON["float32"]  # A float64 file often holds numbers that were computed in float32.
_HALVES = ("bfloat16", "float16")


def numbers(name: str, value: Any) -> np.ndarray:
    """A saved array in NumPy, shared where possible."""
    if math.prod(getattr(value, "shape", ())) > 2 * MAX_STEPS:  # Before a view is copied out.
        raise ValueError(f"{name} has shape {tuple(value.shape)}; the limit is {MAX_STEPS:,} steps")
    if isinstance(value, np.ndarray) and value.dtype == "V2":  # How np.savez writes bfloat16.
        return (value.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if _holds_rows(value):  # Tensors in a list may need detaching.
        value = [numbers(name, row) for row in value]
    array = arrays.to_numpy(name, value)
    if array.dtype.kind == "O":
        return array.astype(np.float64)
    is_narrow = array.dtype.kind not in "iub" and array.itemsize < 4
    return array.astype(np.float32) if is_narrow else array


def _holds_rows(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    return (
        is_list
        and len(value) > 0
        and hasattr(value[0], "__len__")
        and not isinstance(value[0], str)
    )


def padded(given: dict[str, Any]) -> dict[str, Any]:
    """Lists of sequences of uneven lengths as [batch, time], with their mask. Else nothing."""
    lists = {k: [numbers(k, row).ravel() for row in v] for k, v in given.items() if _holds_rows(v)}
    sizes = {name: [row.size for row in rows] for name, rows in lists.items()}
    lead = min((k for k in sizes if len(set(sizes[k])) > 1), key=lambda k: sizes[k], default=None)
    if lead is None:
        return {}
    if len(sizes[lead]) * max(sizes[lead]) > MAX_STEPS:
        raise ValueError(f"{lead} is too large once it is padded; the limit is {MAX_STEPS:,} steps")
    inside = np.arange(max(sizes[lead])) < np.array(sizes[lead])[:, None]
    result: dict[str, Any] = {"mask": inside, "time_axis": 1}
    lasts = given.get("last_value")
    for name, rows in lists.items():
        if name in ("values", "values_with_last") and sizes[name] == [n + 1 for n in sizes[lead]]:
            result[name], lasts = None, [row[-1] for row in rows]
            name, rows = "values", [row[:-1] for row in rows]
        elif set(sizes[name]) == {1}:  # One number for each sequence.
            continue
        elif sizes[name] != sizes[lead]:
            raise ValueError(f"the sequences of {name} and {lead} differ in length")
        entries = np.concatenate(rows)
        result[name] = np.zeros(inside.shape, entries.dtype)
        result[name][inside] = entries
    if lasts is not None and "next_values" not in result:  # Each follows its own sequence's end.
        lasts = one_each("last_value", numbers("last_value", lasts), len(inside))[:, None]
        is_last = np.arange(inside.shape[1]) == inside.sum(1, keepdims=True) - 1
        result |= {"next_values": np.where(is_last, lasts, np.nan), "last_value": None}
    return result


def one_each(name: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.size != count:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one entry for each of {count:,} sequences"
        )
    return array.ravel()


def constant(name: str, value: Any) -> Any:
    """A scalar, however it was saved, with the digits that were typed for it."""
    array = numbers(name, value)
    if not array.size or (array.size > 1 and array.min() != array.max()):
        raise ValueError(f"{name} has shape {array.shape} and no single value; expected one number")
    entry = array.flat[0]
    return float(str(entry)) if array.dtype.kind == "f" else entry.item()


def precision(value: Any, array: np.ndarray) -> float:
    """The epsilon of the format that `value` was computed in, even if it was widened since."""
    if (stated := str(getattr(value, "dtype", "")).removeprefix("torch.")) in _HALVES:
        return EPSILON[stated]
    distinct = np.unique(sample(array)).astype(np.float64)
    for name in _HALVES:
        if (Form(array="torch", dtype=name).representable(distinct) == distinct).all():
            # Rounding sets the last bit half of the time. Small whole numbers leave it clear.
            last_bits = np.frexp(distinct)[0] * 2 / EPSILON[name] % 2
            return EPSILON[name] if last_bits.sum() >= max(3, distinct.size / 8) else FINEST
    return FINEST


def sample(array: np.ndarray) -> np.ndarray:
    """A few thousand of the entries that are finite and not zero, evenly spread."""
    entries = array[np.isfinite(array) & (array != 0)]
    return entries[:: entries.size // 4096 + 1]


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _trimmed(shape[:-1]) if shape[-1:] == (1,) else shape


@dataclass(frozen=True)
class Layout:
    """The shape of the output, which every other array must share, bar trailing axes of 1."""

    lead: str
    shape: tuple[int, ...]
    time_axis: int

    @classmethod
    def of(cls, lead: str, shape: tuple[int, ...], time_axis: Any) -> "Layout":
        if not 0 < math.prod(shape) <= MAX_STEPS:
            raise ValueError(f"{lead} has shape {shape}; expected from 1 to {MAX_STEPS:,} steps")
        if time_axis is None and len(_trimmed(shape)) < 2:
            time_axis = 0
        return cls(lead, shape, checked_axis(time_axis, shape) % len(shape))

    def has_extra_row(self, array: np.ndarray) -> bool:
        longer = tuple(n + (axis == self.time_axis) for axis, n in enumerate(self.shape))
        return _trimmed(array.shape) == _trimmed(longer)

    def rows(self, name: str, array: np.ndarray, extra: bool = False) -> np.ndarray:
        """An array with a number for each step, or with one `extra` row, as [time, column]."""
        if extra and not self.has_extra_row(array):
            raise self._misfit(name, array, "one more row")
        if not extra and _trimmed(array.shape) != _trimmed(self.shape):
            arrays.same_shape(name, array.shape, self.lead, self.shape)
        shape = [n + extra * (axis == self.time_axis) for axis, n in enumerate(self.shape)]
        by_time = np.moveaxis(array.reshape(shape), self.time_axis, 0)
        return by_time.reshape(len(by_time), -1)

    def row(self, name: str, array: np.ndarray) -> np.ndarray:
        """An array with a number for each column."""
        if [n for n in array.shape if n != 1] != [n for n in self._batch if n != 1]:
            raise self._misfit(name, array, f"shape {self._batch}")
        return array.ravel()

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """[time, column] in the output's own shape."""
        return np.moveaxis(rows.reshape(len(rows), *self._batch), 0, self.time_axis)

    def index(self, t: int, column: int) -> tuple[int, ...]:
        index = [int(i) for i in np.unravel_index(column, self._batch)] if self._batch else []
        index.insert(self.time_axis, int(t))
        return tuple(index)

    @property
    def _batch(self) -> tuple[int, ...]:
        return self.shape[: self.time_axis] + self.shape[self.time_axis + 1 :]

    def _misfit(self, name: str, array: np.ndarray, expected: str) -> ValueError:
        return ValueError(
            f"{name} has shape {array.shape} but {self.lead} has shape {self.shape}; if time_axis "
            f"is really {self.time_axis}, it should have {expected}"
        )
