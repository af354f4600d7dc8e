"""Reading and writing one row of flat arrays, in Python and in compiled code alike.

An input that is not an array stands for every row: a number for itself, None for a clear flag.
"""

import sys
from typing import Any

import numpy as np
from numba import types

from tdref.maths.arrays import is_symbolic
from tdref.maths.compiled import typed_version_of
from tdref.maths.lanes import Lanes


def number_at(source: Any, i: int) -> Any:
    """Row `i` of `source`. Compiled code widens it, so that sums are made in float64."""
    return source[i] if isinstance(source, np.ndarray) else source


@typed_version_of(number_at)
def _number_at(source: Any, i: Any) -> Any:
    if isinstance(source, types.Array):
        return lambda source, i: np.float64(source[i])
    return lambda source, i: source


def flag_at(flags: Any, i: int) -> bool:
    """Whether row `i` is flagged."""
    return flags is not None and bool(flags[i])


@typed_version_of(flag_at)
def _flag_at(flags: Any, i: Any) -> Any:
    if isinstance(flags, types.Array):
        return lambda flags, i: flags[i] != 0
    return lambda flags, i: False


def read(sources: tuple[Any, ...], i: int) -> tuple[Any, ...]:
    """Row `i` of each source."""
    return tuple(number_at(source, i) for source in sources)


@typed_version_of(read)
def _read(sources: Any, i: Any) -> Any:
    if len(sources) == 1:
        return lambda sources, i: (number_at(sources[0], i),)
    return lambda sources, i: (number_at(sources[0], i), *read(sources[1:], i))


def write(targets: tuple[np.ndarray, ...], i: int, row: tuple[Any, ...]) -> None:
    """Store each number of `row` at row `i` of its target."""
    for target, number in zip(targets, row, strict=True):
        target[i] = number


@typed_version_of(write)
def _write(targets: Any, i: Any, row: Any) -> Any:
    more = len(targets) > 1

    def write_each(targets: Any, i: int, row: Any) -> None:
        targets[0][i] = row[0]
        if more:
            write(targets[1:], i, row[1:])

    return write_each


def offset(i: int) -> Any:
    """`i` as an index that compiled code knows is not negative, so that loops vectorise."""
    return i


@typed_version_of(offset)
def _offset(i: Any) -> Any:
    return lambda i: np.uintp(i)


def clip(ratio: Any, limit: Any) -> Any:
    """The smaller of the two. A NaN ratio stays NaN."""
    if is_symbolic(ratio) or is_symbolic(limit):
        return sys.modules["sympy"].Min(ratio, limit)
    return ratio.clipped(limit) if isinstance(ratio, Lanes) else _clip_number(ratio, limit)


def _clip_number(ratio: Any, limit: Any) -> Any:
    return limit if ratio > limit else ratio


@typed_version_of(clip)
def _clip(ratio: Any, limit: Any) -> Any:
    return _clip_number
