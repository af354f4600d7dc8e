"""Run a function on fractions, compiled floats and tensors, against values from a theorem."""

from fractions import Fraction

import numpy as np
import torch

from proofs import THEOREMS, sides
from proofs.predictions import Given
from tdref.strategies import exact

THEOREM = {theorem.id: theorem for theorem in THEOREMS}


def claim(id, title):
    return THEOREM[id][title].claim


def bounds(inequality, model, at=None):
    """The values of both sides of an inequality, which must hold."""
    assert model.satisfies(inequality, at)
    left, _, right = sides(inequality)
    return model(left, at), model(right, at)


def strided(array):
    """The same values, reversed in memory with a gap after each."""
    return np.flip(np.flip(array).repeat(2, axis=-1))[..., ::2]


def as_tensor(array):
    return torch.from_numpy(array.repeat(2, axis=-1))[..., ::2]


def converted(case, convert):
    return {name: convert(v) if isinstance(v, np.ndarray) else v for name, v in case.items()}


def given_lists(case):
    """One rollout, as values of the theorems' symbols."""
    return Given(**converted(exact(case), np.ndarray.tolist))


def assert_all_paths_give(expected, function, case):
    expected = np.array(expected, object)
    exact_result = np.array(function(**exact(case)), object)
    assert all(isinstance(entry, int | Fraction) for entry in exact_result.flat)
    assert exact_result.tolist() == expected.tolist()

    dtype = next(iter(case.values())).dtype
    # Sums are made in float64, and the result is rounded once.
    within = {"rtol": np.finfo(dtype).eps, "atol": 1e-11}
    for convert, kind in [(np.copy, np.ndarray), (strided, np.ndarray), (as_tensor, torch.Tensor)]:
        result = function(**converted(case, convert))
        assert all(isinstance(r, kind) for r in (result if isinstance(result, tuple) else [result]))
        result = np.asarray([*map(np.asarray, result)] if isinstance(result, tuple) else result)
        assert (result.shape, result.dtype) == (expected.shape, dtype)
        np.testing.assert_allclose(result, expected.astype(dtype), **within)


def by_sequence(predict, case):
    """`predict(**lists)` for each sequence of a batch, put together in the batch's shape."""
    case = exact(case)
    axis, shape = case.pop("time_axis", 0), next(iter(case.values())).shape
    batch = shape[:axis] + shape[axis + 1 :]

    def sequence(index):
        return converted(
            case, lambda array: array[(*index[:axis], slice(None), *index[axis:])].tolist()
        )

    results = np.array([predict(**sequence(index)) for index in np.ndindex(batch)], object)
    outputs = results.shape[1:-1]
    results = np.moveaxis(results, 0, -2).reshape(*outputs, *batch, shape[axis])
    return np.moveaxis(results, -1, len(outputs) + axis)
