"""The loops that carry a row function along the time axis.

They hold no formula. Inputs are flat: entry (o, t, b) of [outer, steps, inner] is at
(o * steps + t) * inner + b. The last row of a rollout counts as truncated. Each loop takes the
range from `first` to `stop` of the sequences, so that threads can share them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from tdref.maths.cells import flag_at, offset, read, write
from tdref.maths.compiled import compiled, named_after, step
from tdref.maths.lanes import WIDTH, block_visitor
from tdref.maths.parallel import in_shares
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.rows import Numbers, Outcome

Row = Callable[[Numbers, bool, bool, Numbers], Outcome]
Visit = Callable[..., Numbers]

VECTOR_SIZE = 2048  # Below this, vector code gains too little to be worth its compilation.
# Threads that split each row between them fight over cache lines, unless each has this many.
STRIP = 1024


def buffer_length(entries: int) -> int:
    """How many float64s a loop over `entries` may keep aside: a few percent of its output."""
    return min(max(entries // 32, 64), 4096)


class Sweep:
    """Runs a row function over a rollout, from the last row back unless `forward`."""

    def __init__(
        self, row: Row, *, results: int = 1, carries: int = 1, forward: bool = False
    ) -> None:
        self._results, self._zeros = results, (0.0,) * carries
        visit = _visitor(row)
        self._in_pairs, self._across_batch, self._along_time = (
            compiled(named_after(row, loop), allocates=False)
            for loop in (
                _in_pairs(visit, forward),
                _across_batch(visit, forward),
                _along_time(visit, block_visitor(row)),
            )
        )
        self._has_blocks = carries == 1 and not forward and not numba.config.DISABLE_JIT

    def run(
        self, rollout: Rollout, outer: int, steps: int, inner: int, output: np.ndarray | None = None
    ) -> Any:
        """The row function's result at every row, or a tuple of them if it has several."""
        size, dtype = rollout.size, rollout.dtype
        outputs: Any = (np.empty(size, dtype) if output is None else output,)
        if self._results == 2:
            outputs += (np.empty(size, dtype),)
        data, sequences = (rollout.numbers, rollout.flags, outputs), outer * inner
        if dtype is EXACT:
            self._in_pairs.py_func(*data, (0,) * len(self._zeros), steps, inner, 0, sequences)
        elif size < VECTOR_SIZE:
            self._in_pairs(*data, self._zeros, steps, inner, 0, sequences)
        elif inner >= WIDTH:
            strips = inner // STRIP
            in_shares(partial(self._across, data, (outer, steps, inner), strips), strips, size)
        elif steps >= WIDTH and self._has_blocks:
            in_shares(partial(self._along_time, *data, (0.0,) * inner, steps), outer, size)
        else:
            in_shares(partial(self._in_pairs, *data, self._zeros, steps, inner), sequences, size)
        if self._results == 1:
            return rollout.restore(outputs[0])
        return tuple(map(rollout.restore, outputs))

    def _across(self, data: Any, extents: Any, strips: int, first: int, stop: int) -> None:
        outer, steps, inner = extents
        # The last share takes the columns left over, which are all of them if no strip is full.
        first, stop = first * STRIP, inner if stop == strips else stop * STRIP
        length = buffer_length(outer * steps * (stop - first)) // len(self._zeros)
        carry = tuple(np.empty(length) for _ in self._zeros)
        self._across_batch(*data, carry, self._zeros, *extents, first, stop)


def _visitor(row: Row) -> Visit:
    def visit(numbers: Any, flags: Any, outputs: Any, i: int, last: bool, carry: Any) -> Numbers:
        # Everything is loaded before a flag chooses, or the loop would not vectorise.
        terminated, truncated = flag_at(flags[0], i), flag_at(flags[1], i) | last
        results, carry = row(read(numbers, i), terminated, truncated, carry)
        write(outputs, i, results)
        return carry

    return step(named_after(row, visit))


def _in_pairs(visit: Visit, forward: bool) -> Callable[..., None]:
    def in_pairs(
        numbers: Any,
        flags: Any,
        outputs: Any,
        zeros: Any,
        steps: int,
        inner: int,
        first: int,
        stop: int,
    ) -> None:
        """Two sequences at a time: each fills the wait for the other's previous row."""
        for one in range(first, stop, 2):
            two = one + 1
            start_one = one // inner * steps * inner + one % inner
            start_two = two // inner * steps * inner + two % inner
            carry_one = carry_two = zeros
            for visited in range(steps):
                t = visited if forward else steps - 1 - visited
                last = t == steps - 1
                i = offset(start_one + t * inner)
                carry_one = visit(numbers, flags, outputs, i, last, carry_one)
                if two < stop:
                    i = offset(start_two + t * inner)
                    carry_two = visit(numbers, flags, outputs, i, last, carry_two)

    return in_pairs


def _across_batch(visit: Visit, forward: bool) -> Callable[..., None]:
    def across_batch(
        numbers: Any,
        flags: Any,
        outputs: Any,
        carry: Any,
        zeros: Any,
        outer: int,
        steps: int,
        inner: int,
        first: int,
        stop: int,
    ) -> None:
        """One time step of many neighbouring columns at a time, which vectorises."""
        for o in range(outer):
            for column in range(first, stop, carry[0].size):
                width = offset(min(carry[0].size, stop - column))
                for b in range(width):
                    write(carry, b, zeros)
                for visited in range(steps):
                    t = visited if forward else steps - 1 - visited
                    last = t == steps - 1
                    # Without abs, LLVM sees a falling address and discards the vector loop.
                    start = offset(abs((o * steps + t) * inner + column))
                    for b in range(width):
                        carried = visit(numbers, flags, outputs, start + b, last, read(carry, b))
                        write(carry, b, carried)

    return across_batch


def _along_time(visit: Visit, visit_block: Any) -> Callable[..., None]:
    def along_time(
        numbers: Any, flags: Any, outputs: Any, carry: Any, steps: int, first: int, stop: int
    ) -> None:
        """Blocks of entries that follow each other in memory, as if all sequences were one.

        `carry` has a number for each of a few columns. The range is one of the outer axis.
        """
        length = steps * len(carry)
        begin, block = first * length, stop * length
        last = block - len(carry)
        while block - WIDTH >= begin:
            block -= WIDTH
            carry = visit_block(numbers, flags, outputs, block, max(last - block, -WIDTH), carry)
            last -= length * (last >= block)
        for i in range(block - 1, begin - 1, -1):  # Fewer than a sequence, so none is a last row.
            carry = visit(numbers, flags, outputs, offset(i), False, carry[-1:]) + carry[:-1]

    return along_time
