"""Makes a failing case as small and plain as it can be while it still fails."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from operator import methodcaller
from typing import Any

import numpy as np

from tdref.arguments import ARGUMENTS, PROBABILITY
from tdref.oracle.case import Case
from tdref.oracle.check import paths
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.drawing import varies

# Budgets in calls and rows, not seconds, so that every run finds the same case.
_MOST_CALLS, _MOST_ROWS, _MOST_REPEATS = 600, 250_000, 60
_FEWEST = {"state": 4, "action": 3}  # With fewer, a formula's terms fall together.
Edit = Callable[[Case], Case | None]


def shrink(
    context: CheckContext, case: Case, fails: Callable[[Case], bool], *, numbers: bool = True
) -> Case:
    """Apply every simplifying edit under which the case still fails, until none does."""
    calls, rows = _MOST_CALLS, max(_MOST_ROWS, _MOST_REPEATS * case.shape[0])
    passes = [_fewer_columns, _fewer_rows, _narrower]
    if numbers:
        passes += [_plainer_scalars, _plainer_path, _plainer_arrays]
    improved = True
    while improved:
        improved = False
        for edits in passes:
            for edit in edits(case, context):
                while (edited := edit(case)) is not None:
                    candidate = context.settle(edited)
                    if candidate is None or not _size(candidate) < _size(case):
                        break
                    calls, rows = calls - 1, rows - candidate.shape[0]
                    if min(calls, rows) < 0:
                        return case
                    if not fails(candidate):
                        break
                    case, improved = candidate, True
    return case


def _size(case: Case) -> tuple[Any, ...]:
    """Smaller is simpler. Every accepted edit lowers this, so shrinking ends."""
    ranks = [
        (*ARGUMENTS[name].simplest, value).index(value) for name, value in case.scalars.items()
    ]
    straight = paths.straight(case) if "states" in case.rows else {}
    detours = sum(np.count_nonzero(case.rows[name] != path) for name, path in straight.items())
    entries = np.concatenate([_oddities(*item).ravel() for item in _shrinkable(case).items()])
    long_digits = np.count_nonzero(entries != _one_digit(entries))
    others = np.count_nonzero((entries != 0) & (entries != 1))
    distance = np.abs(np.log10(np.abs(entries[entries != 0]))).sum()
    nonzero = np.count_nonzero(entries)
    sizes = (*case.shape[::-1], sum(case.sizes().values()))
    return (*sizes, sum(ranks), detours, others, long_digits, nonzero, distance)


def _shrinkable(case: Case) -> dict[str, np.ndarray]:
    return {name: x for name, x in (case.rows | case.tables).items() if ARGUMENTS[name].simplest}


def _oddities(name: str, array: np.ndarray) -> np.ndarray:
    """The entries, with 0 for each that is as simple as can be."""
    odd = array != ARGUMENTS[name].simplest[0]
    return odd if array.dtype == bool else array * odd


def _one_digit(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers below 10, and otherwise a power of two: exact in every dtype."""
    size = np.abs(numbers)
    powers = np.copysign(2.0 ** np.round(np.log2(np.where(size > 0, size, 1))), numbers)
    return np.where((size == 0) | ((size >= 0.5) & (size < 10)), np.rint(numbers), powers)


def _halvings(length: int) -> Iterator[int]:
    return (2**power for power in range(length.bit_length() - 1, -1, -1))


def _without(axis: int, start: int, count: int) -> Edit:
    """Drop `count` rows or columns from `start` on. A negative `start` counts from the end."""

    def edit(case: Case) -> Case | None:
        length = case.shape[axis]
        if count >= length or start + count > length:
            return None
        dropped = np.arange(start, start + count)
        return replace(case, rows={k: np.delete(v, dropped, axis) for k, v in case.rows.items()})

    return edit


def _cuts(axis: int, length: int) -> Iterator[Edit]:
    for count in _halvings(length):
        yield _without(axis, -count, count)
        yield _without(axis, 0, count)
    for start in range(1, min(length - 1, 8)):
        yield _without(axis, start, 1)


def _fewer_columns(case: Case, context: CheckContext) -> Iterator[Edit]:
    return _cuts(1, case.shape[1])


def _fewer_rows(case: Case, context: CheckContext) -> Iterator[Edit]:
    return _cuts(0, case.shape[0])


def _narrower(case: Case, context: CheckContext) -> Iterator[Edit]:
    for axis, size in case.sizes().items():
        for count, from_start in product(_halvings(size), (False, True)):
            if axis not in context.scope.pinned_sizes:
                yield partial(_without_entries, axis, count, from_start)


def _without_entries(axis: str, count: int, from_start: bool, case: Case) -> Case | None:
    """Drop the first or last `count` actions, states or the like."""
    size = case.sizes()[axis] - count
    if size < _FEWEST.get(axis, 2):
        return None
    arrays = {}
    for name, array in (case.rows | case.tables).items():
        if axis in case.axes(name):
            array = array.take(np.arange(size) + count * from_start, case.axes(name)[axis])
            if ARGUMENTS[name].kind is PROBABILITY:
                array[..., 0] += 1 - array.sum(-1)
        elif ARGUMENTS[name].into == axis:
            array = (array - count * from_start).clip(0, size - 1)
        arrays[name] = array
    return case.with_arrays(**arrays)


def _plainer_scalars(case: Case, context: CheckContext) -> Iterator[Edit]:
    for name in case.scalars:
        if varies(context.reference, context.scope, name):
            for value in ARGUMENTS[name].simplest:
                yield methodcaller("with_scalars", **{name: value})


def _plainer_path(case: Case, context: CheckContext) -> Iterator[Edit]:
    def straightened(case: Case) -> Case:
        # With every value distinct, any path shows a fault that needs no second visit.
        ((name, table),) = case.tables.items()
        distinct = np.arange(table.size, dtype=float).reshape(table.shape)
        return case.with_arrays(**paths.straight(case), **{name: distinct})

    if "states" in case.rows:
        yield straightened


def _plainer_arrays(case: Case, context: CheckContext) -> Iterator[Edit]:
    """Whole arrays first, then ever smaller blocks of them."""
    arrays = {k: x for k, x in _shrinkable(case).items() if k not in context.scope.fixed}
    for parts in (1, 2, 4, 8, 16):
        for name, array in arrays.items():
            if parts < 2 * array.size:
                for block in np.array_split(np.arange(array.size), min(parts, array.size)):
                    for plain in _plain_values(name, array, last=parts == 1 or len(block) == 1):
                        yield _setting(name, block, plain)
    for factor in (2.0**-8, 2.0**8, 0.5, 2.0):
        yield methodcaller("with_terms", partial(np.multiply, factor))


def _plain_values(name: str, array: np.ndarray, last: bool) -> list[Callable[[np.ndarray], Any]]:
    simplest = partial(np.full_like, fill_value=ARGUMENTS[name].simplest[0])
    if not last or array.dtype.kind != "f":
        return [simplest]
    return [simplest, np.ones_like, _one_digit]


def _setting(name: str, block: np.ndarray, plain: Callable[[np.ndarray], Any]) -> Edit:
    def edit(case: Case) -> Case | None:
        array = case.raw(name).copy()
        old = array.flat[block]
        array.flat[block] = plain(old)
        return None if np.array_equal(array.flat[block], old) else case.with_arrays(**{name: array})

    return edit
