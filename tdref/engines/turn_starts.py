"""Finds the first kept token of each turn of a conversation, in the library of the mask or the ids.

A row function may not compare numbers, so the ids are compared here and reach it as flags.
"""

import sys

import numpy as np
from numpy.typing import NDArray

from tdref import arrays
from tdref.arrays import Array
from tdref.engines import backends, tracing, validation
from tdref.engines.call import Shape


def find_turn_starts(
    shape: Shape, mask: Array, turn_ids: Array | None, time_axis: int | None
) -> Array:
    """Flags in the rewards' `shape`. Without ids, each unbroken run of kept tokens is a turn."""
    if mask is None:
        raise TypeError("mask is None; expected an array that is true for the kept tokens")
    if turn_ids is None and not tracing.is_torch_compiling():
        (view,), _ = backends.numpy_views((mask,))
        if type(view) is np.ndarray and view.dtype == bool and view.shape == shape:
            return _starts_of_runs(view, arrays.checked_axis(time_axis, shape))

    backend = backends.backend_of(mask, turn_ids)
    xp = backend.xp

    def read(name: str, value: Array) -> Array:
        arrays.refuse_unusual(name, value)
        array = backend.asarray(backend.read_array(name, value))
        arrays.same_shape(name, tuple(array.shape), "rewards", shape)
        return array

    kept = read("mask", mask) != 0  # The estimator refuses a mask that is not made of flags.
    axis = arrays.checked_axis(time_axis, shape)
    along_time = [length if each == axis else 1 for each, length in enumerate(shape)]
    positions = backend.arange(shape[axis]).reshape(along_time)
    if turn_ids is None:
        return kept & ((positions == 0) | ~xp.roll(kept, 1, axis))

    ids = read("turn_ids", turn_ids)
    if 0 in shape:
        return kept
    validation.check_integer_dtype("turn_ids", arrays.dtype_name(ids))
    latest_kept = _running_maximum(xp.where(kept, positions, -1), axis)
    previous_kept = xp.where(positions == 0, -1, xp.roll(latest_kept, 1, axis))
    previous_ids = _take_along(ids, xp.where(previous_kept < 0, 0, previous_kept), axis)
    return kept & ((previous_kept < 0) | (ids != previous_ids))


def _starts_of_runs(kept: NDArray[np.bool_], axis: int) -> NDArray[np.bool_]:
    """The usual case, in NumPy alone. On a small batch it is several times faster."""
    starts = kept.copy()
    starts.swapaxes(0, axis)[1:] &= ~kept.swapaxes(0, axis)[:-1]
    return starts


def _running_maximum(array: Array, axis: int) -> Array:
    if arrays.is_tensor(array):
        return array.cummax(axis).values
    if arrays.is_jax(array):
        return sys.modules["jax"].lax.cummax(array, axis)
    return np.maximum.accumulate(array, axis)


def _take_along(array: Array, indices: Array, axis: int) -> Array:
    if arrays.is_tensor(array):
        return array.gather(axis, indices)
    xp = sys.modules["jax.numpy"] if arrays.is_jax(array) else np
    return xp.take_along_axis(array, indices, axis)
