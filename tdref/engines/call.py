"""The arguments of one call to an estimator, after validation, as the engines receive them.

A row is one timestep of one sequence, so `rewards` of shape [T, B] has T·B rows. Some arguments
have extra axes after the rows' axes, such as the action axis of `next_q`, of shape [T, B, A].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import ARGUMENTS, ROWS
from tdref.arrays import Array

Shape = tuple[int, ...]
EXACT = np.dtype(object)  # The dtype of a call on fractions or SymPy expressions.


class Everywhere(NamedTuple):
    """Pass this in place of an array whose entries all equal `number`."""

    number: float


class Dimensions:
    """Everything about a call that does not depend on the numbers in its arrays.

    Attributes:
        shape: The shape of the rows, such as (T, B).
        extra_axes: The length of each extra axis by its name, such as {"action": 6}.
        time_axis: Which axis of `shape` is time.
        n: The length of an n-step window, or None if each row has its own in the argument "n".
    """

    def __init__(
        self, shape: Shape, extra_axes: dict[str, int], time_axis: int, n: int | None
    ) -> None:
        self.shape = shape
        self.extra_axes = extra_axes
        self.time_axis = time_axis
        self.n = n
        self.row_count = math.prod(shape)

    def around_time(self) -> tuple[int, int, int]:
        """The shape as (outer, steps, inner): the axes before time, time, and the axes after it.

        In a flat array, the entry [o, t, i] is at the index (o·steps + t)·inner + i.
        """
        before, after = self.shape[: self.time_axis], self.shape[self.time_axis + 1 :]
        return math.prod(before), self.shape[self.time_axis], math.prod(after)

    def shape_with(self, extra_axis: str) -> Shape:
        """The shape of the rows, followed by `extra_axis` unless that is empty."""
        if extra_axis:
            return (*self.shape, self.extra_axes[extra_axis])
        return self.shape

    def with_axis_as_rows(self, extra_axis: str) -> "Dimensions":
        """The dimensions in which each entry along `extra_axis` is a row of its own."""
        return Dimensions(self.shape_with(extra_axis), {}, self.time_axis, self.n)

    def transposed(self) -> "Dimensions":
        """The dimensions with the axes of the rows in reverse order."""
        time_axis = len(self.shape) - 1 - self.time_axis
        return Dimensions(self.shape[::-1], self.extra_axes, time_axis, self.n)


class Call:
    """The arguments by name, their dimensions, and the dtype of the results.

    A value is an array, or one number or flag that holds for every row. The plain and compiled
    engines take flat NumPy arrays. The array engine takes shaped arrays, and needs no `dtype`.
    """

    def __init__(
        self, values: dict[str, Array], dims: Dimensions, dtype: np.dtype | None = None
    ) -> None:
        self.values = values
        self.dims = dims
        self.dtype = dtype

    def with_values(self, values: dict[str, Array], dims: Dimensions | None = None) -> "Call":
        """A copy with `values` added or replaced, and with other dimensions if they are given."""
        return Call({**self.values, **values}, dims or self.dims, self.dtype)


def axes_of(name: str) -> tuple[str, ...]:
    """The axes that the argument `name` has when it is an array. "row" stands for the rows'."""
    return ARGUMENTS[name].axes or ROWS


def extra_axes_of(name: str) -> list[str]:
    """The axes of the argument `name` that are not the rows', such as ["action"]."""
    return [axis for axis in axes_of(name) if axis != "row"]


def default_flag(name: str) -> bool | None:
    """The value of a flag that the caller left out: False for `terminated`, True for `mask`.

    A table of flags, such as the legal actions, stays None.
    """
    if axes_of(name) != ROWS:
        return None
    return bool(ARGUMENTS[name].simplest[0])


def flat_axis_as_rows(call: Call, names: Sequence[str], extra_axis: str) -> Call:
    """A call on flat arrays in which each entry along `extra_axis` is a row of its own.

    The arguments in `names` are repeated to fill the new shape.
    """
    length = call.dims.extra_axes[extra_axis]
    repeated = {}
    for name in names:
        value = call.values[name]
        if np.ndim(value) == 0:
            continue
        if axes_of(name) == ROWS:
            repeated[name] = np.repeat(value, length)
        elif "row" not in axes_of(name):
            repeated[name] = np.tile(value, call.dims.row_count)
    return call.with_values(repeated, call.dims.with_axis_as_rows(extra_axis))


def flat_repeat_along_time(per_sequence: NDArray, dims: Dimensions) -> NDArray:
    """A flat array with one entry for each row, from one with an entry for each sequence."""
    outer, steps, inner = dims.around_time()
    return per_sequence.reshape(outer, 1, inner).repeat(steps, axis=1).ravel()
