"""Operations on whole arrays that torch and JAX spell differently, for use in `tdref.maths`."""

import sys
from functools import reduce
from operator import add

import numpy as np

from tdref import arrays
from tdref.arrays import Array
from tdref.engines.validation import check_per_sequence

# Up to this length, JAX reduces an axis over twice as fast if the reduction is written out.
LONGEST_UNROLLED_AXIS = 8


def max_of_last_axis(table: Array) -> Array:
    """The maximum along the last axis. It is NaN if any entry is."""
    if arrays.is_tensor(table):
        return table.amax(-1)
    jnp, length = sys.modules["jax.numpy"], table.shape[-1]
    if length <= LONGEST_UNROLLED_AXIS:
        return reduce(jnp.maximum, [table[..., k] for k in range(length)])
    # On a CPU, JAX's own maximum loses NaN in large arrays.
    return jnp.where(jnp.isnan(table).any(-1), jnp.nan, table.max(-1))


def sum_of_last_axis(table: Array) -> Array:
    length = table.shape[-1]
    if arrays.is_tensor(table) or length > LONGEST_UNROLLED_AXIS:
        return table.sum(-1)
    return reduce(add, [table[..., k] for k in range(length)])


def take(table: Array, indices: Array) -> Array:
    """One choice for each row: from `table` [T, B, A, ...] by `indices` [T, B], get [T, B, ...]."""
    axis = indices.ndim
    new_axes = [None] * (table.ndim - axis)
    indices = indices[(..., *new_axes)]
    if arrays.is_tensor(table):
        indices = indices.long().expand(*table.shape[:axis], 1, *table.shape[axis + 1 :])
        return table.gather(axis, indices).squeeze(axis)
    jnp = sys.modules["jax.numpy"]
    return jnp.take_along_axis(table, indices.astype("int32"), axis, mode="clip").squeeze(axis)


def repeat_along_time(name: str, per_sequence: Array, like: Array, time_axis: int | None) -> Array:
    """An array in the shape of `like`, from the argument `name` with a number for each sequence."""
    if arrays.is_tensor(per_sequence):
        xp = sys.modules["torch"]
    elif arrays.is_jax(per_sequence):
        xp = sys.modules["jax.numpy"]
    else:
        xp, per_sequence = np, arrays.to_numpy(name, per_sequence)
    shape = arrays.shape_of("the tokens", like)
    axis = arrays.checked_axis(time_axis, shape)
    with_time_axis = check_per_sequence(name, tuple(per_sequence.shape), shape, axis)
    return xp.broadcast_to(per_sequence.reshape(with_time_axis), shape)
