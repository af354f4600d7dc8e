"""Makes a failing test case as small and simple as possible, so that a report can show it.

The search is greedy. It tries one edit at a time: drop columns, steps or actions, or make numbers
simpler. It keeps an edit if the case becomes simpler by `_complexity` and still fails, and then
tries the same edit again. It stops when no edit helps, or when its budget is used up.

A case is one input that `tdref.check` generated for a user's function. Its `rows` are [time, batch,
...] arrays, and a column is one entry of the batch. A family is a kind of formula, such as the
tabular methods, and may have edits of its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import ARGUMENTS, PROBABILITY
from tdref.oracle.case import Case
from tdref.oracle.families.drawing.generator import CaseGenerator

Edit = Callable[[Case], Case | None]  # It returns None if it does not apply to the case.
_TIME, _BATCH = 0, 1  # The axes of a case.

# The budget counts calls and steps, not seconds, so that every run finds the same case.
_MOST_CALLS = 600
_MOST_STEPS = 250_000  # Summed over all calls.
_FEWEST_CALLS = 60  # Even a very long case gets this many.

# With fewer states or actions, different terms of a formula would read the same entry.
_SMALLEST_AXIS_SIZES = {"state": 4, "action": 3}
_SINGLE_REMOVALS = 8  # Inner steps and columns are dropped one by one only among the first few.


def shrink(
    case: Case,
    fails: Callable[[Case], bool],
    generator: CaseGenerator,
    constrain: Callable[[Case], Case | None],
    *,
    numbers: bool = True,
) -> Case:
    """The simplest case that was found to fail.

    Args:
        case: A case that fails.
        fails: Runs the function under test on a case.
        generator: What drew the case. It knows which inputs must not change.
        constrain: Makes an edited case valid again, or returns None if it cannot.
        numbers: Whether to simplify the numbers too, and not only the shape.
    """
    calls_left, steps_left = _MOST_CALLS, max(_MOST_STEPS, _FEWEST_CALLS * case.shape[_TIME])
    kinds_of_edit = [_fewer_columns, _fewer_steps, _smaller_axes]
    if numbers:
        kinds_of_edit += [_simpler_scalars, _edits_of_the_family, _simpler_arrays]
    complexity, improved = _complexity(case, generator), True
    while improved:
        improved = False
        for edits in kinds_of_edit:
            for edit in edits(case, generator):
                while (edited := edit(case)) is not None:
                    candidate = constrain(edited)
                    if candidate is None:
                        break
                    candidate_complexity = _complexity(candidate, generator)
                    if not candidate_complexity < complexity:
                        break
                    calls_left -= 1
                    steps_left -= candidate.shape[_TIME]
                    if calls_left < 0 or steps_left < 0:
                        return case
                    if not fails(candidate):
                        break
                    case, complexity, improved = candidate, candidate_complexity, True
    return case


class Complexity(NamedTuple):
    """Compared field by field. Every edit that is kept lowers it, so shrinking ends."""

    columns: int
    steps: int
    axis_sizes: int
    scalar_ranks: int  # Each scalar's place in its list of simplest values.
    of_the_family: int
    entries_not_0_or_1: int
    entries_of_many_digits: int
    entries_not_0: int
    orders_of_magnitude_from_1: float


def _complexity(case: Case, generator: CaseGenerator) -> Complexity:
    ranks = [
        (*ARGUMENTS[name].simplest, value).index(value) for name, value in case.scalars.items()
    ]
    entries = np.concatenate(
        [_zero_if_simplest(name, array).ravel() for name, array in _editable_arrays(case).items()]
    )
    return Complexity(
        columns=case.shape[_BATCH],
        steps=case.shape[_TIME],
        axis_sizes=sum(case.sizes().values()),
        scalar_ranks=sum(ranks),
        of_the_family=generator.complexity(case),
        entries_not_0_or_1=int(np.count_nonzero((entries != 0) & (entries != 1))),
        entries_of_many_digits=int(np.count_nonzero(entries != _rounded(entries))),
        entries_not_0=int(np.count_nonzero(entries)),
        orders_of_magnitude_from_1=np.abs(np.log10(np.abs(entries[entries != 0]))).sum(),
    )


def _editable_arrays(case: Case) -> dict[str, NDArray]:
    arrays = case.rows | case.tables
    return {name: array for name, array in arrays.items() if ARGUMENTS[name].simplest}


def _zero_if_simplest(name: str, array: NDArray) -> NDArray:
    """The simplest entry is not always 0. For a mask or an importance ratio, it is 1."""
    differs = array != ARGUMENTS[name].simplest[0]
    return differs if array.dtype == bool else np.where(differs, array, 0)


def _rounded(numbers: NDArray) -> NDArray:
    """The nearest whole number below 10, or else a power of two. Every dtype holds those."""
    size = np.abs(numbers)
    exponents = np.round(np.log2(np.where(size > 0, size, 1)))
    is_one_digit = (size == 0) | ((size >= 0.5) & (size < 10))
    return np.where(is_one_digit, np.rint(numbers), np.copysign(2.0**exponents, numbers))


def _falling_powers_of_two(limit: int) -> Iterator[int]:
    return (2**power for power in reversed(range(limit.bit_length())))


def _fewer_columns(case: Case, generator: CaseGenerator) -> Iterator[Edit]:
    return _removals(_BATCH, case.shape[_BATCH])


def _fewer_steps(case: Case, generator: CaseGenerator) -> Iterator[Edit]:
    return _removals(_TIME, case.shape[_TIME])


def _removals(axis: int, length: int) -> Iterator[Edit]:
    for count in _falling_powers_of_two(length):
        yield partial(_remove, axis=axis, start=-count, count=count)
        yield partial(_remove, axis=axis, start=0, count=count)
    for start in range(1, min(length - 1, _SINGLE_REMOVALS)):
        yield partial(_remove, axis=axis, start=start, count=1)


def _remove(case: Case, axis: int, start: int, count: int) -> Case | None:
    """Drop `count` steps or columns from `start` on. A negative `start` counts from the end."""
    length = case.shape[axis]
    if count >= length or start + count > length:
        return None
    dropped = np.arange(start, start + count)
    rows = {name: np.delete(array, dropped, axis) for name, array in case.rows.items()}
    return replace(case, rows=rows)


def _smaller_axes(case: Case, generator: CaseGenerator) -> Iterator[Edit]:
    for axis, size in case.sizes().items():
        if axis not in generator.scope.pinned_sizes:
            for count in _falling_powers_of_two(size):
                yield partial(_shorten_axis, axis=axis, count=count, from_start=False)
                yield partial(_shorten_axis, axis=axis, count=count, from_start=True)


def _shorten_axis(case: Case, axis: str, count: int, from_start: bool) -> Case | None:
    """Drop the first or last `count` actions, states or the like."""
    size = case.sizes()[axis] - count
    if size < _SMALLEST_AXIS_SIZES.get(axis, 2):
        return None
    first_kept = count if from_start else 0
    arrays = {}
    for name, array in (case.rows | case.tables).items():
        if axis in case.axes(name):
            array = array.take(first_kept + np.arange(size), case.axes(name)[axis])
            if ARGUMENTS[name].kind is PROBABILITY:
                array[..., 0] += 1 - array.sum(-1)  # Keep their sum at 1.
        elif ARGUMENTS[name].into == axis:  # It holds indices along this axis.
            array = (array - first_kept).clip(0, size - 1)
        arrays[name] = array
    return case.with_arrays(**arrays)


def _simpler_scalars(case: Case, generator: CaseGenerator) -> Iterator[Edit]:
    for name in case.scalars:
        if generator.varies(name):
            for value in ARGUMENTS[name].simplest:
                yield methodcaller("with_scalars", **{name: value})


def _edits_of_the_family(case: Case, generator: CaseGenerator) -> Iterator[Edit]:
    yield generator.simplified


def _simpler_arrays(case: Case, generator: CaseGenerator) -> Iterator[Edit]:
    """Whole arrays first, then ever smaller blocks of them. Last, scale all rewards and values."""
    for parts in (1, 2, 4, 8, 16):
        for name, array in _editable_arrays(case).items():
            was_split_fully = parts >= 2 * array.size
            if name in generator.scope.fixed or was_split_fully:
                continue
            simplest = partial(np.full_like, fill_value=ARGUMENTS[name].simplest[0])
            for block in np.array_split(np.arange(array.size), min(parts, array.size)):
                yield partial(_change_entries, name=name, block=block, change=simplest)
                if array.dtype.kind == "f" and (parts == 1 or len(block) == 1):
                    yield partial(_change_entries, name=name, block=block, change=np.ones_like)
                    yield partial(_change_entries, name=name, block=block, change=_rounded)
    for factor in (2.0**-8, 2.0**8, 0.5, 2.0):
        yield methodcaller("with_terms", partial(np.multiply, factor))


def _change_entries(
    case: Case, name: str, block: NDArray, change: Callable[[NDArray], NDArray]
) -> Case | None:
    """Change the entries of one array that have the flat indices in `block`."""
    array = case.raw(name).copy()
    before = array.flat[block]
    array.flat[block] = change(before)
    if np.array_equal(array.flat[block], before):
        return None
    return case.with_arrays(**{name: array})
