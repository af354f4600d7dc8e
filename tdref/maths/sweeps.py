"""The loops that carry a row function along the time axis.

They hold no formula. Inputs are flat: entry (o, t, b) of [outer, steps, inner] is at
(o * steps + t) * inner + b. The last row of a rollout counts as truncated. Each loop takes a
range from `first` to `stop` of its work, so that threads can share it.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tdref.maths.cells import flag_at, offset, read, write
from tdref.maths.compiled import named_after, step
from tdref.maths.lanes import WIDTH, block_visitor
from tdref.maths.memory import prefetch, scratch
from tdref.maths.parallel import SharedLoop
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.rows import Numbers, Outcome

Row = Callable[[Numbers, bool, bool, Numbers], Outcome]
Visit = Callable[..., Numbers]

VECTOR_SIZE = 2048  # Below this, vector code gains too little to be worth its compilation.
# A processor foresees a walk back through rows only if they are long. Shorter ones are prefetched.
# Threads that split a row fight over the cache lines where they meet, so each needs a wide strip.
LONG_ROW, STRIP = 1024, 256
UNCACHED = 2**18  # Entries from which prefetching pays.
CARRIED = 4096  # Numbers that fit in the first cache.


class Sweep:
    """Runs a row function over a rollout, from the last row back unless `forward`."""

    def __init__(
        self, row: Row, *, results: int = 1, carries: int = 1, forward: bool = False
    ) -> None:
        self._results, self._zeros = results, (0.0,) * carries
        visit = _visitor(row)
        self._in_pairs, self._across_batch, self._along_time = (
            SharedLoop(named_after(row, loop))
            for loop in (
                _in_pairs(visit, forward),
                _across_batch(visit, forward, carries),
                _along_time(visit, block_visitor(row)),
            )
        )
        self._has_blocks = carries == 1 and not forward and not numba.config.DISABLE_JIT

    def run(
        self, rollout: Rollout, outer: int, steps: int, inner: int, output: np.ndarray | None = None
    ) -> Any:
        """The row function's result at every row, or a tuple of them if it has several."""
        size, dtype, zeros = rollout.size, rollout.dtype, self._zeros
        outputs: Any = (np.empty(size, dtype) if output is None else output,)
        if self._results == 2:
            outputs += (np.empty(size, dtype),)
        data = (rollout.numbers, rollout.flags, outputs)
        if dtype is EXACT:
            self._in_pairs.whole.py_func(*data, (0,) * len(zeros), steps, inner, 0, outer)
        elif size < VECTOR_SIZE:
            self._in_pairs.whole(*data, zeros, steps, inner, 0, outer)
        elif inner >= WIDTH and len(zeros) <= 2:  # It has room for two carries.
            uncached = size >= UNCACHED
            strips = max(inner // (STRIP if uncached else LONG_ROW), 1)
            extents = (steps, inner, strips, CARRIED // len(zeros), uncached)
            self._across_batch.run((*data, zeros, *extents), outer * strips, size)
        elif self._has_blocks:  # These two take about twice as long over an entry.
            self._along_time.run((*data, zeros * inner, steps), outer, 2 * size)
        else:
            self._in_pairs.run((*data, zeros, steps, inner), outer, 2 * size)
        if self._results == 1:
            return rollout.restore(outputs[0])
        return tuple(map(rollout.restore, outputs))


def _visitor(row: Row) -> Visit:
    def visit(numbers: Any, flags: Any, outputs: Any, i: int, last: bool, carry: Any) -> Numbers:
        # Everything is loaded before a flag chooses, or the loop would not vectorise.
        terminated, truncated = flag_at(flags[0], i), flag_at(flags[1], i) | last
        results, carry = row(read(numbers, i), terminated, truncated, carry)
        write(outputs, i, results)
        return carry

    return step(named_after(row, visit))


def _in_pairs(visit: Visit, forward: bool) -> Callable[..., int]:
    def in_pairs(
        numbers: Any,
        flags: Any,
        outputs: Any,
        zeros: Any,
        steps: int,
        inner: int,
        first: int,
        stop: int,
    ) -> int:
        """Two sequences at a time: each fills the wait for the other's previous row.

        The range is one of the outer axis, since neighbouring columns share cache lines.
        """
        for one in range(first * inner, stop * inner, 2):
            two = one + 1
            start_one = one // inner * steps * inner + one % inner
            start_two = two // inner * steps * inner + two % inner
            carry_one = carry_two = zeros
            for visited in range(steps):
                t = visited if forward else steps - 1 - visited
                last = t == steps - 1
                i = offset(start_one + t * inner)
                carry_one = visit(numbers, flags, outputs, i, last, carry_one)
                if two < stop * inner:
                    i = offset(start_two + t * inner)
                    carry_two = visit(numbers, flags, outputs, i, last, carry_two)
        return 0

    return in_pairs


def _across_batch(visit: Visit, forward: bool, carries: int) -> Callable[..., int]:
    def across_batch(
        numbers: Any,
        flags: Any,
        outputs: Any,
        zeros: Any,
        steps: int,
        inner: int,
        strips: int,
        most_columns: int,
        uncached: bool,
        first: int,
        stop: int,
    ) -> int:
        """One time step of many neighbouring columns at a time, which vectorises.

        The range is one of strips, and `strips` of them make up `inner` columns.
        """
        carry = (scratch(most_columns), scratch(most_columns))[:carries]
        first, stop = first * inner // strips, stop * inner // strips
        while first < stop:
            o, column = divmod(first, inner)
            width = min(most_columns, stop - first, inner - column)
            ahead = (2 + 256 // width) * (inner if forward else -inner)
            for b in range(offset(width)):
                write(carry, b, zeros)
            for visited in range(steps):
                t = visited if forward else steps - 1 - visited
                last = t == steps - 1
                position = (o * steps + t) * inner + column
                # Without abs, LLVM sees a falling address and discards the vector loop.
                start = offset(abs(position))
                if uncached and width < LONG_ROW:
                    prefetch(numbers + flags + outputs, position + ahead, width)
                for b in range(offset(width)):
                    carried = visit(numbers, flags, outputs, start + b, last, read(carry, b))
                    write(carry, b, carried)
            first += width
        return 0

    return across_batch


def _along_time(visit: Visit, visit_block: Any) -> Callable[..., int]:
    def along_time(
        numbers: Any, flags: Any, outputs: Any, carry: Any, steps: int, first: int, stop: int
    ) -> int:
        """Blocks of entries that follow each other in memory, as if all sequences were one.

        `carry` has a number for each of a few columns. The range is one of the outer axis.
        """
        columns, length = len(carry), steps * len(carry)
        begin, block = first * length, stop * length
        last = block - columns  # Where the latest last row that is not yet behind us begins.
        last_rows = 0  # A bit for each entry of a last row, if that one began at 2 * WIDTH.
        for place in range(2 * WIDTH, -1, -length):
            last_rows |= (2**columns - 1) << place
        while block - WIDTH >= begin:
            block -= WIDTH
            bits = last_rows >> (2 * WIDTH - max(last - block, -WIDTH))
            carry = visit_block(numbers, flags, outputs, block, bits, carry)
            while last >= block:
                last -= length
        for i in range(block - 1, begin - 1, -1):
            is_last = i % length >= length - columns
            carry = visit(numbers, flags, outputs, offset(i), is_last, carry[-1:]) + carry[:-1]
        return 0

    return along_time
