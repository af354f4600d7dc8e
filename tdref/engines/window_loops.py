"""Compiled loops for one-step and n-step formulas, such as TD errors and n-step returns.

Each function here builds a Numba loop, in the form that `launch.py` describes, for one row
function. That is the formula for one timestep: `function(*inputs, *carries)` returns its outputs,
and then its carries, such as the running return. A row's n-step result is a backward scan over its
window: the row and the n − 1 after it, or fewer where its sequence ends. The scan starts with
carries of 0, and tells the far row that the data stops there, so that it bootstraps.

The arrays are flat, with the shape (outer, steps, inner), where `steps` is the time axis. So a
[T, B] rollout has inner = B, a [B, T] rollout has inner = 1, and the row one timestep later is
`inner` entries further on. A unit of work is one row.

`read(inputs, i, is_last, ())` returns row i of every input. If `is_last` is true, it also sets the
flag that `row.last` names, usually `truncated`. The empty tuple says that the inputs have no extra
axis, such as one of actions. `store(outputs, i, results)` writes a row's outputs and returns its
carries. No row can be invalid here, so each loop returns `ALL_VALID`. None creates an array, so
`allocates=False` lets Numba leave out its reference counting.
"""

from functools import cache

import numpy as np

from tdref.engines.jit import compiled, unsigned
from tdref.engines.launch import ALL_VALID, Inputs, Loop, Outputs
from tdref.engines.row_access import load, row_reader, stack_allocator, store
from tdref.engines.rows import RowFunction

TILE = 1024  # Rows that are worked on together. Their data stays in the processor's first cache.


@cache
def each_row(row: RowFunction) -> Loop:
    """Windows of one row, which is thus always the last row of its window."""
    function, zeros = row.function, (0.0,) * row.carries
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)

    def each_row(inputs: Inputs, outputs: Outputs, first: int, stop: int) -> int:
        for i in range(first, stop):
            store(outputs, i, function(*read(inputs, i, True, ()) + zeros))
        return ALL_VALID

    return compiled(each_row, allocates=False)


@cache
def windows(row: RowFunction) -> Loop:
    """Windows of `n` rows. The windows of a whole tile advance together, which LLVM vectorises."""
    function, zeros = row.function, (0.0,) * row.carries
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)
    allocate_carries = stack_allocator(row.carries, TILE)
    allocate_positions = stack_allocator(1, TILE)

    def windows(
        inputs: Inputs, outputs: Outputs, steps: int, inner: int, n: int, first: int, stop: int
    ) -> int:
        carries, (positions,) = allocate_carries(TILE), allocate_positions(TILE)
        size, sequence_size = outputs[0].size, steps * inner
        reciprocal = 1 / sequence_size
        for tile in range(first, stop, TILE):
            count, first_position = min(TILE, stop - tile), tile % sequence_size
            # Each row's position in its (steps, inner) block: (first_position + k) % sequence_size.
            # The operator % would not vectorise. Adding 0.5 keeps an exact multiple from being
            # rounded down by the inexact reciprocal. `unsigned` spares Numba's test for a negative
            # index, which would not vectorise either.
            for k in range(unsigned(count)):
                wraps = np.floor((first_position + 0.5 + k) * reciprocal)
                positions[k] = first_position + np.intp(k) - wraps * sequence_size
            for ahead in range(n - 1, -1, -1):
                start = abs(tile + ahead * inner)  # `abs` tells LLVM that it is not negative.
                # To restart is to take carries of 0 and to bootstrap. Every window does so at its
                # far end. From the position `restart_from` on, the row `ahead` steps later is at or
                # past the last timestep of its sequence. Those windows restart too, which discards
                # what they have read from the next sequence.
                restart_from = 0 if ahead == n - 1 else sequence_size - (ahead + 1) * inner
                for k in range(min(count, size - start)):
                    previous = load(carries, k)
                    restarts = positions[unsigned(k)] >= restart_from
                    received = zeros if restarts else previous
                    results = function(*read(inputs, start + k, restarts, ()) + received)
                    store(carries, k, store(outputs, tile + k, results))
        return ALL_VALID

    return compiled(windows, allocates=False)


@cache
def windows_of_own_length(row: RowFunction) -> Loop:
    """Windows with an n for each row, which is the last of the inputs."""
    function, zeros = row.function, (0.0,) * row.carries
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)

    def windows_of_own_length(
        inputs: Inputs, outputs: Outputs, steps: int, inner: int, first: int, stop: int
    ) -> int:
        for i in range(first, stop):
            length = min(inputs[-1][i], steps - i // inner % steps)
            carries = zeros
            for ahead in range(length - 1, -1, -1):
                row_inputs = read(inputs, i + ahead * inner, ahead == length - 1, ())
                carries = store(outputs, i, function(*row_inputs + carries))
        return ALL_VALID

    return compiled(windows_of_own_length, allocates=False)
