"""Turns saved values into NumPy arrays: tensors, half precision, lists of uneven lengths."""

import math

import numpy as np

from tdref.arrays import Array, to_numpy
from tdref.oracle.audit.loading import SavedRollout
from tdref.oracle.form import EPSILON, Form

MAX_STEPS = 10**8
# Nothing is judged more finely than this: a float64 file often holds float32 results.
FLOAT32_EPSILON = EPSILON["float32"]

_HALF_DTYPES = ("bfloat16", "float16")
_SAMPLE_SIZE = 4096
# Numbers count as rounded to a dtype if at least this many, and this share, use its last bit.
_FEWEST_ROUNDED, _LEAST_ROUNDED_SHARE = 3, 1 / 8


def as_array(name: str, value: Array) -> np.ndarray:
    """A saved value in NumPy, without a copy if possible. Half precision becomes float32."""
    # A tensor can be a huge view of little memory, so check before it is copied. The factor 2
    # leaves room for `values_with_last`.
    if math.prod(getattr(value, "shape", ())) > 2 * MAX_STEPS:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}; the limit is {MAX_STEPS:,} steps. "
            "Audit a part of the rollout."
        )
    if isinstance(value, np.ndarray) and value.dtype == "V2":
        # np.savez stores bfloat16 as two raw bytes, which are the upper half of a float32.
        return (value.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if _is_list_of_sequences(value):  # Each may be a tensor that needs detaching.
        value = [as_array(name, sequence) for sequence in value]
    array = to_numpy(name, value)
    if array.dtype.kind == "O":
        return array.astype(np.float64)
    is_narrow_float = array.dtype.kind not in "iub" and array.itemsize < 4
    return array.astype(np.float32) if is_narrow_float else array


def as_scalar(name: str, value: Array) -> float:
    """One number, which may have been saved as an array of equal entries. An integer stays one."""
    array = as_array(name, value)
    if not array.size or (array.size > 1 and array.min() != array.max()):
        raise ValueError(f"{name} has shape {array.shape} and no single value; expected one number")
    entry = array.flat[0]
    # Through its text, float32(0.99) becomes 0.99 and not 0.9900000095.
    return float(str(entry)) if array.dtype.kind == "f" else entry.item()


def one_per_sequence(name: str, array: np.ndarray, count: int) -> np.ndarray:
    """The array with one axis, after checking that it has `count` entries."""
    if array.size != count:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one entry for each of {count:,} sequences"
        )
    return array.ravel()


def computed_epsilon(value: Array, array: np.ndarray) -> float:
    """The machine epsilon that a value was computed with, even if it was cast to float32 later.

    Args:
        value: As it was saved.
        array: The same value, from `as_array`.
    """
    saved_dtype = str(getattr(value, "dtype", "")).removeprefix("torch.")
    if saved_dtype in _HALF_DTYPES:
        return EPSILON[saved_dtype]
    distinct = np.unique(sample_nonzero(array)).astype(np.float64)
    for dtype in _HALF_DTYPES:
        if (Form(array="torch", dtype=dtype).representable(distinct) == distinct).all():
            # Small whole numbers also fit in half precision, but leave its last bit 0. Rounding
            # sets that bit in half of all numbers.
            mantissas, _ = np.frexp(distinct)
            last_bits = mantissas * 2 / EPSILON[dtype] % 2
            fewest = max(_FEWEST_ROUNDED, _LEAST_ROUNDED_SHARE * distinct.size)
            return EPSILON[dtype] if last_bits.sum() >= fewest else FLOAT32_EPSILON
    return FLOAT32_EPSILON


def sample_nonzero(array: np.ndarray) -> np.ndarray:
    """A few thousand of the entries that are finite and not zero, evenly spread."""
    entries = array[np.isfinite(array) & (array != 0)]
    return entries[:: entries.size // _SAMPLE_SIZE + 1]


def with_lists_padded(saved: SavedRollout) -> SavedRollout:
    """Pads lists of sequences of uneven lengths to [batch, time], and adds their `mask`.

    A rollout that has no such lists is returned as it is.
    """
    lists = {
        name: [as_array(name, sequence).ravel() for sequence in value]
        for name, value in saved.arrays.items()
        if _is_list_of_sequences(value)
    }
    lengths_of = {name: [sequence.size for sequence in lists[name]] for name in lists}
    uneven = [name for name in lists if len(set(lengths_of[name])) > 1]
    if not uneven:
        return saved
    # Take the lengths from the shortest list, since values may have one more entry at the end.
    shortest = min(uneven, key=lambda name: lengths_of[name])
    lengths = lengths_of[shortest]
    if len(lengths) * max(lengths) > MAX_STEPS:
        raise ValueError(
            f"{shortest} is too large once it is padded; the limit is {MAX_STEPS:,} steps. "
            "Audit fewer sequences."
        )
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]

    changes: dict[str, Array] = {"mask": mask, "time_axis": 1}
    last_values = saved.arrays.get("last_value")
    for name, sequences in lists.items():
        has_one_more = lengths_of[name] == [length + 1 for length in lengths]
        if name in ("values", "values_with_last") and has_one_more:
            last_values = [sequence[-1] for sequence in sequences]
            changes[name] = None
            changes["values"] = _padded([sequence[:-1] for sequence in sequences], mask)
        elif lengths_of[name] == lengths:
            changes[name] = _padded(sequences, mask)
        elif set(lengths_of[name]) != {1}:  # One number for each sequence needs no padding.
            raise ValueError(
                f"the sequences of {name} and {shortest} differ in length; "
                "each sequence needs one entry for each of its steps in both"
            )
    if last_values is not None and "next_values" not in changes:
        changes |= {"next_values": _at_last_steps(last_values, mask), "last_value": None}
    return saved.changed(**changes)


def _is_list_of_sequences(value: Array) -> bool:
    is_list = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)
    if not is_list or len(value) == 0:
        return False
    return hasattr(value[0], "__len__") and not isinstance(value[0], str)


def _padded(sequences: list[np.ndarray], mask: np.ndarray) -> np.ndarray:
    entries = np.concatenate(sequences)
    padded = np.zeros(mask.shape, entries.dtype)
    padded[mask] = entries
    return padded


def _at_last_steps(last_values: Array, mask: np.ndarray) -> np.ndarray:
    """`next_values` with each sequence's last value at its last step, and NaN elsewhere."""
    last_values = one_per_sequence("last_value", as_array("last_value", last_values), len(mask))
    is_last = np.arange(mask.shape[1]) == mask.sum(1, keepdims=True) - 1
    return np.where(is_last, last_values[:, None], np.nan)
