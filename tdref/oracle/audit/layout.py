"""Converts between the shape that a run saved and the [time, column] shape of an audit.

An *audit* computes a training run's advantages or returns again, from the rewards and values that
the run saved, and compares them with the run's own: its *saved result*.

Saved arrays may have time on any axis, and any number of batch axes. The audit moves time to the
front, and flattens the batch axes into columns, one for each environment or sequence. Reports
convert positions back.
"""

import math
from dataclasses import dataclass

import numpy as np

from tdref.arrays import checked_axis
from tdref.oracle.audit.conversion import MAX_STEPS

Shape = tuple[int, ...]


class LayoutError(ValueError):
    """An array's shape does not fit that of the saved result."""


@dataclass(frozen=True)
class Layout:
    """The shape of the saved result. Other arrays must share it, apart from trailing axes of 1."""

    output: str  # The name of that result, for error messages.
    shape: Shape
    time_axis: int

    @classmethod
    def of(cls, output: str, shape: Shape, time_axis: float | None) -> "Layout":
        """A layout with a checked size and time axis.

        `time_axis` may be None for the shapes (T,) and (T, 1), but not for (1, T), which could be
        one step of T environments. It may come from a file as any number: a float is refused here.
        """
        if not 0 < math.prod(shape) <= MAX_STEPS:
            raise ValueError(f"{output} has shape {shape}; expected from 1 to {MAX_STEPS:,} steps")
        if time_axis is None and len(_without_trailing_ones(shape)) < 2:
            time_axis = 0
        return cls(output, shape, checked_axis(time_axis, shape))

    def has_extra_step(self, array: np.ndarray) -> bool:
        """Whether the array has one more timestep than the result, as values often do."""
        return _without_trailing_ones(array.shape) == _without_trailing_ones(self._with_extra_step)

    def by_time(self, name: str, array: np.ndarray) -> np.ndarray:
        """An array with a number for each step, as [time, column]."""
        if _without_trailing_ones(array.shape) != _without_trailing_ones(self.shape):
            raise LayoutError(
                f"{name} has shape {array.shape} but {self.output} has shape {self.shape}; save "
                "both in the same shape, with one entry for each step"
            )
        return self._time_first(array.reshape(self.shape))

    def by_time_with_extra_step(self, name: str, array: np.ndarray) -> np.ndarray:
        """An array with one more timestep than the result, as [time + 1, column]."""
        if not self.has_extra_step(array):
            raise self._shape_error(name, array, self._with_extra_step)
        return self._time_first(array.reshape(self._with_extra_step))

    def by_column(self, name: str, array: np.ndarray) -> np.ndarray:
        """An array with one number for each environment or sequence, as [column]."""
        if [n for n in array.shape if n != 1] != [n for n in self._batch_shape if n != 1]:
            raise self._shape_error(name, array, self._batch_shape)
        return array.ravel()

    def to_saved_shape(self, array: np.ndarray) -> np.ndarray:
        """A [time, column] array in the shape of the saved result."""
        return np.moveaxis(array.reshape(len(array), *self._batch_shape), 0, self.time_axis)

    def saved_index(self, t: int, column: int) -> Shape:
        """The index in the saved result of the entry [t, column]."""
        batch_index = np.unravel_index(column, self._batch_shape) if self._batch_shape else ()
        index = [int(i) for i in batch_index]
        index.insert(self.time_axis, int(t))
        return tuple(index)

    @property
    def _batch_shape(self) -> Shape:
        return self.shape[: self.time_axis] + self.shape[self.time_axis + 1 :]

    @property
    def _with_extra_step(self) -> Shape:
        return tuple(n + 1 if axis == self.time_axis else n for axis, n in enumerate(self.shape))

    def _time_first(self, array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(array, self.time_axis, 0)
        return moved.reshape(len(moved), -1)

    def _shape_error(self, name: str, array: np.ndarray, expected: Shape) -> LayoutError:
        return LayoutError(
            f"{name} has shape {array.shape} but {self.output} has shape {self.shape}; if "
            f"time_axis is really {self.time_axis}, {name} should have shape {expected}. "
            "Check time_axis, and save the arrays before they are flattened."
        )


def _without_trailing_ones(shape: Shape) -> Shape:
    while shape and shape[-1] == 1:
        shape = shape[:-1]
    return shape
