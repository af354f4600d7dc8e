"""Group ids, such as the prompt of each sampled response, in the forms that the engines need.

Trainers name a prompt by an index, a UUID string or a 64-bit hash. The engines take numbers only,
and a cast must never merge two different ids. So ids that a cast could change are replaced by
0, 1, 2 and so on. Only which rows share an id matters.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array, is_jax, is_tensor

# JAX narrows to 32 bits by default, and float32 holds every whole number only up to this size.
LARGEST_SAFE_ID = 2**24


def as_group_numbers(groups: Array) -> Array:
    """`groups` as numbers that are equal exactly where the ids are equal."""
    if isinstance(groups, (list, tuple)):
        # NumPy would merge 1 with "1", and `torch.compile` can follow only plain Python here.
        return _number_in_order_seen(groups, {})
    if groups is None or is_tensor(groups) or is_jax(groups):
        return groups
    ids = np.asarray(groups)
    if ids.dtype == object:
        numbers: dict[Hashable, int] = {}
        return np.array([_number_of(entry, numbers) for entry in ids.flat], int).reshape(ids.shape)
    if ids.dtype.kind in "SU":
        return _ranks(ids)
    if ids.dtype.kind in "iu" and ids.dtype.isnative:  # Compiled code reads these without a cast.
        return groups
    return _ranks(ids) if _has_large_whole_numbers(ids) else groups


def safe_to_narrow(ids: NDArray) -> NDArray:
    """Ids that stay distinct when torch or JAX casts them to 32 bits."""
    return _ranks(ids) if _has_large_whole_numbers(ids) else ids


def _ranks(ids: NDArray) -> NDArray:
    return np.unique(ids, return_inverse=True)[1].reshape(ids.shape)


def _number_in_order_seen(ids: Sequence[Any], numbers: dict[Hashable, int]) -> list[Any]:
    """Nested lists with each id replaced by its entry in `numbers`, which gains the new ids."""
    numbered: list[Any] = []
    for entry in ids:
        if hasattr(entry, "tolist"):  # Tensors are hashed by identity, so compare their values.
            entry = entry.tolist()
        if isinstance(entry, (list, tuple)):
            numbered.append(_number_in_order_seen(entry, numbers))
        else:
            numbered.append(_number_of(entry, numbers))
    return numbered


def _number_of(group_id: Hashable, numbers: dict[Hashable, int]) -> int:
    if group_id not in numbers:
        if group_id is None or (isinstance(group_id, float) and not _is_whole(group_id)):
            raise ValueError(f"groups holds {group_id}; expected whole numbers or strings")
        numbers[group_id] = len(numbers)
    return numbers[group_id]


def _is_whole(number: float) -> bool:
    return math.isfinite(number) and number == math.floor(number)


def _has_large_whole_numbers(ids: NDArray) -> bool:
    """Ids that are not whole numbers are left as they are, to be refused later."""
    if ids.dtype.kind not in "iuf" or ids.size == 0:
        return False
    if ids.min() >= -LARGEST_SAFE_ID and ids.max() <= LARGEST_SAFE_ID:
        return False
    return bool(np.isfinite(ids).all() and (ids == ids.round()).all())
